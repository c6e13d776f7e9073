use std::{fmt, sync::Arc};

use super::{Request, Verb};

/// Chooses requests: start from a kind of request, then narrow it.
///
/// ```
/// # use kubeloop_envtest::proxy::Select;
/// let status_writes = Select::writes().resource("widgets").subresource("status");
/// let later_pages = Select::lists().when(|request| request.query("continue").is_some());
/// ```
#[derive(Clone)]
#[must_use]
pub struct Select(Arc<dyn Fn(&Request) -> bool + Send + Sync>);

impl Select {
    /// Every request.
    pub fn all() -> Self {
        Self(Arc::new(|_| true))
    }

    /// Requests with exactly this verb.
    pub fn verb(verb: Verb) -> Self {
        Self::all().when(move |request| request.verb() == verb)
    }

    /// Reads of a whole collection: lists and streaming lists.
    pub fn lists() -> Self {
        Self::verb(Verb::List).or(Self::verb(Verb::StreamingList))
    }

    /// Watches, streaming lists included.
    pub fn watches() -> Self {
        Self::all().when(Request::is_watch)
    }

    /// Requests that create, change or delete.
    pub fn writes() -> Self {
        Self::verb(Verb::Write)
    }

    /// Only those with this HTTP method.
    pub fn method(self, method: http::Method) -> Self {
        self.when(move |request| *request.method() == method)
    }

    /// Only those for exactly this path.
    pub fn path(self, path: &str) -> Self {
        self.field(|request| Some(request.path()), path)
    }

    /// Only those for a resource of this API group, which is empty for the core group.
    pub fn group(self, group: &str) -> Self {
        self.field(Request::group, group)
    }

    /// Only those for this resource, such as `configmaps`, or for a subresource of it.
    pub fn resource(self, resource: &str) -> Self {
        self.field(Request::resource, resource)
    }

    /// Only those for this subresource.
    pub fn subresource(self, subresource: &str) -> Self {
        self.field(Request::subresource, subresource)
    }

    /// Only those whose path has this namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        self.field(Request::namespace, namespace)
    }

    /// Only those whose path has this object name. That of a create has none.
    pub fn name(self, name: &str) -> Self {
        self.field(Request::name, name)
    }

    /// Only those that pass `test`. It may run many times for one request, and must not call the proxy.
    pub fn when(self, test: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |request| self.matches(request) && test(request)))
    }

    /// Those that either selects.
    pub fn or(self, other: Self) -> Self {
        Self(Arc::new(move |request| self.matches(request) || other.matches(request)))
    }

    pub(super) fn matches(&self, request: &Request) -> bool {
        self.0(request)
    }

    fn field(self, read: fn(&Request) -> Option<&str>, wanted: &str) -> Self {
        let wanted = wanted.to_owned();
        self.when(move |request| read(request) == Some(&wanted))
    }
}

impl fmt::Debug for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Select").finish_non_exhaustive()
    }
}
