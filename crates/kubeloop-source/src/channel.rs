use std::{fmt, sync::Arc};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kubeloop_core::ObjectKey;
use kubeloop_workqueue::{BoxError, Feed, Key, Source, async_trait};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

use crate::{Change, Enqueue, Predicate, dispatch::Pipeline};

const DEFAULT_BUFFER: usize = 1024;

/// Copies values from outside the cluster to each of its running sources. Cheap to clone.
///
/// Nothing is read while no source runs, and reading pauses while any source's buffer is full, so
/// the sender feels back-pressure. A source gets what is read while it runs, as generic events.
///
/// ```
/// use kubeloop_source::{Channel, Enqueue};
/// use kubeloop_workqueue::Queue;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let (sender, receiver) = tokio::sync::mpsc::channel(8);
/// let pushes = Channel::new("pushes", receiver);
/// let source = pushes.source(Enqueue::map(|image: &&str| image.split(':').next()));
///
/// let queue = Queue::new();
/// let _running = kubeloop_workqueue::start(source, &queue);
/// sender.send("web:1.4").await.unwrap();
/// assert_eq!(*queue.next().await.unwrap().key(), "web");
/// # }
/// ```
pub struct Channel<T>(Arc<Shared<T>>);

struct Shared<T> {
    name: String,
    /// Whichever source holds this reads for them all.
    reader: tokio::sync::Mutex<Reader<T>>,
    /// `None` once the input has closed.
    buffers: Mutex<Option<Vec<Buffer<T>>>>,
}

type Buffer<T> = mpsc::Sender<Arc<T>>;

struct Reader<T> {
    input: stream::Fuse<BoxStream<'static, T>>,
    /// Kept here so that the others still get a value if the source that read it is stopped.
    undelivered: Vec<(Buffer<T>, Arc<T>)>,
}

impl<T: Send + Sync + 'static> Channel<T> {
    /// Reads from `receiver`. The name is for status and logs.
    pub fn new(name: &str, mut receiver: mpsc::Receiver<T>) -> Self {
        Self::from_stream(name, stream::poll_fn(move |cx| receiver.poll_recv(cx)))
    }

    /// Reads from any stream.
    pub fn from_stream(name: &str, input: impl Stream<Item = T> + Send + 'static) -> Self {
        let reader = Reader { input: input.boxed().fuse(), undelivered: Vec::new() }.into();
        Self(Arc::new(Shared { name: name.into(), reader, buffers: Mutex::new(Some(Vec::new())) }))
    }

    /// A source that adds the keys that `enqueue` picks from each value.
    pub fn source<K: Key>(&self, enqueue: Enqueue<T, K>) -> ChannelSource<T, K> {
        ChannelSource {
            channel: self.clone(),
            pipeline: Pipeline::new(enqueue),
            buffer: DEFAULT_BUFFER,
        }
    }

    fn join(&self, capacity: usize) -> mpsc::Receiver<Arc<T>> {
        let (buffer, values) = mpsc::channel(capacity);
        if let Some(buffers) = &mut *self.0.buffers.lock() {
            buffers.retain(|other| !other.is_closed());
            buffers.push(buffer);
        }
        values
    }

    async fn distribute(&self) {
        let reader = &mut *self.0.reader.lock().await;
        loop {
            while let Some((buffer, value)) = reader.undelivered.last() {
                // An error means that its source has stopped.
                _ = buffer.send(value.clone()).await;
                reader.undelivered.pop();
            }
            let Some(value) = reader.input.next().await.map(Arc::new) else { break };
            let buffers = self.0.buffers.lock();
            reader
                .undelivered
                .extend(buffers.iter().flatten().map(|it| (it.clone(), value.clone())));
        }
        *self.0.buffers.lock() = None;
    }
}

/// A source of a [`Channel`]'s values. It is synced at once, and finishes when the channel closes.
#[must_use = "a source does nothing until it is started"]
pub struct ChannelSource<T, K = ObjectKey> {
    channel: Channel<T>,
    pipeline: Pipeline<T, K>,
    buffer: usize,
}

impl<T, K> ChannelSource<T, K> {
    /// Drops the values that `predicate` rejects. Several run in order, until one rejects.
    pub fn predicate(mut self, predicate: Predicate<T>) -> Self {
        self.pipeline.predicates.push(predicate);
        self
    }

    /// Sets how many values may wait for this source: 1,024 by default, and at least 1.
    pub fn buffer(self, buffer: usize) -> Self {
        Self { buffer: buffer.clamp(1, Semaphore::MAX_PERMITS), ..self }
    }
}

#[async_trait]
impl<T: Send + Sync + 'static, K: Key> Source<K> for ChannelSource<T, K> {
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
        let mut dispatch = self.pipeline.begin(&feed).await;
        let mut values = self.channel.join(self.buffer);
        feed.mark_synced();
        tokio::join!(self.channel.distribute(), async {
            while let Some(value) = dispatch.pace.wait(values.recv()).await {
                dispatch.start_batch();
                dispatch.send(&(), Change::generic(value), |_| {}).await;
            }
        });
        Ok(())
    }

    fn name(&self) -> String {
        format!("channel source: {}", self.channel.0.name)
    }
}

impl<T> Clone for Channel<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Channel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.0.name).finish()
    }
}

impl<T, K> fmt::Debug for ChannelSource<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelSource").field("channel", &self.channel).finish_non_exhaustive()
    }
}
