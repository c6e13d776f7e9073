//! The time that the server and the connection take, with nothing done with the Pods.

use anyhow::{Result, bail, ensure};
use http::{Request, header};
use http_body_util::BodyExt;
use kube_client::Client;
use memchr::memmem;

use super::{Figures, Stopwatch, figures};
use crate::{connect, protobuf};

/// The path of all Pods.
pub const PODS: &str = "/api/v1/pods";
const STREAMING_LIST: &str = "watch=true&sendInitialEvents=true\
    &allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
/// The closing bookmark is shorter than this, and is the last thing sent.
const TAIL: usize = 1024;

/// Reads a streaming list of Pods and throws it away.
pub async fn run() -> Result<Figures> {
    let client = connect::client().await?;
    let mut bytes = 0;
    let stopwatch = Stopwatch::start()?;
    read(&client, PODS, protobuf::MEDIA_TYPE, |part| bytes += part.len()).await?;
    let (wall, cpu) = stopwatch.read()?;
    Ok(figures([("wall", wall), ("cpu", cpu), ("bytes", bytes as f64)]))
}

/// Passes a streaming list to `sink`, up to and including its closing bookmark.
pub async fn read(
    client: &Client,
    path: &str,
    accept: &str,
    mut sink: impl FnMut(&[u8]),
) -> Result<()> {
    let request = Request::get(format!("{path}?{STREAMING_LIST}")).header(header::ACCEPT, accept);
    let mut response = client.send(request.body(Vec::new().into())?).await?;
    ensure!(response.status().is_success(), "a streaming list got {}", response.status());
    let marker = memmem::Finder::new("k8s.io/initial-events-end");
    let mut tail = Vec::new();
    while let Some(frame) = response.frame().await {
        let part = frame?.into_data().unwrap_or_default();
        sink(&part);
        tail.drain(..tail.len().saturating_sub(TAIL));
        tail.extend_from_slice(&part[part.len().saturating_sub(TAIL)..]);
        if marker.find(&tail).is_some() {
            return Ok(());
        }
    }
    bail!("the server gave no streaming list; it needs etcd 3.5.13 or later (set TEST_ASSET_ETCD)")
}
