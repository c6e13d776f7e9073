//! Stands in for the kubelet and the workload controllers, which a test's control plane lacks.

use kubeloop_core::{KindOf, TypedObject};
use kubeloop_wire::path;
use serde_json::{Value, json};

use crate::{Error, Test};

impl Test {
    /// Writes the status of a Pod, Deployment or StatefulSet that is ready in its present generation,
    /// or of a Job that has completed.
    ///
    /// # Errors
    /// If the object does not exist, or is of another kind.
    pub async fn make_ready<T: TypedObject>(&self, name: &str) -> Result<(), Error> {
        self.report::<T>(name, true).await
    }

    /// Like [`make_ready`](Self::make_ready), for one that has failed. A StatefulSet cannot fail, and
    /// just has no ready replicas.
    ///
    /// # Errors
    /// As for `make_ready`. The server also refuses to change a Job that has finished.
    pub async fn make_failed<T: TypedObject>(&self, name: &str) -> Result<(), Error> {
        self.report::<T>(name, false).await
    }

    async fn report<T: TypedObject>(&self, name: &str, is_ready: bool) -> Result<(), Error> {
        let (admin, kind) = (&self.scope.admin, KindOf::<T>::new());
        let resource = admin.discovery.resolve(kind.gvk()).await?;
        let uri = path(&resource, Some(self.namespace()), Some(name), None)?;
        let status = status(&resource.to_string(), &admin.get(&uri).await?, is_ready);
        let status = status.ok_or(format!("{kind} is no Pod, Deployment, StatefulSet or Job"))?;
        admin.merge(&format!("{uri}/status"), &json!({ "status": status })).await.map(drop)
    }
}

fn status(resource: &str, object: &Value, is_ready: bool) -> Option<Value> {
    let (generation, time) =
        (&object["metadata"]["generation"], &object["metadata"]["creationTimestamp"]);
    let condition = |name: &str, holds: bool, reason: &str| {
        let status = if holds { "True" } else { "False" };
        json!({ "type": name, "status": status, "reason": reason, "lastTransitionTime": time })
    };
    let replicas = object["spec"]["replicas"].as_i64().unwrap_or(1);
    let ready = if is_ready { replicas } else { 0 };
    let mut status = json!({
        "observedGeneration": generation,
        "replicas": replicas,
        "updatedReplicas": replicas,
        "readyReplicas": ready,
        "availableReplicas": ready,
    });
    match resource {
        "deployments.apps" => {
            let (available, progress) = match is_ready {
                true => ("MinimumReplicasAvailable", "NewReplicaSetAvailable"),
                false => ("MinimumReplicasUnavailable", "ProgressDeadlineExceeded"),
            };
            status["conditions"] = json!([
                condition("Available", is_ready, available),
                condition("Progressing", is_ready, progress)
            ]);
        }
        "statefulsets.apps" => {
            let revision = json!(format!("revision-{generation}"));
            status["currentReplicas"] = replicas.into();
            (status["currentRevision"], status["updateRevision"]) = (revision.clone(), revision);
        }
        "pods" => {
            let conditions = ["ContainersReady", "Ready"]
                .map(|it| condition(it, is_ready, if is_ready { "" } else { "PodFailed" }));
            let phase = if is_ready { "Running" } else { "Failed" };
            status = json!({ "observedGeneration": generation, "phase": phase, "conditions": conditions });
        }
        "jobs.batch" if is_ready => {
            let conditions = ["SuccessCriteriaMet", "Complete"]
                .map(|it| condition(it, true, "CompletionsReached"));
            let succeeded = object["spec"]["completions"].as_i64().unwrap_or(1);
            status = json!({ "startTime": time, "completionTime": time, "succeeded": succeeded, "conditions": conditions });
        }
        "jobs.batch" => {
            let conditions =
                ["FailureTarget", "Failed"].map(|it| condition(it, true, "BackoffLimitExceeded"));
            status = json!({ "startTime": time, "failed": 1, "conditions": conditions });
        }
        _ => return None,
    }
    Some(status)
}
