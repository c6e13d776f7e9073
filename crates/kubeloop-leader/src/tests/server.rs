//! Serves one Lease, with the API server's rule for conflicts.

use std::{collections::VecDeque, convert::Infallible, sync::Arc};

use http::{Method, Request, Response};
use kube_client::{Client, client::Body};
use parking_lot::Mutex;

use super::*;

#[derive(Clone, Copy)]
pub(super) enum Fault {
    None,
    Code(u16),
    Body(&'static str),
    Silence,
    /// Carries the request out at once.
    AnswerAfter(Duration),
}

#[derive(Default)]
struct Shared {
    lease: Option<Value>,
    version: u64,
}

/// One replica's way to the server, with its own faults and log.
#[derive(Clone)]
pub(super) struct Server {
    shared: Arc<Mutex<Shared>>,
    script: Arc<Mutex<VecDeque<Fault>>>,
    standing: Arc<Mutex<Fault>>,
    log: Arc<Mutex<Vec<(Duration, Method)>>>,
    start: Instant,
}

impl Server {
    pub(super) fn new() -> Self {
        Self {
            shared: Arc::default(),
            script: Arc::default(),
            standing: Arc::new(Mutex::new(Fault::None)),
            log: Arc::default(),
            start: Instant::now(),
        }
    }

    /// Another way to the same Lease.
    pub(super) fn fork(&self) -> Self {
        Self { shared: self.shared.clone(), ..Self::new() }
    }

    pub(super) fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().serve(request));
        Client::new(service, "shop")
    }

    pub(super) fn elector(&self, identity: &str) -> Builder {
        Elector::builder("web", self.client()).identity(identity)
    }

    /// Faults for the next requests, one each.
    pub(super) fn script(&self, faults: impl IntoIterator<Item = Fault>) {
        self.script.lock().extend(faults);
    }

    /// The fault for every request after the script.
    pub(super) fn always(&self, fault: Fault) {
        *self.standing.lock() = fault;
    }

    pub(super) fn put(&self, spec: Value) {
        self.shared.lock().store(json!({ "metadata": { "name": "web" }, "spec": spec }));
    }

    pub(super) fn delete(&self) {
        self.shared.lock().lease = None;
    }

    pub(super) fn spec(&self) -> Value {
        self.shared.lock().lease.as_ref().unwrap()["spec"].clone()
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub(super) fn times(&self) -> Vec<Duration> {
        self.log.lock().iter().map(|(at, _)| *at).collect()
    }

    /// Each request, as `METHOD@seconds`.
    pub(super) fn log(&self) -> String {
        let log = self.log.lock();
        let entries = log.iter().map(|(at, method)| format!("{method}@{}", at.as_secs_f64()));
        entries.collect::<Vec<_>>().join(" ")
    }

    async fn serve(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.unwrap();
        self.log.lock().push((self.elapsed(), head.method.clone()));
        let fault = self.script.lock().pop_front().unwrap_or(*self.standing.lock());
        let (code, body) = match fault {
            Fault::Code(code) => (code, String::new()),
            Fault::Body(body) => (200, body.to_owned()),
            Fault::Silence => pending().await,
            Fault::None | Fault::AnswerAfter(_) => self.shared.lock().answer(&head.method, &body),
        };
        if let Fault::AnswerAfter(delay) = fault {
            sleep(delay).await;
        }
        Ok(Response::builder().status(code).body(body.into_bytes().into()).unwrap())
    }
}

impl Shared {
    fn answer(&mut self, method: &Method, body: &[u8]) -> (u16, String) {
        let version = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
        if method != Method::GET {
            let sent = serde_json::from_slice(body).unwrap();
            if self.lease.as_ref().map_or(Value::Null, version) != version(&sent) {
                return (409, String::new());
            }
            self.store(sent);
        }
        self.lease.as_ref().map_or((404, String::new()), |lease| (200, lease.to_string()))
    }

    fn store(&mut self, mut lease: Value) {
        self.version += 1;
        lease["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.lease = Some(lease);
    }
}
