use std::fmt::{self, Write};

use serde_json::Value;

use crate::transport::MERGE_PATCH;

const APPLY: &str = "application/apply-patch+yaml";

/// A change to one object, usually written with `serde_json::json!`.
#[derive(Clone)]
pub struct Patch {
    pub(crate) content_type: &'static str,
    pub(crate) value: Value,
}

impl Patch {
    /// A JSON merge patch: maps are merged, `null` removes a field, and a list is replaced whole.
    pub fn merge(value: Value) -> Self {
        Self { content_type: MERGE_PATCH, value }
    }

    /// A strategic merge patch, which merges lists too. Only built-in kinds take one.
    pub fn strategic(value: Value) -> Self {
        Self { content_type: "application/strategic-merge-patch+json", value }
    }

    /// A JSON patch: a list of operations.
    pub fn json(operations: Value) -> Self {
        Self { content_type: "application/json-patch+json", value: operations }
    }

    /// A server-side apply of just these fields. `apiVersion` and `kind` are filled in.
    pub fn apply(value: Value) -> Self {
        Self { content_type: APPLY, value }
    }

    pub(crate) fn is_apply(&self) -> bool {
        self.content_type == APPLY
    }

    /// The version that the object must have for the patch to succeed.
    pub(crate) fn precondition(&self) -> Option<&str> {
        let Value::Array(operations) = &self.value else {
            return self.value["metadata"]["resourceVersion"].as_str();
        };
        operations.iter().find(|it| it["path"] == "/metadata/resourceVersion")?["value"].as_str()
    }

    /// The server reads an apply as YAML, which refuses or alters some characters that JSON allows.
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let plain = serde_json::to_string(&self.value).expect("a `Value` is valid JSON");
        if plain.is_ascii() && !plain.contains('\x7f') {
            return plain.into_bytes();
        }
        let mut text = String::new();
        for c in plain.chars() {
            match c as u32 {
                code @ (0x7f..=0x9f | 0x2028 | 0x2029 | 0xfeff | 0xfffe | 0xffff) => {
                    _ = write!(text, "\\u{code:04x}");
                }
                _ => text.push(c),
            }
        }
        text.into_bytes()
    }
}

/// Shows no contents, which may be secret.
impl fmt::Debug for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Patch").field(&self.content_type).finish()
    }
}
