//! Tests against a scripted server, which can do what a real one rarely does.

mod coverage;
mod discovery;
mod json;
mod limits;
mod paging;
mod protobuf;
mod regular;
mod requests;

use crate::{Error, ListOptions, Query, RawObject, Watch, WatchStart};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use kube_client::{Client, client::Body};
use kube_core::GroupVersionKind;
use kubeloop_core::ResourceInfo;
use std::{io, time::Duration};

type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

const JSON: &str = "application/json";
const MINUTE: Duration = Duration::from_secs(60);

fn scripted(mut answer: impl FnMut(&Request<Body>) -> Reply + Send + 'static) -> Client {
    let service = move |request| std::future::ready(Ok::<_, io::Error>(answer(&request)));
    Client::new(tower::service_fn(service), "default")
}

fn streamed(
    content_type: &str,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Reply {
    let body = StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))).boxed_unsync();
    Response::builder().header("content-type", content_type).body(body).unwrap()
}

fn chunked(content_type: &str, body: &[u8], size: usize) -> Reply {
    let chunks: Vec<_> = body.chunks(size).map(Bytes::copy_from_slice).map(Ok).collect();
    streamed(content_type, futures::stream::iter(chunks))
}

fn reply(code: u16, body: &str) -> Reply {
    let mut reply = chunked(JSON, body.as_bytes(), usize::MAX);
    *reply.status_mut() = code.try_into().unwrap();
    reply
}

/// A client whose only request gets `reply`.
fn answering(reply: Reply) -> Client {
    let mut reply = Some(reply);
    scripted(move |_| reply.take().expect("only one request"))
}

fn config_maps() -> ResourceInfo {
    ResourceInfo::namespaced(GroupVersionKind::gvk("", "v1", "ConfigMap"), "configmaps")
}

async fn list_with(query: &Query, reply: Reply) -> Result<Vec<RawObject>, Error> {
    let mut list = query.list(&answering(reply), ListOptions::default()).await?;
    let mut objects = Vec::new();
    while let Some(object) = list.next().await? {
        objects.push(object);
    }
    Ok(objects)
}

async fn list(reply: Reply) -> Result<Vec<RawObject>, Error> {
    list_with(&Query::new(config_maps()), reply).await
}

async fn watch(reply: Reply) -> Watch {
    let start = WatchStart::After("1".into());
    Query::new(config_maps()).watch(&answering(reply), start, MINUTE).await.unwrap()
}

#[test]
fn futures_can_be_spawned() {
    fn is_send(_: impl Send) {}
    let _ = |client: Client, query: Query, discovery: crate::Discovery| {
        is_send(async move {
            discovery.resolve(config_maps().gvk()).await?;
            discovery.served().await?;
            crate::send(&client, Request::default(), MINUTE).await?;
            query.list(&client, ListOptions::default()).await?.next().await?;
            query.watch(&client, WatchStart::After("1".into()), MINUTE).await?.next().await
        });
    };
    assert_eq!(size_of::<crate::Decoder>(), size_of::<usize>());
}
