//! Compares the protobuf table with k8s-openapi, which is generated from different sources.

use crate::protobuf::table::{self, Form, Message, Shape, Type};
use k8s_openapi::Resource;
use kube_core::GroupVersionKind;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value};
use std::collections::BTreeSet;

/// Fields of the newest k8s-openapi version that are newer than the table. An object with one of
/// them needs JSON. Regenerating the table should shorten this list.
const NEWER_THAN_THE_TABLE: &[&str] = &[
    "autoscaling.v2.HorizontalPodAutoscalerCondition.observedGeneration",
    "batch.v1.JobSpec.scheduling",
    "core.v1.ClusterTrustBundleProjection.user",
    "core.v1.ConfigMapVolumeSource.defaultUser",
    "core.v1.DownwardAPIVolumeFile.user",
    "core.v1.DownwardAPIVolumeSource.defaultUser",
    "core.v1.EmptyDirVolumeSource.mode",
    "core.v1.GRPCAction.mode",
    "core.v1.HTTPGetAction.protocol",
    "core.v1.KeyToPath.user",
    "core.v1.NodeAllocatableResourceClaimStatus.mapping",
    "core.v1.NodeAllocatableResourceClaimStatus.overhead",
    "core.v1.NodeSpec.podPreemptionPolicy",
    "core.v1.NodeSystemInfo.runningInUserNamespace",
    "core.v1.PersistentVolumeClaimStatus.healthStatus",
    "core.v1.PodCertificateProjection.user",
    "core.v1.PodSpec.evictionResponders",
    "core.v1.PodStatus.volumeHealth",
    "core.v1.ProjectedVolumeSource.defaultUser",
    "core.v1.SecretVolumeSource.defaultUser",
    "core.v1.ServiceAccountTokenProjection.user",
    "core.v1.VolumeMount.bindMountOptions",
    "resource.v1.Device.nodeAllocatableResources",
    "resource.v1.DeviceCounterConsumption.compatibilityGroups",
    "resource.v1.DeviceRequestAllocationResult.skipNodeOperations",
    "resource.v1.DeviceSubRequest.derivedAttributes",
    "resource.v1.ExactDeviceRequest.derivedAttributes",
    "resource.v1.ResourceSliceSpec.partitionTypeAttribute",
    "resource.v1.ResourceSliceSpec.skipNodeOperations",
    "storage.v1.CSINode.status",
];

/// Fields of the table that the newest k8s-openapi version no longer has.
const REMOVED_SINCE_THE_TABLE: &[&str] = &[
    "core.v1.NodeAllocatableResourceClaimStatus.resources",
    "resource.v1.Device.nodeAllocatableResourceMappings",
];

#[derive(Default)]
struct Comparison {
    schemas: SchemaGenerator,
    kinds: BTreeSet<(&'static str, &'static str)>,
    visited: BTreeSet<&'static str>,
    missing: BTreeSet<String>,
    extra: BTreeSet<String>,
}

impl Comparison {
    fn kind<T: Resource + JsonSchema>(&mut self) {
        let message = table::kind(&GroupVersionKind::gvk(T::GROUP, T::VERSION, T::KIND));
        let schema = self.schemas.subschema_for::<T>().to_value();
        self.kinds.insert((T::API_VERSION, T::KIND));
        self.object(message.expect(T::KIND), &schema);
    }

    fn resolve(&self, schema: &Value) -> Value {
        match (schema["$ref"].as_str(), &schema["allOf"][0]) {
            (Some(name), _) => self.schemas.definitions()[name.rsplit('/').next().unwrap()].clone(),
            (None, Value::Null) => schema.clone(),
            (None, inner) => self.resolve(inner),
        }
    }

    fn object(&mut self, message: &'static Message, schema: &Value) {
        if self.visited.insert(message.name) {
            let schema = self.resolve(schema);
            let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
            self.members(message, &mut properties);
            if message.object_type.is_some() {
                properties.retain(|name, _| name != "apiVersion" && name != "kind");
            }
            self.missing.extend(properties.keys().map(|name| format!("{}.{name}", message.name)));
        }
    }

    /// Checks the type of each field of `message`, and removes it from `properties`.
    fn members(&mut self, message: &'static Message, properties: &mut Map<String, Value>) {
        for field in message.fields.iter().flatten() {
            let place = format!("{}.{}", message.name, field.name);
            if let ("", Type::Message(inlined)) = (field.name, field.kind) {
                self.members(inlined.get(), properties);
                continue;
            }
            let Some(schema) = properties.remove(field.name) else {
                self.extra.insert(place);
                continue;
            };
            let schema = self.resolve(match field.shape {
                Shape::One => &schema,
                Shape::List => schema.get("items").expect(&place),
                Shape::Map => schema.get("additionalProperties").expect(&place),
            });
            let expected = match field.kind {
                Type::String | Type::Bytes => "string",
                Type::Bool => "boolean",
                Type::Int32 | Type::Int64 => "integer",
                Type::Double => "number",
                Type::Message(inner) => match inner.get().form {
                    Form::Time | Form::MicroTime => "string",
                    Form::IntOrString | Form::Json | Form::Choice => continue,
                    Form::Object => {
                        self.object(inner.get(), &schema);
                        "object"
                    }
                },
            };
            assert_eq!(schema["type"], expected, "{place}");
        }
    }
}

fn compare<T: Resource + JsonSchema>(comparison: &mut Comparison) {
    comparison.kind::<T>();
}

/// Calls a generic function with the type of each kind in the table, as the test below confirms.
macro_rules! for_every_kind {
    ($function:ident $arguments:tt) => {
        for_every_kind! { $function $arguments
            admissionregistration v1: MutatingAdmissionPolicy MutatingAdmissionPolicyBinding
                MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
                ValidatingWebhookConfiguration;
            apiextensions v1: CustomResourceDefinition;
            apps v1: ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet;
            autoscaling v1: HorizontalPodAutoscaler;
            autoscaling v2: HorizontalPodAutoscaler;
            batch v1: CronJob Job;
            certificates v1: CertificateSigningRequest;
            coordination v1: Lease;
            core v1: ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node
                PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController
                ResourceQuota Secret Service ServiceAccount;
            discovery v1: EndpointSlice;
            events v1: Event;
            flowcontrol v1: FlowSchema PriorityLevelConfiguration;
            networking v1: IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR;
            node v1: RuntimeClass;
            policy v1: PodDisruptionBudget;
            rbac v1: ClusterRole ClusterRoleBinding Role RoleBinding;
            resource v1: DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice;
            scheduling v1: PriorityClass;
            storage v1: CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment
                VolumeAttributesClass;
        }
    };
    ($function:ident $arguments:tt $($group:ident $version:ident: $($kind:ident)*;)+) => {{
        use k8s_openapi::{api::*, apiextensions_apiserver::pkg::apis::apiextensions};
        $($($function::<$group::$version::$kind> $arguments;)*)+
    }};
}

pub(super) use for_every_kind;

#[test]
fn the_table_has_the_fields_of_k8s_openapi() {
    let mut comparison = Comparison::default();
    for_every_kind!(compare(&mut comparison));
    let unchecked: Vec<_> = table::kinds().filter(|k| !comparison.kinds.contains(k)).collect();
    assert_eq!(unchecked, [("apidiscovery.k8s.io/v2", "APIGroupDiscovery")], "not a resource");
    let found = [comparison.missing, comparison.extra].map(Vec::from_iter);
    assert_eq!(found, [NEWER_THAN_THE_TABLE, REMOVED_SINCE_THE_TABLE]);
}
