//! The real server's streaming lists, kept in files, and loaded in a form that is quick to vary.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result};
use http::{Request, header};
use kube_client::Client;
use kubeloop_harness::{
    probe::floor::{self, PODS},
    protobuf,
};
use memchr::memmem;

use crate::data::widgets;

pub(super) const REPLICA_SETS: &str = "/apis/apps/v1/replicasets";
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Each has a file, a path and a media type. The first that fits a request answers it.
const LISTS: [(&str, &str, &str); 6] = [
    ("pods.pb", PODS, protobuf::MEDIA_TYPE),
    ("metadata.json", PODS, METADATA),
    ("pods.json", PODS, JSON),
    ("replicasets.pb", REPLICA_SETS, protobuf::MEDIA_TYPE),
    ("replicasets.json", REPLICA_SETS, JSON),
    ("widgets.json", widgets::PATH, JSON),
];
/// Each has a file and a path.
const DISCOVERY: [(&str, &str); 2] = [("api.json", "/api"), ("apis.json", "/apis")];

/// Every version has this many digits, so that it can be changed in place.
const VERSION: &[u8] = b"############";
const FIRST_VERSION: usize = 100_000_000_000;

/// Paths within a protobuf envelope.
const NAMESPACE: &[u8] = &[2, 1, 3];
const RESOURCE_VERSION: &[u8] = &[2, 1, 6];
const OWNER_NAME: &[u8] = &[2, 1, 13, 3];
const OWNER_UID: &[u8] = &[2, 1, 13, 4];

