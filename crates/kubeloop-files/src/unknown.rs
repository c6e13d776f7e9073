//! Finds the fields that a Rust type would drop.

use kubeloop_core::Object;
use serde_ignored::Path;
use serde_json::Value;

/// The path of the first one, as in `spec.ports[0].prot`. `value` must be known to decode.
pub(crate) fn first_field<T: Object>(value: &Value) -> Option<String> {
    let mut first = None;
    let _: Result<T, _> = serde_ignored::deserialize(value, |path| {
        let path = written(&path);
        // A custom resource's type writes these two, but does not read them.
        if first.is_none() && path != "apiVersion" && path != "kind" {
            first = Some(path);
        }
    });
    first
}

fn written(path: &Path<'_>) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", written(parent)),
        Path::Map { parent, key } => match written(parent) {
            parent if parent.is_empty() => key.clone(),
            parent => format!("{parent}.{key}"),
        },
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => written(parent),
    }
}
