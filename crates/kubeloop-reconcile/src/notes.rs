//! Tells the history, if there is one, what a reconcile reads and does with its children.

use std::fmt::Display;

use kube_core::ObjectMeta;
use kubeloop_cache::Conditions;
use kubeloop_controller::{
    Context,
    history::{Journal, Role, Step, name},
};
use kubeloop_core::{GroupVersionKind, ObjectKey, describe_kind};

#[derive(Clone, Copy)]
pub(crate) struct Notes<'a>(Option<&'a Journal>);

impl<'a> Notes<'a> {
    pub(crate) fn of(cx: &'a Context) -> Self {
        Self(cx.journal())
    }

    pub(crate) fn will_get(self, gvk: &GroupVersionKind, key: &ObjectKey) {
        self.0.inspect(|it| it.add(Role::Get, name(describe_kind(gvk)), name(key)));
    }

    pub(crate) fn got(self, gvk: &GroupVersionKind, key: &ObjectKey, found: Option<&ObjectMeta>) {
        self.amend_read(gvk, Some(key), |step| {
            step.result = Some(match found.map(|it| &it.deletion_timestamp) {
                None => "not found",
                Some(None) => "found",
                Some(Some(_)) => "being deleted",
            });
            step.version = found.and_then(|it| it.resource_version.as_ref()).map(name);
        });
    }

    /// A selector's values may be copied from an object, so they are left out.
    pub(crate) fn will_list(self, gvk: &GroupVersionKind, conditions: &Conditions<'_>) {
        let Some(journal) = self.0 else { return };
        let ways = [
            (!conditions.labels.is_empty(), ", by labels"),
            (!conditions.fields.is_empty(), ", by fields"),
            (conditions.uses_index, ", by an index"),
        ];
        let ways = String::from_iter(ways.iter().filter(|it| it.0).map(|it| it.1));
        let place = conditions.namespace.map_or("everywhere".into(), |it| format!("in {it}"));
        journal.add(Role::List, name(describe_kind(gvk)), name(place + &ways));
    }

    /// Without a key, it is about the latest list of the kind.
    pub(crate) fn amend_read(
        self,
        gvk: &GroupVersionKind,
        key: Option<&ObjectKey>,
        change: impl FnOnce(&mut Step),
    ) {
        let Some(journal) = self.0 else { return };
        let kind = name(describe_kind(gvk));
        let Some(key) = key.map(name) else { return journal.amend_list(&kind, change) };
        journal.amend(|it| (it.role, &it.kind, &it.name) == (Role::Get, &kind, &key), change);
    }

    pub(crate) fn child(self, kind: &impl Display, key: &ObjectKey) {
        self.0.inspect(|it| it.add(Role::Child, name(kind), name(key)));
    }

    /// The first result stands, since it is the most exact.
    pub(crate) fn child_was(
        self,
        kind: &impl Display,
        key: &ObjectKey,
        result: &'static str,
        now: Option<&ObjectMeta>,
    ) {
        let Some(journal) = self.0 else { return };
        let id = (Role::Child, &name(kind), &name(key));
        journal.amend(
            |step| (step.role, &step.kind, &step.name) == id,
            |step| {
                step.result.get_or_insert(result);
                step.version = now.and_then(|it| it.resource_version.as_ref()).map(name);
            },
        );
    }
}
