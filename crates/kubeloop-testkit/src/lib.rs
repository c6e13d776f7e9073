//! Tests a whole [`Operator`](kubeloop_operator::Operator) against a real API server.
//!
//! - Each [`Test`] has a namespace of its own, on a control plane that the tests share. An operator
//!   that uses cluster-scoped kinds gets a control plane of its own.
//! - The operator runs in the test's process, with exactly the roles that `manifests` would print.
//!   A 403 fails the test, and says what to declare.
//! - [`Test::idle`] returns when the operator has nothing left to do, so no test needs to sleep.
//! - An [`Explorer`] reruns a scenario with a fault at each write, and compares the results.
//!
//! It needs what `kubeloop-envtest` does: run the tests once with `KUBELOOP_ENVTEST_INSTALL=1`.
//!
//! # Using it alone
//!
//! ```toml
//! [dev-dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kubeloop-controller = "0.1"
//! kubeloop-manager = "0.1"
//! kubeloop-operator = "0.1"
//! kubeloop-testkit = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kubeloop_controller::Action;
//! use kubeloop_manager::Call;
//! use kubeloop_operator::Operator;
//! use kubeloop_testkit::{Error, Test};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Error> {
//!     let freezer = Operator::new("freezer", |manager| {
//!         let configs = manager.controller::<ConfigMap>().calls::<ConfigMap>([Call::Modify]);
//!         Ok(manager.add(configs.reconcile_with(async |config, client| {
//!             client.modify(&config, |it: &mut ConfigMap| it.immutable = Some(true)).await?;
//!             Ok(Action::done())
//!         }))?)
//!     });
//!     let test = Test::start(freezer).await?;
//!     let mut config = ConfigMap::default();
//!     config.metadata.name = Some("a".into());
//!     test.apply(config).await?;
//!     test.idle().await?;
//!     assert_eq!(test.get::<ConfigMap>("a").await?.unwrap().immutable, Some(true));
//!     Ok(())
//! }
//! ```

mod admin;
mod builder;
mod error;
mod explorer;
mod garbage;
mod idle;
mod plane;
mod roles;
mod selector;
mod test;
mod workloads;

#[doc(no_inline)]
pub use kubeloop_envtest as envtest;

pub use crate::{
    builder::Builder,
    error::Error,
    explorer::{Explorer, Report},
    idle::DelayedKey,
    test::Test,
};
