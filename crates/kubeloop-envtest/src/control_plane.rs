use std::{
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube_client::{Client, Config};
use serde_json::json;

use crate::{
    Builder, Crd, Permission, Server, ServingCertificate, User, WebhookSetup,
    api::{Api, Endpoint},
    assets::{self, Search},
    builder, crd,
    error::{BoxError, Context, Result},
    folder::Folder,
    pki::Authority,
    proxy::Proxy,
    server::Timeouts,
};

/// A running etcd and kube-apiserver. Dropping it kills both and removes their files.
///
/// No controllers run, so nothing collects garbage and a deleted Namespace stays, until you
/// [start them](Self::start_controller_manager).
pub struct ControlPlane {
    pub(crate) api_server: Server,
    pub(crate) etcd: Server,
    pub(crate) shared: Arc<Shared>,
}

/// What users and further servers need of their control plane.
pub(crate) struct Shared {
    pub(crate) folder: Arc<Folder>,
    pub(crate) authority: Authority,
    pub(crate) url: String,
    pub(crate) admin: Endpoint,
    pub(crate) token: String,
    /// While it is open, a shared control plane stays up.
    pub(crate) _membership: Option<std::fs::File>,
    pub(crate) search: Search,
    pub(crate) timeouts: Timeouts,
}

impl Shared {
    pub(crate) fn api(&self) -> Result<Api> {
        Api::new(self.admin.config(), self.timeouts.start)
    }
}

impl ControlPlane {
    /// Starts a control plane with the default settings.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Settings to start a control plane with.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A new client with every permission and kube's default settings.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime. The client works for as long as that runtime does.
    pub fn client(&self) -> Client {
        self.shared.admin.client()
    }

    /// The settings behind [`client`](Self::client), to build a different one from.
    pub fn config(&self) -> Config {
        self.shared.admin.config()
    }

    /// A kubeconfig file with every permission, for `kubectl` and other child processes.
    pub fn kubeconfig(&self) -> &Path {
        self.shared.admin.kubeconfig()
    }

    /// Starts a fault-injecting proxy whose clients have every permission.
    pub fn proxy(&self) -> Result<Proxy> {
        Proxy::start(self.config(), &self.shared.folder)
    }

    /// The `kubectl` binary that goes with this control plane.
    pub fn kubectl(&self) -> Result<PathBuf> {
        assets::find(&self.shared.search, "kubectl")
    }

    /// kube-apiserver, to stop, kill or restart.
    pub fn api_server(&self) -> &Server {
        &self.api_server
    }

    /// etcd, to stop, kill or restart. Follow a start with [`ready`](Self::ready), since the API
    /// server takes a moment to reconnect.
    pub fn etcd(&self) -> &Server {
        &self.etcd
    }

    /// Starts whichever of etcd and kube-apiserver is not running, and waits until both are ready.
    pub async fn ready(&self) -> Result<()> {
        self.etcd.start().await?;
        self.api_server.start().await
    }

    /// Stops both servers gracefully, which is slower than dropping.
    pub async fn stop(self) -> Result<()> {
        self.api_server.stop().await?;
        self.etcd.stop().await
    }

    /// Starts a kube-controller-manager, which runs until the result is stopped or dropped.
    ///
    /// It collects garbage and empties deleted Namespaces, without leader election. Each of `args`
    /// replaces any default of the same name (`--controllers=…`, `--leader-elect=true`). It looks
    /// for new kinds only every 30 seconds, so install CRDs first. The upstream archive lacks
    /// this binary; conda-forge's `kubernetes-server` has it.
    pub async fn start_controller_manager(&self, args: &[&str]) -> Result<Server> {
        let args: Vec<_> = args.iter().map(ToString::to_string).collect();
        Server::launch(builder::controller_manager(&self.shared, &args)?).await
    }

    /// Adds a user, and waits until the server grants it `permissions`. Like every authenticated
    /// user, it may also use discovery. Users with the same name share their permissions.
    pub async fn add_user(
        &self,
        name: &str,
        permissions: impl IntoIterator<Item = Permission>,
    ) -> Result<User> {
        let user = User::new(self.shared.clone(), name)?;
        user.grant(permissions).await?;
        Ok(user)
    }

    /// Creates or updates CRDs, and waits until discovery lists them and they can be listed.
    ///
    /// Takes `CustomResourceDefinition`s, or what [`Crd::read`] found in a file or folder.
    pub async fn install_crds(&self, crds: impl IntoIterator<Item = impl Into<Crd>>) -> Result<()> {
        let crds: Vec<_> = crds.into_iter().map(Into::into).collect();
        crd::install(&self.shared.api()?, &crds).await
    }

    /// Deletes the CRD of this name (`widgets.example.com`), and waits until it is gone, from
    /// discovery too. Objects with finalizers hold that up.
    pub async fn uninstall_crd(&self, name: &str) -> Result<()> {
        crd::uninstall(&self.shared.api()?, name)
            .await
            .step(format_args!("uninstall the CRD {name}"))
    }

    /// A certificate for a webhook server on loopback, which [`webhooks`](Self::webhooks) makes the
    /// API server trust.
    pub fn serving_certificate(&self) -> Result<ServingCertificate> {
        ServingCertificate::new(&self.shared)
    }

    /// Prepares to install webhook configurations and CRDs that lead to a server at `addr`.
    ///
    /// Start that server first, with port 0 and a [`serving_certificate`](Self::serving_certificate).
    pub fn webhooks(&self, addr: SocketAddr) -> WebhookSetup {
        WebhookSetup::new(self.shared.clone(), addr)
    }

    /// Makes etcd forget all history before now, as the API server does every five minutes.
    ///
    /// The API server's watch cache has its own history, and answers old resourceVersions from it
    /// until it restarts. Start it with `--watch-cache=false` to see every compaction at once.
    pub async fn compact_etcd(&self) -> Result<()> {
        compact(&self.etcd.api()?).await.step("compact etcd")
    }
}

async fn compact(etcd: &Api) -> Result<(), BoxError> {
    const OUT_OF_RANGE: u64 = 11;
    // The API server learns of compactions from this key.
    let key = BASE64_STANDARD.encode("compact_rev_key");
    let read = etcd.post("/v3/kv/range", &json!({ "key": key })).await?.success()?;
    let revision = read["header"]["revision"].as_str().ok_or("etcd reported no revision")?;
    etcd.post("/v3/kv/put", &json!({ "key": key, "value": BASE64_STANDARD.encode(revision) }))
        .await?
        .success()?;
    let answer =
        etcd.post("/v3/kv/compaction", &json!({ "revision": revision, "physical": true })).await?;
    // Out of range means that someone else has just compacted as far.
    if answer.body["code"] != OUT_OF_RANGE {
        answer.success()?;
    }
    Ok(())
}

impl fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControlPlane").field("url", &self.shared.url).finish_non_exhaustive()
    }
}
