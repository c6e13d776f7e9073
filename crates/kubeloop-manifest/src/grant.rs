use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use kubeloop_core::{Declaration, describe_kind};

use crate::Error;

/// One verb on one resource in one place, and who needs it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Grant {
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The plural, such as `deployments`.
    pub resource: String,
    /// The subresource, such as `status`.
    pub subresource: Option<String>,
    /// The one object that it is for.
    pub name: Option<String>,
    /// RBAC's verb.
    pub verb: String,
    /// The controllers, tasks and features that declared it.
    pub needed_by: BTreeSet<String>,
}

/// The least that allows every declaration, sorted.
///
/// # Errors
/// If no declaration has the plural and scope of a kind.
// Hidden: for the check of permissions at an operator's start.
#[doc(hidden)]
pub fn grants(declarations: &[Declaration]) -> Result<Vec<Grant>, Error> {
    let mut all = BTreeMap::<Grant, BTreeSet<String>>::new();
    for declaration in declarations {
        let gvk = declaration.gvk();
        let mut known = declaration
            .resource()
            .into_iter()
            .chain(declarations.iter().filter_map(Declaration::resource));
        let resource =
            known.find(|it| (&it.gvk().group, &it.gvk().kind) == (&gvk.group, &gvk.kind));
        let resource = resource.ok_or_else(|| Error::UnknownKind { kind: describe_kind(gvk) })?;
        let namespaces = match declaration.namespaces().filter(|_| resource.is_namespaced()) {
            Some(namespaces) => namespaces.map(Some).collect(),
            None => vec![None],
        };
        for (namespace, verb) in
            namespaces.iter().flat_map(|it| declaration.verbs().map(move |verb| (it, verb)))
        {
            // A create has no name in its path, unless it is a subresource's.
            let has_name = verb != "create" || declaration.subresource().is_some();
            let grant = Grant {
                namespace: namespace.map(Into::into),
                group: gvk.group.clone(),
                resource: resource.plural().into(),
                subresource: declaration.subresource().map(Into::into),
                name: declaration.object().filter(|_| has_name).map(Into::into),
                verb: verb.into(),
                needed_by: BTreeSet::new(),
            };
            all.entry(grant).or_default().extend(declaration.requester().map(Into::into));
        }
    }
    for grant in Vec::from_iter(all.keys().cloned()) {
        let wider = [(None, None), (None, grant.name.clone()), (grant.namespace.clone(), None)];
        let wider = wider.map(|(namespace, name)| Grant { namespace, name, ..grant.clone() });
        if let Some(wider) = wider.into_iter().find(|it| *it != grant && all.contains_key(it)) {
            let needed_by = all.remove(&grant).unwrap_or_default();
            all.entry(wider).or_default().extend(needed_by);
        }
    }
    Ok(all.into_iter().map(|(grant, needed_by)| Grant { needed_by, ..grant }).collect())
}

/// Such as `patch webapps.example.com/status in shop, for webapp`.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{} {}{dot}{}", self.verb, self.resource, self.group)?;
        self.subresource.iter().try_for_each(|it| write!(f, "/{it}"))?;
        self.name.iter().try_for_each(|it| write!(f, " {it:?}"))?;
        self.namespace.iter().try_for_each(|it| write!(f, " in {it}"))?;
        let mut separators = [", for "].into_iter().chain([" and "].into_iter().cycle());
        self.needed_by
            .iter()
            .zip(&mut separators)
            .try_for_each(|(who, before)| write!(f, "{before}{who}"))
    }
}
