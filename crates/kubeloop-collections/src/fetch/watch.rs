//! What one collection has fetched from one store.

use std::{
    any::Any,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::Context,
};

use foldhash::{HashMap, HashSet};
use kubeloop_store::{Index, Store};
use serde_json::{Value as Json, json};
use slab::Slab;
use smallvec::{SmallVec, smallvec};

use super::{
    Dirty, Slot,
    builds::Builds,
    filter::Filter,
    strategy::{Candidates, Strategy, Terms},
};
use crate::{
    Key, Value,
    cursor::{Continuity, Cursor, Difference, Intake},
    graph::Reflection,
    labeled::{Subject, hash},
    registry::{AnyStore, key_text},
    task::{Arrivals, Budget, release_spare},
};

pub(super) struct Watch<K, V: 'static> {
    sight: Sight<K, V>,
    /// Until this is set every dependent is waiting, so changes need no matching.
    synced: bool,
    /// How many of a live store's [departures](Store::departures) have been taken.
    departures: u64,
    dependencies: Slab<Dependency<K, V>>,
    tables: Slab<Table<V>>,
}

/// How the store and its changes are seen.
#[expect(clippy::large_enum_variant, reason = "a watch is boxed, and there are few")]
enum Sight<K, V> {
    Live(Cursor<K, V>),
    /// In a graph.
    Mirrored(Reflection<K, V>),
}

/// One fetch by one run.
struct Dependency<K, V: 'static> {
    owner: Slot,
    table: usize,
    terms: Terms,
    keys: SmallVec<[K; 1]>,
    filter: Option<Arc<Filter<V>>>,
    interest: Interest<V>,
    /// See [`Place::raced`].
    raced: bool,
}

/// The reverse index of one strategy.
struct Table<V: 'static> {
    strategy: Strategy<V>,
    index: Option<Index<V, u64>>,
    /// No set is empty.
    dependencies: HashMap<u64, HashSet<usize>>,
    /// Counts dependencies without terms too.
    users: usize,
}

/// Where a dependency is to be filed.
pub(super) struct Place<K, V: 'static> {
    strategy: Strategy<V>,
    terms: Terms,
    /// What a fetch by key asked for.
    pub(super) keys: SmallVec<[K; 1]>,
    /// The store changed amid the fetch's lookups. A value that moved from one term to another may
    /// have been under neither when it was looked for, although it matched throughout.
    raced: bool,
}

impl<K: Key, V> Place<K, V> {
    pub(super) fn new(strategy: Strategy<V>, terms: Terms) -> Self {
        Self { strategy, terms, keys: SmallVec::new(), raced: false }
    }

    pub(super) fn of_keys(keys: SmallVec<[K; 1]>) -> Self {
        Self { strategy: Strategy::Key, terms: keys.iter().map(hash).collect(), keys, raced: false }
    }
}

/// Which updates of a value that goes on matching are worth another run.
pub(super) enum Interest<V> {
    Values,
    Membership,
    Projection(Box<Differs<V>>),
}

type Differs<V> = dyn Fn(&V, &V) -> bool + Send + Sync;

impl<K: Key, V: Value> Watch<K, V> {
    pub(super) fn new(store: &Store<K, V>, intake: &Intake) -> Self {
        let (synced, departures, sight) = match &intake.graph {
            None => {
                let options = intake.options.clone().replay(false);
                let cursor = Cursor::new(store, &Intake { options, graph: None });
                (store.is_synced(), cursor.departures_taken(), Sight::Live(cursor))
            }
            Some(scope) => {
                let mirror = Reflection::open(scope, store, intake);
                (mirror.is_synced() && !mirror.is_behind(), 0, Sight::Mirrored(mirror))
            }
        };
        Self { sight, synced, departures, dependencies: Slab::new(), tables: Slab::new() }
    }

    /// The store that fetches read.
    pub(super) fn readable(&self) -> &Store<K, V> {
        match &self.sight {
            Sight::Live(cursor) => cursor.store(),
            Sight::Mirrored(mirror) => mirror.copy(),
        }
    }

    /// The store that they name.
    fn named(&self) -> &Store<K, V> {
        match &self.sight {
            Sight::Live(cursor) => cursor.store(),
            Sight::Mirrored(mirror) => mirror.source(),
        }
    }

    fn next(&mut self) -> Option<Difference<K, V>> {
        match &mut self.sight {
            Sight::Live(cursor) => cursor.next_with_old(),
            Sight::Mirrored(mirror) => mirror.next(),
        }
    }

