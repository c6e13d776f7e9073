//! Order and timing, on a paused clock and with a server that holds nothing but one Lease.

mod conflicts;
mod declarations;
mod election;
mod engine;
mod imports;
mod inspection;
mod lifecycle;
mod namespaces;
mod outages;
mod requests;
mod servers;
mod sources;

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use http::{Method, Request, Response};
use kube_client::client::Body;
use kubeloop_controller::{Action, Controller};
use kubeloop_core::ObjectKey;
use kubeloop_workqueue::{BoxError, Feed, Source, async_trait};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{Builder, Error, Manager, Task, placement::Placement};

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// What happened, each with the second at which it did.
#[derive(Clone)]
struct Log {
    start: Instant,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Log {
    fn new() -> Self {
        Self { start: Instant::now(), lines: Arc::default() }
    }

    fn note(&self, what: &str) {
        self.lines.lock().push(format!("{}s {what}", self.start.elapsed().as_secs()));
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock())
    }

    /// Notes the beginning of some work, and its end, however that comes.
    fn span(&self, name: &str) -> impl Drop + use<> {
        struct Span(Log, String);
        impl Drop for Span {
            fn drop(&mut self) {
                self.0.note(&self.1);
            }
        }
        self.note(&format!("{name} begins"));
        Span(self.clone(), format!("{name} ends"))
    }

    /// A task that takes `drain` to obey a stop.
    fn task(&self, name: &'static str, drain: Duration) -> Task {
        let log = self.clone();
        Task::new(name, async move |stop| {
            let _span = log.span(name);
            stop.cancelled().await;
            sleep(drain).await;
            Ok(())
        })
    }

    /// A controller with one key, whose reconcile takes `drain` to obey a stop.
    fn controller(&self, name: &str, drain: Duration) -> Controller<ObjectKey> {
        let (log, label) = (self.clone(), name.to_owned());
        let controller = Controller::from_fn(name, move |_, cx| {
            let span = log.span(&label);
            async move {
                cx.cancelled().await;
                sleep(drain).await;
                drop(span);
                Ok(Action::done())
            }
        });
        controller.handle().enqueue(ObjectKey::cluster("key"));
        controller
    }
}

/// A controller whose source never syncs.
fn stuck(name: &str) -> Controller<ObjectKey> {
    Controller::from_fn(name, async |_, _| Ok(Action::done())).source(Unsynced)
}

struct Unsynced;

#[async_trait]
impl Source<ObjectKey> for Unsynced {
    async fn run(&self, _: Feed<ObjectKey>) -> Result<(), BoxError> {
        pending().await
    }

    fn name(&self) -> String {
        "widgets".into()
    }
}

#[derive(Clone, Default)]
struct Server(Arc<Mutex<Stored>>);

#[derive(Default)]
struct Stored {
    lease: Option<Value>,
    is_silent: bool,
}

impl Server {
    fn manager(&self) -> Builder {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().answer(request));
        Manager::builder("test", kube_client::Client::new(service, "default"))
    }

    async fn answer(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        if self.0.lock().is_silent {
            pending::<()>().await;
        }
        if request.method() != Method::GET {
            let body = request.into_body().collect_bytes().await.unwrap();
            let mut lease: Value = serde_json::from_slice(&body).unwrap();
            lease["metadata"]["resourceVersion"] = json!("1");
            self.0.lock().lease = Some(lease);
        }
        let (status, body) = match &self.0.lock().lease {
            Some(lease) => (200, lease.to_string()),
            None => (404, String::new()),
        };
        Ok(Response::builder().status(status).body(body.into_bytes().into()).unwrap())
    }

    fn holder(&self) -> String {
        self.0.lock().lease.as_ref().unwrap()["spec"]["holderIdentity"].as_str().unwrap().into()
    }
}

fn builder() -> Builder {
    Server::default().manager()
}

/// Runs the manager, and stops it after `seconds`.
fn run_for(manager: &Manager, seconds: u64) -> JoinHandle<Result<(), Error>> {
    let manager = manager.clone();
    tokio::spawn(async move { manager.run_until(sleep(secs(seconds))).await })
}
