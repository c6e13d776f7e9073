//! An API server for one kind, with a history, compaction and faults. It ignores selectors.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    io,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use http::{Request, Response, Uri};
use http_body::Frame;
use http_body_util::StreamBody;
use kubeloop_core::ObjectKey;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    List,
    Stream,
    Watch,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Refuse,
    Hang,
    Status(u16),
    /// The 429 of a server that is filling its cache.
    Initializing,
    RetryAfter(u32),
    /// Sends this many chunks first.
    Cut(usize, Cut),
    NoEndMarker,
    /// A page of a list with this continue token.
    EmptyPage(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    Clean,
    Broken,
    Truncated,
    Silent,
    Error(u16),
}

#[derive(Clone, Default)]
pub(super) struct Server(Arc<Mutex<State>>);

type Query = HashMap<String, String>;
type Chunk = io::Result<Frame<Bytes>>;
type Reply = Response<StreamBody<UnboundedReceiver<Chunk>>>;

#[derive(Default)]
pub(super) struct State {
    pub(super) objects: BTreeMap<ObjectKey, Value>,
    pub(super) version: u64,
    pub(super) absent: bool,
    pub(super) no_streaming: bool,
    pub(super) no_list_versions: bool,
    /// One for each of the next requests.
    pub(super) faults: VecDeque<Fault>,
    /// For every request with this verb.
    pub(super) standing: Vec<(Verb, Fault)>,
    /// Requests for this namespace are served at once, and their replies take this long to arrive.
    pub(super) slow: Option<(&'static str, Duration)>,
    /// A namespace, or `*` for requests that have none.
    pub(super) forbidden: Option<&'static str>,
    pub(super) log: Vec<(Instant, Verb, Query)>,
    /// Changes after the version `compacted`.
    history: Vec<(u64, ObjectKey, Value)>,
    compacted: u64,
    /// The rest of each paged list, with its version.
    pages: Vec<(u64, Vec<Value>)>,
    watches: Vec<Connection>,
}

struct Connection {
    sender: UnboundedSender<Chunk>,
    namespace: Option<String>,
    after: u64,
    cut: Option<(usize, Cut)>,
    silent: bool,
}

impl Server {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub(super) fn client(&self) -> kube_client::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<kube_client::client::Body>| {
            let reply = server.state().serve(request.uri());
            let is_in = |name| request.uri().path().contains(&format!("/namespaces/{name}/"));
            let slow = server.state().slow.filter(|(namespace, _)| is_in(*namespace));
            async move {
                if let Some((_, delay)) = slow {
                    tokio::time::sleep(delay).await;
                }
                match reply {
                    Some(reply) => reply,
                    None => std::future::pending().await,
                }
            }
        });
        kube_client::Client::new(service, "ns")
    }

    pub(super) fn put(&self, key: &str, size: i64) {
        self.put_under(None, key, size);
    }

    pub(super) fn put_under(&self, controller: Option<&str>, key: &str, size: i64) {
        let (key, mut state) = (super::key(key), self.state());
        let old = state.objects.get(&key).map(|old| old["metadata"]["uid"].clone());
        let kind = if old.is_some() { "MODIFIED" } else { "ADDED" };
        let uid = old.unwrap_or_else(|| format!("uid-{}", fastrand::u64(..)).into());
        let labels = json!({"size": size.to_string()});
        let mut metadata =
            json!({"namespace": key.namespace(), "name": key.name(), "uid": uid, "labels": labels});
        if let Some(name) = controller {
            let owner = json!({"apiVersion": "v1", "kind": "A", "name": name, "uid": "u", "controller": true});
            metadata["ownerReferences"] = json!([owner]);
        }
        let object = state.publish(kind, &key, json!({"metadata": metadata, "size": size}));
        state.objects.insert(key, object);
    }

    /// Makes it an object that is being deleted, and waits for `finalizer`.
    pub(super) fn hold(&self, key: &str, finalizer: &str) {
        let (key, mut state) = (super::key(key), self.state());
        let mut object = state.objects[&key].clone();
        object["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        object["metadata"]["finalizers"] = json!([finalizer]);
        let object = state.publish("MODIFIED", &key, object);
        state.objects.insert(key, object);
    }

    pub(super) fn delete(&self, key: &str) {
        self.state().delete(&super::key(key));
    }

    /// Makes `change` where no watch sees it, and forgets it, so that only a list can reveal it.
    pub(super) fn unseen(&self, change: impl FnOnce(&Self)) {
        self.state().cut(Cut::Broken);
        change(self);
        self.state().compact();
    }

    pub(super) fn verbs(&self) -> Vec<Verb> {
        self.state().log.iter().map(|(_, verb, _)| *verb).collect()
    }
}

impl State {
    pub(super) fn compact(&mut self) {
        self.version += 1;
        self.compacted = self.version;
        self.history.clear();
    }

