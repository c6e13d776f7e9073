use std::{
    fmt,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join_all;
use kubeloop_client::Client;
use kubeloop_core::{Declaration, KindOf, ObjectKey, TypedObject};
use kubeloop_envtest::{ControlPlane, InstalledWebhooks, Port, proxy::Proxy};
use kubeloop_manager::Manager;
use kubeloop_manifest::Installation;
use kubeloop_operator::Operator;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, admin::Admin};

/// One test's namespace, with the operator running on it. Dropping it aborts the operator.
///
/// Its methods take objects by name, in that namespace, and act with every permission. The namespace
/// is not deleted, since the control plane does not last.
///
/// # Panics
/// When it is dropped, if the operator was refused with a 403 and [`idle`](Self::idle) has reported none.
pub struct Test {
    pub(crate) state: Mutex<State>,
    /// By the operator that was last started.
    pub(crate) declared: Mutex<Vec<Declaration>>,
    /// Whether a 403 would be news. It is not once the test has had an error for one, or for its start.
    pub(crate) expects_permission: AtomicBool,
    webhooks: Option<InstalledWebhooks>,
    client: Client,
    pub(crate) scope: Scope,
}

pub(crate) struct Scope {
    pub(crate) operator: Operator,
    pub(crate) flags: Vec<String>,
    pub(crate) namespace: String,
    /// Where the operator is installed.
    pub(crate) home: String,
    pub(crate) installation: Installation,
    pub(crate) admin: Admin,
    pub(crate) proxy: Proxy,
    /// That of the webhooks.
    pub(crate) port: Option<Port>,
    pub(crate) timeout: Duration,
    pub(crate) plane: Arc<ControlPlane>,
    /// Whether that was started for this test alone.
    pub(crate) has_own_plane: bool,
}

pub(crate) enum State {
    Running(Manager, Run),
    Restarting,
    Stopped,
}

type Run = AbortOnDropHandle<Result<(), kubeloop_manager::Error>>;

impl Test {
    pub(crate) async fn open(scope: Scope) -> Result<Self, Error> {
        let mut config = scope.plane.config();
        config.default_namespace = scope.namespace.clone();
        let client =
            Client::builder("test", config.try_into()?).discovery(scope.admin.discovery.clone());
        let mut test = Self {
            state: State::Stopped.into(),
            declared: Mutex::default(),
            expects_permission: false.into(),
            webhooks: None,
            client: client.build()?,
            scope,
        };
        let Scope { plane, port, installation, namespace, .. } = &test.scope;
        if let Some(port) = port {
            // First, since an operator looks for a missing kind only every 10 s.
            let converted = installation.crds.iter().filter(|crd| crd.spec.conversion.is_some());
            drop(plane.webhooks(port.addr()).crds(converted.cloned()).install().await?);
        }
        test.restart().await?;
        if let Some(port) = port {
            let setup = plane.webhooks(port.addr()).namespace(namespace);
            let setup = setup.configurations(installation.mutating_webhooks.clone());
            test.webhooks = Some(
                setup.configurations(installation.validating_webhooks.clone()).install().await?,
            );
        }
        test.idle().await?;
        test.expects_permission.store(true, Relaxed);
        Ok(test)
    }

    /// The namespace that the operator watches.
    pub fn namespace(&self) -> &str {
        &self.scope.namespace
    }

    /// The key of an object in that namespace.
    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::namespaced(self.namespace(), name)
    }

    /// A client with every permission and no cache. Its `kube()` has the namespace as its default.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The proxy that the operator's requests pass, to count them or to inject faults.
    pub fn proxy(&self) -> &Proxy {
        &self.scope.proxy
    }

    /// The control plane.
    pub fn control_plane(&self) -> &ControlPlane {
        &self.scope.plane
    }

    /// Creates or updates an object, with a server-side apply. Without a namespace it gets the test's.
    ///
    /// # Errors
    /// If the server refuses it. To look into a refusal, use [`client`](Self::client).
    pub async fn apply<T: TypedObject + Serialize>(&self, mut object: T) -> Result<(), Error> {
        let resource = self.scope.admin.discovery.resolve(KindOf::<T>::new().gvk()).await?;
        if resource.is_namespaced() {
            object.meta_mut().namespace.get_or_insert_with(|| self.namespace().into());
        }
        Ok(self.client.apply(&object).await.map(drop)?)
    }

    /// The object as the server has it now.
    ///
    /// # Errors
    /// If the request fails.
    pub async fn get<T: TypedObject>(&self, name: &str) -> Result<Option<Arc<T>>, Error> {
        Ok(self.client.get(&self.key(name)).await?)
    }

    /// Deletes an object. What it owns stays until you [collect the garbage](Self::collect_garbage).
    ///
    /// # Errors
    /// If the request fails.
    pub async fn delete<T: TypedObject>(&self, name: &str) -> Result<(), Error> {
        Ok(self.client.delete::<T>(&self.key(name)).await.map(drop)?)
    }

    /// Ends the operator at once, as a crash would.
    pub async fn kill(&self) {
        self.abort(State::Stopped).await;
    }

    /// Ends the operator at once if it is running, and starts a new one, with empty caches.
    ///
    /// # Errors
    /// If its set-up fails.
    pub async fn restart(&self) -> Result<(), Error> {
        self.abort(State::Restarting).await;
        let Scope { operator, flags, proxy, home, port, timeout, .. } = &self.scope;
        // The aborted server lets go of its port at its next turn.
        let deadline = Instant::now() + *timeout;
        while port.as_ref().is_some_and(|it| std::net::TcpListener::bind(it.addr()).is_err())
            && Instant::now() < deadline
        {
            sleep(Duration::from_millis(1)).await;
        }
        let mut config = proxy.config();
        config.default_namespace = home.clone();
        let manager =
            operator.manager(&Vec::from_iter(flags.iter().map(|it| &**it)), config.try_into()?)?;
        *self.declared.lock() = manager.declarations();
        let running = manager.clone();
        let run = tokio::spawn(async move { running.run_until(pending()).await });
        *self.state.lock() = State::Running(manager, AbortOnDropHandle::new(run));
        Ok(())
    }

    pub(crate) async fn abort(&self, next: State) {
        let old = std::mem::replace(&mut *self.state.lock(), next);
        if let State::Running(manager, run) = old {
            run.abort();
            _ = run.await;
            // Its reconciles end at their next turn, and must send nothing after this.
            let deadline = Instant::now() + self.scope.timeout;
            while !manager.activity().controllers.is_empty() && Instant::now() < deadline {
                sleep(Duration::from_millis(1)).await;
            }
            join_all(manager.activity().informers.iter().map(|informer| informer.stop())).await;
        }
    }
}

impl fmt::Debug for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Test").field("namespace", &self.namespace()).finish_non_exhaustive()
    }
}
