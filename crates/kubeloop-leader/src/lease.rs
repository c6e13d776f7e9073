//! The Lease object, and the requests that read and write it.

use std::{fmt, sync::Arc, time::Duration};

use http::{Method, Request, header};
use kube_client::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::LeaseError;

/// An annotation with the `leaseTransitions` of the last term of a sharded replica. This is a stored
/// format: see `docs/reference/compatibility.md`.
const SHARDED_TERM: &str = "kubeloop/sharded-term";

/// Keeps every field that the election does not use, so that a write erases nothing.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lease {
    metadata: Map<String, Value>,
    #[serde(default)]
    pub(crate) spec: Spec,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<i32>,
    // The times are text, because they are only ever tested for equality.
    acquire_time: Option<String>,
    renew_time: Option<String>,
    lease_transitions: Option<i32>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Lease {
    fn is_stored(&self) -> bool {
        self.metadata.contains_key("resourceVersion")
    }

    pub(crate) fn uid(&self) -> &str {
        self.metadata.get("uid").and_then(Value::as_str).unwrap_or_default()
    }

    /// Whether those who select by `labels` still count it.
    pub(crate) fn is_listed(&self, labels: &[(String, String)]) -> bool {
        let found = self.metadata.get("labels").unwrap_or(&Value::Null);
        labels.iter().all(|(key, value)| found[key] == *value)
            && !self.metadata.contains_key("deletionTimestamp")
    }

    /// The Lease after `identity` has taken or renewed it.
    pub(crate) fn held_by(mut self, identity: &str, duration: Duration) -> Self {
        let now = now();
        if self.spec.holder() != Some(identity) {
            let transitions = self.spec.lease_transitions.unwrap_or(0);
            self.spec.lease_transitions = Some(transitions.saturating_add(self.is_stored().into()));
            self.spec.holder_identity = Some(identity.to_owned());
            self.spec.acquire_time = Some(now.clone());
        }
        self.spec.lease_duration_seconds = duration.as_secs().try_into().ok();
        self.spec.renew_time = Some(now);
        self
    }

    pub(crate) fn note_sharded_term(&mut self) {
        let term = self.spec.lease_transitions.unwrap_or(0).to_string();
        match self.metadata.get_mut("annotations") {
            Some(Value::Object(all)) => all.insert(SHARDED_TERM.into(), term.into()),
            _ => self.metadata.insert("annotations".into(), json!({ SHARDED_TERM: term })),
        };
    }

    /// A note that makes no sense counts as one of the present term.
    pub(crate) fn terms_since_sharded(&self) -> Option<u32> {
        let noted = self.metadata.get("annotations")?.get(SHARDED_TERM)?;
        let noted = noted.as_str().and_then(|text| text.parse::<i32>().ok());
        let since = noted.and_then(|noted| self.spec.lease_transitions?.checked_sub(noted));
        Some(since.and_then(|since| since.try_into().ok()).unwrap_or(0))
    }

    pub(crate) fn released(mut self) -> Self {
        self.spec.holder_identity = Some(String::new());
        self.spec.lease_duration_seconds = Some(1);
        self.spec.renew_time = Some(now());
        self.spec.acquire_time = self.spec.renew_time.clone();
        self
    }
}

impl Spec {
    pub(crate) fn holder(&self) -> Option<&str> {
        self.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    pub(crate) fn duration(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.lease_duration_seconds?.try_into().ok()?))
    }
}

/// The server accepts exactly six fractional digits.
fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

/// One Lease on the server. Every request is a single attempt with a deadline.
pub(crate) struct LeaseApi {
    client: Client,
    // Both are valid Kubernetes names, which need no escaping in a path.
    pub(crate) namespace: String,
    name: String,
    /// The query string of a write.
    write_query: String,
    deadline: Duration,
    /// Set if the Lease is one replica's own.
    pub(crate) member_labels: Option<Vec<(String, String)>>,
    pub(crate) is_sharded: bool,
}

impl LeaseApi {
    pub(crate) fn new(
        client: Client,
        namespace: String,
        name: String,
        field_manager: &str,
        deadline: Duration,
    ) -> Self {
        let write_query = form_urlencoded::Serializer::new(String::new())
            .append_pair("fieldManager", field_manager)
            .finish();
        Self {
            client,
            namespace,
            name,
            write_query,
            deadline,
            member_labels: None,
            is_sharded: false,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// A Lease that [`Self::write`] will create.
    pub(crate) fn blank(&self) -> Lease {
        let fields = |pairs: [(&str, &str); 2]| pairs.map(|(k, v)| (k.to_owned(), json!(v)));
        let mut metadata =
            Map::from_iter(fields([("namespace", &self.namespace), ("name", &self.name)]));
        if let Some(labels) = &self.member_labels {
            metadata.insert("labels".into(), labels.iter().cloned().collect());
        }
        Lease {
            metadata,
            spec: Spec::default(),
            rest: Map::from_iter(fields([
                ("apiVersion", "coordination.k8s.io/v1"),
                ("kind", "Lease"),
            ])),
        }
    }

    pub(crate) async fn read(&self) -> Result<Option<Lease>, LeaseError> {
        match self.send(Method::GET, Vec::new()).await {
            Err(LeaseError::Request(error)) if error.code() == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Fails with a conflict if anyone has written since `lease` was read.
    pub(crate) async fn write(&self, lease: &Lease) -> Result<Lease, LeaseError> {
        let method = if lease.is_stored() { Method::PUT } else { Method::POST };
        self.send(method, serde_json::to_vec(lease).expect("a Lease has only string keys")).await
    }

    async fn send(&self, method: Method, body: Vec<u8>) -> Result<Lease, LeaseError> {
        let mut path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace);
        if method != Method::POST {
            path = format!("{path}/{}", self.name);
        }
        if method != Method::GET {
            path = format!("{path}?{}", self.write_query);
        }
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
            .expect("the names were checked when the elector was built");
        let response = kubeloop_wire::send(&self.client, request, self.deadline).await?;
        let lease = serde_json::from_slice(response.bytes()).and_then(|lease: Lease| {
            let missing = || serde::de::Error::missing_field("metadata.resourceVersion");
            lease.is_stored().then_some(lease).ok_or_else(missing)
        });
        lease.map_err(|error| LeaseError::Malformed(Arc::new(error)))
    }
}

impl fmt::Display for LeaseApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Format 1. Every later release must read it.
    const RECORDED: &str = r#"{
        "metadata": {"name": "webapp", "annotations": {"kubeloop/sharded-term": "3"}},
        "spec": {"holderIdentity": "a_sharded", "leaseTransitions": 3}
    }"#;

    fn since(recorded: &str) -> Option<u32> {
        serde_json::from_str::<Lease>(recorded).unwrap().terms_since_sharded()
    }

    #[test]
    fn the_recorded_note_of_a_sharded_term_is_read_and_is_what_is_written() {
        assert_eq!(since(RECORDED), Some(0));
        assert_eq!(since(&RECORDED.replace(": 3}", ": 5}")), Some(2));
        assert_eq!(since(&RECORDED.replace(r#""3""#, r#""soon""#)), Some(0));
        assert_eq!(since(&RECORDED.replace("kubeloop/", "other/")), None);

        let recorded: Lease = serde_json::from_str(RECORDED).unwrap();
        let mut written = recorded.clone();
        written.metadata.remove("annotations");
        written.note_sharded_term();
        assert_eq!(written.metadata, recorded.metadata);
    }
}