    pub(super) fn cut(&mut self, cut: Cut) {
        self.watches.iter_mut().for_each(|watch| watch.cut(cut));
    }

    pub(super) fn bookmark(&mut self) {
        self.version += 1;
        let event = bookmark(self.version + 1, json!({}));
        self.watches.iter_mut().for_each(|watch| watch.send(&event));
    }

    pub(super) fn uninstall(&mut self) {
        Vec::from_iter(self.objects.keys().cloned()).iter().for_each(|key| self.delete(key));
        self.cut(Cut::Clean);
        self.compact();
        self.absent = true;
    }

    pub(super) fn open_watches(&self) -> usize {
        self.watches.iter().filter(|watch| !watch.sender.is_closed()).count()
    }

    /// The namespaces of the open watches, in order, with `*` for all.
    pub(super) fn watched(&self) -> Vec<String> {
        let open = self.watches.iter().filter(|watch| !watch.sender.is_closed());
        let mut all = Vec::from_iter(open.map(|it| it.namespace.clone().unwrap_or("*".into())));
        all.sort();
        all
    }

    fn delete(&mut self, key: &ObjectKey) {
        if let Some(object) = self.objects.remove(key) {
            self.publish("DELETED", key, object);
        }
    }

    /// On the wire a version is one more than here, since 0 has a meaning of its own.
    fn publish(&mut self, kind: &str, key: &ObjectKey, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = (self.version + 1).to_string().into();
        let event = json!({"type": kind, "object": object});
        for watch in &mut self.watches {
            watch.offer(self.version, key, &event);
        }
        self.history.push((self.version, key.clone(), event));
        object
    }

    /// `None` is a request that is never answered.
    fn serve(&mut self, uri: &Uri) -> Option<io::Result<Reply>> {
        let path = Vec::from_iter(uri.path().split('/').skip(1));
        let namespace = match path[..] {
            ["apis", "example.com", "v1", "things"] => None,
            ["apis", "example.com", "v1", "namespaces", namespace, "things"] => Some(namespace),
            _ => return Some(Ok(self.discovery(&path))),
        };
        let query = uri.query().unwrap_or_default().as_bytes();
        let query: Query = form_urlencoded::parse(query).into_owned().collect();
        let verb = match (query.contains_key("watch"), query.contains_key("sendInitialEvents")) {
            (false, _) => Verb::List,
            (true, true) => Verb::Stream,
            (true, false) => Verb::Watch,
        };
        self.log.push((Instant::now(), verb, query.clone()));
        let standing = self.standing.iter().find(|it| it.0 == verb).map(|it| it.1);
        let fault = standing.or_else(|| self.faults.pop_front());
        let from = query.get("resourceVersion").map(|it| it.parse::<u64>().unwrap() - 1);
        let (reply, mut connection) = open(200);
        connection.namespace = namespace.map(str::to_owned);
        match fault {
            Some(Fault::Refuse) => return Some(Err(io::ErrorKind::ConnectionRefused.into())),
            Some(Fault::Hang) => return None,
            Some(Fault::Status(code)) => return Some(Ok(whole(code, &status(code)))),
            Some(Fault::Initializing) => {
                let mut status = status(429);
                status["message"] = "storage is (re)initializing".into();
                return Some(Ok(whole(429, &status)));
            }
            Some(Fault::RetryAfter(seconds)) => {
                let mut reply = whole(429, &status(429));
                reply.headers_mut().insert("retry-after", seconds.into());
                return Some(Ok(reply));
            }
            Some(Fault::EmptyPage(token)) => {
                let page = json!({"items": [], "metadata": {"continue": token.to_string()}});
                return Some(Ok(whole(200, &page)));
            }
            Some(Fault::Cut(0, cut)) => connection.cut(cut),
            Some(Fault::Cut(chunks, cut)) => connection.cut = Some((chunks, cut)),
            Some(Fault::NoEndMarker) | None => {}
        }
        let refusal = match verb {
            _ if self.forbidden == Some(namespace.unwrap_or("*")) => Some(403),
            _ if self.absent => Some(404),
            Verb::Stream if self.no_streaming => Some(422),
            Verb::List | Verb::Stream if from > Some(self.version) => Some(504),
            Verb::List => self.list(&query, &mut connection),
            Verb::Stream => {
                for object in self.visible(namespace).into_iter().rev() {
                    connection.send(&json!({"type": "ADDED", "object": object}));
                }
                if !matches!(fault, Some(Fault::NoEndMarker)) {
                    let marker = json!({"k8s.io/initial-events-end": "true"});
                    connection.send(&bookmark(self.version + 1, marker));
                }
                None
            }
            Verb::Watch if self.no_list_versions => {
                assert_eq!(from, None);
                for object in self.visible(namespace) {
                    connection.send(&json!({"type": "ADDED", "object": object}));
                }
                None
            }
            Verb::Watch => {
                connection.after = from.expect("a watch says where to start");
                if connection.after < self.compacted {
                    connection.cut(Cut::Error(410));
                }
                self.history.iter().for_each(|(at, key, event)| connection.offer(*at, key, event));
                None
            }
        };
        if let Some(code) = refusal {
            return Some(Ok(whole(code, &status(code))));
        }
        self.watches.retain(|watch| !watch.sender.is_closed());
        if verb != Verb::List || connection.silent {
            self.watches.push(connection);
        }
        Some(Ok(reply))
    }