    /// The store can be read, and every run that asked of it may have missed something.
    /// `has_left` if that includes departures. Only a fetch by key can tell whether they concern it.
    fn start_over(&mut self, dirty: &mut Dirty, has_left: bool) {
        self.synced = true;
        let store = self.named();
        for (_, Dependency { owner, table, keys, .. }) in &self.dependencies {
            let can_tell = store.has_scope() && self.tables[*table].strategy == Strategy::Key;
            let may_be_concerned =
                || !can_tell || keys.iter().any(|key| store.is_out_of_scope(key));
            dirty.invalidate(*owner, has_left && may_be_concerned());
        }
    }

    /// The place and the candidates of a query over the whole store.
    pub(super) fn search(
        &mut self,
        filter: Option<&Filter<V>>,
        builds: &mut Builds,
    ) -> (Place<K, V>, Candidates<K, V>) {
        if !self.synced {
            return (Place::new(Strategy::Scan, Terms::new()), Vec::new());
        }
        let Some(filter) = filter else {
            return (Place::new(Strategy::Scan, smallvec![0]), self.readable().entries());
        };
        let strategy = Strategy::choose(filter);
        let store = self.readable();
        let made;
        let index = match self.table_of(&strategy) {
            // An earlier search has used that index, so it is built.
            Some(id) => self.tables[id].index.as_ref(),
            None => {
                made = strategy.index();
                if made.as_ref().is_some_and(|index| builds.puts_off(store, index)) {
                    return (Place::new(Strategy::Scan, Terms::new()), Vec::new());
                }
                made.as_ref()
            }
        };
        let writes = store.writes();
        let (terms, found) = strategy.search(store, index, filter);
        let raced = writes != store.writes() && filter.has_alternatives();
        (Place { raced, ..Place::new(strategy, terms) }, found)
    }

    fn table_of(&self, strategy: &Strategy<V>) -> Option<usize> {
        self.tables.iter().find(|(_, table)| table.strategy == *strategy).map(|(id, _)| id)
    }

    /// Records a dependency, in place of `previous` if given, and returns its number.
    pub(super) fn put(
        &mut self,
        previous: Option<usize>,
        owner: Slot,
        place: Place<K, V>,
        filter: Option<Arc<Filter<V>>>,
        interest: Interest<V>,
    ) -> usize {
        let Place { strategy, terms, keys, raced } = place;
        let table = self.table_of(&strategy).unwrap_or_else(|| {
            let (index, dependencies) = (strategy.index(), HashMap::default());
            self.tables.insert(Table { strategy, index, dependencies, users: 0 })
        });
        let dependency = Dependency { owner, table, terms, keys, filter, interest, raced };
        if let Some(id) = previous {
            // Most runs ask what the run before them asked.
            let old = &mut self.dependencies[id];
            if old.table == table && old.terms == dependency.terms {
                *old = dependency;
                return id;
            }
            self.remove(id);
        }
        let id = self.dependencies.vacant_key();
        let table = &mut self.tables[table];
        table.users += 1;
        for term in &dependency.terms {
            table.dependencies.entry(*term).or_default().insert(id);
        }
        self.dependencies.insert(dependency)
    }

    /// Marks the runs that `change` concerns, and returns how many it considered.
    fn invalidate_for(&self, change: &Difference<K, V>, dirty: &mut Dirty) -> usize {
        let [old, new] = [&change.old, &change.new].map(|side| side.as_ref().map(Subject::new));
        let sides = [old.as_ref(), new.as_ref()];
        let mut considered = 0;
        for (_, table) in &self.tables {
            let queries = |term: &u64| table.dependencies.get(term).map_or(0, HashSet::len);
            for lead in table.strategy.leads(&change.key, sides, queries) {
                for &id in table.dependencies.get(&lead.term).into_iter().flatten() {
                    considered += 1;
                    let dependency = &self.dependencies[id];
                    // If the user's test panics here it will in the run too, which reports it.
                    let test = AssertUnwindSafe(|| dependency.is_affected(sides, lead.crossed));
                    let is_news = change.has_left || !dirty.contains(dependency.owner);
                    if is_news && catch_unwind(test).unwrap_or(true) {
                        dirty.invalidate(dependency.owner, change.has_left);
                    }
                }
            }
        }
        considered
    }
}

