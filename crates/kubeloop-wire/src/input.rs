//! A response body as a source of bytes, with a deadline on every wait.

use crate::error::Cause;
use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use kube_client::client::Body;
use std::time::Duration;

/// The most that is allocated on the strength of a length that the server announced.
pub(crate) const MAX_RESERVE: usize = 64 << 10;

pub(crate) struct Input {
    /// `None` once the body has ended.
    body: Option<Body>,
    chunk: Bytes,
    idle_timeout: Duration,
}

impl Input {
    pub(crate) fn new(body: Body, idle_timeout: Duration) -> Self {
        Self { body: Some(body), chunk: Bytes::new(), idle_timeout }
    }

    /// An input that never has to wait, and so needs no runtime.
    pub(crate) fn complete(chunk: Bytes) -> Self {
        Self { body: None, chunk, idle_timeout: Duration::ZERO }
    }

    /// The bytes that have arrived and are not yet consumed.
    pub(crate) fn arrived(&self) -> &[u8] {
        &self.chunk
    }

    /// Like [`Self::arrived`], but waits for some: they are empty only at the end of the body.
    pub(crate) async fn fill(&mut self) -> Result<&[u8], Cause> {
        while self.chunk.is_empty()
            && let Some(body) = &mut self.body
        {
            // An empty `Bytes` may still hold the connection's buffer and stop its reuse.
            self.chunk = Bytes::new();
            let frame = tokio::time::timeout(self.idle_timeout, body.frame()).await;
            match frame.map_err(|_| Cause::Timeout(self.idle_timeout))? {
                Some(Ok(frame)) => self.chunk = frame.into_data().unwrap_or_default(),
                Some(Err(error)) => return Err(Cause::Broken(Box::new(error))),
                None => self.body = None,
            }
        }
        Ok(&self.chunk)
    }

    /// Like [`Self::fill`], at a point where the body must not end.
    pub(crate) async fn more(&mut self) -> Result<&[u8], Cause> {
        match self.fill().await? {
            [] => Err(Cause::Truncated),
            chunk => Ok(chunk),
        }
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.chunk.advance(count);
    }

    /// Passes exactly `count` bytes to `sink`, in the parts in which they arrive.
    pub(crate) async fn read_exact(
        &mut self,
        mut count: usize,
        mut sink: impl FnMut(&[u8]),
    ) -> Result<(), Cause> {
        while count > 0 {
            let chunk = self.more().await?;
            let length = chunk.len().min(count);
            sink(&chunk[..length]);
            self.consume(length);
            count -= length;
        }
        Ok(())
    }

    /// Exactly `count` bytes, which are copied only if they span chunks.
    pub(crate) async fn take(&mut self, count: usize) -> Result<Bytes, Cause> {
        if count <= self.chunk.len() {
            return Ok(self.chunk.split_to(count));
        }
        let mut bytes = Vec::with_capacity(count.min(MAX_RESERVE));
        self.read_exact(count, |part| bytes.extend_from_slice(part)).await?;
        Ok(bytes.into())
    }

    /// Appends the rest of the body to `out`, up to `limit` bytes. Returns whether that was all.
    pub(crate) async fn read_to_end(
        &mut self,
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<bool, Cause> {
        loop {
            let chunk = self.fill().await?;
            let count = chunk.len().min(limit - out.len());
            if count == 0 {
                return Ok(chunk.is_empty());
            }
            out.extend_from_slice(&chunk[..count]);
            self.consume(count);
        }
    }
}

/// Empties a scratch buffer, and frees it if an unusually large object made it grow.
pub(crate) fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    if buffer.capacity() > MAX_RESERVE {
        *buffer = Vec::new();
    }
}
