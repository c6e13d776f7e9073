//! Reads the narrow, one-declaration-per-line protobuf that Kubernetes generates.

use super::{Name, package::code_lines};
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;

pub(super) struct File {
    pub(super) package: String,
    pub(super) messages: BTreeMap<String, BTreeMap<u32, Field>>,
}

pub(super) struct Field {
    pub(super) name: String,
    pub(super) shape: Shape,
    /// The type of the value, or of each element.
    pub(super) type_name: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    One,
    List,
    Map,
}

impl Field {
    /// The message that this field of a message in `package` holds, or `None` for a scalar.
    pub(super) fn message<'a>(&'a self, package: &'a str) -> Result<Option<Name<'a>>> {
        Ok(match self.type_name.as_str() {
            "string" | "bytes" | "bool" | "int32" | "int64" | "double" => None,
            name if name.starts_with(char::is_lowercase) => bail!("{name} is not supported"),
            name => Some(name.trim_start_matches('.').rsplit_once('.').unwrap_or((package, name))),
        })
    }
}

pub(super) fn parse(source: &str) -> Result<File> {
    let mut file = File { package: String::new(), messages: BTreeMap::new() };
    let mut message = "";
    for line in code_lines(source) {
        let words: Vec<_> =
            line.split([' ', ';', '<', '>', ',']).filter(|w| !w.is_empty()).collect();
        let (shape, type_name, name, number) = match words[..] {
            ["syntax" | "import" | "option" | "}", ..] => continue,
            ["package", name] => {
                name.clone_into(&mut file.package);
                continue;
            }
            ["message", name, "{"] => {
                message = name;
                file.messages.insert(name.to_owned(), BTreeMap::new());
                continue;
            }
            ["optional", type_name, name, "=", number] => (Shape::One, type_name, name, number),
            ["repeated", type_name, name, "=", number] => (Shape::List, type_name, name, number),
            ["map", "string", type_name, name, "=", number] => {
                (Shape::Map, type_name, name, number)
            }
            _ => bail!("cannot understand `{line}`"),
        };
        let number = number.parse().with_context(|| format!("cannot understand `{line}`"))?;
        let fields = file.messages.get_mut(message).context("a field is outside any message")?;
        fields.insert(number, Field { name: name.into(), shape, type_name: type_name.into() });
    }
    Ok(file)
}
