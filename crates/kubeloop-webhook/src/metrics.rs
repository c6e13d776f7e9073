//! Those that begin with `controller_runtime` or `certwatcher` have controller-runtime's names and labels.

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use http::StatusCode;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use tokio::time::Instant;

use crate::{endpoint::Verdict, tally::Tally};

const REQUESTS: &str = "controller_runtime_webhook_requests_total";
const IN_FLIGHT: &str = "controller_runtime_webhook_requests_in_flight";
const LATENCY: &str = "controller_runtime_webhook_latency_seconds";
const PANICS: &str = "controller_runtime_webhook_panics_total";
const CONVERSION_PANICS: &str = "controller_runtime_conversion_webhook_panics_total";
const READS: &str = "certwatcher_read_certificate_total";
const READ_ERRORS: &str = "certwatcher_read_certificate_errors_total";
const RESULTS: &str = "kubeloop_webhook_results_total";
const COMPLETED: &str = "kubeloop_webhook_incomplete_objects_total";
const EXPIRY: &str = "kubeloop_certificate_expiry_timestamp_seconds";

/// The bounds of each histogram's buckets, for a recorder of your own. A manager's has them.
// Upstream gets the two odd bounds by repeated multiplication, and a bound is a label that must match.
pub const HISTOGRAM_BUCKETS: &[(&str, &[f64])] = &[(
    LATENCY,
    &[
        1e-8,
        1e-7,
        1e-6,
        9.999999999999999e-6,
        9.999999999999999e-5,
        1e-3,
        1e-2,
        0.1,
        1.0,
        10.0,
        100.0,
        1000.0,
    ],
)];

/// Starts the series at zero, so that their first increase shows in a rate.
pub(crate) fn start(paths: impl Iterator<Item = String>) {
    describe_counter!(REQUESTS, "Requests to a webhook, by HTTP status");
    describe_gauge!(IN_FLIGHT, "Requests that a webhook is handling");
    describe_histogram!(LATENCY, "Seconds that a webhook took for a request");
    describe_counter!(PANICS, "Panics in admission handlers");
    describe_counter!(CONVERSION_PANICS, "Panics in converters");
    describe_counter!(RESULTS, "Requests to a webhook, by what came of them");
    counter!(PANICS).increment(0);
    counter!(CONVERSION_PANICS).increment(0);
    for path in paths {
        gauge!(IN_FLIGHT, "webhook" => path.clone()).increment(0);
        for code in ["200", "500"] {
            counter!(REQUESTS, "webhook" => path.clone(), "code" => code).increment(0);
        }
        counter!(RESULTS, "webhook" => path, "result" => "failed").increment(0);
    }
}

/// A request. Dropping it unfinished means that its caller hung up.
pub(crate) struct InFlight<'a> {
    path: &'a Arc<str>,
    tally: &'a Tally,
    began: Instant,
    outcome: Option<(Verdict, StatusCode)>,
}

impl<'a> InFlight<'a> {
    pub(crate) fn begin(path: &'a Arc<str>, tally: &'a Tally) -> Self {
        gauge!(IN_FLIGHT, "webhook" => path.clone()).increment(1);
        Self { path, tally, began: Instant::now(), outcome: None }
    }

    pub(crate) fn finish(mut self, verdict: Verdict, status: StatusCode) {
        self.outcome = Some((verdict, status));
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let (path, took) = (self.path, self.began.elapsed());
        if let Some((_, status)) = self.outcome {
            let code = status.as_str().to_owned();
            counter!(REQUESTS, "webhook" => path.clone(), "code" => code).increment(1);
        } else {
            tracing::warn!(webhook = &**path, ?took, "the connection closed before the answer");
        }
        let verdict = self.outcome.map(|(verdict, _)| verdict);
        self.tally.count(verdict);
        let result = match verdict {
            Some(Verdict::Allowed) => "allowed",
            Some(Verdict::Patched) => "patched",
            Some(Verdict::Denied) => "denied",
            Some(Verdict::Converted) => "converted",
            Some(Verdict::Failed) | None => "failed",
        };
        counter!(RESULTS, "webhook" => path.clone(), "result" => result).increment(1);
        histogram!(LATENCY, "webhook" => path.clone()).record(took);
        gauge!(IN_FLIGHT, "webhook" => path.clone()).decrement(1);
    }
}

pub(crate) fn admission_panicked() {
    counter!(PANICS).increment(1);
}

pub(crate) fn conversion_panicked() {
    counter!(CONVERSION_PANICS).increment(1);
}

pub(crate) fn object_completed(kind: String) {
    describe_counter!(COMPLETED, "Objects converted with zero values for required fields");
    counter!(COMPLETED, "kind" => kind).increment(1);
}

pub(crate) fn certificate_read(is_usable: bool) {
    describe_counter!(READS, "Reads of the serving certificate");
    describe_counter!(READ_ERRORS, "Reads that gave no usable certificate");
    counter!(READS).increment(1);
    counter!(READ_ERRORS).increment(u64::from(!is_usable));
}

pub(crate) fn certificate_expires(at: SystemTime) {
    describe_gauge!(EXPIRY, "When the serving certificate expires, in seconds since 1970");
    gauge!(EXPIRY).set(at.duration_since(UNIX_EPOCH).unwrap_or_default());
}
