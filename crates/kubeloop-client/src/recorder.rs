mod event;
mod series;

use std::{fmt, sync::Arc, time::Duration};

pub use event::NewEvent;
use futures::{FutureExt, future::join_all};
use http::Method;
use kubeloop_core::{AsObject, GroupVersionKind, ResourceInfo, TypedObject};
use kubeloop_wire::path;
use parking_lot::Mutex;
use series::{Delivery, Series, Table};
use tokio::{
    runtime::Handle,
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Error,
    text::truncate,
    transport::{self, GiveUp, JSON, MERGE_PATCH, Transport},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const WRITERS: usize = 8;

/// Records Events (`events.k8s.io/v1`) in the background. Cheap to clone.
///
/// - Recording never waits and never fails. An Event that cannot be written is logged and dropped.
/// - Repeats become one Event with a count: the first two are written at once, and then the count
///   at most once a minute.
/// - Text is cut to the server's limits.
///
/// Its task starts with the first Event. Dropping the last clone ends it and loses what is not yet
/// written; [`stop`](Self::stop) writes that first.
#[derive(Clone)]
pub struct Recorder(Option<Arc<Owner>>);

struct Owner {
    sink: Arc<Sink>,
    task: Mutex<Option<AbortOnDropHandle<()>>>,
}

struct Sink {
    transport: Transport,
    controller: String,
    instance: String,
    table: Mutex<Table>,
    changed: Notify,
    /// Held while writing, so that no series is sent twice at once.
    turn: tokio::sync::Mutex<()>,
}

impl Recorder {
    /// A recorder that reports as `controller`, such as `webapp` or `example.com/webapp`. Another
    /// form of name is adapted to what the server takes.
    pub fn new(controller: &str, kube: kube_client::Client) -> Self {
        Self::giving_up(controller, kube, None)
    }

    pub(crate) fn giving_up(
        controller: &str,
        kube: kube_client::Client,
        give_up: Option<GiveUp>,
    ) -> Self {
        let controller = event::qualified_name(controller);
        let host = gethostname::gethostname();
        let sink = Sink {
            transport: Transport::new(kube, REQUEST_TIMEOUT, give_up),
            instance: truncate(&format!("{controller}-{}", host.display()), event::MAX_WORD),
            controller,
            table: Mutex::default(),
            changed: Notify::new(),
            turn: tokio::sync::Mutex::default(),
        };
        Self(Some(Arc::new(Owner { sink: Arc::new(sink), task: Mutex::default() })))
    }

    pub(crate) fn discarding() -> Self {
        Self(None)
    }

    /// Records something that went as it should. `reason` is one CamelCase word.
    pub fn normal<T: TypedObject>(
        &self,
        object: &impl AsObject<T>,
        reason: &str,
        note: impl AsRef<str>,
    ) {
        self.record(NewEvent::normal(object.as_object().object_ref(&()), reason).note(note));
    }

    /// Records something that went wrong. `reason` is one CamelCase word.
    pub fn warning<T: TypedObject>(
        &self,
        object: &impl AsObject<T>,
        reason: &str,
        note: impl AsRef<str>,
    ) {
        self.record(NewEvent::warning(object.as_object().object_ref(&()), reason).note(note));
    }

    /// Records any Event. Outside a tokio runtime it is kept until the next call inside one.
    pub fn record(&self, event: NewEvent) {
        let Some(owner) = &self.0 else { return };
        owner.sink.table.lock().add(event);
        owner.sink.changed.notify_one();
        let mut task = owner.task.lock();
        if task.as_ref().is_none_or(AbortOnDropHandle::is_finished)
            && let Ok(runtime) = Handle::try_current()
        {
            *task = Some(AbortOnDropHandle::new(runtime.spawn(owner.sink.clone().run().boxed())));
        }
    }

    /// Writes everything recorded so far, counts included, after the writes that are under way. It
    /// gives up once a request fails in a way that would be retried. Each request has 10 s, and the
    /// whole has no deadline.
    pub async fn flush(&self) {
        let Some(Owner { sink, .. }) = self.0.as_deref() else { return };
        let _turn = sink.turn.lock().await;
        let unwritten = sink.table.lock().unwritten();
        for batch in unwritten.chunks(WRITERS) {
            if !sink.deliver(batch).await {
                return;
            }
        }
    }

    /// [Flushes](Self::flush), then ends the task and waits for that. A later Event starts it again.
    pub async fn stop(&self) {
        self.flush().await;
        if let Some(task) = self.0.as_ref().and_then(|owner| owner.task.lock().take()) {
            task.abort();
            _ = task.await;
        }
    }
}

impl Sink {
    async fn run(self: Arc<Self>) {
        loop {
            let next = self.table.lock().next_due();
            match next {
                None => self.changed.notified().await,
                Some(due) if due > Instant::now() => {
                    _ = timeout_at(due, self.changed.notified()).await;
                }
                Some(_) => {
                    let _turn = self.turn.lock().await;
                    let batch = self.table.lock().due(WRITERS);
                    self.deliver(&batch).await;
                }
            }
        }
    }

    /// Says whether the server answered for them all.
    async fn deliver(&self, batch: &[Series]) -> bool {
        let deliveries = batch.iter().map(|series| async move {
            let delivery = match self.write(series).await {
                Ok(()) => Delivery::Stored,
                Err(error) => {
                    let refused = error.code().is_some_and(|code| code < 500 && code != 429)
                        || matches!(error, Error::Usage(_) | Error::Encode(_));
                    let error: &(dyn std::error::Error + 'static) = &error;
                    tracing::warn!(error, event = series.name, "could not write an Event");
                    if refused { Delivery::Refused } else { Delivery::Failed }
                }
            };
            self.table.lock().delivered(series, delivery);
            delivery != Delivery::Failed
        });
        join_all(deliveries).await.into_iter().all(|answered| answered)
    }

    async fn write(&self, series: &Series) -> Result<(), Error> {
        if series.is_stored {
            match self.send(series, Method::PATCH).await {
                // The server lets Events expire.
                Err(error) if error.is_not_found() => {}
                outcome => return outcome,
            }
        }
        match self.send(series, Method::POST).await {
            // An earlier attempt arrived, and its answer did not.
            Err(error) if error.is_already_exists() && series.count == 1 => Ok(()),
            Err(error) if error.is_already_exists() => self.send(series, Method::PATCH).await,
            outcome => outcome,
        }
    }

    async fn send(&self, series: &Series, method: Method) -> Result<(), Error> {
        let (name, content_type, body) = if method == Method::POST {
            (None, JSON, series.to_event(&self.controller, &self.instance))
        } else {
            (Some(&*series.name), MERGE_PATCH, series.to_patch())
        };
        let gvk = GroupVersionKind::gvk("events.k8s.io", "v1", "Event");
        let events = ResourceInfo::namespaced(gvk, "events");
        let uri = path(&events, Some(series.event.namespace()), name, None)
            .map_err(|error| Error::Usage(error.to_string()))?;
        // The name is ASCII, and a field manager's is at most this long.
        let manager = &self.controller[..self.controller.len().min(128)];
        let uri = transport::with_query(uri, [("fieldManager", manager)].into_iter());
        let body = Some((content_type, body.to_string().into_bytes()));
        self.transport.send(transport::request(method, &uri, false, body)?).await.map(drop)
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(&self.0.as_ref().map(|it| &it.sink.controller)).finish()
    }
}
