use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kubeloop_controller::{self as controller, Controller, InvalidSetting, history::History};
use kubeloop_core::Declaration;
use kubeloop_workqueue::Key;
use tokio_util::sync::CancellationToken;

use crate::{
    error::Error,
    observer::{Observed, Observer},
    placement::Placement,
    series::Series,
    sharding::{Division, Sharding},
    term::Term,
};

type Function =
    Box<dyn FnOnce(CancellationToken) -> BoxFuture<'static, Result<(), controller::Error>> + Send>;

/// Something for a [`Manager`](crate::Manager) to run: a function, or any [`Controller`] through `From`.
///
/// By default it runs only while this replica leads, unless it is a [sharded](crate::Builder::sharding) controller. If it
/// fails or panics the manager stops, and if it returns `Ok` the rest carries on.
#[must_use = "a task does nothing until it is added to a manager"]
pub struct Task {
    pub(crate) name: String,
    pub(crate) placement: Placement,
    pub(crate) declarations: Vec<Declaration>,
    pub(crate) drain: Duration,
    body: Body,
}

/// What tells a task when to start and stop.
pub(crate) struct Signals {
    pub(crate) term: Arc<Term>,
    pub(crate) warm_standby: bool,
    pub(crate) history: Option<History>,
    pub(crate) stop: CancellationToken,
    /// Drops it at its next `await`.
    pub(crate) abort: CancellationToken,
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
        Self::with_body(name.into(), Body::Function(Box::new(|stop| run(stop).boxed())))
    }

    /// A controller of your own whose keys the replicas divide, by the hash of their `text`, if the
    /// manager has [sharding](crate::Builder::sharding). Otherwise it runs on the leader.
    ///
    /// Its stores stay whole. When slots arrive, the manager's informers list again, and the
    /// controller's sources are told of a [gap](kubeloop_workqueue::Feed::gaps), so that they add their
    /// keys again. `text` must not block, and must be the same in all replicas and releases.
    ///
    /// The manager cannot tell which stores it reads, so any informer that cannot list then ends the
    /// replica with [`Error::Handover`]. The engine's private informers are left out, and so are those
    /// of the manager's own cache that only gets and lists have used.
    ///
    /// A rolling update that adds or removes this call runs a key on two replicas at once. Use the
    /// `Recreate` strategy, or first roll out with sharding off and leader election on.
    pub fn sharded<K: Key>(
        controller: Controller<K>,
        text: impl Fn(&K) -> String + Send + Sync + 'static,
    ) -> Self {
        controller.attach(Division::by_text(text)).into()
    }

    fn with_body(name: String, body: Body) -> Self {
        let (placement, drain) = (Placement::Leader, Duration::ZERO);
        Self { name, placement, declarations: Vec::new(), drain, body }
    }

    /// Runs it whether or not this replica leads.
    pub fn on_every_replica(self) -> Self {
        self.placement(Placement::EveryReplica)
    }

    pub(crate) fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Runs it on every replica, from before the other work starts until that has stopped, since its
    /// last writes may need this server. The cache outlives it.
    ///
    /// A Service goes on routing to a Pod for a while, so the servers also run for at least `drain`
    /// after the manager's stop has begun. That is added to their grace period, and the Lease's
    /// release does not wait for it.
    pub fn server(self, drain: Duration) -> Self {
        Self { drain, ..self.placement(Placement::Server) }
    }

    pub(crate) fn declare(mut self, declaration: Declaration) -> Self {
        self.declarations.push(declaration.needed_by(&self.name));
        self
    }

    /// Divides a controller that is placed so. One that cannot be divided runs on the leader, since
    /// every replica would otherwise run every key.
    pub(crate) fn divided(self, sharding: Option<&Arc<Sharding>>) -> Self {
        match self.body {
            Body::Controller(it) if self.placement == Placement::Sharded => {
                match sharding.filter(|_| it.is_divisible()) {
                    Some(sharding) => Self { body: Body::Controller(it.divided(sharding)), ..self },
                    None => {
                        Self { body: Body::Controller(it), placement: Placement::Leader, ..self }
                    }
                }
            }
            body => Self { body, ..self },
        }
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

    /// Runs until it returns, is aborted or `limit` completes, gives the outcome to `report`, and
    /// waits until nothing of it is left.
    pub(crate) async fn run<R>(
        self,
        signals: Signals,
        limit: impl Future<Output = Result<(), Error>>,
        report: impl FnOnce(Result<(), Error>) -> R,
    ) -> R {
        let (name, observer, abort) = (self.name.clone(), self.observer(), signals.abort.clone());
        let _series = observer.is_some().then(|| Series::of(&name));
        let outcome = tokio::select! {
            biased;
            () = abort.cancelled() => Ok(()),
            outcome = self.run_in_turn(signals) => outcome,
            outcome = limit => outcome,
        };
        // A controller has logged its own.
        if let Some(error) = outcome.as_ref().err().filter(|it| !matches!(it, Error::Controller(_)))
        {
            tracing::error!(task = name, error = error as &dyn std::error::Error, "task failed");
        }
        let reported = report(outcome);
        if let Some(observer) = observer {
            observer.stop().await;
        }
        reported
    }

    async fn run_in_turn(self, signals: Signals) -> Result<(), Error> {
        let (Self { name, placement, body, .. }, Signals { term, warm_standby, history, stop, .. }) =
            (self, signals);
        let term = (placement == Placement::Leader).then_some(term);
        let warms_up = warm_standby && matches!(body, Body::Controller(_));
        if let Some(term) = term.as_ref().filter(|_| !warms_up) {
            stop.run_until_cancelled(term.may_start()).await;
        }
        if stop.is_cancelled() {
            return Ok(());
        }
        let outcome = catching_panics(async {
            match body {
                Body::Function(run) => run(stop.child_token()).await.map(Ok),
                Body::Controller(controller) => Ok(controller.run(term, history, stop).await),
            }
        });
        outcome.await.map_err(|error| Error::Task { name, error: error.into_boxed().into() })?
    }
}

