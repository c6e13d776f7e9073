//! Requests with a deadline.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Method, Request, header};
use kubeloop_wire::Response;
use tokio::time::{Instant, timeout};

use crate::Error;

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
/// An aggregated API may only be able to send whole objects, hence the second choice.
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const MAX_RETRIES: usize = 10;
const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Called when a request is first throttled. Its future says when to stop retrying that request.
pub(crate) type GiveUp = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// An extension on each write's request. A layer sets it while it holds the request back, so that a
/// write that ends there is known to have had no effect.
// Hidden: for the manager's limit on requests.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Unsent(Arc<AtomicBool>);

impl Unsent {
    pub fn set(&self, is_unsent: bool) {
        self.0.store(is_unsent, SeqCst);
    }

    pub fn get(&self) -> bool {
        self.0.load(SeqCst)
    }
}

pub(crate) struct Transport {
    kube: kube_client::Client,
    timeout: Duration,
    give_up: Option<GiveUp>,
    pub(crate) max_decoded_bytes: usize,
}

impl Transport {
    pub(crate) fn new(
        kube: kube_client::Client,
        timeout: Duration,
        give_up: Option<GiveUp>,
    ) -> Self {
        Self { kube, timeout, give_up, max_decoded_bytes: kubeloop_wire::MAX_DECODED_BYTES }
    }

    pub(crate) fn decoding_within(self, max_decoded_bytes: usize) -> Self {
        Self { max_decoded_bytes, ..self }
    }

    pub(crate) fn kube(&self) -> &kube_client::Client {
        &self.kube
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) async fn send(&self, request: Request<Vec<u8>>) -> Result<Response, Error> {
        let attempt = |left| {
            let sent = kubeloop_wire::send_within(
                &self.kube,
                request.clone(),
                left,
                self.max_decoded_bytes,
            );
            async { Ok(sent.await?) }
        };
        self.retrying(attempt).await
    }

    /// Reads one object; `None` if it does not exist.
    pub(crate) async fn get(
        &self,
        uri: &str,
        metadata_only: bool,
    ) -> Result<Option<Response>, Error> {
        match self.send(request(Method::GET, uri, metadata_only, None)?).await {
            Err(error) if error.is_not_found() => Ok(None),
            response => response.map(Some),
        }
    }

    /// Gives `attempt` the time that is left, and repeats it only if it was throttled: no other answer
    /// says both that waiting helps and that the request had no effect.
    pub(crate) async fn retrying<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut attempt: impl FnMut(Duration) -> F,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + self.timeout;
        let mut left = self.timeout;
        let mut give_up = None;
        for _ in 0..MAX_RETRIES {
            match attempt(left).await {
                Err(error) if error.is_throttled() => {
                    let delay = error.retry_after().unwrap_or_default().max(MIN_RETRY_DELAY);
                    if delay >= deadline - Instant::now() {
                        return Err(error);
                    }
                    let give_up = give_up.get_or_insert_with(|| match &self.give_up {
                        Some(give_up) => give_up(),
                        None => Box::pin(std::future::pending()),
                    });
                    if timeout(delay, give_up).await.is_ok() {
                        return Err(error);
                    }
                    left = deadline - Instant::now();
                }
                outcome => return outcome,
            }
        }
        attempt(left).await
    }
}

/// Appends a query to `path`. Its text stays data.
pub(crate) fn with_query<'a>(
    path: String,
    pairs: impl Iterator<Item = (&'a str, &'a str)>,
) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { path } else { format!("{path}?{query}") }
}

/// `body` is a content type and the bytes.
pub(crate) fn request(
    method: Method,
    uri: &str,
    metadata_only: bool,
    body: Option<(&'static str, Vec<u8>)>,
) -> Result<Request<Vec<u8>>, Error> {
    let accept = if metadata_only { METADATA } else { JSON };
    let request = Request::builder().method(method).uri(uri).header(header::ACCEPT, accept);
    match body {
        Some((content_type, body)) => request.header(header::CONTENT_TYPE, content_type).body(body),
        None => request.body(Vec::new()),
    }
    .map_err(|error| Error::Usage(format!("the request cannot be built: {error}")))
}
