//! The group's Leases on the server. Every request is a single attempt with a deadline.

use std::{fmt, sync::Arc, time::Duration};

use http::{Method, header};
use kube_client::Client;
use kubeloop_core::{GroupVersionKind, ResourceInfo};
use serde_json::{Value, json};

use crate::{
    LeaseError,
    machine::{Answer, Request},
};

/// On the table's Lease and each member's. Its value is the group's name.
pub(crate) const GROUP_LABEL: &str = "kubeloop/shard-group";
/// On a member's Lease. Its value is [`MEMBER_FORMAT`] and the layout.
pub(crate) const MEMBER_LABEL: &str = "kubeloop/shard-member";
pub(crate) const MEMBER_FORMAT: &str = "v1.";
pub(crate) const TABLE_ANNOTATION: &str = "kubeloop/slots";
/// Ends the identity of a sharded replica in the leader's Lease.
pub(crate) const SHARDED: &str = "_sharded";

pub(crate) fn leases() -> ResourceInfo {
    ResourceInfo::namespaced(GroupVersionKind::gvk("coordination.k8s.io", "v1", "Lease"), "leases")
}

/// The namespace is a valid name, which needs no escaping in a path.
pub(crate) struct Api {
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) group: String,
    pub(crate) leader_lease: Option<String>,
    pub(crate) field_manager: String,
    pub(crate) deadline: Duration,
}

impl Api {
    pub(crate) fn table_name(&self) -> String {
        format!("{}-slots", self.group)
    }

    pub(crate) async fn perform(&self, request: Request) -> Result<Answer, LeaseError> {
        match request {
            Request::Create => self.create().await,
            Request::Write { base, table } => {
                // It has the UID too, without which the server would create a deleted Lease again.
                let mut lease = parse(&base.json)?;
                lease["metadata"]["annotations"][TABLE_ANNOTATION] = table.print().into();
                conditional(self.send(Method::PUT, &self.table_name(), Some(lease)).await)
            }
            Request::Evict { name, uid, version } => {
                let answer =
                    self.delete(&name, json!({ "uid": uid, "resourceVersion": version })).await?;
                if answer == Answer::Done {
                    tracing::warn!(lease = name, "removed a member that had stopped renewing");
                }
                Ok(answer)
            }
            Request::CheckLeader => {
                let Some(name) = &self.leader_lease else { return Ok(Answer::Done) };
                let spec = &self.read(name).await?["spec"];
                Ok(match spec["holderIdentity"].as_str().unwrap_or_default() {
                    // A release, ours or client-go's, also cuts the duration to a second.
                    "" if spec["leaseDurationSeconds"] == 1 => Answer::Done,
                    // A leader puts back a Lease that was deleted or blanked, and keeps its term.
                    "" => Answer::Vacant,
                    holder if holder.ends_with(SHARDED) => Answer::Done,
                    _ => Answer::Refused,
                })
            }
        }
    }

    pub(crate) async fn delete(
        &self,
        name: &str,
        preconditions: Value,
    ) -> Result<Answer, LeaseError> {
        let options = json!({ "preconditions": preconditions });
        conditional(self.send(Method::DELETE, name, Some(options)).await)
    }

    async fn create(&self) -> Result<Answer, LeaseError> {
        let name = self.table_name();
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": { "name": name, "labels": { GROUP_LABEL: self.group } },
        });
        let refusal = match self.send(Method::POST, "", Some(lease)).await {
            Err(error) if has_code(&error, 409) => error,
            outcome => return outcome.map(|_| Answer::Done),
        };
        // Either another member was quicker, or the Lease lacks the label, and no watch shows it.
        let mut lease = self.read(&name).await?;
        if lease.is_null() || lease["metadata"]["labels"][GROUP_LABEL] == *self.group {
            return Ok(Answer::Refused);
        }
        if lease["spec"]["holderIdentity"].is_string() {
            tracing::warn!(
                lease = name,
                "an election has the name of the slot table; rename the group"
            );
            return Err(refusal);
        }
        tracing::warn!(lease = name, "the slot table has lost its label; restoring it");
        lease["metadata"]["labels"][GROUP_LABEL] = self.group.clone().into();
        conditional(self.send(Method::PUT, &name, Some(lease)).await)
    }

    /// Null if there is none.
    async fn read(&self, name: &str) -> Result<Value, LeaseError> {
        match self.send(Method::GET, name, None).await {
            Err(error) if has_code(&error, 404) => Ok(Value::Null),
            response => parse(response?.bytes()),
        }
    }

    async fn send(
        &self,
        method: Method,
        name: &str,
        body: Option<Value>,
    ) -> Result<kubeloop_wire::Response, LeaseError> {
        let mut path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace);
        if method != Method::POST {
            path = format!(
                "{path}/{}",
                String::from_iter(form_urlencoded::byte_serialize(name.as_bytes()))
            );
        }
        if method == Method::POST || method == Method::PUT {
            let manager = form_urlencoded::byte_serialize(self.field_manager.as_bytes());
            path = format!("{path}?fieldManager={}", String::from_iter(manager));
        }
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.map_or_else(Vec::new, |body| body.to_string().into_bytes()))
            .expect("the path is escaped");
        Ok(kubeloop_wire::send(&self.client, request, self.deadline).await?)
    }
}

/// A Lease whose labels and annotations can be set by indexing.
fn parse(bytes: &[u8]) -> Result<Value, LeaseError> {
    let lease = serde_json::from_slice(bytes).and_then(|lease: Value| {
        let is_map =
            |field| lease["metadata"][field].is_object() || lease["metadata"][field].is_null();
        let is_lease =
            lease["metadata"]["uid"].is_string() && is_map("labels") && is_map("annotations");
        is_lease
            .then_some(lease)
            .ok_or_else(|| serde::de::Error::custom("its metadata is malformed"))
    });
    lease.map_err(|error| LeaseError::Malformed(Arc::new(error)))
}

fn has_code(error: &LeaseError, code: u16) -> bool {
    matches!(error, LeaseError::Request(error) if error.code() == Some(code) && !error.is_denied())
}

fn conditional<T>(outcome: Result<T, LeaseError>) -> Result<Answer, LeaseError> {
    match outcome {
        Err(error) if has_code(&error, 409) || has_code(&error, 404) => Ok(Answer::Refused),
        outcome => outcome.map(|_| Answer::Done),
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.group)
    }
}
