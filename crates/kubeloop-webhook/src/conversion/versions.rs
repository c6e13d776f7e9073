//! The versions of a kind, whatever their Rust types, and the way of one object through them.

use std::{
    any::Any,
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Once},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{EditableMetadata, partial};
use crate::{
    BoxError, DecodeError, Error,
    error::{clip, require, with_causes},
    json::{encode, member, members},
    metrics,
};

#[derive(Clone)]
pub(crate) struct Versions {
    /// The hub is first.
    pub(super) all: Vec<Version>,
    pub(super) storage: String,
}

type ToHub =
    dyn Fn(&[u8], usize, &mut EditableMetadata) -> Result<Box<dyn Any>, Fault> + Send + Sync;
type FromHub =
    dyn Fn(Box<dyn Any>, &mut EditableMetadata) -> Result<Box<RawValue>, Fault> + Send + Sync;

#[derive(Clone)]
pub(super) struct Version {
    pub(super) api_version: String,
    /// With just this version.
    pub(super) crd: Arc<CustomResourceDefinition>,
    pub(super) to_hub: Arc<ToHub>,
    pub(super) from_hub: Arc<FromHub>,
    pub(super) first_completion: Arc<Once>,
}

impl Version {
    fn note_completed(&self, missing: &DecodeError) {
        let kind = format!("{} {}", self.api_version, self.crd.spec.names.kind);
        self.first_completion.call_once(|| {
            tracing::info!(
                kind, %missing,
                "converting with zero values for required fields, which is usual during an apply"
            );
        });
        metrics::object_completed(kind);
    }
}

pub(super) enum Fault {
    Decode(DecodeError),
    /// Its text may quote the object.
    Converter(BoxError),
    Refused(&'static str),
}

/// A fault, and the object that has it.
pub(super) struct Failure {
    pub(super) object: String,
    pub(super) fault: Fault,
}

impl Versions {
    pub(super) fn new(hub: Version) -> Self {
        let storage = hub.api_version.rsplit('/').next().unwrap_or_default().into();
        Self { all: vec![hub], storage }
    }

    /// The CRD with every version, and no `conversion` yet.
    pub(crate) fn crd(&self) -> Result<CustomResourceDefinition, Error> {
        let hub = &self.all[0].crd.spec;
        let subject = format!("the conversion of {}.{}", hub.names.kind, hub.group);
        let mut seen = BTreeSet::new();
        for Version { api_version, crd, .. } in &self.all {
            require(seen.insert(api_version), &subject, &format!("has {api_version} twice"))?;
            let (a, b) = (hub, &crd.spec);
            let is_same = (&a.group, &a.names.kind, &a.names.plural, &a.scope)
                == (&b.group, &b.names.kind, &b.names.plural, &b.scope);
            let problem = format!("has another group, kind, plural or scope in {api_version}");
            require(is_same, &subject, &problem)?;
        }
        require(self.all.len() > 1, &subject, "has only its hub; add a `spoke`")?;
        let stored = format!("{}/{}", hub.group, self.storage);
        require(seen.contains(&stored), &subject, &format!("lacks its storage version {stored}"))?;
        let crds = self.all.iter().map(|version| (*version.crd).clone()).collect();
        kube_core::crd::merge_crds(crds, &self.storage)
            .map_err(|error| Error::Setting { subject, problem: format!("has no CRD: {error}") })
    }

