//! Field selectors as the API server reads them, so that a client's cached list agrees with its
//! live one.
//!
//! The server looks at the stored object, not at a Rust type with its defaults and omissions. An
//! unset field is empty to it, unless the kind is a built-in one with a rule of its own.

use std::sync::Arc;

use kubeloop_core::{Object, ResourceInfo};
use kubeloop_informer::served_json;
use kubeloop_store::{Entry, Index};
use serde::Serialize;
use serde_json::Value;

use super::{Selection, Term, indexes};

/// What the server can select the kinds of its fixed API groups by, besides name and namespace.
///
/// Each is the field's name, then `=` and the paths that it stands for if they are others, then `:`
/// and its value when unset if that is not empty.
const BUILT_IN: &[(&str, &[&str])] = &[
    (
        "Event",
        &[
            "involvedObject.apiVersion",
            "involvedObject.fieldPath",
            "involvedObject.kind",
            "involvedObject.name",
            "involvedObject.namespace",
            "involvedObject.resourceVersion",
            "involvedObject.uid",
            "reason",
            "reportingComponent",
            "source=source.component,reportingComponent",
            "type",
        ],
    ),
    ("Job", &["status.successful=status.succeeded:0"]),
    ("Namespace", &["status.phase"]),
    ("Node", &["spec.unschedulable:false"]),
    (
        "Pod",
        &[
            "spec.host=spec.nodeName",
            "spec.hostNetwork:false",
            "spec.nodeName",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "status.nominatedNodeName",
            "status.phase",
            "status.podIP",
        ],
    ),
    ("ReplicationController", &["status.replicas:0"]),
    ("Secret", &["type"]),
    ("Service", &["spec.clusterIP", "spec.type"]),
];

impl<T: Object> Selection<T> {
    /// This selection with its fields read as the server reads them for `resource`. `None` if that
    /// comes to the same, or if the server is known not to select by them.
    pub(super) fn as_served(&self, resource: &ResourceInfo) -> Option<Self> {
        let fields = self.fields.equalities().map(|term| (term, true));
        let fields = Vec::from_iter(fields.chain(self.fields.inequalities().map(|it| (it, false))));
        let is_by_key = fields.iter().all(|((field, _), _)| is_key(field));
        let index = self.served_index.filter(|_| !is_by_key)?;
        let term = |((field, value), wanted): ((&str, &str), bool)| {
            let has_rules = resource.is_fixed() && !is_key(field);
            let rule = if has_rules { built_in(&resource.gvk().kind, field)? } else { field };
            Some((Arc::new((index(rule), value.to_owned())) as Arc<dyn Term<T>>, wanted))
        };
        let field_terms = fields.into_iter().map(term).collect::<Option<_>>()?;
        Some(Self { field_terms, ..self.clone() })
    }
}

fn is_key(field: &str) -> bool {
    matches!(field, "metadata.name" | "metadata.namespace")
}

fn built_in(kind: &str, field: &str) -> Option<&'static str> {
    let (_, rules) = BUILT_IN.iter().find(|(name, _)| *name == kind)?;
    rules.iter().copied().find(|rule| rule.split(['=', ':']).next() == Some(field))
}

/// `rule` is written as in [`BUILT_IN`], of which a plain path is the simplest case.
pub(super) fn index<T: Object + Serialize>(rule: &str) -> Index<T, String> {
    if is_key(rule) {
        return indexes::field(rule);
    }
    Index::of_entries(rule, |rule, entry: &Entry<T>| {
        let object = served_json(entry).or_else(|| serde_json::to_value(&*entry.value()).ok())?;
        let (rule, unset) = rule.split_once(':').unwrap_or((rule, ""));
        let paths = rule.split_once('=').map_or(rule, |(_, paths)| paths);
        let mut texts = paths.split(',').filter_map(|path| {
            match path.split('.').fold(&object, |value, field| &value[field]) {
                Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
                Value::Null => None,
                other => Some(other.to_string()),
            }
        });
        Some(texts.next().unwrap_or_else(|| unset.to_owned()))
    })
}
