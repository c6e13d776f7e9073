//! The real server's streaming list of Pods, in a form that is quick to vary.

use std::sync::Arc;

use anyhow::{Context, Result};
use kube_client::Client;
use memchr::memmem;

use crate::{probe::floor, protobuf};

/// Every version has this many digits, so that it can be changed in place.
const VERSION: &[u8] = b"##########";
const FIRST_VERSION: usize = 1_000_000_000;

/// Paths within a protobuf envelope.
const NAMESPACE: &[u8] = &[2, 1, 3];
const RESOURCE_VERSION: &[u8] = &[2, 1, 6];
const OWNER_UID: &[u8] = &[2, 1, 13, 4];

#[derive(Clone)]
pub(crate) struct Recording {
    pub(super) source: Client,
    pub(super) protobuf: Arc<Stream>,
    pub(super) json: Arc<Stream>,
}

pub(super) struct Stream {
    pub(super) content_type: String,
    pub(super) pods: Vec<Pod>,
    /// The bookmark that ends the list.
    pub(super) end: Vec<u8>,
}

pub(super) struct Pod {
    pub(super) added: Vec<u8>,
    pub(super) modified: Vec<u8>,
    /// Where the version, the namespace and the owner's UID start, counted from a frame's end.
    places: [usize; 3],
}

impl Recording {
    pub(crate) async fn take(source: Client) -> Result<Self> {
        let (mut protobuf, mut json) = (Vec::new(), Vec::new());
        floor::read(&source, protobuf::MEDIA_TYPE, |part| protobuf.extend_from_slice(part)).await?;
        floor::read(&source, "application/json", |part| json.extend_from_slice(part)).await?;
        let protobuf = Stream::protobuf(&protobuf).context("unexpected protobuf in the list")?;
        let json = Stream::json(&json).context("unexpected JSON in the list")?;
        Ok(Self { source, protobuf: protobuf.into(), json: json.into() })
    }
}

impl Stream {
    fn protobuf(mut body: &[u8]) -> Option<Self> {
        let mut pods = Vec::new();
        loop {
            let length = u32::from_be_bytes(*body.first_chunk()?) as usize;
            let frame = body.split_off(..4 + length)?;
            let event = &frame[4..];
            if &event[protobuf::find(event, &[1])?] != b"ADDED" {
                let content_type = format!("{};stream=watch", protobuf::MEDIA_TYPE);
                return Some(Self { content_type, pods, end: frame.into() });
            }
            let envelope = event[protobuf::find(event, &[2, 1])?].strip_prefix(protobuf::MAGIC)?;
            let envelope = protobuf::replace(envelope, RESOURCE_VERSION, VERSION)?;
            let place = |path| Some(envelope.len() - protobuf::find(&envelope, path)?.start);
            pods.push(Pod {
                added: protobuf::frame("ADDED", &envelope),
                modified: protobuf::frame("MODIFIED", &envelope),
                places: [place(RESOURCE_VERSION)?, place(NAMESPACE)?, place(OWNER_UID)?],
            });
        }
    }

    fn json(body: &[u8]) -> Option<Self> {
        let after = |text: &[u8], key: &str| Some(memmem::find(text, key.as_bytes())? + key.len());
        let mut pods = Vec::new();
        for line in body.split_inclusive(|byte| *byte == b'\n') {
            let Some(rest) = line.strip_prefix(br#"{"type":"ADDED""#) else {
                let end = [line.trim_ascii_end(), b"\n"].concat();
                return Some(Self { content_type: "application/json".into(), pods, end });
            };
            let version = after(rest, r#""resourceVersion":""#)?;
            let version_end = version + memchr::memchr(b'"', &rest[version..])?;
            let rest = [&rest[..version], VERSION, &rest[version_end..]].concat();
            let owners = after(&rest, r#""ownerReferences":"#)?;
            let owner = owners + after(&rest[owners..], r#""uid":""#)?;
            pods.push(Pod {
                added: [br#"{"type":"ADDED""#, &rest[..]].concat(),
                modified: [br#"{"type":"MODIFIED""#, &rest[..]].concat(),
                places: [version, after(&rest, r#""namespace":""#)?, owner]
                    .map(|at| rest.len() - at),
            });
        }
        None
    }
}

impl Pod {
    /// Changes this Pod's frame, which `out` ends with. Each copy has namespaces and owners of its
    /// own, so that it shares no more with another than one Deployment does with the next.
    pub(super) fn vary(&self, out: &mut [u8], copy: u8, serial: usize) {
        let [version, namespace, owner] = self.places.map(|place| out.len() - place);
        let digits = (FIRST_VERSION + serial).to_string();
        out[version..][..VERSION.len()].copy_from_slice(digits.as_bytes());
        out[namespace] = b'0' + copy;
        out[owner] = b'0' + copy;
    }
}
