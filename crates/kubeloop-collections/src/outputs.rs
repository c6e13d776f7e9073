//! Turns the results of runs into the differences that a round publishes.

use std::{
    collections::{BTreeMap, VecDeque, hash_map},
    mem,
    ops::ControlFlow,
    sync::Arc,
};

use foldhash::HashMap;
use kubeloop_core::Summary;
use kubeloop_store::{Changes, Entry};

use crate::{
    Key, Value,
    absences::{Absences, Departure, Leaving},
    fetch::Slot,
    outlet::{Outlet, Writers},
    registry::key_text,
    task::{Budget, release_spare},
};

/// Where the results for inputs keyed by `K` go.
pub(crate) trait Outputs<K>: Send + 'static {
    /// What one run gives. The default is no output.
    type Result: Default;
    /// What is remembered of an input's last result.
    type Held: Default + Send;
    type Writers: Writers;

    fn is_empty(result: &Self::Result) -> bool;
    /// `why` is asked only if an output is lost, and gives the departure that explains it.
    fn replace(
        &mut self,
        slot: Slot,
        key: &K,
        held: &mut Self::Held,
        result: Self::Result,
        why: &impl Fn() -> Option<Departure>,
    );
    /// If it breaks off, it is called again before anything else is replaced.
    fn publish(&mut self, writers: &Self::Writers, budget: &mut Budget) -> ControlFlow<()>;
    /// The keys of an input's outputs, for a dump.
    fn keys(key: &K, held: &Self::Held) -> Vec<String>;
    /// The keys that several inputs give, for a dump.
    fn duplicates(&self) -> Vec<String> {
        Vec::new()
    }
}

/// At most one output per input, under the input's own key.
pub(crate) struct SameKey<K, V> {
    equal: Equal<V>,
    absences: Absences<K>,
    changes: Changes<K, V>,
}

impl<K: Key, V: Value> SameKey<K, V> {
    /// For values that a function made.
    pub(crate) fn by_value(absences: &Absences<K>) -> Self
    where
        V: PartialEq,
    {
        Self {
            equal: |a, b| a.value() == b.value(),
            absences: absences.clone(),
            changes: Changes::new(),
        }
    }

    /// For entries that are passed on from a source, which are not worth decoding to compare.
    pub(crate) fn by_identity(absences: &Absences<K>) -> Self {
        Self { equal: Entry::ptr_eq, absences: absences.clone(), changes: Changes::new() }
    }

    pub(crate) fn set(
        &mut self,
        key: &K,
        held: &mut Option<Entry<V>>,
        new: Option<Entry<V>>,
        why: impl FnOnce() -> Option<Departure>,
    ) {
        let remove = |changes: &mut Changes<K, V>| {
            self.absences.remove(changes, key.clone(), new.is_none().then(why).flatten());
        };
        if note_difference(&mut self.changes, self.equal, key, held.as_ref(), new.as_ref(), remove)
        {
            if held.is_none() {
                self.absences.note_return(key);
            }
            *held = new;
        }
    }
}

/// Whether an update from one entry to the other would be no news.
pub(crate) type Equal<V> = fn(&Entry<V>, &Entry<V>) -> bool;

/// Adds to `changes` what leads from `old` to `new`, and says whether there was anything.
pub(crate) fn note_difference<K: Key, V: Value>(
    changes: &mut Changes<K, V>,
    equal: Equal<V>,
    key: &K,
    old: Option<&Entry<V>>,
    new: Option<&Entry<V>>,
    remove: impl FnOnce(&mut Changes<K, V>),
) -> bool {
    match (old, new) {
        (None, None) => return false,
        (Some(old), Some(new)) if equal(old, new) => return false,
        (Some(old), Some(new)) if !is_another_object(old, new) => {}
        (Some(_), _) => remove(changes),
        (None, Some(_)) => {}
    }
    if let Some(new) = new {
        changes.insert(key.clone(), new.clone());
    }
    true
}