impl<K: Key> From<Controller<K>> for Task {
    fn from(controller: Controller<K>) -> Self {
        let name = controller.name().to_owned();
        let declared = Vec::from_iter(controller.attached::<Declaration>().cloned());
        let placement =
            if controller.is_divisible() { Placement::Sharded } else { Placement::Leader };
        let task = Self::with_body(name, Body::Controller(Box::new(controller)));
        declared.into_iter().fold(task.placement(placement), Self::declare)
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Task");
        debug.field("name", &self.name).field("placement", &self.placement);
        debug.finish_non_exhaustive()
    }
}

/// A [`Controller`], whatever its key type.
trait AnyController: Send {
    fn validate(&self) -> Result<(), InvalidSetting>;
    fn observer(&self) -> Arc<dyn Observer>;
    fn is_divisible(&self) -> bool;
    fn divided(self: Box<Self>, sharding: &Arc<Sharding>) -> Box<dyn AnyController>;
    fn run(
        self: Box<Self>,
        term: Option<Arc<Term>>,
        history: Option<History>,
        stop: CancellationToken,
    ) -> BoxFuture<'static, Result<(), Error>>;
}

impl<K: Key> AnyController for Controller<K> {
    fn validate(&self) -> Result<(), InvalidSetting> {
        Controller::validate(self)
    }

    fn observer(&self) -> Arc<dyn Observer> {
        Arc::new(Observed(self.handle(), self.key_format()))
    }

    fn is_divisible(&self) -> bool {
        self.attached::<Division<K>>().next().is_some()
    }

    fn divided(self: Box<Self>, sharding: &Arc<Sharding>) -> Box<dyn AnyController> {
        match self.attached::<Division<K>>().last().cloned() {
            Some(division) => Box::new(division.apply(*self, sharding)),
            None => self,
        }
    }

    fn run(
        self: Box<Self>,
        term: Option<Arc<Term>>,
        history: Option<History>,
        stop: CancellationToken,
    ) -> BoxFuture<'static, Result<(), Error>> {
        let mut controller = self.history(history);
        if let Some(term) = term {
            let issuer = term.clone();
            controller = controller
                .standby(async move { term.may_start().await })
                .permits(move |_| issuer.permit());
        }
        Box::pin(
            async move { controller.run_until(stop.cancelled()).await.map_err(Error::controller) },
        )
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
