//! Serves one namespace's Leases, with the API server's rules for conflicts and watches.

use std::convert::Infallible;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kube_client::{Client, client::Body};
use tokio::sync::watch;

use super::*;

/// Of each request.
const LATENCY: Duration = Duration::from_millis(10);

type Frames = BoxStream<'static, Result<Frame<Bytes>, Infallible>>;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Fault {
    #[default]
    None,
    /// Nothing arrives, in either direction.
    Cut,
    /// Lists and watches are silent.
    Deaf,
    /// Lists and watches are refused.
    Forbidden,
    /// Writes of the table are carried out, and answered with an error.
    LostAnswers,
    /// Writes of the table fail.
    ReadOnlyTable,
    /// Deletions fail.
    NoDeletes,
    /// The next deletion fails.
    OneFailedDelete,
}

#[derive(Default)]
struct Shared {
    leases: BTreeMap<String, Value>,
    /// For each version, its event in a watch of the group, or nothing.
    events: Vec<Bytes>,
}

/// One replica's way to the server, with its own fault and log.
#[derive(Clone, Default)]
pub(super) struct Server {
    shared: watch::Sender<Shared>,
    fault: watch::Sender<Fault>,
    log: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub(super) fn fork(&self) -> Self {
        Self { shared: self.shared.clone(), ..Self::default() }
    }

    pub(super) fn client(&self) -> Client {
        let server = self.clone();
        Client::new(tower::service_fn(move |request| server.clone().serve(request)), "shop")
    }

    pub(super) fn fail(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }

    /// Each request, as `METHOD name`.
    pub(super) fn log(&self) -> Vec<String> {
        self.log.lock().clone()
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.shared.borrow().leases.keys().cloned().collect()
    }

    pub(super) fn get(&self, name: &str) -> Value {
        self.shared.borrow().leases.get(name).cloned().unwrap_or_default()
    }

    pub(super) fn edit(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut lease = self.get(name);
        lease["metadata"]["name"] = name.into();
        edit(&mut lease);
        self.shared.send_modify(|shared| _ = shared.store(name, Some(lease)));
    }

    pub(super) fn delete(&self, name: &str) {
        self.shared.send_modify(|shared| _ = shared.store(name, None));
    }

    async fn serve(
        self,
        request: Request<Body>,
    ) -> Result<Response<StreamBody<Frames>>, Infallible> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let name = head.uri.path().rsplit('/').next().unwrap();
        self.log.lock().push(format!("{} {name}", head.method));
        sleep(LATENCY).await;

        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query = BTreeMap::from_iter(query);
        let (is_list, fault) = (query.contains_key("labelSelector"), *self.fault.borrow());
        let mut answer = (500, Value::Null);
        match fault {
            Fault::Cut => std::future::pending().await,
            Fault::Deaf if is_list => std::future::pending().await,
            Fault::Forbidden if is_list => answer.0 = 403,
            Fault::ReadOnlyTable if name == TABLE => {}
            Fault::NoDeletes if head.method == Method::DELETE => {}
            Fault::OneFailedDelete if head.method == Method::DELETE => self.fail(Fault::None),
            Fault::LostAnswers if name == TABLE => {
                self.shared.send_modify(|shared| _ = shared.answer(&head.method, name, body));
            }
            _ if query.contains_key("watch") => {
                return Ok(respond(200, self.watch(query["resourceVersion"].parse().unwrap())));
            }
            _ if is_list => answer = (200, self.shared.borrow().list()),
            _ => self.shared.send_modify(|shared| answer = shared.answer(&head.method, name, body)),
        }
        Ok(respond(answer.0, stream::iter([Ok(Frame::data(answer.1.to_string().into()))]).boxed()))
    }

    fn watch(&self, version: usize) -> Frames {
        let state = (self.shared.subscribe(), self.fault.subscribe(), version);
        let frames = stream::unfold(state, async |(mut shared, mut fault, mut version)| {
            loop {
                let event = shared.wait_for(|it| it.events.len() > version).await.ok()?.events
                    [version]
                    .clone();
                fault
                    .wait_for(|it| !matches!(it, Fault::Cut | Fault::Deaf | Fault::Forbidden))
                    .await
                    .ok()?;
                version += 1;
                if !event.is_empty() {
                    return Some((Ok(Frame::data(event)), (shared, fault, version)));
                }
            }
        });
        frames.boxed()
    }
}

fn respond(code: u16, frames: Frames) -> Response<StreamBody<Frames>> {
    let response = Response::builder().status(code).header("content-type", "application/json");
    response.body(StreamBody::new(frames)).unwrap()
}

fn is_selected(lease: &&Value) -> bool {
    lease["metadata"]["labels"]["kubeloop/shard-group"] == "web"
}

impl Shared {
    fn list(&self) -> Value {
        let items = Vec::from_iter(self.leases.values().filter(is_selected));
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "LeaseList",
            "metadata": { "resourceVersion": self.events.len().to_string() },
            "items": items,
        })
    }

    fn answer(&mut self, method: &Method, name: &str, body: Value) -> (u16, Value) {
        let name = body["metadata"]["name"].as_str().unwrap_or(name).to_owned();
        let stored = self.leases.get(&name).cloned().unwrap_or_default();
        let differs = |conditions: &Value| {
            let mut fields = ["uid", "resourceVersion"].into_iter();
            fields
                .any(|it| conditions.get(it).is_some_and(|value| *value != stored["metadata"][it]))
        };
        match *method {
            Method::GET | Method::DELETE if stored.is_null() => (404, Value::Null),
            Method::GET => (200, stored),
            Method::POST if !stored.is_null() => (409, Value::Null),
            _ if differs(&body["metadata"]) || differs(&body["preconditions"]) => {
                (409, Value::Null)
            }
            Method::DELETE => (200, self.store(&name, None)),
            _ => (200, self.store(&name, Some(body))),
        }
    }

    fn store(&mut self, name: &str, mut lease: Option<Value>) -> Value {
        let version = (self.events.len() + 1).to_string();
        let mut old = self.leases.remove(name);
        for lease in lease.iter_mut().chain(&mut old) {
            lease["apiVersion"] = "coordination.k8s.io/v1".into();
            lease["kind"] = "Lease".into();
            lease["metadata"]["resourceVersion"] = version.clone().into();
            if lease["metadata"]["uid"].is_null() {
                lease["metadata"]["uid"] =
                    format!("{:016x}", kubeloop_core::slot_hash(&[&version])).into();
            }
        }
        let event = match (old.as_ref().filter(is_selected), lease.as_ref().filter(is_selected)) {
            (None, None) => None,
            (Some(old), None) => Some(("DELETED", old)),
            (None, Some(new)) => Some(("ADDED", new)),
            (Some(_), Some(new)) => Some(("MODIFIED", new)),
        };
        let event =
            event.map(|(kind, lease)| format!("{{\"type\":\"{kind}\",\"object\":{lease}}}\n"));
        self.events.push(event.unwrap_or_default().into());
        self.leases.extend(lease.clone().map(|lease| (name.to_owned(), lease)));
        lease.or(old).unwrap_or_default()
    }
}
