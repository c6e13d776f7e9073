use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, Value};
use serde_saphyr::Spanned;

use crate::{Outline, Problem, outline::Children};

/// The size of the largest file that is read: 64 MiB.
pub const MAX_BYTES: u64 = 64 << 20;

/// The text of a file.
#[derive(Hash)]
pub struct Text {
    file: PathBuf,
    text: String,
}

impl Text {
    /// Reads a file. It blocks.
    ///
    /// # Errors
    /// If the file cannot be read, is too large, or is neither UTF-8 nor UTF-16.
    pub fn read(file: &Path) -> Result<Self, Problem> {
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Problem::new(file, error))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Problem::new(file, format!("it is larger than {} MiB", MAX_BYTES >> 20)));
        }
        Ok(Self { file: file.into(), text: decode(file, &bytes)? })
    }

    /// Whether it has nothing but white space and the marks between documents, not even a comment.
    // Hidden: for `kubeloop-files`.
    #[doc(hidden)]
    pub fn is_blank(&self) -> bool {
        self.text.split_whitespace().all(|word| word == "---" || word == "...")
    }

    /// Its YAML documents or JSON values, without the empty ones.
    ///
    /// # Errors
    /// If it is neither, or is beyond a limit.
    pub fn documents(&self) -> Result<Vec<Value>, Problem> {
        // JSON values that follow one another are not YAML.
        let json: Result<Vec<Value>, _> = Deserializer::from_str(&self.text).into_iter().collect();
        let mut documents = json.or_else(|_| {
            yaml(&self.text).map_err(|error| {
                let cause = format!("it is not valid YAML or JSON: {}", describe(&error));
                Problem::new(&self.file, cause).at(error.location().map(|location| location.line()))
            })
        })?;
        documents.retain(|document| !document.is_null());
        Ok(documents)
    }

    /// One for each of the [`documents`](Self::documents), or fewer if their lines cannot be told.
    // Hidden for the reason that `Outline` is.
    #[doc(hidden)]
    pub fn outlines(&self) -> Vec<Outline> {
        let mut values = Deserializer::from_str(&self.text).into_iter::<Option<IgnoredAny>>();
        let (mut outlines, mut start, mut lines_before) = (Vec::new(), 0, 0);
        while let Some(value) = values.next() {
            let Ok(value) = value else { return outlines_of(&self.text, 0) };
            let text = &self.text[start..values.byte_offset()];
            if value.is_some() {
                outlines.push(outlines_of(text, lines_before).pop().unwrap_or_default());
            }
            start = values.byte_offset();
            lines_before += text.matches('\n').count() as u64;
        }
        outlines
    }
}

/// The parser's message, unless that speaks of the parser's own options, or quotes a value: a
/// hexadecimal token can read as a huge number.
fn describe(error: &serde_saphyr::Error) -> String {
    let mut cause = error;
    while let serde_saphyr::Error::AliasError { error, .. } = cause {
        cause = error;
    }
    let at = error.location().map(|it| format!(" at line {}", it.line())).unwrap_or_default();
    match cause {
        serde_saphyr::Error::NonFiniteFloat { .. } => {
            format!("a number{at} is not finite; if it is text, put it in quotes")
        }
        serde_saphyr::Error::DuplicateMappingKey { key: Some(key), .. } => {
            format!(
                "duplicate key `{key:.80}`{at}; if a new object starts there, put `---` before it"
            )
        }
        _ => error.to_string(),
    }
}

fn outlines_of(text: &str, lines_before: u64) -> Vec<Outline> {
    let documents = yaml::<Spanned<Children>>(text).unwrap_or_default();
    documents.into_iter().map(|document| Outline::new(document, lines_before)).collect()
}

fn decode(file: &Path, bytes: &[u8]) -> Result<String, Problem> {
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>())
            .map_err(|_| Problem::new(file, "it is not valid UTF-16")),
        _ => Err(Problem::new(file, "it ends in the middle of a UTF-16 character")),
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line =
                bytes[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
            let cause = format!("line {line} is not UTF-8; save the file as UTF-8");
            Problem::new(file, cause).at(Some(line as u64))
        })?,
    };
    // Files that were joined together have a byte order mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

fn yaml<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Box<serde_saphyr::Error>> {
    let options = serde_saphyr::options! {
        // A snippet could quote a Secret that shares the file.
        with_snippet: false,
        // kubectl reads the file mode 0644 as 420.
        legacy_octal_numbers: true,
        // Bundles of large CRDs exceed the default budget.
        budget: serde_saphyr::budget! {
            max_events: 20_000_000,
            max_nodes: 10_000_000,
            max_documents: 100_000,
            max_depth: 128,
        },
    };
    Ok(serde_saphyr::from_str_multiple_with_options(text, options)?)
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Text").field("file", &self.file).finish_non_exhaustive()
    }
}
