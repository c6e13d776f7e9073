//! Packed protobuf, and the change to JSON when a server is newer than the table.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Serves ConfigMaps in the format that is asked for. Each is named after its version.
#[derive(Clone, Default)]
struct Bilingual(Arc<Mutex<Maps>>);

#[derive(Default)]
struct Maps {
    /// Whether each has the field `novel`, which the table lacks. The first is at version 1.
    novel: Vec<bool>,
    /// The latest watch.
    watch: Option<Reply>,
    /// Whether each list and watch asked for protobuf.
    asked: Vec<bool>,
}

struct Reply {
    protobuf: bool,
    body: UnboundedSender<Result<Frame<Bytes>, Infallible>>,
}

/// A message of one field, whose value is under 16 KiB.
fn field(number: u16, value: impl AsRef<[u8]>) -> Vec<u8> {
    let varint = |n: u16| [n as u8 | 0x80, (n >> 7) as u8];
    [&varint(number << 3 | 2)[..], &varint(value.as_ref().len() as u16), value.as_ref()].concat()
}

fn envelope(kind: &str, payload: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), field(1, [field(1, "v1"), field(2, kind)].concat()), field(2, payload)]
        .concat()
}

/// An object in both formats.
fn object(version: usize, novel: bool) -> (Vec<u8>, Value) {
    let version = version.to_string();
    let metadata = [field(1, &version), field(3, "ns"), field(6, &version)].concat();
    let mut binary =
        [field(1, metadata), field(2, [field(1, "k"), field(2, "v")].concat())].concat();
    let mut json = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "data": {"k": "v"},
        "metadata": {"name": version, "namespace": "ns", "resourceVersion": version},
    });
    if novel {
        binary.extend(field(60, "new"));
        json["novel"] = "new".into();
    }
    (binary, json)
}

impl Reply {
    fn send(&self, binary: Vec<u8>, json: &Value) {
        let bytes = if self.protobuf { binary } else { format!("{json}\n").into() };
        // The informer may have hung up.
        _ = self.body.unbounded_send(Ok(Frame::data(bytes.into())));
    }

    fn event(&self, kind: &str, (binary, json): (Vec<u8>, Value)) {
        let event = [field(1, kind), field(2, field(1, envelope("ConfigMap", &binary)))].concat();
        let frame = [&(event.len() as u32).to_be_bytes()[..], &event].concat();
        self.send(frame, &json!({"type": kind, "object": json}));
    }
}

impl Maps {
    fn add(&mut self, novel: bool) {
        self.novel.push(novel);
        self.watch.iter().for_each(|it| it.event("ADDED", object(self.novel.len(), novel)));
    }

    fn serve(&mut self, query: &str, reply: Reply) {
        self.asked.push(reply.protobuf);
        let version = self.novel.len().to_string();
        let objects = (1..).zip(&self.novel).map(|(version, novel)| object(version, *novel));
        if !query.contains("watch=true") {
            let (binary, items): (Vec<_>, Vec<_>) =
                objects.map(|it| (field(2, it.0), it.1)).unzip();
            let list = [field(1, field(2, &version)), binary.concat()].concat();
            let json = json!({"metadata": {"resourceVersion": version}, "items": items});
            return reply.send(envelope("ConfigMapList", &list), &json);
        }
        let after = query.split('&').find_map(|it| it.strip_prefix("resourceVersion="));
        let streaming = query.contains("sendInitialEvents=true");
        let after = after.filter(|_| !streaming).map_or(0, |it| it.parse().unwrap());
        objects.skip(after).for_each(|object| reply.event("ADDED", object));
        if streaming {
            const END: &str = "k8s.io/initial-events-end";
            let end = field(12, [field(1, END), field(2, "true")].concat());
            let json = json!({"resourceVersion": version, "annotations": {END: "true"}});
            let binary = field(1, [field(6, &version), end].concat());
            reply.event("BOOKMARK", (binary, json!({"metadata": json})));
        }
        self.watch = Some(reply);
    }
}

