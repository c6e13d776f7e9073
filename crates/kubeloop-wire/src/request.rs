//! One attempt at one request.

mod refusal;
mod unretried;

use crate::{
    DecodeError, Error, MAX_DECODED_BYTES, MAX_OBJECT_BYTES, MAX_RESPONSE_BYTES,
    error::{Action, Cause, one_line},
    headers,
    input::Input,
    json,
    limits::Limits,
};
use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode, header, response::Parts};
use kube_client::Client;
use kubeloop_core::ResourceInfo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use refusal::refusal;
use serde::de::DeserializeOwned;
use std::{fmt, time::Duration};
use tokio::time::timeout;
use unretried::unretried;

/// Sends `request` once and reads its whole response, all within `deadline`.
///
/// A default [`Client`] repeats a request that is answered 429, 503 or 504 for minutes, and waits
/// for a silent server for ever. This function does neither.
///
/// # Errors
///
/// Any status outside 2xx is an error, as is a body larger than [`MAX_RESPONSE_BYTES`]. The error
/// keeps the first 1,000 of the `causes` that the server lists.
pub async fn send(
    client: &Client,
    request: Request<Vec<u8>>,
    deadline: Duration,
) -> Result<Response, Error> {
    send_within(client, request, deadline, MAX_DECODED_BYTES).await
}

/// Like [`send`], with another limit on what the response [decodes](Response::decode) to. A larger
/// one also keeps more `causes`, in proportion.
///
/// # Errors
///
/// As for `send`.
// Hidden: for the client's own limit.
#[doc(hidden)]
pub async fn send_within(
    client: &Client,
    request: Request<Vec<u8>>,
    deadline: Duration,
    max_decoded_bytes: usize,
) -> Result<Response, Error> {
    let limits = Limits { decoded_bytes: max_decoded_bytes };
    let action = Action::new(format!("{} {}", request.method(), request.uri().path()));
    let exchange = async {
        let (head, mut input) = open(client, request, deadline, limits).await?;
        let mut body = Vec::new();
        if !input.read_to_end(&mut body, MAX_RESPONSE_BYTES).await? {
            return Err(Cause::TooLarge { what: "the response", limit: MAX_RESPONSE_BYTES });
        }
        Ok(Response { status: head.status, headers: head.headers, bytes: body.into(), limits })
    };
    let outcome = timeout(deadline, exchange).await.unwrap_or(Err(Cause::Timeout(deadline)));
    outcome.map_err(|cause| action.failed(cause))
}

/// A successful response, read to its end.
#[derive(Clone)]
pub struct Response {
    status: StatusCode,
    headers: HeaderMap,
    bytes: Bytes,
    limits: Limits,
}

impl Response {
    /// The status, always 2xx.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The headers, among them the server's `Warning`s.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The body.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Decodes the body as JSON.
    ///
    /// # Errors
    ///
    /// It does not fit `T`. The error says where, and shows no values.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        json::decode_within(&self.bytes, self.limits.decoded_bytes)
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("status", &self.status)
            .field("length", &self.bytes.len())
            .finish_non_exhaustive()
    }
}

/// The URL path of a collection, an object or a subresource, with every name percent-encoded.
///
/// The namespace is ignored for a cluster-scoped resource.
///
/// # Errors
///
/// Refuses whatever would address something else: a name that is empty, `.` or `..` or contains
/// `/`, a subresource without an object, and a namespaced object without a namespace.
pub fn path(
    resource: &ResourceInfo,
    namespace: Option<&str>,
    name: Option<&str>,
    subresource: Option<&str>,
) -> Result<String, Error> {
    build_path(resource, namespace, name, subresource)
        .map_err(|cause| Action::new(format!("address {resource}")).failed(cause))
}

pub(crate) fn build_path(
    resource: &ResourceInfo,
    namespace: Option<&str>,
    name: Option<&str>,
    subresource: Option<&str>,
) -> Result<String, Cause> {
    let mut path = version_path(&resource.gvk().group, &resource.gvk().version)?;
    match namespace {
        _ if !resource.is_namespaced() => {}
        Some(namespace) => {
            path.push_str("/namespaces");
            push_segment(&mut path, "namespace", namespace)?;
        }
        None if name.is_some() => {
            return Err(Cause::Invalid("the resource is namespaced, so give a namespace".into()));
        }
        None => {}
    }
    push_segment(&mut path, "resource", resource.plural())?;
    if name.is_some() || subresource.is_some() {
        push_segment(&mut path, "name", name.unwrap_or_default())?;
    }
    if let Some(subresource) = subresource {
        push_segment(&mut path, "subresource", subresource)?;
    }
    Ok(path)
}

pub(crate) fn version_path(group: &str, version: &str) -> Result<String, Cause> {
    let mut path = String::from("/api");
    if !group.is_empty() {
        path.push('s');
        push_segment(&mut path, "API group", group)?;
    }
    push_segment(&mut path, "API version", version)?;
    Ok(path)
}

fn push_segment(path: &mut String, what: &str, segment: &str) -> Result<(), Cause> {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    // The server decodes `%2F` before it routes, so encoding a slash would not keep it data.
    if matches!(segment, "" | "." | "..") || segment.contains('/') {
        return Err(Cause::Invalid(one_line(&format!("{segment:?} is not a valid {what}"))));
    }
    path.push('/');
    path.extend(utf8_percent_encode(segment, RESERVED));
    Ok(())
}

pub(crate) fn get(uri: &str, accept: &str) -> Result<Request<Vec<u8>>, Cause> {
    let request = Request::get(uri).header(header::ACCEPT, accept).body(Vec::new());
    request.map_err(|error| Cause::Invalid(format!("the request cannot be built: {error}")))
}

/// Sends `request` once, and returns a 2xx response as soon as its headers have arrived.
pub(crate) async fn open(
    client: &Client,
    request: Request<Vec<u8>>,
    idle_timeout: Duration,
    limits: Limits,
) -> Result<(Parts, Input), Cause> {
    let (mut head, body) = request.into_parts();
    headers::identify(&mut head.headers);
    let attempt = async { client.send(Request::from_parts(head, unretried(body).await?)).await };
    let response = timeout(idle_timeout, attempt).await;
    let response = response.map_err(|_| Cause::Timeout(idle_timeout))?;
    let (head, body) = response.map_err(Cause::unanswered)?.into_parts();
    headers::log_warnings(&head.headers);
    let mut input = Input::new(body, idle_timeout);
    if head.status.is_success() {
        return Ok((head, input));
    }
    // The code says enough even if the explanation never arrives in full.
    let mut body = Vec::new();
    _ = timeout(idle_timeout, input.read_to_end(&mut body, MAX_OBJECT_BYTES)).await;
    Err(refusal(&head, &body, limits))
}
