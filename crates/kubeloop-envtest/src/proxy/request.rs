use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts};
use tokio::time::Instant;

const RECORDED_BODY: usize = 8 * 1024;

/// A request that reached the proxy.
#[derive(Clone)]
pub struct Request(Arc<Inner>);

struct Inner {
    method: Method,
    path: String,
    query: String,
    headers: HeaderMap,
    body: Box<[u8]>,
    target: Option<Target>,
    received: Instant,
    status: OnceLock<StatusCode>,
}

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object.
    Get,
    /// Reads a collection, or one page of it.
    List,
    /// A watch that starts with every object (`sendInitialEvents=true`).
    StreamingList,
    /// Any other watch.
    Watch,
    /// Creates, changes or deletes.
    Write,
    /// Names no resource: discovery, `/version`, health checks.
    Other,
}

/// The parts of a resource's path.
struct Target {
    group: String,
    namespace: Option<String>,
    resource: String,
    name: Option<String>,
    subresource: Option<String>,
}

impl Request {
    pub(super) fn new(parts: &Parts, body: &[u8]) -> Self {
        // Copies, because the originals would keep the connection's whole read buffer alive.
        let headers = parts.headers.iter().filter(|(name, _)| **name != header::AUTHORIZATION);
        let headers = headers.filter_map(|(name, value)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        });
        Self(Arc::new(Inner {
            method: parts.method.clone(),
            path: parts.uri.path().into(),
            query: parts.uri.query().unwrap_or_default().into(),
            headers: headers.collect(),
            body: body[..body.len().min(RECORDED_BODY)].into(),
            target: Target::parse(parts.uri.path()),
            received: Instant::now(),
            status: OnceLock::new(),
        }))
    }

    /// What the request asks for.
    pub fn verb(&self) -> Verb {
        let set = |name| {
            self.query(name)
                .is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
        };
        match &self.0.target {
            None => Verb::Other,
            Some(_) if !self.0.method.is_safe() => Verb::Write,
            Some(Target { name: Some(_), .. }) => Verb::Get,
            Some(_) if !set("watch") => Verb::List,
            Some(_) if set("sendInitialEvents") => Verb::StreamingList,
            Some(_) => Verb::Watch,
        }
    }

    /// The HTTP method.
    pub fn method(&self) -> &Method {
        &self.0.method
    }

    /// The path, as sent.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// The decoded value of a query parameter.
    pub fn query(&self, name: &str) -> Option<String> {
        form_urlencoded::parse(self.0.query.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into())
    }

    /// The headers, except `Authorization`.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    /// The first 8 KiB of the body.
    pub fn body(&self) -> &[u8] {
        &self.0.body
    }

    /// The resource's API group, which is empty for the core group.
    pub fn group(&self) -> Option<&str> {
        Some(&self.0.target.as_ref()?.group)
    }

    /// The resource, such as `configmaps`.
    pub fn resource(&self) -> Option<&str> {
        Some(&self.0.target.as_ref()?.resource)
    }

    /// The namespace in the path.
    pub fn namespace(&self) -> Option<&str> {
        self.0.target.as_ref()?.namespace.as_deref()
    }

    /// The object's name in the path.
    pub fn name(&self) -> Option<&str> {
        self.0.target.as_ref()?.name.as_deref()
    }

    /// The subresource, such as `status`.
    pub fn subresource(&self) -> Option<&str> {
        self.0.target.as_ref()?.subresource.as_deref()
    }

    /// When the request arrived.
    pub fn received(&self) -> Instant {
        self.0.received
    }

    /// The status that the server or a fault answered with, once there is one. It is recorded even
    /// if the answer is then held or lost.
    pub fn status(&self) -> Option<StatusCode> {
        self.0.status.get().copied()
    }

    pub(super) fn answered(&self, status: StatusCode) {
        let _ = self.0.status.set(status);
    }

    pub(super) fn is_watch(&self) -> bool {
        matches!(self.verb(), Verb::Watch | Verb::StreamingList)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}?{}", self.0.method, self.0.path, self.0.query)?;
        self.status().map_or(Ok(()), |status| write!(f, " ({status})"))
    }
}

impl Target {
    fn parse(path: &str) -> Option<Self> {
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let (group, rest) = match &segments[..] {
            ["api", _version, rest @ ..] => ("", rest),
            ["apis", group, _version, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] => (Some(namespace), rest),
            _ => (None, rest),
        };
        let decode = |text: &&str| {
            percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
        };
        Some(Self {
            group: group.into(),
            namespace: namespace.map(decode),
            resource: rest.first().map(decode)?,
            name: rest.get(1).map(decode),
            subresource: rest.get(2).map(decode),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_as_the_server_reads_them() {
        let cases = [
            ("GET /apis/apps/v1", "Other - - - - -"),
            ("GET /version", "Other - - - - -"),
            ("GET /api/v1/namespaces?watch=false", "List  - namespaces - -"),
            ("GET /api/v1/namespaces/a", "Get  - namespaces a -"),
            ("PUT /api/v1/namespaces/a/finalize", "Write  - namespaces a finalize"),
            ("GET /api/v1/namespaces/a/pods?&watch=1", "Watch  a pods - -"),
            ("GET /api/v1/pods?watch=true&sendInitialEvents=true", "StreamingList  - pods - -"),
            (
                "PATCH /apis/x.io/v1/namespaces/a/things/b%3Ac/status",
                "Write x.io a things b:c status",
            ),
        ];
        for (line, expected) in cases {
            let (method, uri) = line.split_once(' ').unwrap();
            let (parts, ()) =
                http::Request::builder().method(method).uri(uri).body(()).unwrap().into_parts();
            let r = Request::new(&parts, b"");
            let fields = [r.group(), r.namespace(), r.resource(), r.name(), r.subresource()];
            assert_eq!(
                format!("{:?} {}", r.verb(), fields.map(|field| field.unwrap_or("-")).join(" ")),
                expected
            );
        }
    }
}
