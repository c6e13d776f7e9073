//! Counts repeats, and decides when each Event is written. It does no I/O.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::NewEvent;

const CAPACITY: usize = 2048;
/// Beyond this many notes on one topic, a new note counts as a repeat of the last.
const MAX_NOTES: usize = 10;
const COUNT_INTERVAL: Duration = Duration::from_secs(60);
/// After this long without a repeat, the next one is a new Event.
const IDLE: Duration = Duration::from_secs(360);
const RETRY_DELAY: Duration = Duration::from_secs(10);
const MAX_ATTEMPTS: u32 = 12;

#[derive(Default)]
pub(super) struct Table {
    /// Oldest first.
    series: Vec<Series>,
    /// Whether the last new Event was dropped, so that a flood is logged once.
    is_dropping: bool,
}

/// One Event and its repeats.
#[derive(Clone)]
pub(super) struct Series {
    pub(super) name: String,
    pub(super) event: NewEvent,
    pub(super) count: i32,
    pub(super) is_stored: bool,
    first: Timestamp,
    last: Timestamp,
    touched: Instant,
    /// The count that needs no further write.
    settled: i32,
    not_before: Instant,
    failures: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delivery {
    Stored,
    Refused,
    /// Worth another try.
    Failed,
}

impl Table {
    pub(super) fn add(&mut self, event: NewEvent) {
        let (now, time) = (Instant::now(), Timestamp::now());
        self.series.retain(|series| series.is_unwritten() || now - series.touched < IDLE);
        let mut alike: Vec<_> =
            self.series.iter_mut().filter(|series| series.event.topic == event.topic).collect();
        let place = alike.iter().position(|series| series.event.note == event.note);
        if let Some(place) = place.or((alike.len() >= MAX_NOTES).then(|| alike.len() - 1)) {
            let series = &mut alike[place];
            (series.count, series.last, series.touched) =
                (series.count.saturating_add(1), time, now);
            return;
        }

        if self.series.len() == CAPACITY {
            let written = self.series.iter().enumerate().filter(|(_, it)| !it.is_unwritten());
            let Some((place, _)) = written.min_by_key(|(_, series)| series.touched) else {
                if !std::mem::replace(&mut self.is_dropping, true) {
                    tracing::warn!(
                        "{CAPACITY} Events are waiting to be written; dropping new ones"
                    );
                }
                return;
            };
            self.series.remove(place);
        }
        self.is_dropping = false;
        self.series.push(Series {
            name: event.fresh_name(),
            event,
            count: 1,
            is_stored: false,
            first: time,
            last: time,
            touched: now,
            settled: 0,
            not_before: now,
            failures: 0,
        });
    }

    fn waiting(&self) -> impl Iterator<Item = &Series> {
        self.series.iter().filter(|series| series.is_unwritten())
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.waiting().map(|series| series.not_before).min()
    }

    /// Up to `limit` of those that are due, the longest due first.
    pub(super) fn due(&self, limit: usize) -> Vec<Series> {
        let now = Instant::now();
        let mut due: Vec<_> = self.waiting().filter(|series| series.not_before <= now).collect();
        due.sort_by_key(|series| series.not_before);
        due.into_iter().take(limit).cloned().collect()
    }

    pub(super) fn unwritten(&self) -> Vec<Series> {
        self.waiting().cloned().collect()
    }

    pub(super) fn delivered(&mut self, sent: &Series, delivery: Delivery) {
        let Some(series) = self.series.iter_mut().find(|it| it.name == sent.name) else { return };
        let now = Instant::now();
        if delivery == Delivery::Failed && series.failures + 1 < MAX_ATTEMPTS {
            series.failures += 1;
            series.not_before = now + RETRY_DELAY;
            return;
        }
        let stored = delivery == Delivery::Stored;
        series.is_stored |= stored;
        (series.settled, series.failures) = (sent.count, 0);
        series.not_before = if stored && sent.count == 1 { now } else { now + COUNT_INTERVAL };
    }
}

impl Series {
    fn is_unwritten(&self) -> bool {
        self.settled < self.count
    }

    pub(super) fn to_event(&self, controller: &str, instance: &str) -> Value {
        let topic = &self.event.topic;
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": { "name": self.name },
            "eventTime": MicroTime(self.first),
            "reportingController": controller,
            "reportingInstance": instance,
            "type": topic.type_,
            "reason": topic.reason,
            "action": topic.action,
            "regarding": topic.regarding,
            "related": topic.related,
            "note": self.event.note,
            "series": self.to_patch()["series"],
        })
    }

    /// The server refuses a series of one.
    pub(super) fn to_patch(&self) -> Value {
        let series = json!({ "count": self.count, "lastObservedTime": MicroTime(self.last) });
        json!({ "series": (self.count > 1).then_some(series) })
    }
}
