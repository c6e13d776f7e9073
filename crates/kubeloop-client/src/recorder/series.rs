//! Counts repeats, and decides when each Event is written. It does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{NewEvent, event::Topic};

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
    /// By the hash of the topic, and then oldest first.
    series: BTreeMap<(u64, u64), Series>,
    /// Those with something to write, by when they may be written.
    waiting: BTreeSet<(Instant, Id)>,
    /// The others, by their last repeat.
    written: BTreeSet<(Instant, Id)>,
    hasher: RandomState,
    created: u64,
    /// Whether the last new Event was dropped, so that a flood is logged once.
    is_dropping: bool,
}

/// Orders series oldest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Id {
    number: u64,
    /// A hash.
    topic: u64,
}

impl Id {
    fn by_topic(self) -> (u64, u64) {
        (self.topic, self.number)
    }
}

/// One Event and its repeats.
#[derive(Clone)]
pub(super) struct Series {
    id: Id,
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
        while let Some(&(_, id)) = self.written.first().filter(|it| now - it.0 >= IDLE) {
            self.remove(id);
        }
        let alike = Vec::from_iter(self.alike(&event.topic));
        let same = alike.iter().find(|series| series.event.note == event.note);
        let repeated = same.or(alike.get(MAX_NOTES - 1)).map(|series| series.id);
        if let Some(series) = repeated.and_then(|id| self.remove(id)) {
            let count = series.count.saturating_add(1);
            return self.insert(Series { count, last: time, touched: now, ..series });
        }

        if self.series.len() == CAPACITY {
            let Some(&(_, id)) = self.written.first() else {
                if !std::mem::replace(&mut self.is_dropping, true) {
                    tracing::warn!(
                        "{CAPACITY} Events are waiting to be written; dropping new ones"
                    );
                }
                return;
            };
            self.remove(id);
        }
        self.is_dropping = false;
        self.created += 1;
        self.insert(Series {
            id: Id { number: self.created, topic: self.hasher.hash_one(&event.topic) },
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

    /// The series on one topic, oldest first.
    fn alike(&self, topic: &Topic) -> impl Iterator<Item = &Series> {
        let hash = self.hasher.hash_one(topic);
        let candidates = self.series.range((hash, 0)..=(hash, u64::MAX)).map(|(_, series)| series);
        candidates.filter(move |series| series.event.topic == *topic)
    }

    fn insert(&mut self, series: Series) {
        match series.is_unwritten() {
            true => self.waiting.insert((series.not_before, series.id)),
            false => self.written.insert((series.touched, series.id)),
        };
        self.series.insert(series.id.by_topic(), series);
    }

    fn remove(&mut self, id: Id) -> Option<Series> {
        let series = self.series.remove(&id.by_topic())?;
        self.waiting.remove(&(series.not_before, id));
        self.written.remove(&(series.touched, id));
        Some(series)
    }

    fn waiting(&self) -> impl Iterator<Item = &Series> {
        self.waiting.iter().map(|(_, id)| &self.series[&id.by_topic()])
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.waiting.first().map(|(due, _)| *due)
    }

    /// Up to `limit` of those that are due, the longest due first.
    pub(super) fn due(&self, limit: usize) -> Vec<Series> {
        let now = Instant::now();
        self.waiting().take_while(|series| series.not_before <= now).take(limit).cloned().collect()
    }

    pub(super) fn unwritten(&self) -> Vec<Series> {
        self.waiting().cloned().collect()
    }

    pub(super) fn delivered(&mut self, sent: &Series, delivery: Delivery) {
        let Some(mut series) = self.remove(sent.id) else { return };
        let now = Instant::now();
        if delivery == Delivery::Failed && series.failures + 1 < MAX_ATTEMPTS {
            series.failures += 1;
            series.not_before = now + RETRY_DELAY;
        } else {
            let stored = delivery == Delivery::Stored;
            series.is_stored |= stored;
            (series.settled, series.failures) = (sent.count, 0);
            series.not_before = if stored && sent.count == 1 { now } else { now + COUNT_INTERVAL };
        }
        self.insert(series);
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

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ObjectReference;

    use super::*;

    fn event(number: usize) -> NewEvent {
        let regarding = ObjectReference { name: Some(format!("o{number}")), ..Default::default() };
        NewEvent::normal(regarding, "Done")
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_table_compares_one_topic_and_drops_the_longest_idle() {
        let mut table = Table::default();
        for number in (0..CAPACITY).chain([0, CAPACITY]) {
            table.add(event(number));
            table.due(1).iter().for_each(|series| table.delivered(series, Delivery::Stored));
            tokio::time::advance(Duration::from_millis(1)).await;
        }
        let count = |number| Some(table.alike(&event(number).topic).next()?.count);
        assert_eq!([0, 1, 2, CAPACITY].map(count), [Some(2), None, Some(1), Some(1)]);
        let hashes = BTreeSet::from_iter(table.series.keys().map(|(hash, _)| hash));
        assert_eq!((hashes.len(), table.written.len()), (CAPACITY, CAPACITY));

        tokio::time::advance(IDLE).await;
        table.add(event(0));
        assert_eq!((table.series.len(), table.written.len(), table.waiting.len()), (1, 0, 1));
    }
}
