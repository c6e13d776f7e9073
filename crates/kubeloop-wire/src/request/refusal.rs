//! What an answer outside 2xx says, in memory that is bounded by its length.

use crate::{
    Format,
    error::{Cause, one_line},
    limits::Limits,
    protobuf,
};
use http::{header, response::Parts};
use kube_core::{Status, response::StatusCause};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use std::{fmt, time::Duration};

/// How much is looked at of an answer that is no `Status`.
const MAX_TEXT_BYTES: usize = 64 << 10;

pub(super) fn refusal(head: &Parts, body: &[u8], limits: Limits) -> Cause {
    let status = match Format::of(&head.headers) {
        Ok(Format::Protobuf) if body.len() > limits.protobuf_refusal_bytes() => None,
        Ok(Format::Protobuf) => protobuf::read_status(body, limits),
        _ => read_json(body, limits.causes()),
    };
    let text = || String::from_utf8_lossy(&body[..body.len().min(MAX_TEXT_BYTES)]);
    let mut status = status
        .filter(Status::is_failure)
        .unwrap_or_else(|| Status::failure(&one_line(&text()), ""));
    status.code = head.status.as_u16();
    hide_patched_object(&mut status);
    if status.message.is_empty() {
        status.message = head.status.canonical_reason().unwrap_or("no explanation").to_owned();
    }
    let seconds = head.headers.get(header::RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
    let retry_after = seconds.map(|seconds: u32| Duration::from_secs(seconds.into()));
    Cause::Status { status: Box::new(status), retry_after }
}

/// Reads a `Status` with at most `max_causes` causes.
fn read_json(body: &[u8], max_causes: usize) -> Option<Status> {
    #[derive(Deserialize)]
    struct Outline<'a> {
        #[serde(borrow)]
        details: Option<Details<'a>>,
    }
    #[derive(Deserialize)]
    struct Details<'a> {
        #[serde(borrow)]
        causes: Option<&'a RawValue>,
    }
    let outline: Outline<'_> = serde_json::from_slice(body).ok()?;
    let Some(causes) = outline.details.and_then(|details| details.causes) else {
        return serde_json::from_slice(body).ok();
    };
    let kept = causes.deserialize_seq(FirstCauses(max_causes)).ok()?;
    let start = causes.get().as_ptr().addr() - body.as_ptr().addr();
    let rest = [&body[..start], b"[]", &body[start + causes.get().len()..]].concat();
    let mut status: Status = serde_json::from_slice(&rest).ok()?;
    status.details.as_mut()?.causes = kept;
    Some(status)
}

struct FirstCauses(usize);

impl<'de> Visitor<'de> for FirstCauses {
    type Value = Vec<StatusCause>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of causes")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut all: A) -> Result<Self::Value, A::Error> {
        let mut kept = Vec::new();
        while kept.len() < self.0 {
            let Some(cause) = all.next_element()? else { return Ok(kept) };
            kept.push(cause);
        }
        while all.next_element::<IgnoredAny>()?.is_some() {}
        Ok(kept)
    }
}

/// The server quotes the whole object, a Secret's data included, when a patch leaves it undecodable.
/// The explanation comes after that, where the limit on a message's length would cut it off.
fn hide_patched_object(status: &mut Status) {
    let causes = status.details.iter_mut().flat_map(|details| &mut details.causes);
    for (index, cause) in causes.filter(|cause| cause.field == "patch").enumerate() {
        // The server sends one. Searching the message for each of thousands would take minutes.
        if index == 8 {
            status.message.clear();
        }
        let Some(quoted) = cause.message.strip_prefix("Invalid value: \"") else { continue };
        let mut escaped = false;
        let end = quoted.find(|c| {
            let closes = c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            closes
        });
        let hidden = format!("Invalid value{}", end.map_or("", |end| &quoted[end + 1..]));
        status.message = status.message.replace(&cause.message, &hidden);
        cause.message = hidden;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(content_type: &str, body: &[u8]) -> (Box<Status>, u64) {
        let head = http::Response::builder().status(422).header(header::CONTENT_TYPE, content_type);
        let (head, mut cause) = (head.body(()).unwrap().into_parts().0, None);
        let memory =
            allocation_counter::measure(|| cause = Some(refusal(&head, body, Limits::DEFAULT)));
        let Some(Cause::Status { status, .. }) = cause else { panic!("it is a refusal") };
        (status, memory.bytes_max)
    }

    #[test]
    fn a_flood_of_causes_is_cut_short_and_the_rest_is_kept() {
        let causes = format!(r#"[{{"field":"first"}}{}]"#, ",{}".repeat(1 << 20));
        let details = format!(r#"{{"causes":{causes},"name":"a"}}"#);
        let body = format!(r#"{{"status":"Failure","details":{details},"reason":"Invalid"}}"#);
        let (status, memory) = refused("application/json", body.as_bytes());
        let details = status.details.unwrap();
        assert_eq!((&*status.reason, &*details.name), ("Invalid", "a"));
        assert_eq!((details.causes.len(), &*details.causes[0].field), (1000, "first"));
        assert!(memory < 1 << 20, "{memory}");
    }

    #[test]
    fn a_flood_of_causes_in_protobuf_is_not_decoded() {
        let field = |number: u8, content: &[u8]| {
            let length = [0, 7, 14].map(|shift| (content.len() >> shift) as u8 | 0x80);
            [&[number << 3 | 2][..], &length, &[(content.len() >> 21) as u8], content].concat()
        };
        let body = |causes| {
            let status = [field(2, b"Failure"), field(5, &[4 << 3 | 2, 0].repeat(causes))].concat();
            [&b"k8s\0"[..], &field(2, &status)].concat()
        };
        let protobuf = "application/vnd.kubernetes.protobuf";
        assert_eq!(refused(protobuf, &body(3)).0.details.unwrap().causes.len(), 3);
        let (status, memory) = refused(protobuf, &body(1 << 20));
        assert!(status.code == 422 && memory < 1 << 20, "{memory}");
    }
}
