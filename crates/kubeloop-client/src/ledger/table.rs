//! One kind's expectations, indexed so that a list looks only at those that its watch has not met.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::BuildHasher,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use kubeloop_core::{ObjectKey, ResourceVersion};

use super::{Expectation, Expectations, Tick};

const MAX_PASSED_OVER: usize = 256;

#[derive(Default)]
pub(super) struct Table {
    by_key: HashMap<ObjectKey, Arc<Expectation>>,
    by_tick: BTreeMap<Tick, ObjectKey>,
    /// Each ordered version, under the hash of its namespace and under that of `None`.
    by_version: BTreeSet<(u64, Ordered, Tick)>,
    /// Those whose outcome was unknown when it was last looked at.
    unknown: BTreeSet<Tick>,
}

type Row<'a> = (&'a ObjectKey, &'a Arc<Expectation>);

impl Table {
    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn get(&self, key: &ObjectKey) -> Option<&Arc<Expectation>> {
        self.by_key.get(key)
    }

    /// The key must not be present.
    pub(super) fn insert(&mut self, key: ObjectKey, expected: Expectation) {
        self.by_version.extend(self.places(&key, &expected).into_iter().flatten());
        self.unknown.extend(expected.outcome_unknown().then_some(expected.tick));
        self.by_tick.insert(expected.tick, key.clone());
        self.by_key.insert(key, Arc::new(expected));
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) -> Option<Arc<Expectation>> {
        let expected = self.by_key.remove(key)?;
        for place in self.places(key, &expected).iter().flatten() {
            self.by_version.remove(place);
        }
        self.unknown.remove(&expected.tick);
        self.by_tick.remove(&expected.tick);
        Some(expected)
    }

    /// It passes over a few of unknown outcome: without its key, one of those concerns every read.
    pub(super) fn remove_oldest(&mut self) -> Option<(ObjectKey, Arc<Expectation>)> {
        let known = self.oldest_first().take(MAX_PASSED_OVER).find(|it| !it.1.outcome_unknown());
        let key = known.or_else(|| self.oldest_first().next())?.0.clone();
        self.remove(&key).map(|expected| (key, expected))
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = Row<'_>> {
        self.by_tick.values().map(|key| (key, &self.by_key[key]))
    }

    /// Those that demand a later version. A few may be from other namespaces.
    pub(super) fn ahead_of(
        &self,
        namespace: Option<&str>,
        version: &ResourceVersion,
    ) -> impl Iterator<Item = Row<'_>> {
        let hash = self.hash(namespace);
        let after = |version| (Excluded((hash, version, Tick::MAX)), Unbounded);
        let later = Ordered::new(version).map(|version| self.by_version.range(after(version)));
        later.into_iter().flatten().take_while(move |it| it.0 == hash).map(|it| self.row(it.2))
    }

    /// Those that are ahead of `applied`, or of unknown outcome, and `wanted`.
    pub(super) fn unreached(
        &mut self,
        namespace: Option<&str>,
        applied: Option<&ResourceVersion>,
        wanted: impl Fn(&ObjectKey) -> bool,
    ) -> Expectations {
        self.unknown.retain(|tick| self.by_key[&self.by_tick[tick]].outcome_unknown());
        let pick = |(key, expected): Row<'_>| wanted(key).then(|| (key.clone(), expected.clone()));
        let Some(applied) = applied else { return self.by_key.iter().filter_map(pick).collect() };
        let ahead =
            self.ahead_of(namespace, applied).filter(|it| !self.unknown.contains(&it.1.tick));
        ahead.chain(self.unknown.iter().map(|tick| self.row(*tick))).filter_map(pick).collect()
    }

    /// Those that have a deletion, of the keys in `found`, which is in key order.
    pub(super) fn deletions_among<V>(&self, found: &[(ObjectKey, V)]) -> Expectations {
        let has_deletion = |(_, expected): &Row<'_>| expected.has_deletion();
        let own = |(key, expected): Row<'_>| (key.clone(), expected.clone());
        if found.len() <= self.len() {
            let rows = found.iter().filter_map(|(key, _)| self.by_key.get_key_value(key));
            return rows.filter(has_deletion).map(own).collect();
        }
        let is_found = |(key, _): &Row<'_>| found.binary_search_by(|it| it.0.cmp(key)).is_ok();
        self.by_key.iter().filter(has_deletion).filter(is_found).map(own).collect()
    }

    fn row(&self, tick: Tick) -> Row<'_> {
        let key = &self.by_tick[&tick];
        (key, &self.by_key[key])
    }

    fn hash(&self, namespace: Option<&str>) -> u64 {
        self.by_key.hasher().hash_one(namespace)
    }

    fn places(&self, key: &ObjectKey, expected: &Expectation) -> Option<[(u64, Ordered, Tick); 2]> {
        let version = Ordered::new(expected.version()?)?;
        Some([None, key.namespace()].map(|it| (self.hash(it), version.clone(), expected.tick)))
    }
}

/// A version that has an order.
#[derive(Clone, PartialEq, Eq)]
struct Ordered(ResourceVersion);

impl Ordered {
    fn new(version: &ResourceVersion) -> Option<Self> {
        version.compare(version).map(|_| Self(version.clone()))
    }
}

impl Ord for Ordered {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.compare(&other.0).expect("both have an order")
    }
}

impl PartialOrd for Ordered {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::ledger::Effect;

    #[tokio::test(start_paused = true)]
    async fn a_list_looks_only_at_the_writes_that_its_watch_has_not_reached() {
        let mut table = Table::default();
        for tick in 1..=4000 {
            let effect = match tick {
                7 => Effect::Unknown,
                ..2000 => Effect::Deleted(vec!["uid".into()]),
                _ => Effect::Reached((*tick.to_string()).into()),
            };
            let key = ObjectKey::namespaced(["a", "b"][tick as usize % 2], &tick.to_string());
            table.insert(key, Expectation::new(None, &effect, tick, tick));
        }
        let mut looked_at = |namespace, applied: &str| {
            let count = Cell::new(0);
            let wanted = |_: &ObjectKey| count.replace(count.get() + 1) < usize::MAX;
            let found = table.unreached(namespace, Some(&applied.into()), wanted);
            (count.get(), Vec::from_iter(found.iter().map(|(_, expected)| expected.tick)))
        };
        assert_eq!(looked_at(None, "3998"), (3, vec![3999, 4000, 7]));
        assert_eq!(looked_at(Some("b"), "3996"), (3, vec![3997, 3999, 7]));
        assert_eq!(looked_at(Some("idle"), "1"), (1, vec![7]));
        tokio::time::advance(std::time::Duration::from_secs(70)).await;
        assert_eq!(looked_at(None, "4000"), (0, vec![]));

        while table.remove_oldest().is_some() {}
        assert!(table.by_key.is_empty() && table.by_version.is_empty());
    }
}
