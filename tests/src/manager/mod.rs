//! The manager and the controller builder.

mod builder;
mod faults;
mod gaps;
mod metrics;
mod namespaces;
mod sharding;
mod signals;
mod stopping;
mod warnings;

use std::{
    future::{Ready, ready},
    net::SocketAddr,
    sync::Arc,
};

use k8s_openapi::api::core::v1::Secret;
use kube_client::api::ObjectMeta;
use kubeloop::{
    cache::Config,
    controller,
    manager::{Builder, Error},
    prelude::*,
};
use kubeloop_envtest::proxy::Proxy;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinHandle,
};

use crate::support::{Env, eventually, shared_plane, within};

/// A namespace, and a proxy for managers that watch only it.
pub(crate) struct Rig {
    pub(crate) env: Env,
    pub(crate) proxy: Proxy,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self { env: Env::new().await, proxy: shared_plane().proxy().unwrap() }
    }

    pub(crate) fn builder(&self) -> Builder {
        Manager::builder("test", self.proxy.client())
            .cache(|cache| cache.defaults(Config::new().namespace(&self.env.namespace)))
    }

    pub(crate) fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::namespaced(&self.env.namespace, name)
    }

    pub(crate) async fn create_secret(&self, name: &str) {
        let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        let secret = Secret { metadata, ..Secret::default() };
        self.env.api().create(&Default::default(), &secret).await.unwrap();
    }
}

pub(crate) struct Running(Manager, JoinHandle<Result<(), Error>>);

impl Running {
    pub(crate) fn new(manager: &Manager) -> Self {
        let running = manager.clone();
        let run = async move { running.run_until(std::future::pending()).await };
        Self(manager.clone(), tokio::spawn(run))
    }

    pub(crate) async fn stop(self) {
        self.0.shut_down();
        self.ended().await.unwrap();
    }

    async fn ended(self) -> Result<(), Error> {
        within("the manager to end", self.1).await.unwrap()
    }
}

/// The names of the objects that were reconciled.
#[derive(Clone, Default)]
pub(crate) struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    pub(crate) fn recorder<T: Resource>(
        &self,
    ) -> impl Fn(Arc<T>, Context) -> Ready<Result<Action, controller::Error>> + use<T> {
        let seen = self.clone();
        move |object, _| {
            seen.note(object.name_any());
            ready(Ok(Action::done()))
        }
    }

    fn note(&self, name: String) {
        self.0.lock().push(name);
    }

    /// Waits for a reconcile of `name`, and takes the record up to it.
    pub(crate) async fn until(&self, name: &str) -> Vec<String> {
        let position = || self.0.lock().iter().position(|seen| seen == name);
        eventually(&format!("a reconcile of {name}"), async || position().is_some()).await;
        let end = position().unwrap();
        self.0.lock().drain(..=end).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

pub(crate) fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

/// The status and the body.
pub(crate) async fn get(addr: Option<SocketAddr>, path: &str) -> (u16, String) {
    let (mut stream, mut answer) =
        (TcpStream::connect(addr.unwrap()).await.unwrap(), String::new());
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
        .await
        .unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

/// Adds the debug page, and returns its address.
pub(crate) fn add_page(manager: &Manager) -> Option<SocketAddr> {
    let page = kubeloop::inspect::DebugPage::bind(any_port()).unwrap();
    let addr = page.addr();
    manager.add(page.task(manager)).unwrap();
    Some(addr)
}

async fn until_ready(manager: &Manager) {
    eventually("readiness", async || get(manager.probe_addr(), "/readyz").await.0 == 200).await;
}
