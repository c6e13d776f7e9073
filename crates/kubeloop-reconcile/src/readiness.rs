//! Whether an object has reached the state that its spec asks for.

#[cfg(test)]
mod tests;

use std::fmt;

use kubeloop_core::{AsObject, GroupVersionKind, KindOf, TypedObject};
use serde::Serialize;
use serde_json::Value;

use self::Readiness::{Failed, InProgress, Ready, Terminating, Unknown};

/// How far an object has got, by the rules of kstatus. It displays as the reason.
///
/// The first rule that applies decides:
///
/// 1. It is being deleted: `Terminating`.
/// 2. Its `observedGeneration` is behind, or the condition `Reconciling` is true: `InProgress`.
/// 3. The condition `Stalled` is true: `Failed`.
/// 4. A Deployment, StatefulSet or DaemonSet is ready when it has rolled out, a Pod when it is ready or
///    has succeeded, a Job when it is complete, a PersistentVolumeClaim when it is bound, and a
///    CustomResourceDefinition when it is established.
/// 5. It has a condition `Ready`: as that says.
/// 6. It is a custom resource without a status: `Unknown`.
/// 7. Anything else is `Ready`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// It is as its spec asks.
    Ready,
    /// It is on its way, and this is what it lacks.
    InProgress(String),
    /// It will not get there without help, for this reason.
    Failed(String),
    /// It is being deleted.
    Terminating,
    /// There is no telling, for this reason.
    Unknown(String),
}

impl Readiness {
    /// The readiness of an object as the server has it.
    pub fn of<T: TypedObject + Serialize>(object: &impl AsObject<T>) -> Self {
        Self::of_kind(&KindOf::<T>::new(), object)
    }

    /// Like [`of`](Self::of), for a kind chosen at run time.
    pub fn of_kind<T: Serialize>(kind: &KindOf<T>, object: &impl AsObject<T>) -> Self {
        Self::of_gvk(kind.gvk(), object.as_object())
    }

    pub(crate) fn of_gvk(gvk: &GroupVersionKind, object: &impl Serialize) -> Self {
        match serde_json::to_value(object) {
            Ok(object) => judge(gvk, &object).err().unwrap_or(Ready),
            Err(_) => Unknown("it has no JSON form".into()),
        }
    }

    /// The worst comes first.
    pub(crate) fn rank(&self) -> u8 {
        match self {
            Failed(_) => 0,
            Terminating => 1,
            InProgress(_) => 2,
            Unknown(_) => 3,
            Ready => 4,
        }
    }
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Ready => "it is ready",
            Terminating => "it is being deleted",
            InProgress(why) | Failed(why) | Unknown(why) => why,
        })
    }
}

/// The error is what keeps an object from being ready.
type Verdict = Result<(), Readiness>;

fn judge(gvk: &GroupVersionKind, object: &Value) -> Verdict {
    let (spec, status) = (&object["spec"], &object["status"]);
    if !object["metadata"]["deletionTimestamp"].is_null() {
        return Err(Terminating);
    }
    let (observed, generation) = (&status["observedGeneration"], &object["metadata"]["generation"]);
    let is_behind = observed.as_i64().zip(generation.as_i64()).is_some_and(|(a, b)| a != b);
    require(!is_behind, "its controller has not seen its latest spec")?;
    unless_true(status, "Reconciling", InProgress)?;
    unless_true(status, "Stalled", Failed)?;
    match (gvk.group.as_str(), gvk.kind.as_str()) {
        ("apps", "Deployment") => deployment(spec, status),
        ("apps", "StatefulSet") => stateful_set(spec, status),
        ("apps", "DaemonSet") => daemon_set(status),
        ("", "Pod") => pod(status),
        ("batch", "Job") => unless_true(status, "Failed", Failed).and(is_true(status, "Complete")),
        ("", "PersistentVolumeClaim") => require(status["phase"] == "Bound", "it is not bound"),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => crd(status),
        _ if condition(status, "Ready").is_some() => is_true(status, "Ready"),
        (group, _) if kubeloop_client::is_built_in(group) => Ok(()),
        _ if status.as_object().is_some_and(|fields| !fields.is_empty()) => Ok(()),
        _ => Err(Unknown("it has no status yet".into())),
    }
}