/// An informer's subscribers can count on a delete between two objects of one name, so those of a
/// collection that passes its entries on can too.
fn is_another_object<V: Value>(old: &Entry<V>, new: &Entry<V>) -> bool {
    let both = old.summary::<Summary>().zip(new.summary::<Summary>());
    both.is_some_and(|(old, new)| old.uid() != new.uid())
}

impl<K: Key, V: Value> Outputs<K> for SameKey<K, V> {
    type Result = Option<Entry<V>>;
    type Held = Option<Entry<V>>;
    type Writers = Outlet<K, V>;

    fn is_empty(result: &Self::Result) -> bool {
        result.is_none()
    }

    fn replace(
        &mut self,
        _: Slot,
        key: &K,
        held: &mut Self::Held,
        result: Self::Result,
        why: &impl Fn() -> Option<Departure>,
    ) {
        self.set(key, held, result, why);
    }

    fn publish(&mut self, outlet: &Outlet<K, V>, budget: &mut Budget) -> ControlFlow<()> {
        outlet.publish(&mut self.changes, self.equal, budget)
    }

    fn keys(key: &K, held: &Self::Held) -> Vec<String> {
        held.iter().map(|_| key_text(key)).collect()
    }
}

/// Any number of outputs per input, under keys that may move from one input to another.
pub(crate) struct AnyKeys<K, V> {
    name: Arc<str>,
    outputs: HashMap<K, Output<V>>,
    /// The keys to look at when the round is published.
    touched: VecDeque<K>,
    leaving: Leaving<K>,
    absences: Absences<K>,
    changes: Changes<K, V>,
    /// Counts results, so that a claim which the latest did not renew can be told apart.
    generation: u64,
}

struct Output<V> {
    /// The input whose value counts. It is `None` only if there is no rival either.
    owner: Option<(Slot, Claim<V>)>,
    /// Other inputs that give this key. One takes over when the owner lets go.
    rivals: BTreeMap<Slot, Claim<V>>,
    published: Option<Arc<V>>,
    touched: bool,
    reported: bool,
}

struct Claim<V> {
    value: Arc<V>,
    generation: u64,
}

impl<V> Output<V> {
    fn unclaimed() -> Self {
        let rivals = BTreeMap::new();
        Self { owner: None, rivals, published: None, touched: false, reported: false }
    }

    fn claim_of(&mut self, slot: Slot) -> Option<&mut Claim<V>> {
        match &mut self.owner {
            Some((owner, claim)) if *owner == slot => Some(claim),
            _ => self.rivals.get_mut(&slot),
        }
    }

    fn claim(&mut self, slot: Slot, claim: Claim<V>) {
        match self.owner {
            Some((owner, _)) if owner != slot => _ = self.rivals.insert(slot, claim),
            _ => self.owner = Some((slot, claim)),
        }
    }

    fn release(&mut self, slot: Slot) {
        if self.rivals.remove(&slot).is_none() {
            self.owner = self.rivals.pop_first();
        }
    }

    fn touch<K: Clone>(&mut self, key: &K, touched: &mut VecDeque<K>) {
        if !mem::replace(&mut self.touched, true) {
            touched.push_back(key.clone());
        }
    }
}

impl<K, V> AnyKeys<K, V> {
    pub(crate) fn new(name: Arc<str>, absences: &Absences<K>) -> Self {
        let (outputs, touched, leaving, changes) = Default::default();
        Self { name, outputs, touched, leaving, absences: absences.clone(), changes, generation: 0 }
    }
}

impl<In, K: Key, V: Value + PartialEq> Outputs<In> for AnyKeys<K, V> {
    type Result = Vec<(K, V)>;
    type Held = Vec<K>;
    type Writers = Outlet<K, V>;

    fn is_empty(result: &Self::Result) -> bool {
        result.is_empty()
    }

