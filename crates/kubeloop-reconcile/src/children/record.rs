//! Where an owner may have children, as its annotation says. This is a stored format: see
//! `docs/reference/compatibility.md`.

use std::collections::{BTreeMap, BTreeSet};

use kubeloop_core::{ObjectKey, is_namespace_name};
use serde::{Deserialize, Serialize};

use crate::group_kind::GroupKind;

/// Past this many namespaces for one kind, the record says "all", so that it stays small.
const MAX_NAMESPACES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Record(BTreeMap<GroupKind, BTreeSet<Place>>);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    v: u32,
    kinds: BTreeMap<GroupKind, BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    /// The owner's own namespace; or for a cluster-scoped owner, cluster scope.
    Home,
    /// Cluster scope, for a namespaced owner.
    Cluster,
    Namespace(String),
    AllNamespaces,
}

impl Place {
    pub(super) fn of(child: &ObjectKey, owner: &ObjectKey) -> Self {
        match child.namespace() {
            namespace if namespace == owner.namespace() => Self::Home,
            Some(namespace) => Self::Namespace(namespace.into()),
            None => Self::Cluster,
        }
    }

    /// The namespace to list in.
    pub(super) fn namespace<'a>(&'a self, owner: &'a ObjectKey) -> Option<&'a str> {
        match self {
            Self::Home => owner.namespace(),
            Self::Namespace(namespace) => Some(namespace),
            Self::Cluster | Self::AllNamespaces => None,
        }
    }

    fn text(&self) -> &str {
        match self {
            Self::Home => ".",
            Self::Cluster => "/",
            Self::Namespace(namespace) => namespace,
            Self::AllNamespaces => "*",
        }
    }

    fn parse(text: String) -> Result<Self, String> {
        let mut fixed = [Self::Home, Self::Cluster, Self::AllNamespaces].into_iter();
        match fixed.find(|place| place.text() == text) {
            Some(place) => Ok(place),
            None if is_namespace_name(&text) => Ok(Self::Namespace(text)),
            None => Err("it lists a namespace that cannot exist".into()),
        }
    }
}

impl Record {
    /// The error quotes none of the text.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            v: u32,
        }

        if let Ok(Head { v: v @ 2.. }) = serde_json::from_str(text) {
            return Err(format!("it has format {v}, which needs a later version of this operator"));
        }
        let stored = serde_json::from_str::<Stored>(text);
        let stored = stored.map_err(|it| format!("it is no record, at column {}", it.column()))?;
        if stored.v != 1 || !stored.kinds.keys().all(GroupKind::is_well_formed) {
            return Err("it has a format or a kind that cannot exist".into());
        }
        let kinds = stored.kinds.into_iter().map(|(kind, places)| {
            Ok((kind, places.into_iter().map(Place::parse).collect::<Result<_, String>>()?))
        });
        kinds.collect::<Result<_, _>>().map(Self)
    }

    /// `None` if it is empty.
    pub(super) fn text(&self) -> Option<String> {
        let texts = |places: &BTreeSet<Place>| places.iter().map(|it| it.text().into()).collect();
        let kinds = self.0.iter().map(|(kind, places)| (kind.clone(), texts(places))).collect();
        serde_json::to_string(&Stored { v: 1, kinds }).ok().filter(|_| !self.is_empty())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The entry that stands for `place`.
    pub(super) fn entry(&self, kind: &GroupKind, place: &Place) -> Option<&Place> {
        let places = self.0.get(kind)?;
        let is_foreign_namespace = matches!(place, Place::Namespace(_));
        places.get(place).or(places.get(&Place::AllNamespaces).filter(|_| is_foreign_namespace))
    }

    pub(super) fn insert(&mut self, kind: &GroupKind, place: Place) {
        if self.entry(kind, &place).is_some() {
            return;
        }
        let places = self.0.entry(kind.clone()).or_default();
        places.insert(place);
        if places.len() > MAX_NAMESPACES {
            places.retain(|place| !matches!(place, Place::Namespace(_)));
            places.insert(Place::AllNamespaces);
        }
    }

    pub(super) fn remove(&mut self, kind: &GroupKind, place: &Place) {
        self.0.get_mut(kind).map(|places| places.remove(place));
        self.0.retain(|_, places| !places.is_empty());
    }

    pub(super) fn places_of(&self, kind: &GroupKind) -> Vec<Place> {
        self.0.get(kind).into_iter().flatten().cloned().collect()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&GroupKind, &Place)> {
        self.0.iter().flat_map(|(kind, places)| places.iter().map(move |place| (kind, place)))
    }

    /// Those where a child cannot refer to `owner`, so that the garbage collector would leave it.
    pub(super) fn remote(&self, owner: &ObjectKey) -> impl Iterator<Item = (&GroupKind, &Place)> {
        let is_namespaced = owner.namespace().is_some();
        self.entries().filter(move |(_, place)| is_namespaced && **place != Place::Home)
    }
}

#[cfg(test)]
mod tests {
    use kubeloop_core::GroupVersionKind;

    use super::*;

    /// A record as format 1 stores it. Never change it: every release must read it.
    const FORMAT_1: &str = r#"{"v":1,"kinds":{"ClusterRole.rbac.authorization.k8s.io":["/"],"ConfigMap":[".","ops"],"Secret":["*"]}}"#;

    fn kind(group: &str, kind: &str) -> GroupKind {
        GroupKind::of(&GroupVersionKind::gvk(group, "v1", kind))
    }

    #[test]
    fn format_1_is_written_and_read() {
        let mut record = Record::default();
        record.insert(&kind("rbac.authorization.k8s.io", "ClusterRole"), Place::Cluster);
        record.insert(&kind("", "ConfigMap"), Place::Home);
        record.insert(&kind("", "ConfigMap"), Place::Namespace("ops".into()));
        (0..500)
            .for_each(|n| record.insert(&kind("", "Secret"), Place::Namespace(format!("n{n}"))));
        assert_eq!(record.text().as_deref(), Some(FORMAT_1));
        assert_eq!(Record::parse(FORMAT_1), Ok(record));
    }

    #[test]
    fn damage_is_named() {
        for (text, problem) in [
            ("", "no record"),
            (r#"{"v":1,"kinds":{"Secret":["."]}"#, "no record"),
            (r#"{"v":1,"kinds":{},"more":1}"#, "no record"),
            (r#"{"v":2,"anything":1}"#, "later version"),
            (r#"{"v":0,"kinds":{}}"#, "cannot exist"),
            (r#"{"v":1,"kinds":{"Secret.":["."]}}"#, "cannot exist"),
            (r#"{"v":1,"kinds":{"Secret":["../x"]}}"#, "cannot exist"),
        ] {
            assert!(Record::parse(text).unwrap_err().contains(problem), "{text}");
        }
    }
}
