use serde_json::json;

use super::*;

/// Each case is a change to `ready`, as a JSON pointer and a value, and what it comes to.
#[track_caller]
fn check(group: &str, kind: &str, ready: Value, cases: &[(&str, Value, &str)]) {
    let judge = |it: &Value| Readiness::of_gvk(&GroupVersionKind::gvk(group, "v1", kind), it);
    assert_eq!(judge(&ready), Ready);
    for (pointer, value, expected) in cases {
        let mut object = ready.clone();
        *object.pointer_mut(pointer).unwrap() = value.clone();
        let found = format!("{:?}", judge(&object));
        assert!(found.starts_with(expected), "{kind} with {pointer} = {value}: {found}");
    }
}

fn conditions(type_: &str, status: &str) -> Value {
    json!([{"type": type_, "status": status}])
}

#[test]
fn the_general_rules_come_in_order() {
    let both = json!([{"type": "Ready", "status": "True"}, {"type": "Stalled", "status": "True"}]);
    let ready = json!({
        "metadata": {"generation": 2, "deletionTimestamp": null},
        "status": {"observedGeneration": 2, "conditions": conditions("Ready", "True")},
    });
    check(
        "example.com",
        "Widget",
        ready,
        &[
            ("/metadata/deletionTimestamp", json!("2030-01-01T00:00:00Z"), "Terminating"),
            ("/metadata/generation", json!(3), "InProgress"),
            ("/status/conditions", conditions("Reconciling", "True"), "InProgress"),
            ("/status/conditions", both, "Failed"),
            ("/status/conditions", conditions("Ready", "False"), r#"InProgress("Ready is False")"#),
            ("/status/conditions", json!("nonsense"), "Ready"),
            ("/status", json!({}), "Unknown"),
            ("/status", Value::Null, "Unknown"),
        ],
    );
    check("", "ConfigMap", json!({}), &[]);
    check("networking.k8s.io", "NetworkPolicy", json!({}), &[]);
}

#[test]
fn a_deployment_is_ready_when_it_has_rolled_out() {
    let ready = json!({
        "spec": {"replicas": 2},
        "status": {
            "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
            "conditions": [
                {"type": "Available", "status": "True"},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            ],
        },
    });
    check(
        "apps",
        "Deployment",
        ready,
        &[
            ("/status", json!({}), "InProgress"),
            ("/status/replicas", json!(3), "InProgress"),
            ("/status/updatedReplicas", json!(1), r#"InProgress("updatedReplicas is 1 of 2")"#),
            ("/status/readyReplicas", json!(1), "InProgress"),
            ("/status/availableReplicas", json!(1), "InProgress"),
            ("/status/conditions/0/status", json!("False"), "InProgress"),
            ("/status/conditions/1/reason", json!("ReplicaSetUpdated"), "InProgress"),
            ("/status/conditions/1/reason", json!("ProgressDeadlineExceeded"), "Failed"),
        ],
    );
}

#[test]
fn a_stateful_set_goes_by_its_strategy() {
    let status = json!({
        "replicas": 3, "readyReplicas": 3, "currentReplicas": 3, "updatedReplicas": 1,
        "currentRevision": "a", "updateRevision": "a",
    });
    let with =
        |strategy| json!({"spec": {"replicas": 3, "updateStrategy": strategy}, "status": status});
    check(
        "apps",
        "StatefulSet",
        with(json!({"rollingUpdate": {"partition": 0}})),
        &[
            ("/status/readyReplicas", json!(2), "InProgress"),
            ("/status/currentReplicas", json!(2), "InProgress"),
            ("/status/updateRevision", json!("b"), "InProgress"),
        ],
    );
    check(
        "apps",
        "StatefulSet",
        with(json!({"rollingUpdate": {"partition": 2}})),
        &[
            ("/status/updateRevision", json!("b"), "Ready"),
            ("/status/updatedReplicas", json!(0), "InProgress"),
        ],
    );
    check(
        "apps",
        "StatefulSet",
        with(json!({"type": "OnDelete"})),
        &[("/status", json!({}), "Ready")],
    );
}

#[test]
fn other_built_in_kinds_have_their_own_rules() {
    let counts = json!({"status": {
        "observedGeneration": 1, "desiredNumberScheduled": 2, "currentNumberScheduled": 2,
        "updatedNumberScheduled": 2, "numberAvailable": 2, "numberReady": 2,
    }});
    check(
        "apps",
        "DaemonSet",
        counts,
        &[
            ("/status", json!({"desiredNumberScheduled": 0}), "InProgress"),
            ("/status/updatedNumberScheduled", json!(1), "InProgress"),
            ("/status/numberReady", json!(1), "InProgress"),
        ],
    );
    let with =
        |type_| json!({"status": {"phase": "Running", "conditions": conditions(type_, "True")}});
    check(
        "",
        "Pod",
        with("Ready"),
        &[
            ("/status/phase", json!("Failed"), "Failed"),
            ("/status", json!({"phase": "Succeeded"}), "Ready"),
            ("/status", json!({"phase": "Pending"}), "InProgress"),
        ],
    );
    check(
        "batch",
        "Job",
        with("Complete"),
        &[
            ("/status/conditions", conditions("Failed", "True"), "Failed"),
            ("/status", json!({"active": 1}), "InProgress"),
        ],
    );
    check(
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        with("Established"),
        &[
            ("/status/conditions", conditions("NamesAccepted", "False"), "Failed"),
            ("/status", Value::Null, "InProgress"),
        ],
    );
    let bound = json!({"status": {"phase": "Bound"}});
    check("", "PersistentVolumeClaim", bound, &[("/status/phase", json!("Pending"), "InProgress")]);
}
