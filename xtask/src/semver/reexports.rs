//! A name that is re-exported from another crate must stay, as the facade's modules and prelude are.
//! What the name stands for is checked with the crate that defines it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

/// Compares two of rustdoc's JSON files.
pub(super) fn breaks(old: &Value, new: &Value) -> Result<Vec<String>> {
    let (old, new) = (names(old)?, names(new)?);
    let gone = old.iter().filter(|&(path, &is_foreign)| is_foreign && !new.contains_key(path));
    Ok(gone.map(|(path, _)| format!("the re-export `{path}` is gone")).collect())
}

/// The path of everything public in a public module, and whether another crate defines it.
fn names(docs: &Value) -> Result<BTreeMap<String, bool>> {
    const FORMAT: &str = "rustdoc's JSON has a format that this check does not know";
    let item = |id: &Value| &docs["index"][id.to_string()];
    let mut names = BTreeMap::new();
    let mut modules = vec![(String::new(), item(&docs["root"]))];
    while let Some((prefix, module)) = modules.pop() {
        for child in module["inner"]["module"]["items"].as_array().context(FORMAT)? {
            let child = item(child);
            let is_hidden = child["attrs"].to_string().contains("#[doc(hidden)]");
            if child.get("visibility").context(FORMAT)? != "public" || is_hidden {
                continue;
            }
            let (name, is_foreign) = match child["inner"].get("use") {
                Some(import) => {
                    let is_foreign = item(&import["id"])["crate_id"] != 0;
                    match import["is_glob"].as_bool().context(FORMAT)? {
                        true => (import["name"].as_str().map(|it| format!("{it}::*")), is_foreign),
                        false => (import["name"].as_str().map(String::from), is_foreign),
                    }
                }
                None => (child["name"].as_str().map(String::from), false),
            };
            let path = format!("{prefix}{}", name.context(FORMAT)?);
            if child["inner"].get("module").is_some() {
                modules.push((format!("{path}::"), child));
            }
            *names.entry(path).or_default() |= is_foreign;
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use super::*;
    use crate::{semver, shell};

    /// From the toolchain's own rustdoc, so that a change of format shows here.
    fn docs(source: &str) -> Value {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("sample.rs");
        fs::write(&file, source).unwrap();
        let mut rustdoc = Command::new("rustdoc");
        rustdoc.env("RUSTC_BOOTSTRAP", "1").args(semver::RUSTDOC_FLAGS.split(' '));
        shell::run(rustdoc.arg("--edition=2024").arg(file).arg("-o").arg(folder.path())).unwrap();
        semver::read(&folder.path().join("sample.json")).unwrap()
    }

    #[test]
    fn only_a_public_name_from_another_crate_is_missed() {
        let old = docs(
            "pub use std::{fmt as text, rc::Rc, sync::Arc, time::*};
             pub mod prelude { pub use crate::text::{Debug, Display}; pub use crate::Local; }
             pub struct Local;
             #[doc(hidden)] pub use std::cell::Cell;
             mod private { pub use std::cell::RefCell; }",
        );
        let new = docs(
            "pub struct Rc;
             #[doc(hidden)] pub use std::sync::Arc;
             pub mod prelude { pub use std::fmt::{Debug, Write}; }",
        );
        let gone = ["Arc", "prelude::Display", "text", "time::*"];
        assert_eq!(
            breaks(&old, &new).unwrap(),
            gone.map(|path| format!("the re-export `{path}` is gone"))
        );
        assert!(breaks(&Value::Null, &new).is_err());
    }
}
