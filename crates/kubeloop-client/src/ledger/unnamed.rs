//! The key under which a create by `generateName` is remembered until its answer names the object.
//!
//! If no answer comes, only its labels can find the object. So the key holds their selector, after a
//! `/`, which no real name has: the write concerns lists and no get.

use kubeloop_core::{LabelFilter, ObjectKey};
use serde_json::Value;

/// For `object`, whose `key` has no name.
pub(crate) fn key_for(key: &ObjectKey, object: &Value) -> ObjectKey {
    let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    let terms = labels.filter_map(|(name, value)| LabelFilter::equal(name, value.as_str()?).ok());
    key.sibling(&format!("/{}", terms.fold(LabelFilter::default(), LabelFilter::and)))
}

/// The label selector, which may be empty, if `key` is one of these.
pub(crate) fn selector_in(key: &ObjectKey) -> Option<&str> {
    key.name().strip_prefix('/')
}