    fn find(&self, kind: &str, api_version: &str) -> Option<&Version> {
        self.all.iter().find(|it| it.api_version == api_version && it.crd.spec.names.kind == kind)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    api_version: String,
    kind: String,
    #[serde(default)]
    metadata: HeadMetadata,
}

#[derive(Default, Deserialize)]
struct HeadMetadata {
    name: Option<String>,
    namespace: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

pub(super) fn convert(
    kinds: &[Versions],
    object: &RawValue,
    wanted: &str,
    limit: usize,
) -> Result<Box<RawValue>, Failure> {
    let head: Head = kubeloop_wire::decode_json(object.get().as_bytes(), limit)
        .map_err(|error| Failure { object: "an object".into(), fault: Fault::Decode(error) })?;
    if head.api_version == wanted {
        return Ok(object.to_owned());
    }
    let Head { api_version, kind, metadata: HeadMetadata { name, namespace, labels, annotations } } =
        head;
    let metadata = EditableMetadata {
        labels: labels.unwrap_or_default(),
        annotations: annotations.unwrap_or_default(),
    };
    let route =
        kinds.iter().find_map(|it| it.find(&kind, &api_version).zip(it.find(&kind, wanted)));
    let converted = route.ok_or(Fault::Refused("no converter is registered for that"));
    let converted = converted.and_then(|(from, to)| {
        let run = AssertUnwindSafe(|| through_hub(from, to, object, metadata, limit));
        catch_unwind(run).unwrap_or_else(|_| {
            metrics::conversion_panicked();
            Err(Fault::Refused("the converter panicked"))
        })
    });
    converted.map_err(|fault| {
        let key = Vec::from_iter(namespace.iter().chain(&name).map(|it| clip(it))).join("/");
        let (kind, from, to) = (clip(&kind), clip(&api_version), clip(wanted));
        Failure { object: format!("{kind} {key:?} from {from} to {to}"), fault }
    })
}

fn through_hub(
    from: &Version,
    to: &Version,
    object: &RawValue,
    mut metadata: EditableMetadata,
    limit: usize,
) -> Result<Box<RawValue>, Fault> {
    let not_an_object = || Fault::Refused("it is not a JSON object");
    let given = members(object.get()).ok_or_else(not_an_object)?;
    let carried = member(&given, "metadata").and_then(|it| members(it.get()));
    let mut carried = carried.unwrap_or_default();
    let mut invented = Vec::new();
    let hub = match (from.to_hub)(object.get().as_bytes(), limit, &mut metadata) {
        Err(Fault::Decode(missing)) => {
            let whole = kubeloop_wire::decode_json(object.get().as_bytes(), limit);
            let mut whole: Value = whole.map_err(Fault::Decode)?;
            partial::complete(&mut whole, &from.crd, limit)?;
            let names = whole.as_object().into_iter().flat_map(|it| it.keys());
            invented.extend(
                names
                    .filter(|name| member(&given, name).is_none())
                    .map(|name| Cow::Owned(name.clone())),
            );
            let hub = (from.to_hub)(whole.to_string().as_bytes(), limit, &mut metadata);
            hub.inspect(|_| from.note_completed(&missing))
        }
        hub => hub,
    };
    let converted = (to.from_hub)(hub?, &mut metadata)?;

    let edited = [("labels", &metadata.labels), ("annotations", &metadata.annotations)];
    let edited = edited.map(|(name, map)| (name, (!map.is_empty()).then(|| encode(map))));
    for (name, map) in &edited {
        match map {
            Some(map) => carried.insert((*name).into(), (&**map).into()),
            None => carried.remove(*name),
        };
    }
    let (carried, api_version) = (encode(&carried), encode(&to.api_version));
    let mut result = members(converted.get()).ok_or_else(not_an_object)?;
    result.retain(|name, value| value.get() != "null" && !invented.contains(name));
    result.extend([
        ("metadata".into(), (&*carried).into()),
        ("apiVersion".into(), (&*api_version).into()),
    ]);
    result.extend(member(&given, "kind").map(|kind| ("kind".into(), kind)));
    Ok(encode(&result))
}

impl Fault {
    pub(super) fn without_content(&self) -> String {
        match self {
            Self::Decode(error) => error.to_string(),
            Self::Converter(_) => "the converter failed, and its caller was told why".into(),
            Self::Refused(problem) => (*problem).into(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = match &self.fault {
            Fault::Converter(error) => with_causes(&**error),
            fault => fault.without_content(),
        };
        write!(f, "could not convert {}: {problem}", self.object)
    }
}
