//! A loopback server that sends recorded objects faster than any client reads them.
//!
//! A watch gets the list, with versions that no earlier watch had. `GET /updates/N` then makes every
//! open watch of Pods send N modifications, and after them a Pod of the *marker*: a ReplicaSet that
//! has no other. Its reconcile shows that a controller has caught up.

mod recording;

use std::{
    iter::repeat,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result};
use kubeloop_harness::probe::{floor::PODS, owns::MARKER};
pub(crate) use recording::Recording;
use recording::{Object, REPLICA_SETS, Stream};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::broadcast,
    task::JoinSet,
};

const WRITE_BYTES: usize = 256 << 10;
const VERSIONS_PER_WATCH: usize = 10_000_000;

pub(crate) struct Replay {
    kubeconfig: NamedTempFile,
    _listener: JoinSet<()>,
}

struct State {
    recording: Recording,
    copies: u8,
    watches: AtomicUsize,
    updates: broadcast::Sender<usize>,
}

impl Replay {
    /// Serves `copies` of each object, fewer than [`MARKER`].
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

        let state = Arc::new(State {
            recording,
            copies,
            watches: 0.into(),
            updates: broadcast::Sender::new(1),
        });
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
        if let Some((path, _)) = target.split_once('?').filter(|it| it.1.contains("watch=true")) {
            let stream = self.recording.stream(path, &accept);
            let stream = stream.with_context(|| format!("{path} was not recorded"))?;
            return self.watch(stream, path, socket).await;
        }
        let response = if let Some(count) = target.strip_prefix("/updates/") {
            self.updates.send(count.parse()?)?;
            head("text/plain")
        } else {
            let document = self.recording.discovery(&target);
            let document = document.with_context(|| format!("{target} was not recorded"))?;
            [&head("application/json")[..], document].concat()
        };
        Ok(socket.write_all(&response).await?)
    }

    async fn watch(&self, stream: &Stream, path: &str, mut socket: TcpStream) -> Result<()> {
        let mut updates = self.updates.subscribe();
        let mut serial = self.watches.fetch_add(1, Relaxed) * VERSIONS_PER_WATCH;
        let mut write = |out: &mut Vec<u8>, object: &Object, frame: &[u8], copy| {
            serial += 1;
            out.extend_from_slice(frame);
            object.vary(out, copy, serial);
            serial
        };
        let copies = (0..self.copies).flat_map(|copy| stream.objects.iter().zip(repeat(copy)));
        let marker = &stream.objects[stream.marker];

        let (mut out, mut last) = (head(&stream.content_type), 0);
        for (object, copy) in
            copies.clone().chain((path == REPLICA_SETS).then_some((marker, MARKER)))
        {
            last = write(&mut out, object, &object.added, copy);
            flush(&mut socket, &mut out, WRITE_BYTES).await?;
        }
        stream.write_end(&mut out, last);

        let (mut copies, mut marker_frame) = (copies.cycle(), &marker.added);
        loop {
            flush(&mut socket, &mut out, 0).await?;
            let count = tokio::select! {
                count = updates.recv(), if path == PODS => count?,
                _closed = socket.read_u8() => return Ok(()),
            };
            for (object, copy) in copies.by_ref().take(count) {
                write(&mut out, object, &object.modified, copy);
                flush(&mut socket, &mut out, WRITE_BYTES).await?;
            }
            write(&mut out, marker, marker_frame, MARKER);
            marker_frame = &marker.modified;
        }
    }
}

async fn flush(socket: &mut TcpStream, out: &mut Vec<u8>, at_least: usize) -> Result<()> {
    if out.len() >= at_least {
        socket.write_all(out).await?;
        out.clear();
    }
    Ok(())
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
