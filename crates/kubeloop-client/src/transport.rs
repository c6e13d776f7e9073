//! Requests with a deadline.

use std::{collections::HashSet, time::Duration};

use http::{Method, Request, header};
use kubeloop_wire::Response;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Error, text::truncate};

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
/// An aggregated API may only be able to send whole objects, hence the second choice.
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const MAX_RETRIES: usize = 10;
const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const REMEMBERED_WARNINGS: usize = 256;

pub(crate) struct Transport {
    kube: kube_client::Client,
    timeout: Duration,
    warned: Mutex<HashSet<String>>,
}

impl Transport {
    pub(crate) fn new(kube: kube_client::Client, timeout: Duration) -> Self {
        Self { kube, timeout, warned: Mutex::default() }
    }

    pub(crate) fn kube(&self) -> &kube_client::Client {
        &self.kube
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) async fn send(&self, request: Request<Vec<u8>>) -> Result<Response, Error> {
        let attempt = |left| {
            let sent = kubeloop_wire::send(&self.kube, request.clone(), left);
            async { Ok(sent.await?) }
        };
        let response = self.retrying(attempt).await?;
        for warning in response.headers().get_all(header::WARNING) {
            self.warn_once(truncate(warning.to_str().unwrap_or("not printable"), 1024));
        }
        Ok(response)
    }

    /// Gives `attempt` the time that is left, and repeats it only after a 429: no other answer
    /// says both that waiting helps and that the request had no effect.
    pub(crate) async fn retrying<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut attempt: impl FnMut(Duration) -> F,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + self.timeout;
        let mut left = self.timeout;
        for _ in 0..MAX_RETRIES {
            match attempt(left).await {
                Err(Error::Request(error)) if error.code() == Some(429) => {
                    let delay = error.retry_after().unwrap_or_default().max(MIN_RETRY_DELAY);
                    if delay >= deadline - Instant::now() {
                        return Err(error.into());
                    }
                    sleep(delay).await;
                    left = deadline - Instant::now();
                }
                outcome => return outcome,
            }
        }
        attempt(left).await
    }

    fn warn_once(&self, warning: String) {
        let mut warned = self.warned.lock();
        if !warned.contains(&warning) {
            tracing::warn!(warning, "the API server sent a warning");
            if warned.len() == REMEMBERED_WARNINGS {
                warned.clear();
            }
            warned.insert(warning);
        }
    }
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
