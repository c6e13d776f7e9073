//! Answers the requests.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use kubeloop_manager::{Manager, Task};
use kubeloop_serve::{
    Listener, Request, Response, Routes,
    http::{HeaderValue, StatusCode, header, uri::Authority},
    text,
};
use tokio::sync::Semaphore;

use crate::{html, view::View};

/// The page's port, bound and ready to be added to a manager.
#[derive(Debug)]
#[must_use = "nothing is answered until its `task` is added to a manager"]
pub struct DebugPage {
    listener: Listener,
}

type Render = fn(&Manager, &View) -> Response;

struct Site {
    manager: Box<dyn Fn() -> Option<Manager> + Send + Sync>,
    checks_host: bool,
    /// However many people look, they take one thread between them.
    turn: Arc<Semaphore>,
}

impl DebugPage {
    /// Binds the address. Port 0 picks a free one.
    ///
    /// Give a loopback address, and reach it with `kubectl port-forward`. On any other, the page is
    /// open to whoever can connect.
    ///
    /// # Errors
    /// If the port is in use, or the address is not this machine's.
    pub fn bind(addr: SocketAddr) -> io::Result<Self> {
        Listener::bind(addr).map(|listener| Self { listener })
    }

    /// The address, with the port that was bound.
    pub fn addr(&self) -> SocketAddr {
        self.listener.addr()
    }

    /// The task `debug-page`, to add to `manager`. It serves on every replica, until all work has stopped.
    ///
    /// The page shows past reconciles and their errors only if the manager
    /// [keeps a history](kubeloop_manager::Builder::history_bytes).
    pub fn task(self, manager: &Manager) -> Task {
        let (addr, routes) = (self.addr(), Routes::new());
        let checks_host = addr.ip().to_canonical().is_loopback();
        let (manager, turn) = (Box::new(manager.downgrade()), Arc::new(Semaphore::new(1)));
        let site = Arc::new(Site { manager, checks_host, turn });
        for (path, render) in [("/", page as Render), ("/state.json", state)] {
            let site = site.clone();
            let added = routes.get(path, move |request| site.clone().answer(request, render));
            added.expect("the route is new");
        }
        let task = Task::new("debug-page", async move |stop| {
            tracing::info!("the debug page is at http://{addr}/");
            if !checks_host {
                tracing::warn!(%addr, "anyone who can connect can read the debug page; prefer loopback");
            }
            Ok(self.listener.named("debug-page").serve(routes, stop.cancelled()).await?)
        });
        task.server(Duration::ZERO)
    }
}

impl Site {
    async fn answer(self: Arc<Self>, request: Request, render: Render) -> Response {
        if self.checks_host && !names_loopback(&request) {
            let refusal = "the Host header must be localhost or a loopback address\n";
            return text(StatusCode::FORBIDDEN, refusal);
        }
        let view = match View::parse(request.uri().query().unwrap_or_default()) {
            Ok(view) => view,
            Err(problem) => return text(StatusCode::BAD_REQUEST, problem),
        };
        let turn = self.turn.clone().acquire_owned().await;
        let rendered = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            (self.manager)().map(|manager| render(&manager, &view))
        });
        let mut response = match rendered.await {
            Ok(Some(response)) => response,
            Ok(None) => text(StatusCode::SERVICE_UNAVAILABLE, "the manager is gone\n"),
            Err(_) => {
                text(StatusCode::INTERNAL_SERVER_ERROR, "it could not be drawn; see the log\n")
            }
        };
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}

/// Any port will do, since a forwarded one differs from ours.
fn names_loopback(request: &Request) -> bool {
    let host = request.headers().get(header::HOST);
    host.and_then(|it| Authority::try_from(it.as_bytes()).ok()).is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

fn page(manager: &Manager, view: &View) -> Response {
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let (status, markup) = html::document(manager, view, &nonce);
    let mut response = typed(status, markup.into_string(), "text/html; charset=utf-8");
    // Should some text ever be taken for markup, it still cannot run or load anything.
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    );
    let policy = policy.try_into().expect("it is ASCII");
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
    response
}

fn state(manager: &Manager, view: &View) -> Response {
    let json = match view {
        View::Overview => Some(serde_json::to_string(&manager.inspect())),
        View::Keys(list) => {
            let page = manager.inspect_keys(&list.query());
            let exists = |name: &String| page.total > 0 || manager.inspect_key(name, "").is_some();
            list.controller.iter().all(exists).then(|| serde_json::to_string(&page))
        }
        View::Key { controller, key } => {
            manager.inspect_key(controller, key).map(|it| serde_json::to_string(&it))
        }
    };
    match json {
        Some(json) => typed(StatusCode::OK, json.expect("it is plain data"), "application/json"),
        None => text(StatusCode::NOT_FOUND, "there is no such controller\n"),
    }
}

fn typed(status: StatusCode, body: String, content_type: &'static str) -> Response {
    let mut response = text(status, body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