    fn replace(
        &mut self,
        slot: Slot,
        _: &In,
        held: &mut Vec<K>,
        result: Vec<(K, V)>,
        why: &impl Fn() -> Option<Departure>,
    ) {
        self.generation += 1;
        let generation = self.generation;
        let before = mem::replace(held, Vec::with_capacity(result.len()));
        let mut renewed = 0;
        for (key, value) in result {
            // The table's own copy of the key, so that keys which share their text go on sharing it.
            let (key, output) = match self.outputs.entry(key) {
                hash_map::Entry::Occupied(entry) => (entry.key().clone(), entry.into_mut()),
                hash_map::Entry::Vacant(entry) => {
                    (entry.key().clone(), entry.insert(Output::unclaimed()))
                }
            };
            let (mut repeated, mut unchanged) = (false, false);
            if let Some(claim) = output.claim_of(slot) {
                repeated = mem::replace(&mut claim.generation, generation) == generation;
                renewed += usize::from(!repeated);
                unchanged = *claim.value == value;
            }
            if !unchanged {
                output.claim(slot, Claim { value: Arc::new(value), generation });
                output.touch(&key, &mut self.touched);
            }
            if !repeated {
                held.push(key);
            }
        }
        if renewed == before.len() {
            return;
        }
        let departure = why();
        for key in &before {
            let output = self.outputs.get_mut(key).expect("a held key is in the table");
            if output.claim_of(slot).is_some_and(|claim| claim.generation != generation) {
                output.release(slot);
                output.touch(key, &mut self.touched);
                if let Some(departure) = &departure {
                    self.leaving.note(key.clone(), departure.clone());
                }
            }
        }
    }

    fn publish(&mut self, outlet: &Outlet<K, V>, budget: &mut Budget) -> ControlFlow<()> {
        while let Some(key) = self.touched.pop_front() {
            let output = self.outputs.get_mut(&key).expect("a touched key is in the table");
            output.touched = false;
            let contested = !output.rivals.is_empty();
            if contested && !output.reported {
                let collection = &*self.name;
                tracing::warn!(collection, ?key, "several inputs give one key; the first keeps it");
            }
            output.reported = contested;
            let departure = self.leaving.take(&key);
            match &output.owner {
                None => {
                    if self.outputs.remove(&key).is_some_and(|it| it.published.is_some()) {
                        self.absences.remove(&mut self.changes, key, departure);
                    }
                }
                Some((_, claim)) => {
                    let value = claim.value.clone();
                    if !output
                        .published
                        .as_ref()
                        .is_some_and(|old| Arc::ptr_eq(old, &value) || *old == value)
                    {
                        output.published = Some(value.clone());
                        self.absences.insert(&mut self.changes, key, value.into());
                    }
                }
            }
            budget.spend(Budget::LIGHT)?;
        }
        release_spare!(self.outputs);
        release_spare!(self.touched);
        outlet.publish(&mut self.changes, |a, b| a.value() == b.value(), budget)
    }

    fn keys(_: &In, held: &Vec<K>) -> Vec<String> {
        held.iter().map(key_text).collect()
    }

    fn duplicates(&self) -> Vec<String> {
        let contested = self.outputs.iter().filter(|(_, output)| output.reported);
        contested.map(|(key, _)| key_text(key)).collect()
    }
}

/// A status beside the outputs.
impl<K, S: Outputs<K>, O: Outputs<K>> Outputs<K> for (S, O) {
    type Result = (S::Result, O::Result);
    type Held = (S::Held, O::Held);
    type Writers = (S::Writers, O::Writers);

    fn is_empty(result: &Self::Result) -> bool {
        S::is_empty(&result.0) && O::is_empty(&result.1)
    }

    fn replace(
        &mut self,
        slot: Slot,
        key: &K,
        held: &mut Self::Held,
        result: Self::Result,
        why: &impl Fn() -> Option<Departure>,
    ) {
        self.0.replace(slot, key, &mut held.0, result.0, why);
        self.1.replace(slot, key, &mut held.1, result.1, why);
    }

    fn publish(&mut self, writers: &Self::Writers, budget: &mut Budget) -> ControlFlow<()> {
        // The outputs go first, so that a status never describes what cannot be read yet.
        self.1.publish(&writers.1, budget)?;
        self.0.publish(&writers.0, budget)
    }

    fn keys(key: &K, held: &Self::Held) -> Vec<String> {
        O::keys(key, &held.1)
    }

    fn duplicates(&self) -> Vec<String> {
        self.1.duplicates()
    }
}
