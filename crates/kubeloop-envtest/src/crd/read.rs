//! Finds the CRDs in files, as people and their tools save them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{Crd, text};
use crate::error::{Error, Result};

const MAX_BYTES: usize = 64 << 20;
const API_VERSION: &str = "apiextensions.k8s.io/v1";
const KIND: &str = "CustomResourceDefinition";

pub(super) fn path(path: &Path) -> Result<Vec<Crd>> {
    let failed = |path: &Path, problem: String| Error::CrdFile { path: path.into(), problem };
    let files = files(path).map_err(|error| failed(path, error.to_string()))?;
    let mut crds = Vec::<Crd>::new();
    for file in files {
        for object in definitions(&file).map_err(|problem| failed(&file, problem))? {
            let crd = Crd::new(object, Some(file.clone()));
            match crds.iter().find(|earlier| earlier.name() == crd.name()) {
                None => crds.push(crd),
                Some(earlier) if earlier.object == crd.object => {}
                Some(earlier) => {
                    return Err(failed(&file, format!("it contradicts {}", earlier.describe())));
                }
            }
        }
    }
    if crds.is_empty() {
        let hint = if path.is_dir() {
            " in its .yaml, .yml and .json files; subfolders are not read"
        } else {
            ""
        };
        return Err(failed(path, format!("found no {KIND}{hint}")));
    }
    Ok(crds)
}

fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let manifest = [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension));
        if manifest && !name.starts_with('.') && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn definitions(file: &Path) -> Result<Vec<Value>, String> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    let mut found = Vec::new();
    for document in documents(&decode(&bytes)?)? {
        collect(document, false, &mut found)?;
    }
    Ok(found)
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>())
            .map_err(|_| "it is not valid UTF-16".to_owned()),
        _ => Err("it ends in the middle of a UTF-16 character".to_owned()),
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line =
                bytes[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    // Files that were joined together have a byte order mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

fn documents(text: &str) -> Result<Vec<Value>, String> {
    // JSON values that follow one another are not YAML.
    let json: Result<Vec<Value>, _> =
        serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|_| {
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
        serde_saphyr::from_str_multiple_with_options(text, options)
            .map_err(|error| format!("it is not valid YAML or JSON: {error}"))
    })
}

/// `implied` is for the items of a typed list, which need not repeat their kind.
fn collect(mut value: Value, implied: bool, found: &mut Vec<Value>) -> Result<(), String> {
    if let Value::Array(values) = value {
        return values.into_iter().try_for_each(|value| collect(value, implied, found));
    }
    if let (true, Some(fields)) = (implied, value.as_object_mut()) {
        fields.entry("apiVersion").or_insert(API_VERSION.into());
        fields.entry("kind").or_insert(KIND.into());
    }
    let (api_version, kind) = (text(&value["apiVersion"]), text(&value["kind"]));
    if let Some(item_kind) = kind.strip_suffix("List") {
        let implied = item_kind == KIND;
        return collect(value["items"].take(), implied, found);
    }
    // Either half is enough to mean a CRD, so that a typo in the other is reported.
    if !kind.eq_ignore_ascii_case(KIND) && !api_version.starts_with("apiextensions.k8s.io/") {
        return Ok(());
    }
    let name = text(&value["metadata"]["name"]);
    if name.is_empty() {
        return Err(format!("a {KIND} has no metadata.name"));
    }
    if (api_version, kind) != (API_VERSION, KIND) {
        return Err(format!(
            "{name} has apiVersion {api_version:?} and kind {kind:?}, but needs {API_VERSION} and {KIND}"
        ));
    }
    found.push(value);
    Ok(())
}
