//! A loopback server that sends recorded Pods faster than any client reads them.
//!
//! A watch gets the list. `GET /updates/N` then makes every open watch send N modifications. Other
//! requests, which are for discovery, go to the real server.

mod recording;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result};
use http::{Request, header};
use http_body_util::BodyExt;
pub(crate) use recording::Recording;
use recording::Stream;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::broadcast,
    task::JoinSet,
};

const WRITE_BYTES: usize = 256 << 10;

pub(crate) struct Replay {
    kubeconfig: NamedTempFile,
    _listener: JoinSet<()>,
}

struct State {
    recording: Recording,
    copies: u8,
    updates: broadcast::Sender<usize>,
}

impl Replay {
    /// Serves `copies` of each Pod, at most ten.
    pub(crate) async fn start(recording: Recording, copies: u8) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let server = format!("http://{}", listener.local_addr()?);
        let kubeconfig = NamedTempFile::new()?;
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "replay",
            "clusters": [{ "name": "replay", "cluster": { "server": server } }],
            "users": [{ "name": "replay", "user": {} }],
            "contexts": [{ "name": "replay", "context": { "cluster": "replay", "user": "replay" } }],
        });
        serde_json::to_writer(&kubeconfig, &config)?;

        let state = Arc::new(State { recording, copies, updates: broadcast::Sender::new(1) });
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(state.clone().answer(socket));
                while let Some(Ok(Err(error))) = connections.try_join_next() {
                    eprintln!("replay: {error:#}");
                }
            }
        });
        Ok(Self { kubeconfig, _listener: task })
    }

    pub(crate) fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }
}

impl State {
    async fn answer(self: Arc<Self>, mut socket: TcpStream) -> Result<()> {
        socket.set_nodelay(true)?;
        let (target, accept) = read_request(&mut socket).await?;
        if target.contains("watch=true") {
            let Recording { protobuf, json, .. } = &self.recording;
            let stream = if accept.contains("protobuf") { protobuf } else { json };
            return self.watch(stream, socket).await;
        }
        let response = if let Some(count) = target.strip_prefix("/updates/") {
            self.updates.send(count.parse()?)?;
            head("text/plain")
        } else {
            let request = Request::get(target).header(header::ACCEPT, accept);
            let response = self.recording.source.send(request.body(Vec::new().into())?).await?;
            let head = head(response.headers()[header::CONTENT_TYPE].to_str()?);
            [&head[..], &response.into_body().collect().await?.to_bytes()].concat()
        };
        Ok(socket.write_all(&response).await?)
    }

    async fn watch(&self, stream: &Stream, mut socket: TcpStream) -> Result<()> {
        let mut updates = self.updates.subscribe();
        let total = stream.pods.len() * usize::from(self.copies);
        let mut out = head(&stream.content_type);
        let mut serials = 0..total;
        loop {
            for serial in serials.clone() {
                let pod = &stream.pods[serial % stream.pods.len()];
                out.extend_from_slice(if serial < total { &pod.added } else { &pod.modified });
                pod.vary(&mut out, (serial % total / stream.pods.len()) as u8, serial);
                if serial + 1 == total {
                    out.extend_from_slice(&stream.end);
                }
                if out.len() >= WRITE_BYTES || serial + 1 == serials.end {
                    socket.write_all(&out).await?;
                    out.clear();
                }
            }
            serials = tokio::select! {
                count = updates.recv() => serials.end..serials.end + count?,
                _closed = socket.read_u8() => return Ok(()),
            };
        }
    }
}

/// The target and the `Accept` header.
async fn read_request(socket: &mut TcpStream) -> Result<(String, String)> {
    let mut lines = BufReader::new(socket.take(16 << 10)).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    let target = first.strip_prefix("GET ").and_then(|rest| rest.split(' ').next());
    let target = target.context("not a GET request")?.to_owned();
    let mut accept = String::new();
    while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(": ") {
        if name.eq_ignore_ascii_case("accept") {
            accept = value.into();
        }
    }
    Ok((target, accept))
}

fn head(content_type: &str) -> Vec<u8> {
    format!("HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nConnection: close\r\n\r\n").into()
}
