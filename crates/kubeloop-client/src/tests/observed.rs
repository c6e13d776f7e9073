//! What an observer hears, and when.

use std::any::{Any, TypeId};

use kube_core::ObjectMeta;
use kubeloop_cache::Conditions;
use kubeloop_core::GroupVersionKind;
use parking_lot::Mutex;

use super::*;

/// Notes each call, after the methods of the requests that came before it.
struct Log(Server, Mutex<Vec<String>>);

impl Log {
    fn note(&self, call: impl Into<String>) {
        let method = |(line, _): (String, Value)| line.split(' ').next().unwrap().to_owned();
        self.1.lock().extend(self.0.take().into_iter().map(method).chain([call.into()]));
    }

    fn take(&self) -> String {
        self.note("end");
        std::mem::take(&mut *self.1.lock()).join(", ")
    }
}

impl std::fmt::Debug for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Log")
    }
}

impl Observer for Log {
    fn will_get(&self, _: &GroupVersionKind, _: &ObjectKey) {
        self.note("will get");
    }

    fn got(&self, _: &GroupVersionKind, _: &ObjectKey, found: Option<&ObjectMeta>) {
        self.note(format!("got {}", found.unwrap().resource_version.as_ref().unwrap()));
    }

    fn got_unserved(&self, _: &GroupVersionKind, _: &ObjectKey) {
        self.note("got unserved");
    }

    fn fetch(&self, _: &GroupVersionKind, _: TypeId, _: &ObjectKey) -> Option<Fetched<'_>> {
        None
    }

    fn will_list(&self, _: &GroupVersionKind, _: &Conditions<'_>, _: &dyn Any) {
        self.note("will list");
    }

    fn asks_server(&self, _: &GroupVersionKind, _: Option<&ObjectKey>, _: &'static str) {}

    fn wrote(&self, _: &GroupVersionKind, write: &Stored<'_>) {
        self.note(format!("wrote {}", write.object.resource_version()));
    }
}

#[tokio::test(start_paused = true)]
async fn it_hears_of_a_read_first_and_of_its_result_last_by_either_route() {
    let server = Server::default();
    let (client, informer) = server.watched(server.client()).await;
    let log = Arc::new(Log(server.clone(), Mutex::default()));
    let (client, key) = (client.observed_by(log.clone()), key("a"));
    let read = async || {
        client.get::<ConfigMap>(&key).await.unwrap();
        client.get_from(&informer, &key).await.unwrap();
        client.list::<ConfigMap>(&Selection::new()).await.unwrap();
        log.take()
    };
    assert_eq!(read().await, "will get, got 10, will get, got 10, will list, end");

    server.answer(200, object("a", 11));
    touch(&client, "a").await.unwrap();
    server.refuse(500, "InternalError");
    client.delete::<ConfigMap>(&key).await.unwrap_err();
    assert_eq!(log.take(), "PATCH, wrote 11, DELETE, end");

    server.answer(200, object("a", 11));
    (0..2).for_each(|_| server.answer_list(11, &[object("a", 11)]));
    assert_eq!(read().await, "will get, GET, got 11, will get, GET, got 11, will list, GET, end");
}
