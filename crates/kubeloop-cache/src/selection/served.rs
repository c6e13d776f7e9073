//! Field selectors as the API server reads them, so that a client's cached list agrees with its
//! live one.
//!
//! The server looks at the stored object, not at a Rust type with its defaults and omissions. An
//! unset field is empty to it, unless the kind is a built-in one with a rule of its own.

use std::sync::Arc;

use kubeloop_core::{Object, ObjectKey, ResourceInfo};
use kubeloop_informer::served_json;
use kubeloop_store::{Entry, Index, Store};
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

/// How to read a selection's fields so as to agree with the server.
// Hidden: only the client has both a cache and the server to ask.
#[derive(Debug)]
pub enum FieldReading<T> {
    /// As the selection does. Either that comes to the same, or the server cannot select by them.
    Own,
    /// As this selection does.
    Served(Selection<T>),
    /// As this selection does if the server can select by them, which only it knows.
    ServedIfSelectable(Selection<T>),
}

impl<T: Object> Selection<T> {
    /// How to select from `store`, which holds objects of `resource`.
    #[doc(hidden)]
    pub fn field_reading(
        &self,
        resource: &ResourceInfo,
        store: &Store<ObjectKey, T>,
    ) -> FieldReading<T> {
        let fields = self.fields.equalities().map(|term| (term, true));
        let fields = Vec::from_iter(fields.chain(self.fields.inequalities().map(|it| (it, false))));
        let is_by_key = fields.iter().all(|((field, _), _)| is_key(field));
        let Some(index) = self.served_index.filter(|_| !is_by_key) else {
            return FieldReading::Own;
        };
        let term = |((field, value), wanted): ((&str, &str), bool)| {
            let has_rules = resource.is_fixed() && !is_key(field);
            let rule = if has_rules { built_in(&resource.gvk().kind, field)? } else { field };
            Some((Arc::new((index(rule), value.to_owned())) as Arc<dyn Term<T>>, wanted))
        };
        let Some(field_terms) = fields.into_iter().map(term).collect() else {
            return FieldReading::Own;
        };
        let served = Self { field_terms, ..self.clone() };
        let keys = |it: &Self| it.entries(store).into_iter().map(|(key, _)| key);
        if resource.is_fixed() || keys(self).eq(keys(&served)) {
            FieldReading::Served(served)
        } else {
            FieldReading::ServedIfSelectable(served)
        }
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
