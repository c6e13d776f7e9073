use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode, header};
use serde_json::{Value, json};

/// What [`Proxy::inject`](super::Proxy::inject) does to a request.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    pub(super) action: Action,
    pub(super) times: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Respond(Box<Response<Bytes>>),
    Disconnect,
    Silence,
    DelayRequest(Duration),
    DelayResponse(Duration),
    HoldResponse,
    LoseResponse,
    CutAfter(usize, Cut),
    DropBookmarks,
}

impl Fault {
    /// Answers with a `Status`, as the API server does. The server never sees the request.
    pub fn fail(failure: Failure) -> Self {
        Self::respond(failure.response())
    }

    /// Answers with exactly this status, headers and body. The server never sees the request.
    pub fn respond(response: Response<impl Into<Bytes>>) -> Self {
        Self::new(Action::Respond(Box::new(response.map(Into::into))))
    }

    /// Closes the connection without an answer. The server never sees the request.
    pub fn disconnect() -> Self {
        Self::new(Action::Disconnect)
    }

    /// Never answers, even after the rule is dropped. The server never sees the request.
    pub fn silence() -> Self {
        Self::new(Action::Silence)
    }

    /// Waits before passing the request on.
    pub fn delay_request(delay: Duration) -> Self {
        Self::new(Action::DelayRequest(delay))
    }

    /// Passes the request on at once, and waits before passing the answer back.
    pub fn delay_response(delay: Duration) -> Self {
        Self::new(Action::DelayResponse(delay))
    }

    /// Passes the request on at once, and the answer back when the rule is dropped.
    pub fn hold_response() -> Self {
        Self::new(Action::HoldResponse)
    }

    /// Lets the server carry the request out, then closes the connection without an answer.
    pub fn lose_response() -> Self {
        Self::new(Action::LoseResponse)
    }

    /// Cuts a watch once it has delivered `events`. In any other successful response, each chunk of
    /// the body counts as an event.
    pub fn cut_after(events: usize, cut: Cut) -> Self {
        Self::new(Action::CutAfter(events, cut))
    }

    /// Turns a watch that the server accepts into a 200 with no body.
    pub fn empty() -> Self {
        Self::cut_after(0, Cut::Clean)
    }

    /// Turns a watch that the server accepts into a 200 with a single `ERROR` event.
    pub fn error_event(failure: Failure) -> Self {
        Self::cut_after(0, Cut::Error(failure))
    }

    /// Drops a watch's bookmarks, which include the end marker of a streaming list.
    pub fn drop_bookmarks() -> Self {
        Self::new(Action::DropBookmarks)
    }

    /// Applies to the next `times` selected requests only.
    pub fn times(mut self, times: usize) -> Self {
        self.times = Some(times);
        self
    }

    fn new(action: Action) -> Self {
        Self { action, times: None }
    }
}

/// How a watch is cut.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Cut {
    /// The response ends between two events, as at a timeout.
    Clean,
    /// The connection closes without ending the response.
    Abrupt,
    /// The response ends, correctly as far as HTTP goes, in the middle of an event.
    Truncated,
    /// The connection stays open, but nothing more arrives.
    Silent,
    /// An `ERROR` event arrives, in the watch's own encoding, and the response ends.
    Error(Failure),
}

/// An error as the API server would report it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Failure {
    pub(super) code: StatusCode,
    pub(super) message: String,
    pub(super) cause: Option<&'static str>,
    pub(super) retry_after: Option<u32>,
}

impl Failure {
    /// An error with this HTTP status, and the reason that the server gives with it.
    ///
    /// # Panics
    ///
    /// If `code` is not from 400 to 599.
    #[track_caller]
    pub fn new(code: u16) -> Self {
        let valid = StatusCode::from_u16(code)
            .ok()
            .filter(|code| code.is_client_error() || code.is_server_error());
        let Some(code) = valid else { panic!("a failure's code is from 400 to 599, not {code}") };
        Self { code, message: "injected by the test proxy".into(), cause: None, retry_after: None }
    }

    /// 410: the resourceVersion or continue token is too old.
    pub fn expired() -> Self {
        Self::new(410).message("too old resource version")
    }

    /// 504: the resourceVersion is ahead of the server.
    pub fn too_large_resource_version() -> Self {
        let failure = Self::new(504).message("Timeout: Too large resource version").retry_after(1);
        Self { cause: Some("ResourceVersionTooLarge"), ..failure }
    }

    /// Replaces the message.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        self
    }

    /// Asks the client to wait, in the `Retry-After` header and in the status's details.
    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.retry_after = Some(seconds);
        self
    }

    pub(super) fn reason(&self) -> &'static str {
        match self.code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            500 => "InternalError",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "",
        }
    }

    pub(super) fn json(&self) -> Value {
        let mut status = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": self.message,
            "reason": self.reason(),
            "code": self.code.as_u16(),
        });
        if let Some(cause) = self.cause {
            status["details"]["causes"] = json!([{ "reason": cause, "message": self.message }]);
        }
        if let Some(seconds) = self.retry_after {
            status["details"]["retryAfterSeconds"] = seconds.into();
        }
        status
    }

    pub(super) fn response(&self) -> Response<Bytes> {
        let mut response = Response::new(Bytes::from(self.json().to_string()));
        *response.status_mut() = self.code;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
        headers.extend(self.retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        response
    }
}
