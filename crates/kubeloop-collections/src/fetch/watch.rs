//! What one collection has fetched from one store.

use std::{
    any::Any,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Context, Waker},
};

use foldhash::{HashMap, HashSet};
use kubeloop_store::{EntryChange, Index, Store};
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
    cursor::{Continuity, Cursor, Intake},
    graph::Mirror,
    labeled::{Subject, hash},
    registry::{AnyStore, key_text},
    task::{Arrivals, Budget, release_spare},
};

pub(super) struct Watch<K, V: 'static> {
    /// Over the store that fetches read, which in a graph is the mirror's copy.
    cursor: Cursor<K, V>,
    mirror: Option<Arc<Mirror<K, V>>>,
    /// Until this is set every dependent is waiting, so changes need no matching.
    synced: bool,
    dependencies: Slab<Dependency<K, V>>,
    tables: Slab<Table<V>>,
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
        let mirror = intake.graph.as_ref().map(|scope| Mirror::open(scope, store, intake));
        let cursor = mirror.as_deref().map(Mirror::cursor).unwrap_or_else(|| {
            Cursor::new(
                store,
                &Intake { options: intake.options.clone().replay(false), graph: None },
            )
        });
        let synced =
            cursor.store().is_synced() && !mirror.as_deref().is_some_and(Mirror::is_behind);
        Self { cursor, mirror, synced, dependencies: Slab::new(), tables: Slab::new() }
    }

    /// The store that fetches read.
    pub(super) fn readable(&self) -> &Store<K, V> {
        self.cursor.store()
    }

    /// The store that they name.
    fn named(&self) -> &Store<K, V> {
        self.mirror.as_deref().map_or(self.readable(), Mirror::source)
    }

    fn take_readable(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals, dirty: &mut Dirty) {
        let restarted = self.cursor.take(cx, arrivals) == Continuity::Restarted;
        if self.cursor.is_synced() && (restarted || !self.synced) {
            self.synced = true;
            self.dependencies.iter().for_each(|(_, dependency)| dirty.insert(dependency.owner));
            self.cursor.skip();
        } else if !self.synced {
            self.cursor.skip();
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
            return (Place::new(Strategy::Scan, smallvec![0]), self.cursor.store().entries());
        };
        let strategy = Strategy::choose(filter);
        let store = self.cursor.store();
        let made;
        let index = match self.table_of(&strategy) {
            Some(id) => self.tables[id].index.as_ref(),
            None => {
                made = strategy.index();
                made.as_ref()
            }
        };
        if index.is_some_and(|index| builds.puts_off(store, index)) {
            return (Place::new(Strategy::Scan, Terms::new()), Vec::new());
        }
        let backlog = filter.has_alternatives().then(|| self.cursor.backlog());
        let (terms, found) = strategy.search(store, index, filter);
        // A change joins the backlog before it can be read.
        let raced = backlog.is_some_and(|before| before != self.cursor.backlog());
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
    fn invalidate_for(&self, change: &EntryChange<K, V>, dirty: &mut Dirty) -> usize {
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
                    if !dirty.contains(dependency.owner) && catch_unwind(test).unwrap_or(true) {
                        dirty.insert(dependency.owner);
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
        self.mirror.as_deref().is_some_and(Mirror::is_behind)
    }

    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals, dirty: &mut Dirty) {
        match &self.mirror {
            Some(mirror) => mirror.take(arrivals),
            None => self.take_readable(cx, arrivals, dirty),
        }
    }

    fn invalidate(&mut self, dirty: &mut Dirty, budget: &mut Budget) -> ControlFlow<()> {
        // Unless this is the rest of a batch, which it broke off in.
        if let Some(mirror) = self.mirror.as_ref().filter(|_| self.cursor.left() == 0) {
            mirror.catch_up(budget)?;
            let cx = &mut Context::from_waker(Waker::noop());
            self.take_readable(cx, &mut Arrivals::default(), dirty);
        }
        // Each change is matched on its own. A run reads the store, which may be ahead of the cursor,
        // so it may have seen the B of a change from A to B and back.
        while let Some(change) = self.cursor.next_with_old() {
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
