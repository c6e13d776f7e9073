//! What the check vouches for, the tolerant types decode.

use super::{
    coverage::for_every_kind,
    protobuf::{cut, int, message, named, text},
    *,
};
use crate::{
    MAX_DECODED_BYTES, budget,
    protobuf::{self, table, tolerant},
};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube_core::{DynamicObject, ObjectMeta, PartialObjectMeta, TypeMeta};
use kubeloop_core::Details;
use serde::de::DeserializeOwned;

/// Specimens of `T` with any of their fields left out, and with bytes changed.
fn specimens_decode<T: k8s_openapi::Resource + DeserializeOwned>() {
    let message = table::kind(&GroupVersionKind::gvk(T::GROUP, T::VERSION, T::KIND)).unwrap();
    let kind = TypeMeta { api_version: T::API_VERSION.into(), kind: T::KIND.into() };
    // Not through a `Decoder`, which would compile each type's JSON code too.
    let is_regular = |bytes: &[u8]| {
        let Ok(Some(size)) = protobuf::check(message, bytes) else { return false };
        let typed = || protobuf::decode::<T>(message, Some(&kind), bytes).map(drop);
        let dynamic = || protobuf::decode::<DynamicObject>(message, Some(&kind), bytes).map(drop);
        for outcome in [budget::within(size, 0, typed), budget::within(size, 0, dynamic)] {
            outcome.unwrap_or_else(|error| panic!("{}: {error}", T::KIND));
        }
        true
    };
    assert!(tolerant::is_known::<T>());
    assert!(tolerant::specimens(message).iter().all(|bytes| is_regular(bytes)), "{}", T::KIND);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10 {
        let bytes = tolerant::specimen(message, &mut |_| random.u8(..4) > 0);
        assert!(is_regular(&bytes), "{}", T::KIND);
        for _ in 0..bytes.len().min(5) {
            let mut changed = bytes.clone();
            changed[random.usize(..bytes.len())] = random.u8(..);
            is_regular(&changed);
        }
    }
}

#[test]
fn every_kind_decodes_whatever_is_regular_within_the_size_that_was_promised() {
    for_every_kind!(specimens_decode());
}

#[tokio::test]
async fn nothing_that_a_pod_refuses_is_vouched_for() {
    let limits = |quantity| {
        let resources = message(8, [message(1, [text(1, "cpu"), quantity])]);
        message(2, [message(2, [resources])])
    };
    let started = |seconds| message(3, [message(7, [int(1, seconds)])]);
    let refused = [
        started(253_402_300_799),
        started(i64::MIN),
        limits(message(2, [])),
        limits(Vec::new()),
        message(2, [int(10, 1)]),
        message(2, [text(10, "node"), text(10, "twice")]),
        message(2, [message(2, []), text(10, "between"), message(2, [])]),
        message(2, [text(2, [0x0a, 0x05])]),
    ];
    let accepted = [started(1_700_000_000), limits(message(2, [text(1, "1m")]))];
    for (fields, decodes) in [(&refused[..], false), (&accepted, true)] {
        let objects = Vec::from_iter(fields.iter().map(|fields| named([fields.clone()])));
        for (index, object) in cut("", "Pod", &objects).await.unwrap().iter().enumerate() {
            let found = (object.vouch(MAX_DECODED_BYTES).is_some(), object.decode::<Pod>().is_ok());
            assert_eq!(found, (decodes, decodes), "case {index}");
        }
    }
}

#[tokio::test]
async fn nor_is_a_condition_without_its_time_or_a_key_that_serde_json_reserves() {
    let status = |time| named([message(3, [message(2, [text(1, "Ready"), time])])]);
    let objects = [status(Vec::new()), status(message(4, [])), status(message(4, [int(1, 1)]))];
    let objects = cut("", "Service", &objects).await.unwrap();
    let vouched = objects.iter().map(|object| object.vouch(MAX_DECODED_BYTES).is_some());
    assert_eq!(Vec::from_iter(vouched), [false, false, true]);

    let reserved = message(2, [text(1, "$serde_json::private::RawValue"), text(2, "?")]);
    let object = cut("", "ConfigMap", &[named([reserved])]).await.unwrap().remove(0);
    assert!(object.decode::<DynamicObject>().is_err() && object.vouch(usize::MAX).is_none());
}

#[tokio::test]
async fn details_are_those_of_the_decoded_object_and_only_known_types_of_the_kind_are_tolerant() {
    #[derive(serde::Deserialize)]
    struct Own {
        metadata: ObjectMeta,
    }

    let metadata = [
        text(1, "a"),
        int(7, 3),
        message(9, [int(1, 5)]),
        message(12, [text(1, "a"), text(2, b"\xff")]),
        message(12, [text(1, "b"), text(2, "")]),
        message(13, [text(1, "Job"), text(3, "j"), text(5, "batch/v1"), int(6, 1)]),
        message(13, [text(3, "other")]),
        text(14, "x.io/clean"),
    ];
    let object = cut("", "ConfigMap", &[message(1, metadata)]).await.unwrap().remove(0);
    let details = object.vouch(MAX_DECODED_BYTES).unwrap();
    assert_eq!(details, Details::of(&object.decode::<Own>().unwrap().metadata));
    assert!(details.is_deleting() && details.owners().count() == 2);
    assert_eq!(object.vouch(100), None);

    let decoder = object.decoder();
    assert!(decoder.is_tolerant::<ConfigMap>() && decoder.is_tolerant::<DynamicObject>());
    assert!(decoder.is_tolerant::<PartialObjectMeta<Own>>());
    assert!(!decoder.is_tolerant::<Own>() && !decoder.is_tolerant::<Secret>());
}
