mod partial;
mod review;
mod versions;

use std::{any::Any, collections::BTreeMap, fmt, marker::PhantomData, sync::Arc};

use kube_core::{CustomResourceExt, Resource};
use kubeloop_core::TypedObject;
use kubeloop_wire::MAX_DECODED_BYTES;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

use self::versions::{Fault, Version};
pub(crate) use self::{review::review, versions::Versions};
use crate::{BoxError, Error, json::encode, patch};

/// The versions of a custom resource, each of which converts to and from one of them, the hub `H`.
/// Cheap to clone.
///
/// A converter is a pure function. It neither validates nor fills in defaults, and should accept
/// anything that its schema does: one object that it refuses fails every list that has it.
#[must_use = "a conversion does nothing until it is added to `Webhooks`"]
pub struct Conversion<H> {
    pub(crate) versions: Versions,
    hub: PhantomData<fn() -> H>,
}

/// The part of an object's metadata that a converter may edit. All the rest is carried over.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EditableMetadata {
    /// The object's labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations, which can keep the fields that a version lacks. They may have 256 KiB in all.
    pub annotations: BTreeMap<String, String>,
}

impl<H: TypedObject + CustomResourceExt + Serialize> Conversion<H> {
    /// Starts with the hub, which is also the [storage](Self::storage) version until you say otherwise.
    pub fn hub() -> Self {
        let hub = version::<H, H>(|hub, _| Ok(hub), |hub, _| Ok(hub));
        Self { versions: Versions::new(hub), hub: PhantomData }
    }

    /// Adds a version, with its converters. They need not fill in the result's `metadata`, and
    /// must edit labels and annotations through their second argument.
    ///
    /// During a server-side apply, the API server converts objects from which it has taken fields,
    /// even required ones. A converter then gets the zero value of each, such as `""` or 0.
    pub fn spoke<S: TypedObject + CustomResourceExt + Serialize>(
        mut self,
        to_hub: impl Fn(S, &mut EditableMetadata) -> Result<H, BoxError> + Send + Sync + 'static,
        from_hub: impl Fn(H, &mut EditableMetadata) -> Result<S, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.versions.all.push(version(to_hub, from_hub));
        self
    }

    /// Stores objects in this version, such as `v1`.
    pub fn storage(mut self, version: &str) -> Self {
        self.versions.storage = version.into();
        self
    }
}

impl<H> Conversion<H> {
    /// Converts an object of any of the versions to that of `T`, as the webhook would.
    ///
    /// # Errors
    /// If the versions do not fit together, either is not among them, or a converter fails.
    pub fn convert<T: TypedObject>(&self, object: &impl Serialize) -> Result<T, Error> {
        let converted = self.to(&self.encode(object)?, &T::api_version(&()))?;
        decode(&converted)
    }

    /// Checks, for a test, that an object of any of the versions comes back the same from each of the
    /// others. Otherwise a client of that version loses data whenever it writes. It also checks that
    /// the converters accept an object with nothing but metadata, as an apply needs.
    ///
    /// # Errors
    /// With the version and the fields that differ; or as for [`convert`](Self::convert).
    pub fn check_round_trip(&self, object: &impl Serialize) -> Result<(), Error> {
        let original = self.encode(object)?;
        let mut bare: BTreeMap<String, serde_json::Value> = decode(&original)?;
        bare.retain(|name, _| ["apiVersion", "kind", "metadata"].contains(&name.as_str()));
        let own = bare.get("apiVersion").and_then(|it| it.as_str()).unwrap_or_default();
        for other in self.versions.all.iter().map(|version| &version.api_version) {
            let back = self.to(&self.to(&original, other)?, own)?;
            let edits = patch::between(&original, &back, original.get());
            if !edits.is_empty() {
                let paths = Vec::from_iter(edits.into_iter().map(|edit| edit.path)).join(", ");
                let problem = format!("a round trip from {own} through {other} changes {paths}");
                return Err(Error::Conversion(problem));
            }
            self.to(&encode(&bare), other).map_err(|error| {
                Error::Conversion(format!("with zero values, as during an apply: {error}"))
            })?;
        }
        Ok(())
    }

    fn encode(&self, object: &impl Serialize) -> Result<Box<RawValue>, Error> {
        self.versions.crd()?;
        to_raw_value(object).map_err(|error| Error::Conversion(error.to_string()))
    }

    fn to(&self, object: &RawValue, api_version: &str) -> Result<Box<RawValue>, Error> {
        let kinds = std::slice::from_ref(&self.versions);
        let converted = versions::convert(kinds, object, api_version, MAX_DECODED_BYTES);
        converted.map_err(|failure| Error::Conversion(failure.to_string()))
    }
}

fn decode<T: DeserializeOwned>(json: &RawValue) -> Result<T, Error> {
    let decoded = kubeloop_wire::decode_json(json.get().as_bytes(), MAX_DECODED_BYTES);
    decoded.map_err(|error| Error::Conversion(error.to_string()))
}

fn version<S: TypedObject + CustomResourceExt + Serialize, H: TypedObject>(
    to_hub: impl Fn(S, &mut EditableMetadata) -> Result<H, BoxError> + Send + Sync + 'static,
    from_hub: impl Fn(H, &mut EditableMetadata) -> Result<S, BoxError> + Send + Sync + 'static,
) -> Version {
    Version {
        api_version: S::api_version(&()).into(),
        crd: Arc::new(S::crd()),
        first_completion: Arc::new(std::sync::Once::new()),
        to_hub: Arc::new(move |json, limit, metadata| {
            let mut object: S = kubeloop_wire::decode_json(json, limit).map_err(Fault::Decode)?;
            // They are large, and are carried over from the text.
            object.meta_mut().managed_fields = None;
            Ok(Box::new(step(object, metadata, &to_hub)?) as Box<dyn Any>)
        }),
        from_hub: Arc::new(move |hub, metadata| {
            let hub = hub.downcast().expect("the versions of a kind have one hub");
            let object = step(*hub, metadata, &from_hub)?;
            to_raw_value(&object).map_err(|error| Fault::Converter(error.into()))
        }),
    }
}

/// Runs one converter, and gives its result the metadata that the next should see.
fn step<A: Resource, B: Resource>(
    object: A,
    metadata: &mut EditableMetadata,
    converter: impl Fn(A, &mut EditableMetadata) -> Result<B, BoxError>,
) -> Result<B, Fault> {
    let mut carried = object.meta().clone();
    let mut converted = converter(object, metadata).map_err(Fault::Converter)?;
    let theirs = converted.meta();
    for (theirs, ours, edited) in [
        (&theirs.labels, &mut carried.labels, &metadata.labels),
        (&theirs.annotations, &mut carried.annotations, &metadata.annotations),
    ] {
        let before = ours.replace(edited.clone()).unwrap_or_default();
        if theirs.as_ref().is_some_and(|theirs| *theirs != before && theirs != edited) {
            return Err(Fault::Refused(
                "the converter must edit labels and annotations through its `EditableMetadata` argument",
            ));
        }
    }
    *converted.meta_mut() = carried;
    Ok(converted)
}

impl<H> Clone for Conversion<H> {
    fn clone(&self) -> Self {
        Self { versions: self.versions.clone(), hub: PhantomData }
    }
}

impl<H> fmt::Debug for Conversion<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.versions.all.iter().map(|it| &it.api_version)).finish()
    }
}

impl fmt::Debug for EditableMetadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EditableMetadata").finish_non_exhaustive()
    }
}
