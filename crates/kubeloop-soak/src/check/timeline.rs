//! What the server may have held when, going by the driver's writes. Only the driver makes these.

use std::{collections::HashMap, hash::Hash, time::Duration};

use crate::clock::Time;

/// A write that was never acknowledged may take effect for this long.
const LATEST_EFFECT: Duration = Duration::from_secs(60);

/// Since the last rest. `None` stands for an object that is absent.
pub(crate) struct Timelines<K, V>(HashMap<K, Vec<Span<V>>>);

struct Span<V> {
    value: Option<V>,
    sent: Time,
    is_acknowledged: bool,
    /// When a later write was acknowledged.
    until: Time,
}

impl<K, V> Default for Timelines<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<V> Span<V> {
    fn at_rest(value: Option<V>) -> Self {
        Self { value, sent: Time::ZERO, is_acknowledged: true, until: Time::MAX }
    }
}

impl<K: Eq + Hash, V: Copy> Timelines<K, V> {
    /// Returns the write's number.
    pub(crate) fn send(&mut self, key: K, value: Option<V>, sent: Time) -> usize {
        let spans = self.0.entry(key).or_insert_with(|| vec![Span::at_rest(None)]);
        spans.push(Span { value, sent, is_acknowledged: false, until: Time::MAX });
        spans.len() - 1
    }

    pub(crate) fn acknowledge(&mut self, key: &K, write: usize, at: Time) {
        let Some(spans) = self.0.get_mut(key) else { return };
        spans[write].is_acknowledged = true;
        for earlier in spans[..write].iter_mut().filter(|it| it.is_acknowledged) {
            earlier.until = earlier.until.min(at);
        }
    }

    /// Each value that it may have had at some moment in this time.
    pub(super) fn between(&self, key: &K, from: Time, to: Time) -> Vec<Option<V>> {
        let Some(spans) = self.0.get(key) else { return vec![None] };
        spans.iter().filter(|it| it.sent <= to && it.until >= from).map(|it| it.value).collect()
    }

    /// Starts again from what the server holds.
    pub(super) fn reset(&mut self, now: Time, held: impl Fn(&K) -> Option<V>) {
        for (key, spans) in &mut self.0 {
            spans.retain(|it| !it.is_acknowledged && it.sent + LATEST_EFFECT > now);
            spans.insert(0, Span::at_rest(held(key)));
        }
    }
}
