//! What every webhook's path does: check the request, keep its deadline, and count the answer.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, StatusCode, Uri, header};
use kubeloop_serve::{Request, Response, text};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{json::encode, metrics::InFlight, tally::Tally};

/// The longest that the API server ever waits.
const MAX_TIMEOUT: Duration = Duration::from_secs(30);
/// The most by which a handler is cancelled early, so that its caller still hears why.
const MAX_MARGIN: Duration = Duration::from_millis(500);

pub(crate) enum Answer {
    Review(Verdict, String),
    /// The request is no review. The text names a field, and no value.
    Malformed(String),
    Failed(String),
}

#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Allowed,
    Patched,
    Denied,
    Converted,
    Failed,
}

/// What a review and its answer have in common.
pub(crate) struct Envelope {
    api_version: String,
    kind: &'static str,
}

impl Envelope {
    /// The `v1beta1` of both reviews has the same fields as `v1`.
    pub(crate) fn open<'a, T: Deserialize<'a>>(
        body: &'a [u8],
        limit: usize,
        group: &str,
        kind: &'static str,
    ) -> Result<(Self, T), String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Whole<T> {
            api_version: String,
            kind: String,
            request: T,
        }
        let whole: Whole<T> =
            kubeloop_wire::decode_json(body, limit).map_err(|it| it.to_string())?;
        let version = whole.api_version.strip_prefix(group);
        if whole.kind != kind || !matches!(version, Some("/v1" | "/v1beta1")) {
            return Err(format!("expected the kind {kind} of {group}/v1"));
        }
        Ok((Self { api_version: whole.api_version, kind }, whole.request))
    }

    pub(crate) fn answer(&self, verdict: Verdict, response: &impl Serialize) -> Answer {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Whole<'a, T> {
            api_version: &'a str,
            kind: &'a str,
            response: T,
        }
        let whole = Whole { api_version: &self.api_version, kind: self.kind, response };
        Answer::Review(verdict, Box::<str>::from(encode(&whole)).into())
    }
}

/// `arrival` is a request, or the refusal of one whose body could not be read.
pub(crate) async fn respond<Fut: Future<Output = Answer>>(
    path: &Arc<str>,
    tally: &Tally,
    arrival: Result<Request, Box<Response>>,
    handle: impl FnOnce(Bytes) -> Fut,
) -> Response {
    let in_flight = InFlight::begin(path, tally);
    let (verdict, response) = match arrival {
        Err(refusal) => (Verdict::Failed, *refusal),
        Ok(request) if !is_json(&request) => {
            (Verdict::Failed, text(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send application/json\n"))
        }
        Ok(request) => {
            let limit = time_limit(request.uri());
            let answer = timeout(limit, handle(request.into_body())).await;
            to_response(answer.unwrap_or_else(|_| {
                tracing::error!(webhook = &**path, ?limit, "the webhook was too slow");
                Answer::Failed(format!("the handler was cancelled after {limit:?}"))
            }))
        }
    };
    if response.status().is_client_error() {
        let (code, reason) = (response.status().as_u16(), String::from_utf8_lossy(response.body()));
        tracing::warn!(webhook = &**path, code, reason = reason.trim_end(), "refused a request");
    }
    in_flight.finish(verdict, response.status());
    response
}

fn to_response(answer: Answer) -> (Verdict, Response) {
    match answer {
        Answer::Review(verdict, body) => {
            let mut response = Response::new(body.into());
            let json = HeaderValue::from_static("application/json");
            response.headers_mut().insert(header::CONTENT_TYPE, json);
            (verdict, response)
        }
        Answer::Malformed(problem) => {
            (Verdict::Failed, text(StatusCode::BAD_REQUEST, format!("not a review: {problem}\n")))
        }
        Answer::Failed(problem) => {
            (Verdict::Failed, text(StatusCode::INTERNAL_SERVER_ERROR, problem + "\n"))
        }
    }
}

fn is_json(request: &Request) -> bool {
    let given = request.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let media_type = given.and_then(|it| it.split(';').next()).unwrap_or_default();
    media_type.trim().eq_ignore_ascii_case("application/json")
}

fn time_limit(uri: &Uri) -> Duration {
    let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let given = query.find(|(name, _)| name == "timeout");
    let given = given.and_then(|(_, value)| value.parse::<kube_core::Duration>().ok());
    let given = given.filter(|it| !it.is_negative()).map(Duration::from).filter(|it| !it.is_zero());
    let deadline = given.map_or(MAX_TIMEOUT, |it| it.min(MAX_TIMEOUT));
    deadline - (deadline / 10).min(MAX_MARGIN)
}
