//! Handlers and conversions on their own, and the server over loopback with no API server.

mod conversions;
mod handlers;
mod serving;
mod setup;

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::{Value, json};

use crate::*;

macro_rules! version {
    ($module:ident, $version:literal, { $($fields:tt)* }) => {
        mod $module {
            #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
            #[kube(group = "example.com", version = $version, kind = "Disk", namespaced)]
            pub(crate) struct DiskSpec { $($fields)* }
        }
    };
}

version!(v1, "v1", { pub(crate) size: String });
version!(v2, "v2", { pub(crate) gibibytes: u32, pub(crate) zone: Option<String> });
version!(v3, "v3", { pub(crate) mebibytes: u32 });

const ZONE: &str = "example.com/zone";

/// `v1` keeps the zone in an annotation, and `v3` loses it.
fn disks() -> Conversion<v2::Disk> {
    let from_v1 = |disk: v1::Disk, metadata: &mut EditableMetadata| {
        let gibibytes = match &*disk.spec.size {
            "" => 0,
            "panic" => panic!("as asked"),
            size => size.parse().map_err(|_| format!("{size} is no size"))?,
        };
        Ok(v2::Disk::new("", v2::DiskSpec { gibibytes, zone: metadata.annotations.remove(ZONE) }))
    };
    let to_v1 = |disk: v2::Disk, metadata: &mut EditableMetadata| {
        metadata.annotations.extend(disk.spec.zone.map(|zone| (ZONE.into(), zone)));
        Ok(v1::Disk::new("", v1::DiskSpec { size: disk.spec.gibibytes.to_string() }))
    };
    Conversion::hub().spoke(from_v1, to_v1).spoke(
        |it: v3::Disk, _| {
            Ok(v2::Disk::new("", v2::DiskSpec { gibibytes: it.spec.mebibytes >> 10, zone: None }))
        },
        |it, _| Ok(v3::Disk::new("", v3::DiskSpec { mebibytes: it.spec.gibibytes << 10 })),
    )
}

fn disk(version: &str, spec: Value) -> Value {
    let metadata = json!({ "name": "a", "namespace": "b", "uid": "c", "labels": { "d": "e" } });
    json!({ "apiVersion": format!("example.com/{version}"), "kind": "Disk", "metadata": metadata, "spec": spec })
}

fn allow() -> Hook {
    Hook::validator(async |_: v2::Disk, _| Ok(()))
}
