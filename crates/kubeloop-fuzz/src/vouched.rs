//! An object that the wire vouches for must decode, since an informer stores it undecoded.

use std::cell::Cell;

use k8s_openapi::{
    api::{
        apps::v1::{ControllerRevision, StatefulSet},
        certificates::v1::CertificateSigningRequest,
        coordination::v1::Lease,
        core::v1::{ConfigMap, PersistentVolume, Pod, Service},
        rbac::v1::Role,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_core::{DynamicObject, PartialObjectMeta};
use kubeloop_core::{Details, Object};
use kubeloop_wire::{Format, RawObject};

thread_local! {
    /// How many objects were vouched for, which shows that a run reaches the check.
    pub(crate) static COUNT: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn check(object: &RawObject, is_metadata_only: bool) {
    let mut limits = (10..40).map(|bits| 1 << bits);
    let Some((limit, details)) = limits.find_map(|limit| Some((limit, object.vouch(limit)?)))
    else {
        return;
    };
    COUNT.set(COUNT.get() + 1);
    let typed = match &*object.decoder().gvk().kind {
        _ if is_metadata_only => details_as::<PartialObjectMeta<Pod>>,
        _ if object.decoder().format() == Format::Json => details_as::<DynamicObject>,
        "Pod" => details_as::<Pod>,
        "CustomResourceDefinition" => details_as::<CustomResourceDefinition>,
        "ControllerRevision" => details_as::<ControllerRevision>,
        "StatefulSet" => details_as::<StatefulSet>,
        "ConfigMap" => details_as::<ConfigMap>,
        "Lease" => details_as::<Lease>,
        "CertificateSigningRequest" => details_as::<CertificateSigningRequest>,
        "Role" => details_as::<Role>,
        "PersistentVolume" => details_as::<PersistentVolume>,
        "Service" => details_as::<Service>,
        other => panic!("{other} has no type here"),
    };
    for decode in [typed, details_as::<DynamicObject>, details_as::<PartialObjectMeta<Pod>>] {
        assert_eq!(decode(object, limit), details);
    }
}

fn details_as<T: Object>(object: &RawObject, limit: usize) -> Details {
    Details::of(object.decode_within::<T>(limit).expect("it was vouched for").meta())
}