    fn visible(&self, namespace: Option<&str>) -> Vec<Value> {
        let within = |key: &ObjectKey| namespace.is_none() || key.namespace() == namespace;
        self.objects.iter().filter(|(key, _)| within(key)).map(|(_, it)| it.clone()).collect()
    }

    fn list(&mut self, query: &Query, connection: &mut Connection) -> Option<u16> {
        let (version, mut items) = match query.get("continue") {
            Some(token) => self.pages[token.parse::<usize>().unwrap()].clone(),
            None => (self.version, self.visible(connection.namespace.as_deref())),
        };
        if version < self.compacted {
            return Some(410);
        }
        let mut metadata = json!({"resourceVersion": (version + 1).to_string()});
        if self.no_list_versions {
            metadata = json!({});
        }
        let limit = query.get("limit").map_or(usize::MAX, |limit| limit.parse().unwrap());
        if items.len() > limit {
            metadata["continue"] = self.pages.len().to_string().into();
            self.pages.push((version, items.split_off(limit)));
        }
        let body = json!({"items": items, "metadata": metadata}).to_string();
        body.as_bytes().chunks(100).for_each(|chunk| connection.send_bytes(chunk));
        None
    }

    fn discovery(&self, path: &[&str]) -> Reply {
        let version = json!({"groupVersion": "example.com/v1", "version": "v1"});
        let group = json!({"name": "example.com", "versions": [version]});
        let verbs = ["list", "watch"];
        let resource = json!({
            "name": "things", "singularName": "", "kind": "Thing", "namespaced": true, "verbs": verbs,
        });
        let document = match path {
            ["api"] => json!({"kind": "APIVersions", "versions": []}),
            ["apis"] if self.absent => json!({"kind": "APIGroupList", "groups": []}),
            ["apis"] => json!({"kind": "APIGroupList", "groups": [group]}),
            ["apis", "example.com", "v1"] if !self.absent => {
                json!({"kind": "APIResourceList", "groupVersion": "example.com/v1", "resources": [resource]})
            }
            _ => return whole(404, &status(404)),
        };
        whole(200, &document)
    }
}

impl Connection {
    fn offer(&mut self, version: u64, key: &ObjectKey, event: &Value) {
        if version > self.after
            && self.namespace.as_deref().is_none_or(|it| key.namespace() == Some(it))
        {
            self.send(event);
        }
    }

    fn send(&mut self, value: &Value) {
        self.send_bytes(format!("{value}\n").as_bytes());
    }

    fn send_bytes(&mut self, bytes: &[u8]) {
        if !self.silent {
            _ = self.sender.unbounded_send(Ok(Frame::data(Bytes::copy_from_slice(bytes))));
        }
        match self.cut.take() {
            Some((1, cut)) => self.cut(cut),
            Some((left, cut)) => self.cut = Some((left - 1, cut)),
            None => {}
        }
    }

    fn cut(&mut self, cut: Cut) {
        self.cut = None;
        match cut {
            Cut::Clean => {}
            Cut::Broken => {
                _ = self.sender.unbounded_send(Err(io::ErrorKind::ConnectionReset.into()))
            }
            Cut::Truncated => self.send_bytes(br#"{"type":"DELETED","object":{"meta"#),
            Cut::Silent => return self.silent = true,
            Cut::Error(code) => self.send(&json!({"type": "ERROR", "object": status(code)})),
        }
        self.sender.close_channel();
    }
}

fn open(code: u16) -> (Reply, Connection) {
    let (sender, receiver) = unbounded();
    let reply = Response::builder().status(code).header("content-type", "application/json");
    let connection = Connection { sender, namespace: None, after: 0, cut: None, silent: false };
    (reply.body(StreamBody::new(receiver)).unwrap(), connection)
}

fn whole(code: u16, body: &Value) -> Reply {
    let (reply, mut connection) = open(code);
    connection.send(body);
    reply
}

/// A 504 is always "too large resource version".
fn status(code: u16) -> Value {
    let causes =
        Vec::from_iter((code == 504).then(|| json!({"reason": "ResourceVersionTooLarge"})));
    json!({"kind": "Status", "status": "Failure", "code": code, "details": {"causes": causes}})
}

fn bookmark(version: u64, annotations: Value) -> Value {
    let metadata = json!({"resourceVersion": version.to_string(), "annotations": annotations});
    json!({"type": "BOOKMARK", "object": {"metadata": metadata}})
}
