use std::{collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Method, StatusCode, header};
use parking_lot::RwLock;

/// A request, with its whole body. That of a `GET` or a `HEAD` is not read.
pub type Request = http::Request<Bytes>;
/// A response, with its whole body.
pub type Response = http::Response<Bytes>;

/// A request, or the refusal of one whose body could not be read.
type Arrival = Result<Request, Box<Response>>;

pub(crate) const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) max_body_bytes: usize,
    /// Whether no route may be added below it.
    is_sealed: bool,
    pub(crate) handler: Arc<dyn Fn(Arrival) -> BoxFuture<'static, Response> + Send + Sync>,
}

/// Which function answers which request. Clones share their routes, which can be added while they
/// are served.
///
/// A path such as `/version` matches only itself, whatever slashes are at its ends. One such as
/// `/files/*` matches `/files` and all below it. The longest match wins. Paths are compared as they
/// were sent, without decoding.
#[derive(Clone, Default)]
pub struct Routes(Arc<RwLock<BTreeMap<Pattern, Handlers>>>);

type Handlers = Vec<(Method, Route)>;
/// A path without its outer slashes, and whether it also matches those below it.
type Pattern = (String, bool);

/// A route that cannot be added.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot add the route {method} {path:?}: {problem}")]
pub struct InvalidRoute {
    method: Method,
    path: String,
    problem: &'static str,
}

impl Routes {
    /// No routes, so that every request gets a 404.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a route for `GET`, and so for `HEAD`.
    ///
    /// # Errors
    /// As for [`add`](Self::add).
    pub fn get<F, Fut>(&self, path: &str, handler: F) -> Result<(), InvalidRoute>
    where
        F: Fn(Request) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Response> + Send + 'static,
    {
        self.add(Method::GET, path, handler)
    }

    /// Adds a route for any method.
    ///
    /// # Errors
    /// If there is one for this method and path, or no request could have the path.
    pub fn add<F, Fut>(&self, method: Method, path: &str, handler: F) -> Result<(), InvalidRoute>
    where
        F: Fn(Request) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Response> + Send + 'static,
    {
        self.add_limited(method, path, MAX_BODY_BYTES, move |arrival| match arrival {
            Ok(request) => handler(request).left_future(),
            Err(refusal) => std::future::ready(*refusal).right_future(),
        })
    }

    /// Adds a route with a body limit of its own, whose handler also sees the refusals.
    // Hidden: for webhooks, which count every answer.
    #[doc(hidden)]
    pub fn add_limited<F, Fut>(
        &self,
        method: Method,
        path: &str,
        max_body_bytes: usize,
        handler: F,
    ) -> Result<(), InvalidRoute>
    where
        F: Fn(Arrival) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Response> + Send + 'static,
    {
        let refuse = |problem| InvalidRoute { method: method.clone(), path: path.into(), problem };
        let (base, is_tree) = path.strip_suffix("/*").map_or((path, false), |base| (base, true));
        let is_plain = |c: char| c.is_ascii_graphic() && !"?#*{}".contains(c);
        if !path.starts_with('/') || !base.chars().all(is_plain) {
            return Err(refuse(
                "give a percent-encoded path that begins with `/`, and may end in `/*`",
            ));
        }
        let mut routes = self.0.write();
        let base = base.trim_matches('/');
        let is_sealed_above = |((other, _), handlers): (&Pattern, &Handlers)| {
            base.strip_prefix(other.as_str()).is_some_and(|rest| rest.starts_with('/'))
                && handlers.iter().any(|(_, route)| route.is_sealed)
        };
        if routes.iter().any(is_sealed_above) {
            return Err(refuse(
                "it would hide a part of a built-in route; choose a path outside that",
            ));
        }
        let handlers = routes.entry((base.into(), is_tree)).or_default();
        if handlers.iter().any(|(taken, _)| *taken == method) {
            return Err(refuse("it is taken"));
        }
        let handler = Arc::new(move |arrival| handler(arrival).boxed());
        handlers.push((method, Route { max_body_bytes, is_sealed: false, handler }));
        Ok(())
    }

    /// From now on, refuses routes below any of the present ones.
    // Hidden: for a manager's probes, each of whose checks has a path.
    #[doc(hidden)]
    pub fn seal(&self) {
        self.0.write().values_mut().flatten().for_each(|(_, route)| route.is_sealed = true);
    }

    /// Removes every route, and drops whatever the handlers hold.
    // Hidden: for a manager that has stopped, which its routes may hold.
    #[doc(hidden)]
    pub fn clear(&self) {
        let routes = std::mem::take(&mut *self.0.write());
        drop(routes);
    }

    /// The route, or else the refusal.
    pub(crate) fn find(&self, method: &Method, path: &str) -> Result<Route, Box<Response>> {
        let (routes, path) = (self.0.read(), path.trim_matches('/'));
        let matches = |(base, is_tree): &Pattern| match path.strip_prefix(base.as_str()) {
            Some("") => true,
            Some(rest) => *is_tree && (base.is_empty() || rest.starts_with('/')),
            None => false,
        };
        let candidates = routes.iter().filter(|(pattern, _)| matches(pattern));
        let (_, handlers) = candidates
            .max_by_key(|((base, is_tree), _)| (base.len(), !is_tree))
            .ok_or_else(|| text(StatusCode::NOT_FOUND, "not found\n"))?;
        let handler = |wanted: &Method| handlers.iter().find(|(method, _)| method == wanted);
        let found = handler(method).or(handler(&Method::GET).filter(|_| method == Method::HEAD));
        found.map(|(_, route)| route.clone()).ok_or_else(|| {
            let mut allowed = Vec::from_iter(handlers.iter().map(|(method, _)| method.as_str()));
            if handler(&Method::GET).is_some() && handler(&Method::HEAD).is_none() {
                allowed.push("HEAD");
            }
            let allowed = allowed.join(", ");
            let mut response = text(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}\n"));
            let allowed = allowed.try_into().expect("a method is a token");
            response.headers_mut().insert(header::ALLOW, allowed);
            response.into()
        })
    }
}

/// A response of plain text, which no browser takes for anything else.
pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.read().keys()).finish()
    }
}
