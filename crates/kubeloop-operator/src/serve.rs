use std::{sync::Arc, time::Duration};

use kubeloop_exporter::MetricsRegistry;
use kubeloop_manager::{Error, Manager, Task};
use kubeloop_serve::{Listener, Request, Routes};
use kubeloop_webhook::{Certificates, HISTOGRAM_BUCKETS, WebhookServer};

use crate::access::Access;

const WEBHOOKS: &str = "webhooks";
const METRICS: &str = "/metrics";

/// Adds servers to a [`Manager`].
pub trait ServeExt: sealed::Sealed {
    /// Runs the server on every replica, as the task and the readiness check `webhooks`.
    ///
    /// `/readyz` then no longer depends on the controllers or the election. At a stop the server
    /// [drains](WebhookServer::drain), and stays until all other work has returned.
    ///
    /// # Errors
    /// If the manager has a task or a check of that name, or is stopping. Nothing is added then.
    fn serve_webhooks(&self, server: WebhookServer) -> Result<(), Error>;

    /// Serves `/metrics` over HTTPS, to whoever has a bearer token that may `get` that path.
    ///
    /// The manager's user needs `create` on `tokenreviews` and `subjectaccessreviews`. Leave the
    /// builder's `metrics_addr` unset, since that serves the same page to anyone.
    ///
    /// # Errors
    /// If it was called before, another metrics recorder is installed, or the manager is stopping.
    fn serve_protected_metrics(
        &self,
        listener: Listener,
        certificates: Certificates,
    ) -> Result<(), Error>;
}

impl ServeExt for Manager {
    fn serve_webhooks(&self, server: WebhookServer) -> Result<(), Error> {
        for &(name, bounds) in HISTOGRAM_BUCKETS {
            if let Err(error) = MetricsRegistry::global().set_buckets(name, bounds) {
                tracing::warn!(%error, "a histogram does not have controller-runtime's buckets");
            }
        }
        let (drain, stopping) = (server.drain_time(), self.stopping());
        let (readiness, tallies) = (server.readiness(), server.tallies());
        let task = Task::new(WEBHOOKS, async move |close| {
            Ok(server.run_in_stages(stopping, close.cancelled()).await?)
        });
        self.add_webhook_server(task.server(drain), readiness, tallies)
    }

    fn serve_protected_metrics(
        &self,
        listener: Listener,
        certificates: Certificates,
    ) -> Result<(), Error> {
        let access = Arc::new(Access::new(self.server_client().kube().clone(), METRICS));
        let (page, routes) = (self.metrics_page()?, Routes::new());
        let protected = move |request: Request| {
            let (access, page) = (access.clone(), page.clone());
            async move { access.check(request.headers()).await.unwrap_or_else(page) }
        };
        routes.get(METRICS, protected).expect("the route is new");
        let task = Task::new("protected-metrics", async move |stop| {
            let listener = listener.named("metrics").tls(certificates.certificate());
            let serve = listener.serve(routes, stop.cancelled());
            tokio::select! {
                result = serve => Ok(result?),
                never = certificates.keep_current() => match never {},
            }
        });
        self.add(task.server(Duration::ZERO))
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for kubeloop_manager::Manager {}
}