impl Bilingual {
    fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let protobuf = request.headers()["accept"].to_str().unwrap().contains(PROTOBUF);
            let (body, receiver) = unbounded();
            let reply = Reply { protobuf, body };
            match request.uri().path() {
                "/api" => {
                    reply.send(Vec::new(), &json!({"kind": "APIVersions", "versions": ["v1"]}))
                }
                "/apis" => reply.send(Vec::new(), &json!({"kind": "APIGroupList", "groups": []})),
                "/api/v1" => {
                    let resources = json!([{
                        "name": "configmaps", "singularName": "", "kind": "ConfigMap",
                        "namespaced": true, "verbs": ["list", "watch"],
                    }]);
                    let list = json!({
                        "kind": "APIResourceList", "groupVersion": "v1", "resources": resources,
                    });
                    reply.send(Vec::new(), &list);
                }
                _ => server.0.lock().serve(request.uri().query().unwrap(), reply),
            }
            let content_type = if protobuf { PROTOBUF } else { "application/json" };
            let response = Response::builder().header("content-type", content_type);
            std::future::ready(response.body(StreamBody::new(receiver)))
        });
        Client::new(service, "ns")
    }

    /// Starts an informer that decodes at every read.
    async fn informer(&self, streaming: bool) -> Informer<kube_core::DynamicObject> {
        let kind = kubeloop_core::KindOf::<ConfigMap>::new();
        let kind = kubeloop_core::KindOf::dynamic(kind.gvk().clone());
        let settings = Settings::default().decoded_budget(0).streaming_lists(streaming);
        let informer =
            Informer::builder_for(self.client(), kind).settings(settings).start().unwrap();
        informer.wait_synced(SECOND).await.unwrap();
        informer
    }

    /// Checks that the store has every field of every object, and that nothing counted as a failure.
    async fn assert_mirrored(&self, informer: &Informer<kube_core::DynamicObject>) {
        sleep(SECOND / 10).await;
        let (store, maps) = (informer.store(), self.0.lock());
        assert_eq!(store.len(), maps.novel.len());
        for (version, novel) in (1..).zip(&maps.novel) {
            let get = || store.get(&key(&version.to_string())).unwrap();
            assert_eq!(json!(*get()), object(version, *novel).1);
            assert!(!Arc::ptr_eq(&get(), &get()), "it is not packed");
        }
        assert!(informer.status().last_error().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_field_in_a_list_moves_the_kind_to_json_at_once() {
    for streaming in [true, false] {
        let server = Bilingual::default();
        [false, true, false].into_iter().for_each(|novel| server.0.lock().add(novel));
        server.assert_mirrored(&server.informer(streaming).await).await;
        let expected: &[_] = if streaming { &[true, false] } else { &[true, false, false] };
        assert_eq!(server.0.lock().asked, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_field_in_an_event_loses_nothing_and_packed_protobuf_stays_readable() {
    for streaming in [true, false] {
        let server = Bilingual::default();
        server.0.lock().add(false);
        let informer = server.informer(streaming).await;
        server.0.lock().add(false);
        server.assert_mirrored(&informer).await;
        assert!(server.0.lock().asked.drain(..).all(|protobuf| protobuf));

        [true, false].into_iter().for_each(|novel| server.0.lock().add(novel));
        server.assert_mirrored(&informer).await;
        assert_eq!((&server.0.lock().asked[..], informer.status().lists()), (&[false][..], 1));
    }
}

/// Syncs 1,000 ConfigMaps as `T`, and counts the allocations for each.
fn allocations<T: kubeloop_core::Object>(
    configure: impl FnOnce(Builder<T>) -> Builder<T>,
) -> (Status, u64) {
    let server = Bilingual::default();
    (0..1000).for_each(|_| server.0.lock().add(false));
    let kind = kubeloop_core::KindOf::<ConfigMap>::new();
    let kind = kubeloop_core::KindOf::dynamic(kind.gvk().clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut status = None;
    let sync = async {
        let informer = configure(Informer::builder_for(server.client(), kind)).start().unwrap();
        informer.wait_synced(MINUTE).await.unwrap();
        status = Some(informer.status());
    };
    let count = allocation_counter::measure(|| runtime.block_on(sync)).count_total;
    (status.unwrap(), count / 1000)
}

#[test]
fn an_arrival_is_not_decoded_unless_it_might_fail_or_something_needs_it() {
    let (_, checked) = allocations::<ConfigMap>(|builder| builder);
    let (_, decoded) = allocations::<ConfigMap>(|builder| builder.filter(|_| true));
    // Its five strings, its map and itself.
    assert!(checked + 7 <= decoded, "{checked} against {decoded}");

    let (other_kind, _) = allocations::<k8s_openapi::api::core::v1::Secret>(|builder| builder);
    let (own_type, _) = allocations::<Thing>(|builder| builder);
    let tight = Settings::default().max_decoded_bytes(100);
    let (too_large, _) = allocations::<ConfigMap>(|builder| builder.settings(tight));
    for status in [other_kind, own_type, too_large] {
        assert_eq!(status.undecodable().len(), 1000);
    }
}

#[tokio::test(start_paused = true)]
async fn readers_of_a_new_change_share_one_decoding_but_a_later_scan_evicts_nothing() {
    let server = Bilingual::default();
    let settings = Settings::default().decoded_budget(1);
    let informer = Informer::<ConfigMap>::builder(server.client()).settings(settings);
    let informer = informer.start().unwrap();
    informer.wait_synced(SECOND).await.unwrap();
    (0..100).for_each(|_| server.0.lock().add(false));
    sleep(SECOND / 10).await;
    let read = |name| informer.store().entry(&key(name)).unwrap().value();
    let newest = read("100");
    assert!(!Arc::ptr_eq(&read("1"), &read("1")));
    assert!(Arc::ptr_eq(&newest, &read("100")));
}