fn deployment(spec: &Value, status: &Value) -> Verdict {
    let progress = condition(status, "Progressing").unwrap_or(&Value::Null);
    if progress["reason"] == "ProgressDeadlineExceeded" {
        return Err(Failed("its rollout has passed its deadline".into()));
    }
    let wanted = spec["replicas"].as_i64().unwrap_or(1);
    reach(status, wanted, &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"])?;
    no_more_than(status, wanted)?;
    is_true(status, "Available")?;
    // Without a deadline there is no such condition.
    let has_no_deadline = spec["progressDeadlineSeconds"] == i32::MAX;
    let is_done = progress["status"] == "True" && progress["reason"] == "NewReplicaSetAvailable";
    require(is_done || has_no_deadline, "its rollout has not finished")
}

fn stateful_set(spec: &Value, status: &Value) -> Verdict {
    let (strategy, wanted) = (&spec["updateStrategy"], spec["replicas"].as_i64().unwrap_or(1));
    if strategy["type"] == "OnDelete" {
        return Ok(());
    }
    reach(status, wanted, &["replicas", "readyReplicas"])?;
    no_more_than(status, wanted)?;
    if let Some(partition @ 1..) = strategy["rollingUpdate"]["partition"].as_i64() {
        return reach(status, wanted.saturating_sub(partition), &["updatedReplicas"]);
    }
    reach(status, wanted, &["currentReplicas"])?;
    require(status["currentRevision"] == status["updateRevision"], "its rollout has not finished")
}

fn daemon_set(status: &Value) -> Verdict {
    // A new one's counts are all zero, and so look complete.
    let is_seen = status["observedGeneration"].as_i64().is_some_and(|it| it > 0);
    require(is_seen, "its controller has not seen it")?;
    let counts =
        ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady"];
    reach(status, count(status, "desiredNumberScheduled"), &counts)
}

fn pod(status: &Value) -> Verdict {
    let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
    match status["phase"].as_str() {
        Some("Succeeded") => Ok(()),
        Some("Failed") => Err(Failed("it has failed".into())),
        _ if containers.any(|it| it["state"]["waiting"]["reason"] == "CrashLoopBackOff") => {
            Err(Failed("a container keeps crashing".into()))
        }
        _ => is_true(status, "Ready"),
    }
}

fn crd(status: &Value) -> Verdict {
    match condition(status, "NamesAccepted").filter(|it| it["status"] == "False") {
        Some(refusal) => Err(Failed(describe("NamesAccepted", refusal))),
        None => is_true(status, "Established"),
    }
}

fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(InProgress(otherwise.into())) }
}

fn count(status: &Value, field: &str) -> i64 {
    status[field].as_i64().unwrap_or(0)
}

fn reach(status: &Value, wanted: i64, fields: &[&str]) -> Verdict {
    match fields.iter().find(|field| count(status, field) < wanted) {
        Some(field) => Err(InProgress(format!("{field} is {} of {wanted}", count(status, field)))),
        None => Ok(()),
    }
}

fn no_more_than(status: &Value, wanted: i64) -> Verdict {
    require(count(status, "replicas") <= wanted, "old replicas are still running")
}

fn condition<'a>(status: &'a Value, type_: &str) -> Option<&'a Value> {
    status["conditions"].as_array()?.iter().find(|condition| condition["type"] == type_)
}

fn is_true(status: &Value, type_: &str) -> Verdict {
    match condition(status, type_) {
        Some(it) if it["status"] == "True" => Ok(()),
        Some(it) => Err(InProgress(describe(type_, it))),
        None => Err(InProgress(format!("it has no condition {type_}"))),
    }
}

fn unless_true(status: &Value, type_: &str, then: fn(String) -> Readiness) -> Verdict {
    let holds = condition(status, type_).filter(|it| it["status"] == "True");
    holds.map_or(Ok(()), |it| Err(then(describe(type_, it))))
}

/// Its message is left out, since that may quote the child to those who can read only its owner.
fn describe(type_: &str, condition: &Value) -> String {
    let status = condition["status"].as_str().unwrap_or("Unknown");
    match condition["reason"].as_str().filter(|reason| !reason.is_empty()) {
        Some(reason) => format!("{type_} is {status} ({reason})"),
        None => format!("{type_} is {status}"),
    }
}
