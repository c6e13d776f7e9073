//! What an installation needs to know of its CRDs.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kubeloop_core::{Declaration, GroupVersionKind, ResourceInfo};

use crate::Crd;

/// Grants nothing, and gives the kind's plural and scope to other declarations.
pub(crate) fn declaration(crd: &Crd) -> Declaration {
    let (spec, version) = (&crd.spec, crd.spec.versions.first().map_or("", |it| &it.name));
    let gvk = GroupVersionKind::gvk(&spec.group, version, &spec.names.kind);
    let resource =
        if spec.scope == "Cluster" { ResourceInfo::cluster } else { ResourceInfo::namespaced };
    Declaration::of_resource(resource(gvk, &spec.names.plural), &[])
}

/// Its name, with each of its versions.
pub(crate) fn versions(crd: &Crd) -> impl Iterator<Item = (String, String)> {
    let name = crd.metadata.name.clone().unwrap_or_default();
    crd.spec.versions.iter().map(move |it| (name.clone(), it.name.clone()))
}

pub(crate) fn drop_descriptions(crd: &mut Crd) {
    let versions = crd.spec.versions.iter_mut();
    let mut left =
        Vec::from_iter(versions.filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut()));
    while let Some(JSONSchemaProps {
        description, properties, items, additional_properties, ..
    }) = left.pop()
    {
        *description = None;
        left.extend(properties.iter_mut().flat_map(|it| it.values_mut()));
        if let Some(JSONSchemaPropsOrArray::Schema(item)) = items {
            left.push(item);
        }
        if let Some(JSONSchemaPropsOrBool::Schema(value)) = additional_properties {
            left.push(value);
        }
    }
}
