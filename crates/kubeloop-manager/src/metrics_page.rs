//! `/metrics`.

use http::{HeaderValue, StatusCode, header};
use kubeloop_core::describe_kind;
use kubeloop_exporter::MetricsRegistry;
use kubeloop_informer::{Monitor, State};
use kubeloop_serve::{Response, text};
use metrics::{Gauge, Label, describe_gauge, gauge};

use crate::{inspection::NamespaceState, namespaces};

/// For whoever installs the process's registry: this manager, another, or the program itself.
pub(crate) fn set_buckets() {
    let known = [
        kubeloop_controller::HISTOGRAM_BUCKETS,
        kubeloop_workqueue::HISTOGRAM_BUCKETS,
        crate::requests::HISTOGRAM_BUCKETS,
    ];
    for &(name, bounds) in known.into_iter().flatten() {
        if let Err(error) = MetricsRegistry::global().set_buckets(name, bounds) {
            tracing::warn!(%error, "a histogram does not have controller-runtime's buckets");
        }
    }
}

/// `informers` have the label of their cache beside them.
pub(crate) fn render(informers: &[(String, Monitor)]) -> Response {
    // A registry for this scrape alone, so that a watch's series go when the watch does.
    let watches = MetricsRegistry::new();
    metrics::with_local_recorder(&watches, || {
        informers.iter().for_each(|(cache, informer)| report(cache, informer));
        count_namespaces(informers);
    });
    let mut response = text(StatusCode::OK, MetricsRegistry::global().render() + &watches.render());
    let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, format);
    response
}

fn count_namespaces(informers: &[(String, Monitor)]) {
    let all = namespaces::reports(informers);
    if all.is_empty() && informers.iter().all(|(_, it)| it.namespace_set().is_none()) {
        return;
    }
    for (state, label) in [
        (NamespaceState::Active, "active"),
        (NamespaceState::Listing, "listing"),
        (NamespaceState::Forbidden, "forbidden"),
        (NamespaceState::Leaving, "leaving"),
    ] {
        let labels = [Label::new("state", label)];
        described("kubeloop_namespaces", "Namespaces that have watches of their own", &labels)
            .set(all.iter().filter(|it| it.state == state).count() as f64);
    }
}

fn report(cache: &str, informer: &Monitor) {
    let mut labels = vec![
        Label::new("cache", cache.to_owned()),
        Label::new("kind", describe_kind(informer.gvk())),
        Label::new("type", informer.type_name()),
    ];
    if !informer.variant().is_empty() {
        labels.push(Label::new("variant", informer.variant().to_owned()));
    }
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
