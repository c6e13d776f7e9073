//! An apply removes only the fields that an earlier apply set. So before a child's first apply, the
//! fields that the operator set in other ways are recorded as applied.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde_json::{Value, json};

/// `entries` with those of `manager`, and of whoever set the reference to the owner, merged into one
/// apply by `manager`. `None` if that changes nothing.
pub(super) fn merged(
    entries: &[ManagedFieldsEntry],
    manager: &str,
    owner_uid: &str,
) -> Option<Vec<ManagedFieldsEntry>> {
    let reference = format!("k:{}", json!({ "uid": owner_uid }));
    let made_it = entries.iter().filter(|entry| {
        let fields = entry.fields_v1.as_ref().map_or(&Value::Null, |it| &it.0);
        fields["f:metadata"]["f:ownerReferences"].get(&reference).is_some()
    });
    let managers = Vec::from_iter(made_it.filter_map(|it| it.manager.as_deref()).chain([manager]));
    let is_ours = |entry: &&ManagedFieldsEntry| {
        entry.manager.as_deref().is_some_and(|name| managers.contains(&name))
            && entry.subresource.as_deref().is_none_or(str::is_empty)
    };
    let is_apply = |entry: &&ManagedFieldsEntry| {
        (entry.manager.as_deref(), entry.operation.as_deref()) == (Some(manager), Some("Apply"))
    };
    let base = entries.iter().filter(is_ours).min_by_key(|entry| !is_apply(entry))?;
    // Fields are named differently in another version.
    let (ours, others): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| is_ours(entry) && entry.api_version == base.api_version);
    if ours.iter().all(is_apply) {
        return None;
    }
    let sets = ours.iter().filter_map(|entry| entry.fields_v1.clone());
    let fields = sets.map(|it| it.0).reduce(|mut all, more| {
        unite(&mut all, more);
        all
    });
    let apply = ManagedFieldsEntry {
        manager: Some(manager.into()),
        operation: Some("Apply".into()),
        fields_v1: fields.map(FieldsV1),
        ..base.clone()
    };
    Some(others.into_iter().cloned().chain([apply]).collect())
}

/// A field in the set is `{}`, or has the member `.` if some of its own fields are in the set too.
fn unite(all: &mut Value, more: Value) {
    let (Value::Object(all), Value::Object(more)) = (all, more) else { return };
    if all.is_empty() != more.is_empty() {
        all.insert(".".into(), json!({}));
    }
    for (name, fields) in more {
        match all.get_mut(&name) {
            Some(known) => unite(known, fields),
            None => _ = all.insert(name, fields),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> ManagedFieldsEntry {
        let entry = json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields});
        serde_json::from_value(entry).unwrap()
    }

    #[test]
    fn the_operators_own_entries_become_one_apply() {
        let reference = json!({"f:ownerReferences": {r#"k:{"uid":"u1"}"#: {}}});
        let status = entry("new", "Update", json!({"f:status": {}}));
        let status = ManagedFieldsEntry { subresource: Some("status".into()), ..status };
        let sidecar = entry("mesh", "Update", json!({"f:data": {"f:theirs": {}}}));
        let entries = [
            entry("old", "Update", json!({"f:metadata": reference, "f:data": {}})),
            sidecar.clone(),
            entry("new", "Update", json!({"f:data": {"f:ours": {}}})),
            status.clone(),
        ];
        let all = json!({"f:metadata": reference, "f:data": {".": {}, "f:ours": {}}});
        let expected = vec![sidecar, status, entry("new", "Apply", all)];
        assert_eq!(merged(&entries, "new", "u1").as_ref(), Some(&expected));
        assert_eq!(merged(&expected, "new", "u1"), None);
    }
}
