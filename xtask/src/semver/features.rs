//! A feature must stay, and keep turning on what it did.

use std::collections::BTreeSet;

use crate::workspace::Features;

pub(super) fn breaks(old: &Features, new: &Features) -> Vec<String> {
    let mut found = Vec::new();
    for feature in old.keys() {
        if !new.contains_key(feature) {
            found.push(format!("the feature `{feature}` is gone"));
            continue;
        }
        for lost in enabled(old, feature).difference(&enabled(new, feature)) {
            found.push(format!("the feature `{feature}` no longer turns on `{lost}`"));
        }
    }
    found
}

/// The features that `feature` turns on, also through others. Optional dependencies are private.
fn enabled<'a>(features: &'a Features, feature: &'a str) -> BTreeSet<&'a str> {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![feature]);
    while let Some(next) = pending.pop() {
        if !next.starts_with("dep:") && seen.insert(next) {
            pending.extend(features.get(next).into_iter().flatten().map(String::as_str));
        }
    }
    seen
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    fn breaks(new: Value) -> Vec<String> {
        let old = json!({"default": ["tls"], "tls": ["kube/tls", "dep:pem"]});
        super::breaks(&from_value(old).unwrap(), &from_value(new).unwrap())
    }

    #[test]
    fn features_can_be_added_and_regrouped() {
        let new = json!({"default": ["all"], "all": ["tls", "default"], "tls": ["kube/tls"]});
        assert_eq!(breaks(new), [""; 0]);
    }

    #[test]
    fn a_feature_that_is_gone_or_does_less_is_a_break() {
        assert_eq!(
            breaks(json!({"default": ["kube/tls"]})),
            ["the feature `default` no longer turns on `tls`", "the feature `tls` is gone"]
        );
        assert_eq!(
            breaks(json!({"default": ["tls", "kube/tls"], "tls": []})),
            ["the feature `tls` no longer turns on `kube/tls`"]
        );
    }
}
