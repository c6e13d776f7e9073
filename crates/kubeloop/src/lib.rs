//! A Kubernetes controller runtime, built on `kube-client`.
//!
//! This crate holds no logic. Each module is a crate of its own that can be used alone, and its page
//! states its guarantees. To write an operator, start with `operator`, [`reconcile`] and [`client`].
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = "0.29"
//! kubeloop = { version = "0.1", features = ["operator"] }
//! tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
//! ```
//!
//! This keeps a ConfigMap in every Namespace, with the team that the Namespace's label names:
//!
#![cfg_attr(feature = "operator", doc = "```no_run")]
#![cfg_attr(not(feature = "operator"), doc = "```ignore")]
//! use std::{process::ExitCode, sync::Arc};
//!
//! use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
//! use kubeloop::{controller::Error, operator::Operator, prelude::*};
//!
//! async fn reconcile(namespace: Arc<Namespace>, client: Client) -> Result<Action, Error> {
//!     let team = namespace.labels().get("team").cloned().unwrap_or_default();
//!     let mut config = ConfigMap::default();
//!     config.metadata.namespace = Some(namespace.name_any());
//!     config.metadata.name = Some("team".into());
//!     config.data = Some([("name".into(), team)].into());
//!     client.children(&namespace).apply(config).await?;
//!     Ok(Action::done())
//! }
//!
//! #[tokio::main]
//! async fn main() -> ExitCode {
//!     let operator = Operator::new("teams", |manager| {
//!         let namespaces = manager.controller::<Namespace>().manages::<ConfigMap>();
//!         Ok(manager.add(namespaces.reconcile_with(reconcile))?)
//!     });
//!     operator.main().await // Until SIGTERM or SIGINT.
//! }
//! ```
//!
//! The default features are `latest`, which builds `k8s-openapi` for its newest Kubernetes version, and
//! `rustls-tls` and `ring`, which are `kube-client`'s. Without them, choose a version with a feature of
//! `k8s-openapi`, such as `v1_33`. The feature `operator` adds the standard `main` and generated
//! manifests. It includes `inspect`, which adds the debug page, and `process-metrics`, which adds the
//! `process_*` metrics. `webhook` adds webhooks and protected metrics, `files` adds stores that follow
//! a folder, and `serve-tls` adds HTTPS to [`serve`].

#[cfg(doctest)]
mod manual;

pub use k8s_openapi;
pub use kube_client;
pub use kube_core;

/// Makes each crate a module. Only rustdoc gets the crate itself, for the sake of its front page: the
/// compiler would name it in errors by a path that does not exist, such as `kubeloop::kubeloop_core`.
macro_rules! modules {
    ($($(#[$condition:meta])? $module:ident: $krate:ident,)*) => {$(
        $(#[$condition])?
        #[cfg(doc)]
        #[doc(inline)]
        pub use $krate as $module;

        $(#[$condition])?
        #[cfg(not(doc))]
        #[doc = concat!("The crate `", stringify!($krate), "`.")]
        pub mod $module {
            pub use $krate::*;
        }
    )*};
}

modules! {
    cache: kubeloop_cache,
    client: kubeloop_client,
    collections: kubeloop_collections,
    controller: kubeloop_controller,
    core: kubeloop_core,
    exporter: kubeloop_exporter,
    #[cfg(feature = "files")]
    files: kubeloop_files,
    handler: kubeloop_handler,
    informer: kubeloop_informer,
    #[cfg(feature = "inspect")]
    inspect: kubeloop_inspect,
    leader: kubeloop_leader,
    manager: kubeloop_manager,
    #[cfg(feature = "operator")]
    manifest: kubeloop_manifest,
    #[cfg(any(feature = "operator", feature = "webhook"))]
    operator: kubeloop_operator,
    pod_updater: kubeloop_pod_updater,
    reconcile: kubeloop_reconcile,
    retry: kubeloop_retry,
    routed_cache: kubeloop_routed_cache,
    serve: kubeloop_serve,
    shard: kubeloop_shard,
    source: kubeloop_source,
    store: kubeloop_store,
    #[cfg(feature = "webhook")]
    webhook: kubeloop_webhook,
    wire: kubeloop_wire,
    workqueue: kubeloop_workqueue,
}

/// What most programs need: `use kubeloop::prelude::*`.
///
/// Its `Client` and `Patch` are kubeloop's. Write `kube::Client` in full for the other one.
pub mod prelude {
    pub use kube_core::{Resource, ResourceExt};

    pub use crate::cache::{CacheExt, Selection};
    pub use crate::client::{Client, ConditionsExt, ControlledExt, Lifecycle, NewCondition, Patch};
    pub use crate::controller::{Action, Context};
    pub use crate::core::{GroupVersionKind, KindOf, ObjectKey};
    pub use crate::handler::Event;
    pub use crate::informer::Informer;
    pub use crate::manager::{Manager, Task};
    #[cfg(feature = "webhook")]
    pub use crate::operator::ServeExt as _;
    pub use crate::reconcile::ReconcileExt as _;
    pub use crate::source::{Enqueue, IfMissing, Owners, Predicate};
    pub use crate::store::{Index, Notice, Store};
}
