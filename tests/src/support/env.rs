use std::{
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Namespace},
};
use kube_client::{Api, Client, Resource, api::ObjectMeta};
use kubeloop_envtest::{Builder, ControlPlane};

/// One test's corner of a control plane.
pub(crate) struct Env {
    /// Has every permission, and `namespace` as its default.
    pub(crate) client: Client,
    /// Exists, and no other test uses it.
    pub(crate) namespace: String,
}

impl Env {
    /// On the shared control plane.
    pub(crate) async fn new() -> Self {
        Self::on(shared_plane()).await
    }

    pub(crate) async fn on(plane: &ControlPlane) -> Self {
        let namespace = unique("test");
        let mut config = plane.config();
        config.default_namespace = namespace.clone();
        let client = Client::try_from(config).unwrap();
        let metadata = ObjectMeta { name: Some(namespace.clone()), ..ObjectMeta::default() };
        let object = Namespace { metadata, ..Namespace::default() };
        Api::all(client.clone()).create(&Default::default(), &object).await.unwrap();
        Self { client, namespace }
    }

    /// Direct access to a kind in this test's namespace.
    pub(crate) fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Creates or updates a ConfigMap whose only entry is `value`.
    pub(crate) async fn put_config_map(&self, name: &str, value: &str) -> ConfigMap {
        let params = kube_client::api::PatchParams::apply("test").force();
        let patch = kube_client::api::Patch::Apply(config_map(name, value));
        self.api().patch(name, &params, &patch).await.unwrap()
    }
}

/// The control plane of the whole test binary; the first caller starts it.
///
/// It is never dropped: its watchdogs end the servers and remove their folder when the binary exits.
pub(crate) fn shared_plane() -> &'static ControlPlane {
    static PLANE: OnceLock<Result<ControlPlane, kubeloop_envtest::Error>> = OnceLock::new();
    // On a thread of its own, because the caller's runtime cannot be blocked on from inside.
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(own_plane().start())
    };
    match PLANE.get_or_init(|| std::thread::spawn(start).join().unwrap()) {
        Ok(plane) => plane,
        Err(error) => panic!("this test needs a control plane: {error:?}"),
    }
}

/// Settings for a control plane that suit a heavily loaded machine.
pub(crate) fn own_plane() -> Builder {
    ControlPlane::builder().start_timeout(Duration::from_secs(300))
}

/// A name, valid as a DNS label, that no other test uses.
pub(crate) fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A ConfigMap whose only entry is `value`.
pub(crate) fn config_map(name: &str, value: &str) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        data: Some([("value".into(), value.into())].into()),
        ..ConfigMap::default()
    }
}
