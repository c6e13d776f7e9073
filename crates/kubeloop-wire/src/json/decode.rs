//! Decodes JSON, and explains a failure without quoting the input.

use super::metered::Metered;
use crate::{DecodeError, budget};
use serde::Deserialize;
use serde_json::error::Category;

/// The text does not count towards `limit`, since a response can have much that `T` ignores.
pub(crate) fn decode_within<'a, T: Deserialize<'a>>(
    bytes: &'a [u8],
    limit: usize,
) -> Result<T, DecodeError> {
    budget::within(limit, 0, || parse(bytes)).map(|(value, _)| value)
}

/// Decodes on the caller's [`budget`].
pub(crate) fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    // One pass over the whole text is cheaper than serde_json's check of each string.
    let text = str::from_utf8(bytes).map_err(|error| {
        locate(DecodeError::new("the text is not UTF-8"), &bytes[..error.valid_up_to()])
    })?;
    let mut json = serde_json::Deserializer::from_str(text);
    let value = T::deserialize(Metered::root::<T>(&mut json));
    value.and_then(|value| json.end().map(|()| value)).map_err(|error| explain(&error, bytes))
}

/// Finds the path from the error's position. Tracking it while decoding would cost time on every
/// success, and another copy of each type's `Deserialize` code.
#[cold]
fn explain(error: &serde_json::Error, bytes: &[u8]) -> DecodeError {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
    let offset = lines.map(<[u8]>::len).sum::<usize>() + error.column();
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = message.strip_suffix(&position).unwrap_or(&message);
    let problem = match error.classify() {
        Category::Data => DecodeError::new(&without_value(message)),
        _ if message == "recursion limit exceeded" => DecodeError::too_deep(),
        // serde_json's syntax errors are fixed texts.
        _ => DecodeError::new(&format!("invalid JSON: {message}")),
    };
    locate(problem, &bytes[..offset.min(bytes.len())])
}

/// Keeps only those parts of serde's standard messages that come from the Rust type.
fn without_value(message: &str) -> String {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| message.starts_with(prefix));
    if starts(&["missing field `", "duplicate field `"]) {
        return message.to_owned();
    }
    // The value comes first and may itself contain the separator, so split at the last one.
    match message.rsplit_once(", expected ") {
        _ if starts(&["unknown field `"]) => "unknown field".to_owned(),
        _ if message.ends_with(", there are no variants") => DecodeError::REFUSED.to_owned(),
        Some((_, expected))
            if starts(&[
                "invalid type: ",
                "invalid value: ",
                "invalid length ",
                "unknown variant `",
            ]) =>
        {
            format!("expected {expected}")
        }
        _ => DecodeError::REFUSED.to_owned(),
    }
}

/// Places `error` at the value that was being read when `read` had been consumed.
fn locate(error: DecodeError, read: &[u8]) -> DecodeError {
    enum Level<'a> {
        Map { key: Option<&'a [u8]> },
        List { index: usize },
    }

    let mut levels = Vec::new();
    // Levels past the limit are only counted: a value that the type ignores can have millions.
    let mut deeper = 0_usize;
    let mut at = 0;
    while let Some(&byte) = read.get(at) {
        at += 1;
        let is_full = levels.len() == crate::MAX_DEPTH;
        match (byte, levels.last_mut().filter(|_| deeper == 0)) {
            (b'{' | b'[', _) if is_full => deeper += 1,
            (b'}' | b']', _) if deeper > 0 => deeper -= 1,
            // A bracket that was the last thing read is the offending value, not a way into it.
            (b'{', _) if at < read.len() => levels.push(Level::Map { key: None }),
            (b'[', _) if at < read.len() => levels.push(Level::List { index: 0 }),
            (b'}' | b']', _) => _ = levels.pop(),
            (b',', Some(Level::Map { key })) => *key = None,
            (b',', Some(Level::List { index })) => *index += 1,
            (b'"', level) => {
                let start = at;
                while read.get(at).is_some_and(|&byte| byte != b'"') {
                    at += if read[at] == b'\\' { 2 } else { 1 };
                }
                if let Some(Level::Map { key: key @ None }) = level {
                    *key = read.get(start..at);
                }
                at += 1;
            }
            _ => {}
        }
    }
    levels.iter().rev().fold(error, |error, level| match level {
        Level::Map { key: Some(key) } => error.in_field(&String::from_utf8_lossy(key)),
        Level::Map { key: None } => error,
        Level::List { index } => error.in_element(*index),
    })
}
