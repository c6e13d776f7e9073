//! Makes a partial object decodable.
//!
//! To learn which fields an apply has given up, the API server takes them out of the object and
//! converts the rest to every version in `managedFields`. What is left can lack required fields, or
//! all of `spec`. Go decodes those as zero values. A Rust type would refuse, and fail the apply.
//!
//! Nothing in such an object tells it from any other that lacks a field, so all are completed.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::{Value, json};

use super::versions::Fault;

/// About what a new member of a map takes, if it is the first.
const BYTES_PER_FIELD: usize = 640;

/// Adds the zero value of each required field that is missing, within `limit` bytes.
pub(super) fn complete(
    object: &mut Value,
    crd: &CustomResourceDefinition,
    limit: usize,
) -> Result<(), Fault> {
    let version = crd.spec.versions.first();
    let schema = version.and_then(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref());
    let filled = schema.map_or(Some(()), |it| fill(object, it, &mut (limit / BYTES_PER_FIELD)));
    filled.ok_or(Fault::Refused("it lacks too many required fields"))
}

/// `None` once it has added all the fields that it has `room` for.
fn fill(value: &mut Value, schema: &JSONSchemaProps, room: &mut usize) -> Option<()> {
    if let (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(schema))) =
        (&mut *value, &schema.items)
    {
        return items.iter_mut().try_for_each(|item| fill(item, schema, room));
    }
    let Value::Object(fields) = value else { return Some(()) };
    let property = |name: &str| schema.properties.as_ref()?.get(name);

    // A Rust enum has one alternative for each variant.
    let variants = schema.one_of.iter().flatten();
    let is_present = |it: &&JSONSchemaProps| required(it).any(|name| fields.contains_key(name));
    let variant = variants.clone().find(is_present).or(variants.clone().next());
    for name in required(schema).chain(variant.into_iter().flat_map(required)) {
        if let Some(property) = property(name).filter(|_| !fields.contains_key(name)) {
            *room = room.checked_sub(1)?;
            fields.insert(name.clone(), zero(property));
        }
    }
    let others = match &schema.additional_properties {
        Some(JSONSchemaPropsOrBool::Schema(schema)) => Some(&**schema),
        _ => None,
    };
    fields.iter_mut().try_for_each(|(name, field)| {
        property(name).or(others).map_or(Some(()), |schema| fill(field, schema, room))
    })
}

fn required(schema: &JSONSchemaProps) -> impl Iterator<Item = &String> {
    schema.required.iter().flatten()
}

fn zero(schema: &JSONSchemaProps) -> Value {
    if let Some(given) = schema.default.as_ref().or(schema.enum_.iter().flatten().next()) {
        return given.0.clone();
    }
    match (schema.type_.as_deref(), schema.format.as_deref()) {
        (Some("string"), Some("date-time")) => json!("1970-01-01T00:00:00Z"),
        (Some("string"), _) => json!(""),
        (Some("integer" | "number"), _) => {
            json!(schema.minimum.map_or(0, |it| (it.ceil() as i64).max(0)))
        }
        (Some("boolean"), _) => json!(false),
        (Some("array"), _) => json!([]),
        _ if schema.x_kubernetes_int_or_string == Some(true) => json!("0"),
        _ => json!({}),
    }
}
