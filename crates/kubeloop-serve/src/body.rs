//! Reads a request's body, within its route's limit and the listener's memory.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use crate::routes::{Response, text};

pub(crate) const BODY_TIMEOUT: Duration = Duration::from_secs(32);
/// What the bodies of one listener's requests may take together, unless one alone may take more.
pub(crate) const MAX_BUFFERED_BYTES: usize = 256 << 20;
/// A body up to this size is never refused for what the others hold. Connections are limited too.
const SMALL_BYTES: usize = 256 << 10;
/// Closing a connection with unread data resets it, and the client may then miss the refusal.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// The bytes of all bodies that a listener holds.
#[derive(Clone, Default)]
pub(crate) struct Buffered(Arc<AtomicUsize>);

/// A body that counts as buffered for as long as it lives.
struct Counted {
    bytes: Vec<u8>,
    total: Buffered,
}

impl Buffered {
    /// The body, or else the refusal.
    pub(crate) async fn read(
        &self,
        mut body: Incoming,
        limit: usize,
    ) -> Result<Bytes, Box<Response>> {
        let late = |_| text(StatusCode::REQUEST_TIMEOUT, "the body took too long\n");
        let read = timeout(BODY_TIMEOUT, self.collect(&mut body, limit)).await.map_err(late)?;
        if read.is_err() {
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            _ = timeout(DISCARD_TIMEOUT, discard).await;
        }
        read
    }

    async fn collect(&self, body: &mut Incoming, limit: usize) -> Result<Bytes, Box<Response>> {
        let mut whole = Counted { bytes: Vec::new(), total: self.clone() };
        while let Some(frame) = body.frame().await {
            let cut = |_| text(StatusCode::BAD_REQUEST, "the body is incomplete\n");
            let Ok(data) = frame.map_err(cut)?.into_data() else { continue };
            let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
            if data.len().saturating_add(announced) > limit - whole.bytes.len() {
                let message = format!("the body is larger than the limit of {limit} bytes\n");
                return Err(text(StatusCode::PAYLOAD_TOO_LARGE, message).into());
            }
            whole.bytes.extend_from_slice(&data);
            let total = self.0.fetch_add(data.len(), Relaxed) + data.len();
            if total > MAX_BUFFERED_BYTES.max(limit) && whole.bytes.len() > SMALL_BYTES {
                let mut busy = text(StatusCode::TOO_MANY_REQUESTS, "too many large requests\n");
                busy.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
                return Err(busy.into());
            }
        }
        Ok(Bytes::from_owner(whole))
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.total.0.fetch_sub(self.bytes.len(), Relaxed);
    }
}