#[derive(Clone)]
pub(crate) struct Recording {
    /// Each with its path and its media type.
    streams: Arc<[(&'static str, &'static str, Stream)]>,
    discovery: Arc<[(&'static str, Vec<u8>)]>,
}

pub(super) struct Stream {
    pub(super) content_type: String,
    pub(super) objects: Vec<Object>,
    /// The first Pod's owner, or one of its Pods. Other kinds do not use it.
    pub(super) marker: usize,
    /// The bookmark that ends the list, and where its version starts, counted from its end.
    end: (Vec<u8>, usize),
}

pub(super) struct Object {
    pub(super) added: Vec<u8>,
    pub(super) modified: Vec<u8>,
    /// Where the version, the namespace and the owner's UID start, counted from a frame's end.
    /// An object without an owner has its namespace twice.
    places: [usize; 3],
}

impl Recording {
    /// Creates `folder`, whole or not at all.
    pub(crate) async fn take(source: &Client, folder: &Path) -> Result<()> {
        let partial = folder.with_extension("partial");
        fs::create_dir_all(&partial)?;
        for (file, path, accept) in LISTS {
            let mut body = Vec::new();
            floor::read(source, path, accept, |part| body.extend_from_slice(part)).await?;
            fs::write(partial.join(file), body)?;
        }
        for (file, path) in DISCOVERY {
            let request = Request::get(path).header(header::ACCEPT, AGGREGATED).body(Vec::new())?;
            fs::write(partial.join(file), source.request_text(request).await?)?;
        }
        Ok(fs::rename(partial, folder)?)
    }

    pub(crate) fn load(folder: &Path) -> Result<Self> {
        let unusable = |file| format!("{file} is unusable; remove {}", folder.display());
        let read = |file| fs::read(folder.join(file)).with_context(|| unusable(file));
        let (mut streams, mut owner) = (Vec::new(), None);
        for (file, path, accept) in LISTS {
            let parse =
                if accept == protobuf::MEDIA_TYPE { Stream::protobuf } else { Stream::json };
            let stream = parse(&read(file)?).and_then(|stream| {
                owner = owner.take().or_else(|| stream.first_owner());
                if path == widgets::PATH { Some(stream) } else { stream.marking(owner.as_deref()?) }
            });
            streams.push((path, accept, stream.with_context(|| unusable(file))?));
        }
        let discovery = DISCOVERY.into_iter().map(|(file, path)| Ok((path, read(file)?)));
        Ok(Self { streams: streams.into(), discovery: discovery.collect::<Result<_>>()? })
    }

    pub(super) fn discovery(&self, path: &str) -> Option<&[u8]> {
        Some(&self.discovery.iter().find(|it| it.0 == path)?.1)
    }

    pub(super) fn stream(&self, path: &str, accept: &str) -> Option<&Stream> {
        let fits = self.streams.iter().find(|it| it.0 == path && accept.contains(it.1));
        // kube-client sends no `Accept` for plain JSON.
        Some(&fits.or_else(|| self.streams.iter().find(|it| (it.0, it.1) == (path, JSON)))?.2)
    }
}

impl Stream {
    fn protobuf(mut body: &[u8]) -> Option<Self> {
        let mut objects = Vec::new();
        loop {
            let length = u32::from_be_bytes(*body.first_chunk()?) as usize;
            let event = &body.split_off(..4 + length)?[4..];
            let envelope = protobuf::replace(envelope(event)?, RESOURCE_VERSION, VERSION)?;
            let place = |path| Some(envelope.len() - protobuf::find(&envelope, path)?.start);
            if &event[protobuf::find(event, &[1])?] != b"ADDED" {
                let content_type = format!("{};stream=watch", protobuf::MEDIA_TYPE);
                let end = (protobuf::frame("BOOKMARK", &envelope), place(RESOURCE_VERSION)?);
                return Some(Self { content_type, objects, marker: 0, end });
            }
            objects.push(Object {
                added: protobuf::frame("ADDED", &envelope),
                modified: protobuf::frame("MODIFIED", &envelope),
                places: [place(RESOURCE_VERSION)?, place(NAMESPACE)?, place(OWNER_UID)?],
            });
        }
    }

    fn json(body: &[u8]) -> Option<Self> {
        let after = |text: &[u8], key: &str| Some(memmem::find(text, key.as_bytes())? + key.len());
        let mut objects = Vec::new();
        for line in body.split(|byte| *byte == b'\n') {
            let version = after(line, r#""resourceVersion":""#)?;
            let version_end = version + memchr::memchr(b'"', &line[version..])?;
            let line = [&line[..version], VERSION, &line[version_end..], b"\n"].concat();
            let place = |at| line.len() - at;
            let Some(rest) = line.strip_prefix(br#"{"type":"ADDED""#) else {
                let end = (line.clone(), place(version));
                return Some(Self { content_type: JSON.into(), objects, marker: 0, end });
            };
            let namespace = after(&line, r#""namespace":""#)?;
            let owner = match after(&line, r#""ownerReferences":"#) {
                Some(owners) => owners + after(&line[owners..], r#""uid":""#)?,
                None => namespace,
            };
            objects.push(Object {
                modified: [br#"{"type":"MODIFIED""#, rest].concat(),
                places: [version, namespace, owner].map(place),
                added: line,
            });
        }
        None
    }

    /// The name of the first object's owner, in a protobuf stream.
    fn first_owner(&self) -> Option<Vec<u8>> {
        let envelope = envelope(&self.objects.first()?.added[4..])?;
        Some(envelope[protobuf::find(envelope, OWNER_NAME)?].into())
    }

    fn marking(self, name: &[u8]) -> Option<Self> {
        let marker = self.objects.iter().position(|it| memmem::find(&it.added, name).is_some())?;
        Some(Self { marker, ..self })
    }

    pub(super) fn write_end(&self, out: &mut Vec<u8>, serial: usize) {
        out.extend_from_slice(&self.end.0);
        set_version(out, self.end.1, serial);
    }
}

impl Object {
    /// Changes this object's frame, which `out` ends with. Each copy has namespaces and owners of its
    /// own, so that it shares no more with another than one Deployment does with the next.
    pub(super) fn vary(&self, out: &mut [u8], copy: u8, serial: usize) {
        let [version, namespace, owner] = self.places;
        set_version(out, version, serial);
        for at in [out.len() - namespace, out.len() - owner] {
            out[at..][..2].copy_from_slice(&[b'0' + copy / 10, b'0' + copy % 10]);
        }
    }
}

fn envelope(event: &[u8]) -> Option<&[u8]> {
    event[protobuf::find(event, &[2, 1])?].strip_prefix(protobuf::MAGIC)
}

fn set_version(out: &mut [u8], place: usize, serial: usize) {
    let at = out.len() - place;
    out[at..][..VERSION.len()].copy_from_slice((FIRST_VERSION + serial).to_string().as_bytes());
}
