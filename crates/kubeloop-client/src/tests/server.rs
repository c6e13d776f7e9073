//! A server that holds no objects: a test scripts each answer and each event.

use std::{collections::VecDeque, convert::Infallible};

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kube_client::client::Body;
use kubeloop_cache::Config;
use kubeloop_informer::Settings;
use parking_lot::Mutex;

use super::*;

#[derive(Clone, Default)]
pub(super) struct Server(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    script: VecDeque<(Duration, u16, Value)>,
    /// The method, path with query, and body of each request that took from the script.
    log: Vec<(String, Value)>,
    watches: Vec<UnboundedSender<Result<Frame<Bytes>, Infallible>>>,
}

impl Server {
    pub(super) fn kube(&self) -> kube_client::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let server = server.clone();
            async move {
                let (sender, body) = unbounded();
                let mut response = Response::new(StreamBody::new(body));
                if request.uri().query().is_some_and(|query| query.contains("watch=")) {
                    server.0.lock().watches.push(sender);
                } else {
                    let (code, value) = server.respond(request).await;
                    *response.status_mut() = code.try_into().unwrap();
                    _ = sender.unbounded_send(Ok(Frame::data(value.to_string().into())));
                }
                Ok::<_, Infallible>(response)
            }
        });
        kube_client::Client::new(service, "ns")
    }

    async fn respond(&self, request: Request<Body>) -> (u16, Value) {
        let resource = json!({
            "name": "configmaps", "singularName": "", "kind": "ConfigMap", "namespaced": true,
            "verbs": [],
        });
        match request.uri().path() {
            "/api" => {
                return (200, json!({ "versions": ["v1"], "serverAddressByClientCIDRs": [] }));
            }
            "/apis" => return (200, json!({ "groups": [] })),
            "/api/v1" => return (200, json!({ "groupVersion": "v1", "resources": [resource] })),
            _ => {}
        }
        let line = format!("{} {}", request.method(), request.uri());
        let body = request.into_body().collect_bytes().await.unwrap();
        self.0.lock().log.push((line, serde_json::from_slice(&body).unwrap_or_default()));
        let next = self.0.lock().script.pop_front();
        let (delay, code, value) = next.unwrap_or((Duration::ZERO, 500, "unscripted".into()));
        if !delay.is_zero() {
            sleep(delay).await;
        }
        (code, value)
    }

    pub(super) fn answer(&self, code: u16, value: Value) {
        self.answer_after(Duration::ZERO, code, value);
    }

    pub(super) fn answer_after(&self, delay: Duration, code: u16, value: Value) {
        self.0.lock().script.push_back((delay, code, value));
    }

    pub(super) fn refuse(&self, code: u16, reason: &str) {
        let details = json!({ "name": "a" });
        self.answer(code, json!({ "status": "Failure", "reason": reason, "details": details }));
    }

    pub(super) fn answer_list(&self, version: u64, items: &[Value]) {
        let metadata = json!({ "resourceVersion": version.to_string() });
        self.answer(200, json!({ "metadata": metadata, "items": items }));
    }

    /// To the latest watch.
    pub(super) fn emit(&self, change: &str, object: Value) {
        let latest = self.0.lock().watches.len() - 1;
        self.emit_to(latest, change, object);
    }

    pub(super) fn emit_to(&self, watch: usize, change: &str, object: Value) {
        let line = format!("{}\n", json!({ "type": change, "object": object }));
        self.0.lock().watches[watch].unbounded_send(Ok(Frame::data(line.into()))).unwrap();
    }

    /// The requests since the last call.
    pub(super) fn take(&self) -> Vec<(String, Value)> {
        std::mem::take(&mut self.0.lock().log)
    }

    pub(super) fn client(&self) -> Builder {
        Client::builder("test", self.kube())
    }

    /// A client over a cache that holds `a` at version 10.
    pub(super) async fn watched(&self, builder: Builder) -> (Client, Informer<ConfigMap>) {
        self.watched_in(Scope::new(), builder).await
    }

    pub(super) async fn watched_in(
        &self,
        scope: Scope,
        builder: Builder,
    ) -> (Client, Informer<ConfigMap>) {
        self.holding(&[object("a", 10)], scope, Settings::default(), builder).await
    }

    /// A client over a cache that holds `objects`, from a list at version 10.
    pub(super) async fn holding(
        &self,
        objects: &[Value],
        scope: Scope,
        settings: Settings,
        builder: Builder,
    ) -> (Client, Informer<ConfigMap>) {
        let settings = settings.streaming_lists(false).idle_timeout(3600 * SECOND);
        let config = Config::new().scope(scope).settings(settings);
        let cache = InformerCache::builder(self.kube()).defaults(config).build().unwrap();
        self.answer_list(10, objects);
        let informer = cache.informer(&KindOf::new()).await.unwrap();
        informer.wait_synced(SECOND).await.unwrap();
        sleep(SECOND).await;
        self.take();
        (builder.cache(cache).build().unwrap(), informer)
    }
}
