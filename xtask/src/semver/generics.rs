//! cargo-semver-checks reports any new type parameter, since a caller may have named the old ones.
//! These functions had none to name, and infer the new one from the argument that they always had. So
//! for the comparison it is marked as what it is to a caller: part of an `impl Trait`.

use serde_json::Value;

/// The crate, the file and the function. The frozen programs call them as they were.
const INFERRED: &[(&str, &str, &str)] = &[
    ("kubeloop-core", "key.rs", "of"),
    ("kubeloop-client", "owner.rs", "is_controlled_by"),
    ("kubeloop-client", "recorder.rs", "normal"),
    ("kubeloop-client", "recorder.rs", "warning"),
];

/// `None` if rustdoc's JSON has none of those functions.
pub(super) fn adjust(package: &str, mut docs: Value) -> Option<Value> {
    let mut found = false;
    for item in docs["index"].as_object_mut()?.values_mut() {
        let file = item["span"]["filename"].as_str().and_then(|path| path.rsplit('/').next());
        let function = (package, file.unwrap_or(""), item["name"].as_str().unwrap_or(""));
        if INFERRED.contains(&function)
            && let Some(first) = item.pointer_mut("/inner/function/generics/params/0/kind/type")
        {
            first["is_synthetic"] = true.into();
            found = true;
        }
    }
    found.then_some(docs)
}
