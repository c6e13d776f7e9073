//! Serves any bytes as a response, and reads them through `kubeloop-wire`'s public API.

use std::{convert::Infallible, iter, time::Duration};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::StreamBody;
use kube_client::Client;
use kubeloop_core::ResourceVersion;
use kubeloop_wire::{Error, ListOptions, Query, RawObject, WatchEvent, WatchStart};
use tokio::runtime::{Builder, Runtime};

use crate::memory;

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().unwrap();
}

/// What is asked for, and how it is answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    List,
    Watch,
    /// A list that gets 422.
    Refusal,
}

pub(crate) struct Response {
    pub(crate) query: Query,
    pub(crate) verb: Verb,
    pub(crate) content_type: &'static str,
    pub(crate) body: Bytes,
}

/// What one call of `next` gave.
#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// With its event's type, which is empty in a list.
    Object(&'static str, Object),
    Bookmark {
        version: ResourceVersion,
        is_end: bool,
    },
    End {
        version: Option<ResourceVersion>,
        token: Option<String>,
    },
    Failed(String),
}

#[derive(Debug)]
pub(crate) struct Object(pub(crate) RawObject);

impl PartialEq for Object {
    fn eq(&self, Self(other): &Self) -> bool {
        (self.0.summary(), self.0.owner_uid(), self.0.bytes())
            == (other.summary(), other.owner_uid(), other.bytes())
    }
}

impl Response {
    /// Every step, of which the last is an end or a failure.
    ///
    /// Checks that they are the same, and take bounded memory, in the chunks that `split` chooses.
    pub(crate) fn steps(&self, split: u8) -> Vec<Step> {
        let mut steps = Vec::new();
        self.read(|| usize::MAX, &mut |step| steps.push(step));

        let mut random = fastrand::Rng::with_seed(split.into());
        let longest = 1 << (split % 8);
        let mut expected = steps.iter();
        memory::READING.check(self.body.len(), || {
            self.read(move || random.usize(..=longest), &mut |step| {
                assert_eq!(Some(&step), expected.next(), "the chunks changed the result");
            });
        });
        steps
    }

    fn read(&self, sizes: impl FnMut() -> usize + Send + 'static, take: &mut dyn FnMut(Step)) {
        let last = RUNTIME.with(|runtime| {
            runtime.block_on(async {
                let client = self.client(Box::new(sizes));
                match self.verb {
                    Verb::List | Verb::Refusal => list(&self.query, &client, take).await,
                    Verb::Watch => watch(&self.query, &client, take).await,
                }
            })
        });
        take(last.unwrap_or_else(|error| Step::Failed(one_line(&error))));
    }

    fn client(&self, mut sizes: Box<dyn FnMut() -> usize + Send>) -> Client {
        let mut rest = self.body.clone();
        let chunks = iter::from_fn(move || {
            (!rest.is_empty()).then(|| rest.split_to(sizes().min(rest.len())))
        });
        let frames = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)));
        let mut response = http::Response::builder()
            .status(if self.verb == Verb::Refusal { 422 } else { 200 })
            .header(http::header::CONTENT_TYPE, self.content_type)
            .body(StreamBody::new(futures::stream::iter(frames)))
            .ok();
        let answer = move |_| std::future::ready(response.take().ok_or("asked twice"));
        Client::new(tower::service_fn(answer), "default")
    }
}

async fn list(query: &Query, client: &Client, take: &mut dyn FnMut(Step)) -> Result<Step, Error> {
    let mut list = query.list(client, ListOptions::default()).await?;
    while let Some(object) = list.next().await? {
        take(Step::Object("", Object(object)));
    }
    let token = list.continue_token().map(String::from);
    Ok(Step::End { version: list.resource_version().cloned(), token })
}

async fn watch(query: &Query, client: &Client, take: &mut dyn FnMut(Step)) -> Result<Step, Error> {
    let start = WatchStart::After("1".into());
    let mut watch = query.watch(client, start, Duration::from_secs(300)).await?;
    while let Some(event) = watch.next().await? {
        take(match event {
            WatchEvent::Added(object) => Step::Object("ADDED", Object(object)),
            WatchEvent::Modified(object) => Step::Object("MODIFIED", Object(object)),
            WatchEvent::Deleted(object) => Step::Object("DELETED", Object(object)),
            WatchEvent::Bookmark { resource_version, initial_events_end, .. } => {
                Step::Bookmark { version: resource_version, is_end: initial_events_end }
            }
        });
    }
    Ok(Step::End { version: None, token: None })
}

/// An error's message, which must be safe to log.
pub(crate) fn one_line(error: &dyn std::error::Error) -> String {
    let message = error.to_string();
    assert!(message.chars().count() < 4096 && !message.contains(char::is_control), "{message:?}");
    message
}
