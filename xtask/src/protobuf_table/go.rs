//! Reads struct declarations from gofmt-ed Go.

use super::package::code_lines;
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};

/// What one Go package declares.
#[derive(Default)]
pub(super) struct Declarations {
    /// The API group, if the package registers one.
    pub(super) group: Option<String>,
    /// The lines of each struct, parsed only for the structs that the table needs.
    structs: BTreeMap<String, Vec<String>>,
    own_json: BTreeSet<String>,
}

pub(super) struct Field {
    /// Empty for an inlined struct.
    pub(super) json_name: String,
    pub(super) is_pointer: bool,
    pub(super) omit_empty: bool,
    pub(super) omit_zero: bool,
}

impl Declarations {
    pub(super) fn add_file(&mut self, source: &str) {
        let mut lines = code_lines(source);
        while let Some(line) = lines.next() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["const", "GroupName", "=", group] => {
                    self.group = Some(group.trim_matches('"').to_owned());
                }
                ["type", name, "struct{}"] => _ = self.structs.insert(name.into(), Vec::new()),
                ["type", name, "struct", "{"] => {
                    let body = lines.by_ref().take_while(|line| *line != "}");
                    self.structs.insert(name.into(), body.map(str::to_owned).collect());
                }
                ["func", _, receiver, "MarshalJSON()", ..] => {
                    self.own_json.insert(receiver.trim_matches(['*', ')']).to_owned());
                }
                _ => {}
            }
        }
    }

    /// Whether the type writes its own JSON, so that its fields say nothing about it.
    pub(super) fn has_own_json(&self, name: &str) -> bool {
        self.own_json.contains(name)
    }

    /// A struct's fields by protobuf number.
    pub(super) fn fields(&self, name: &str) -> Result<BTreeMap<u32, Field>> {
        let lines = self.structs.get(name).context("Go declares no such struct")?;
        // The type is sent in the envelope rather than in the message.
        let lines = lines.iter().filter(|line| {
            let first_word = line.split_whitespace().next().unwrap_or_default();
            first_word.rsplit('.').next() != Some("TypeMeta")
        });
        lines.map(|line| parse_field(line).with_context(|| format!("in `{line}`"))).collect()
    }
}

fn parse_field(line: &str) -> Result<(u32, Field)> {
    let (declaration, tags) = line.split_once('`').context("the field has no tags")?;
    let tag = |key: &str| -> Option<Vec<&str>> {
        Some(tags.split_once(&format!("{key}:\""))?.1.split_once('"')?.0.split(',').collect())
    };
    let number = tag("protobuf").and_then(|parts| parts.get(1)?.parse().ok());
    let number = number.context("the field has no protobuf number")?;
    let json = tag("json").context("the field has no JSON tag")?;
    ensure!(json[0] != "-" && !json[1..].contains(&"string"), "the JSON tag is not supported");
    let (json_name, go_type) = match declaration.split_whitespace().collect::<Vec<_>>()[..] {
        [embedded] => (json[0], embedded),
        [name, go_type] if json[0].is_empty() => (name, go_type),
        [_, go_type] => (json[0], go_type),
        _ => bail!("the declaration is not understood"),
    };
    let field = Field {
        json_name: json_name.to_owned(),
        is_pointer: go_type.starts_with('*'),
        omit_empty: json[1..].contains(&"omitempty"),
        omit_zero: json[1..].contains(&"omitzero"),
    };
    Ok((number, field))
}
