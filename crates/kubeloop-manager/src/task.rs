use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use kubeloop_controller::{self as controller, Controller, Handle, InvalidSetting, Phase};
use kubeloop_workqueue::{Key, SourceStatus};
use tokio_util::sync::CancellationToken;

use crate::{Error, mandate::Mandate};

type Function =
    Box<dyn FnOnce(CancellationToken) -> BoxFuture<'static, Result<(), controller::Error>> + Send>;

/// Something for a [`Manager`](crate::Manager) to run: a function, or any [`Controller`] through `From`.
///
/// By default it runs only while this replica leads. If it fails or panics the manager stops, and if
/// it returns `Ok` the rest carries on.
#[must_use = "a task does nothing until it is added to a manager"]
pub struct Task {
    pub(crate) name: String,
    pub(crate) needs_leadership: bool,
    body: Body,
}

enum Body {
    Function(Function),
    Controller(Box<dyn AnyController>),
}

impl Task {
    /// A task that should return soon after its token is cancelled. `?` works on any error in it.
    pub fn new<F, Fut>(name: &str, run: F) -> Self
    where
        F: FnOnce(CancellationToken) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), controller::Error>> + Send + 'static,
    {
        let body = Body::Function(Box::new(|stop| run(stop).boxed()));
        Self { name: name.into(), needs_leadership: true, body }
    }

    /// Runs it whether or not this replica leads.
    pub fn on_every_replica(self) -> Self {
        Self { needs_leadership: false, ..self }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        if self.name.is_empty() || self.name.contains(char::is_control) {
            let requirement = "be one line of text, and not empty";
            return Err(Error::InvalidName { name: self.name.clone(), requirement });
        }
        match &self.body {
            Body::Function(_) => Ok(()),
            Body::Controller(controller) => Ok(controller.validate().map_err(Error::controller)?),
        }
    }

    pub(crate) fn observer(&self) -> Option<Arc<dyn Observer>> {
        match &self.body {
            Body::Function(_) => None,
            Body::Controller(controller) => Some(controller.observer()),
        }
    }

    /// Waits for its turn, and runs until it returns or has obeyed `stop`.
    pub(crate) async fn run(
        self,
        mandate: Arc<Mandate>,
        warm_standby: bool,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let Self { name, needs_leadership, body } = self;
        let warms_up = warm_standby && matches!(body, Body::Controller(_));
        if needs_leadership && !warms_up {
            stop.run_until_cancelled(mandate.may_start()).await;
        }
        if stop.is_cancelled() {
            return Ok(());
        }
        let outcome = catching_panics(async {
            match body {
                Body::Function(run) => run(stop.child_token()).await.map(Ok),
                Body::Controller(controller) => {
                    Ok(controller.run(needs_leadership.then_some(mandate), stop).await)
                }
            }
        });
        outcome.await.map_err(|error| Error::Task { name, error: error.into_boxed().into() })?
    }
}

impl<K: Key> From<Controller<K>> for Task {
    fn from(controller: Controller<K>) -> Self {
        let name = controller.name().to_owned();
        Self { name, needs_leadership: true, body: Body::Controller(Box::new(controller)) }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Task");
        debug.field("name", &self.name).field("needs_leadership", &self.needs_leadership);
        debug.finish_non_exhaustive()
    }
}

/// A [`Controller`], whatever its key type.
trait AnyController: Send {
    fn validate(&self) -> Result<(), InvalidSetting>;
    fn observer(&self) -> Arc<dyn Observer>;
    fn run(
        self: Box<Self>,
        mandate: Option<Arc<Mandate>>,
        stop: CancellationToken,
    ) -> BoxFuture<'static, Result<(), Error>>;
}

impl<K: Key> AnyController for Controller<K> {
    fn validate(&self) -> Result<(), InvalidSetting> {
        Controller::validate(self)
    }

    fn observer(&self) -> Arc<dyn Observer> {
        Arc::new(self.handle())
    }

    fn run(
        self: Box<Self>,
        mandate: Option<Arc<Mandate>>,
        stop: CancellationToken,
    ) -> BoxFuture<'static, Result<(), Error>> {
        let mut controller = *self;
        if let Some(mandate) = mandate {
            let gate = mandate.clone();
            controller = controller
                .gate(move || gate.is_held())
                .standby(async move { mandate.may_start().await });
        }
        Box::pin(
            async move { controller.run_until(stop.cancelled()).await.map_err(Error::controller) },
        )
    }
}

/// A controller's [`Handle`], whatever its key type.
pub(crate) trait Observer: Send + Sync {
    fn phase(&self) -> Phase;
    fn sources(&self) -> Vec<SourceStatus>;
    /// Waits until its reconciles are gone, even if they were aborted.
    fn stop(&self) -> BoxFuture<'_, ()>;
}

impl<K: Key> Observer for Handle<K> {
    fn phase(&self) -> Phase {
        Handle::phase(self)
    }

    fn sources(&self) -> Vec<SourceStatus> {
        Handle::sources(self)
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(Handle::stop(self))
    }
}

/// Turns a panic in `future` into an error.
pub(crate) async fn catching_panics<T>(
    future: impl Future<Output = Result<T, controller::Error>>,
) -> Result<T, controller::Error> {
    AssertUnwindSafe(future).catch_unwind().await.unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().copied();
        let message = literal.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        Err(format!("panicked: {}", message.unwrap_or("no message")).into())
    })
}
