//! A proxy in front of the API server that injects faults and records requests.
//!
//! Give the code under test the proxy's client or kubeconfig, and keep a direct client for the test
//! itself. A [`Select`] says which requests are meant.
//!
//! | To | Use |
//! |---|---|
//! | fail, delay or swallow new requests | [`Proxy::inject`] with a [`Fault`] |
//! | end or silence the watches that are open now | [`Proxy::cut_watches`] with a [`Cut`] |
//! | make watches lag | [`Proxy::hold_events`], [`Proxy::delay_events`] |
//! | make watchers list again | [`Proxy::force_relist`] |
//! | take the server off the network | [`Proxy::refuse_connections`] |
//! | see what was sent | [`Proxy::requests`], [`Proxy::open_watches`] |
//!
//! ```
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube_client::Api;
//! use kubeloop_envtest::{ControlPlane, proxy::{Failure, Fault, Select}};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let plane = ControlPlane::start().await?;
//! let proxy = plane.proxy()?;
//! let lists = Select::lists().resource("configmaps");
//! let _rule = proxy.inject(&lists, Fault::fail(Failure::new(500)).times(1));
//!
//! let api = Api::<ConfigMap>::all(proxy.client());
//! assert!(api.list(&Default::default()).await.is_err());
//! assert!(api.list(&Default::default()).await.is_ok());
//! assert_eq!(proxy.requests(&lists).len(), 2);
//! # Ok(())
//! # }
//! ```

mod fault;
mod framing;
mod relay;
mod request;
mod select;
mod serve;
mod state;

use std::{fmt, path::Path, sync::Arc, time::Duration};

pub use fault::{Cut, Failure, Fault};
/// The crate that has the types of methods, headers, status codes and whole messages.
pub use http;
use kube_client::{Client, Config};
pub use request::{Request, Verb};
pub use select::Select;
use serve::Worker;
pub use state::Rule;
use state::{Effect, State};

use crate::{
    api::Endpoint,
    error::{Context, Result},
    folder::Folder,
    port::Port,
};

/// A running proxy, from [`ControlPlane::proxy`](crate::ControlPlane::proxy) or
/// [`User::proxy`](crate::User::proxy). Dropping it closes every connection.
///
/// It serves plain HTTP on loopback and adds the credentials itself, so anyone on this machine can
/// use it. It has a thread of its own, and keeps working while the test blocks.
///
/// Responses are streamed. A watch reads at most 16 MiB ahead of its client, and a request's body
/// may be up to 64 MiB. Connection upgrades (`exec`, `port-forward`) are not supported.
pub struct Proxy {
    worker: Worker,
    state: Arc<State>,
    endpoint: Endpoint,
    port: Port,
}

impl Proxy {
    pub(crate) fn start(upstream: Config, folder: &Arc<Folder>) -> Result<Self> {
        let port = Port::reserve()?;
        let endpoint = Endpoint::new(folder, &port.url("http"), None, serde_json::json!({}))?;
        let state = Arc::<State>::default();
        let worker = Worker::start(port.addr(), upstream, state.clone())?;
        Ok(Self { worker, state, endpoint, port })
    }

    /// A new client that goes through the proxy, with kube's default settings. Those retry 429, 503
    /// and 504 for minutes; to see such answers, turn `default_retry` off in [`config`](Self::config).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn client(&self) -> Client {
        self.endpoint.client()
    }

    /// The settings behind [`client`](Self::client).
    pub fn config(&self) -> Config {
        self.endpoint.config()
    }

    /// A kubeconfig file that sends a child process through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        self.endpoint.kubeconfig()
    }

    /// Applies `fault` to selected requests that arrive from now on, until the rule is dropped or
    /// has been used [`Fault::times`]. Where several rules select a request, the oldest applies.
    pub fn inject(&self, select: &Select, fault: Fault) -> Rule {
        self.state.add_rule(select, Effect::Fault(fault))
    }

    /// Delivers nothing on selected watches, open or yet to open, until the rule is dropped. Then
    /// everything follows in order.
    pub fn hold_events(&self, select: &Select) -> Rule {
        self.state.add_rule(select, Effect::Hold)
    }

    /// Delivers each event of selected watches, open or yet to open, `delay` after the server sent
    /// it, until the rule is dropped.
    pub fn delay_events(&self, select: &Select, delay: Duration) -> Rule {
        self.state.add_rule(select, Effect::Delay(delay))
    }

    /// Cuts the selected watches that are open now, and returns how many there were. Their held and
    /// delayed events, and whatever happens after this returns, are not delivered on them.
    pub fn cut_watches(&self, select: &Select, cut: Cut) -> usize {
        self.state.cut_watches(select, &cut)
    }

    /// Ends the selected watches with "410 Expired", and answers each attempt to resume one in the
    /// same way until its collection has been listed again. So it also reaches a watcher that is
    /// between two attempts. Returns how many watches were open.
    pub fn force_relist(&self, select: &Select) -> usize {
        self.state.expire(select);
        self.cut_watches(select, Cut::Error(Failure::expired()))
    }

    /// Closes every connection and stops listening, until [`accept_connections`](Self::accept_connections).
    pub async fn refuse_connections(&self) -> Result<()> {
        self.worker.listen(false).await.step("close the proxy's port")
    }

    /// Listens again, on the same port.
    pub async fn accept_connections(&self) -> Result<()> {
        self.worker.listen(true).await.step(format_args!("listen on {}", self.port.addr()))
    }

    /// The selected requests among the last 10,000, oldest first.
    pub fn requests(&self, select: &Select) -> Vec<Request> {
        self.state.requests(select)
    }

    /// The first 100 requests that the server itself refused with a 403. They are never forgotten.
    pub fn forbidden_requests(&self) -> Vec<Request> {
        self.state.forbidden()
    }

    /// Forgets the requests recorded so far.
    pub fn clear_requests(&self) {
        self.state.clear_requests();
    }

    /// How many selected watches the server has accepted and nobody has ended. A
    /// [silenced](Cut::Silent) watch counts until its client gives up.
    pub fn open_watches(&self, select: &Select) -> usize {
        self.state.open_watches(select)
    }

    /// How many connections clients have open, idle ones included.
    pub fn open_connections(&self) -> usize {
        self.state.open_connections()
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("address", &self.port.addr()).finish_non_exhaustive()
    }
}
