//! `/metrics`.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{HeaderValue, StatusCode, Uri, header};
use kubeloop_core::describe_kind;
use kubeloop_informer::{Monitor, State};
use metrics::{Gauge, Label, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::{
    Error, Manager,
    recorder::Recorder,
    server::{Pages, Response, Server, not_found, text},
};

/// The recorder holds every sample of a histogram until it is rendered or tidied.
const UPKEEP: Duration = Duration::from_secs(5);

pub(crate) struct Exporter {
    server: Server,
    recorder: Arc<Recorder>,
}

impl Exporter {
    /// Installs the process's recorder, unless another manager has.
    pub(crate) fn new(server: Server) -> Result<Self, Error> {
        Ok(Self { server, recorder: Recorder::install().ok_or(Error::ForeignRecorder)? })
    }

    pub(crate) async fn serve(self, manager: Manager) -> Result<Infallible, Error> {
        let Self { server, recorder } = self;
        let upkeep = async {
            loop {
                tokio::time::sleep(UPKEEP).await;
                recorder.run_upkeep();
            }
        };
        tokio::select! {
            result = server.serve(Page { recorder: recorder.clone(), manager }) => result,
            never = upkeep => never,
        }
    }
}

struct Page {
    recorder: Arc<Recorder>,
    manager: Manager,
}

impl Pages for Page {
    async fn get(&self, uri: &Uri) -> Response {
        if uri.path() != "/metrics" {
            return not_found();
        }
        // A recorder for this scrape alone, so that a watch's series go when the watch does.
        let snapshot = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&snapshot, || {
            for (cache, informer) in self.manager.core.informers() {
                report(&cache, &informer);
            }
        });
        let mut response = text(
            StatusCode::OK,
            with_go_bounds(self.recorder.render()) + &snapshot.handle().render(),
        );
        let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(header::CONTENT_TYPE, format);
        response
    }
}

/// A bucket's bound is a label, which a query may match as text, and Go writes small ones as `1e-08`.
fn with_go_bounds(page: String) -> String {
    let bounds = kubeloop_workqueue::HISTOGRAM_BUCKETS.iter().flat_map(|(_, bounds)| *bounds);
    bounds.filter(|&&bound| bound < 1e-4).fold(page, |page, bound| {
        let in_go = format!("le=\"{bound:e}\"").replace("e-", "e-0");
        page.replace(&format!("le=\"{bound}\""), &in_go)
    })
}

fn report(cache: &str, informer: &Monitor) {
    let labels = vec![
        Label::new("cache", cache.to_owned()),
        Label::new("kind", describe_kind(informer.gvk())),
        Label::new("type", informer.type_name()),
    ];
    described("kubeloop_store_objects", "Objects in an informer's store", &labels)
        .set(informer.objects() as f64);
    described("kubeloop_store_backlog", "Changes waiting for the slowest subscriber", &labels)
        .set(informer.backlog() as f64);

    for watch in &*informer.watches() {
        let (status, mut labels) = (watch.status(), labels.clone());
        // Not `namespace`, which Prometheus's service discovery sets to the Pod's.
        labels.push(Label::new("watched_namespace", watch.namespace().unwrap_or("").to_owned()));
        let gauge = |name, help| described(name, help, &labels);
        gauge("kubeloop_watch_healthy", "1 if the store is following the server")
            .set(u8::from(matches!(status.state(), State::Watching | State::Absent)));
        gauge("kubeloop_watch_synced", "1 once the first list is in the store")
            .set(u8::from(status.is_synced()));
        gauge("kubeloop_watch_failures", "Failed attempts since the watch was last healthy")
            .set(status.failures());
        gauge("kubeloop_watch_undecodable_objects", "Objects whose latest version was skipped")
            .set(status.undecodable().len() as f64);
        if let Some(contact) = status.last_contact() {
            gauge("kubeloop_watch_last_contact_seconds", "Seconds since the server was last heard")
                .set(contact.elapsed());
        }
        const LISTS: &str = "kubeloop_watch_lists_total";
        metrics::describe_counter!(LISTS, "Complete lists stored");
        metrics::counter!(LISTS, labels).absolute(status.lists());
    }
}

fn described(name: &'static str, help: &'static str, labels: &[Label]) -> Gauge {
    describe_gauge!(name, help);
    gauge!(name, labels.to_vec())
}
