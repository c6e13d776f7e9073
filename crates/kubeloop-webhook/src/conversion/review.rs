//! A `ConversionReview` and its answer.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio::{task::yield_now, time::Instant};

use super::versions::{Versions, convert};
use crate::endpoint::{Answer, Envelope, Verdict};

/// How long a list is worked on before other tasks get a turn.
const TURN: Duration = Duration::from_millis(1);

#[derive(Deserialize)]
struct Sent<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    wanted: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

pub(crate) async fn review(kinds: &[Versions], body: Bytes, limit: usize) -> Answer {
    let (envelope, Sent { uid, wanted, objects }) =
        match Envelope::open(&body, limit, "apiextensions.k8s.io", "ConversionReview") {
            Ok(opened) => opened,
            Err(problem) => return Answer::Malformed(problem),
        };
    let (mut converted_objects, mut turn) = (Vec::with_capacity(objects.len()), Instant::now());
    for object in objects {
        match convert(kinds, object, &wanted, limit) {
            Ok(converted) => converted_objects.push(converted),
            Err(failure) => {
                let (object, problem) = (&failure.object, failure.fault.without_content());
                tracing::error!(object, problem, "could not convert an object");
                let result = json!({ "status": "Failure", "message": failure.to_string() });
                let response = Response { uid, result, converted_objects: Vec::new() };
                return envelope.answer(Verdict::Failed, &response);
            }
        }
        if turn.elapsed() >= TURN {
            yield_now().await;
            turn = Instant::now();
        }
    }
    let result = json!({ "status": "Success" });
    envelope.answer(Verdict::Converted, &Response { uid, result, converted_objects })
}