impl<K, V: Value> Dependency<K, V> {
    fn is_affected(&self, sides: [Option<&Subject<'_, V>>; 2], crossed: bool) -> bool {
        let matches = |it: &&Subject<'_, V>| self.filter.as_ref().is_none_or(|f| f.matches(it));
        match sides.map(|side| side.filter(matches)) {
            [None, None] => false,
            [Some(old), Some(new)] if !crossed && !self.raced => match &self.interest {
                Interest::Values => true,
                Interest::Membership => false,
                Interest::Projection(differs) => differs(old.value(), new.value()),
            },
            _ => true,
        }
    }
}

/// A [`Watch`] with any types of key and value.
pub(super) trait AnyWatch: Any + Send {
    fn is_synced(&self) -> bool;
    /// Whether the store has not reached its graph's round.
    fn is_behind(&self) -> bool;
    /// Whether the store can be read without a value whose departure has yet to be taken.
    fn awaits_departures(&self) -> bool;
    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals, dirty: &mut Dirty);
    fn invalidate(&mut self, dirty: &mut Dirty, budget: &mut Budget) -> ControlFlow<()>;
    fn remove(&mut self, id: usize);
    /// Drops unused tables, and says whether anything still depends on the store.
    fn sweep(&mut self) -> bool;
    fn store(&self) -> Box<dyn AnyStore>;
    fn describe(&self, id: usize, values: bool) -> Json;
    /// How many entries the reverse indexes have.
    fn filed(&self) -> usize;
}

impl<K: Key, V: Value> AnyWatch for Watch<K, V> {
    fn is_synced(&self) -> bool {
        self.synced
    }

    fn is_behind(&self) -> bool {
        matches!(&self.sight, Sight::Mirrored(mirror) if mirror.is_behind())
    }

    fn awaits_departures(&self) -> bool {
        let Sight::Live(cursor) = &self.sight else { return false };
        self.synced && cursor.store().departures() != self.departures
    }

    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals, dirty: &mut Dirty) {
        let cursor = match &mut self.sight {
            Sight::Live(cursor) => cursor,
            Sight::Mirrored(mirror) => return mirror.take(arrivals),
        };
        let restarted = cursor.take(cx, arrivals) == Continuity::Restarted;
        let before = self.departures;
        if cursor.store().departures() != before && !cursor.is_lost() {
            self.departures = cursor.departures_taken();
        }
        if cursor.is_synced() && (restarted || !self.synced) {
            cursor.skip();
            self.start_over(dirty, self.synced && self.departures != before);
        } else if !self.synced {
            cursor.skip();
        }
    }

    fn invalidate(&mut self, dirty: &mut Dirty, budget: &mut Budget) -> ControlFlow<()> {
        if let Sight::Mirrored(mirror) = &mut self.sight {
            mirror.catch_up(budget)?;
            if mirror.is_synced() && !self.synced {
                mirror.skip();
                self.start_over(dirty, false);
            }
        }
        // Each change is matched on its own. A run reads the store, which may be ahead of the cursor,
        // so it may have seen the B of a change from A to B and back.
        while let Some(change) = self.next() {
            let considered = self.invalidate_for(&change, dirty);
            budget.spend(Budget::HEAVY + Budget::LIGHT * considered)?;
        }
        ControlFlow::Continue(())
    }

    fn remove(&mut self, id: usize) {
        let dependency = self.dependencies.remove(id);
        let table = &mut self.tables[dependency.table];
        table.users -= 1;
        for term in &dependency.terms {
            if let Some(ids) = table.dependencies.get_mut(term) {
                ids.remove(&id);
                release_spare!(ids);
                if ids.is_empty() {
                    table.dependencies.remove(term);
                }
            }
        }
        release_spare!(table.dependencies);
    }

    fn sweep(&mut self) -> bool {
        self.tables.retain(|_, table| table.users > 0);
        !self.dependencies.is_empty()
    }

    fn store(&self) -> Box<dyn AnyStore> {
        Box::new(self.named().clone())
    }

    fn describe(&self, id: usize, values: bool) -> Json {
        let Dependency { table, keys, filter, interest, .. } = &self.dependencies[id];
        let mut steps = vec![match &self.tables[*table].strategy {
            Strategy::Key => {
                format!("keys({})", Vec::from_iter(keys.iter().map(key_text)).join(","))
            }
            Strategy::Index(index) => format!("lookup({})", index.name()),
            _ => "all".to_owned(),
        }];
        steps.extend(filter.iter().flat_map(|filter| filter.describe(values)));
        match interest {
            Interest::Values => {}
            Interest::Membership => steps.push("keys".to_owned()),
            Interest::Projection(_) => steps.push("project".to_owned()),
        }
        let store = self.named();
        json!({ "id": store.id(), "name": store.name(), "fetch": steps.join(".") })
    }

    fn filed(&self) -> usize {
        let sets = self.tables.iter().flat_map(|(_, table)| table.dependencies.values());
        sets.map(HashSet::len).sum()
    }
}
