//! Request bodies that kube's retry layer leaves alone, because it cannot clone them.
//!
//! The only way to obtain such a `Body` is as the body of a response, which takes a `Client`, and
//! so a task. Blank ones are therefore made in batches, and each is filled when a request needs it.

use bytes::Bytes;
use futures::future::try_join_all;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use kube_client::{Client, client::Body};
use parking_lot::Mutex;
use std::{
    cell::RefCell,
    convert::Infallible,
    future::ready,
    mem::take,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

const MAX_BATCH: usize = 32;

thread_local! {
    static STOCK: RefCell<Stock> = RefCell::default();
}

#[derive(Default)]
struct Stock {
    blanks: Vec<(Body, Content)>,
    /// How many were taken since a batch was last begun. The next batch is sized by it, so that
    /// many requests that find none at once do not each make a full one.
    taken: usize,
}

pub(super) async fn unretried(bytes: Vec<u8>) -> kube_client::Result<Body> {
    let blank = STOCK.with_borrow_mut(|stock| match stock.blanks.pop() {
        Some(blank) => {
            stock.taken += 1;
            Ok(blank)
        }
        None => Err((2 * take(&mut stock.taken) + 2).min(MAX_BATCH)),
    });
    let (body, content) = match blank {
        Ok(blank) => blank,
        Err(count) => {
            let mut batch = Box::pin(make_blanks(count)).await?;
            let blank = batch.pop().expect("a batch is not empty");
            STOCK.with_borrow_mut(|stock| {
                stock.blanks.append(&mut batch);
                stock.blanks.truncate(MAX_BATCH);
            });
            blank
        }
    };
    *content.0.lock() = bytes.into();
    Ok(body)
}

async fn make_blanks(count: usize) -> kube_client::Result<Vec<(Body, Content)>> {
    let answer = |_| {
        let content = Content::default();
        ready(Response::builder().extension(content.clone()).body(content))
    };
    let client = Client::new(tower::service_fn(answer), "");
    let blank = |_| async {
        let (mut head, body) = client.send(Request::new(Body::empty())).await?.into_parts();
        Ok((body, head.extensions.remove().expect("each answer has its content")))
    };
    try_join_all((0..count).map(blank)).await
}

#[derive(Clone, Default)]
struct Content(Arc<Mutex<Bytes>>);

impl http_body::Body for Content {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = take(&mut *self.0.lock());
        Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.lock().len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::poll;
    use std::pin::pin;

    #[tokio::test]
    async fn few_bodies_wait_for_another_task_and_each_has_its_own_bytes() {
        let mut waited = 0;
        for number in 0..1000 {
            let mut made = pin!(unretried(number.to_string().into_bytes()));
            let body = match poll!(&mut made) {
                Poll::Ready(body) => body.unwrap(),
                Poll::Pending => {
                    waited += 1;
                    made.await.unwrap()
                }
            };
            assert!(body.try_clone().is_none());
            assert_eq!(body.collect_bytes().await.unwrap(), number.to_string());
        }
        assert!(waited < 40, "{waited}");
    }
}
