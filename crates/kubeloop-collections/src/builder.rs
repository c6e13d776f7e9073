use std::sync::Arc;

use kubeloop_store::{Entry, Index, Store, SubscribeOptions};
use smallvec::SmallVec;
use tokio_util::sync::CancellationToken;

use crate::{
    Fetch, Group, Key, Registry, StaticValue, Status, Value,
    absences::{Absences, Outside},
    combine::{Combine, Nested, Table},
    cursor::{Cursor, Intake},
    derive::Derive,
    graph::{Member, Scope},
    group::Grouping,
    outlet::Outlet,
    outputs::{AnyKeys, Outputs, SameKey},
    task::{self, AtWork, Node, Running},
};

/// Starts the definition of a derived collection. The name is for logs and dumps.
pub fn collection(name: &str) -> Builder {
    Builder {
        name: name.into(),
        options: SubscribeOptions::recovering(),
        graph: None,
        registry: None,
        stop: CancellationToken::new(),
        at_work: AtWork::default(),
    }
}

/// The options of a derived collection, and the ways to derive it.
///
/// Each way starts one task, or joins that of its [`Graph`](crate::Graph), and so may panic outside a
/// tokio runtime. The collection stops when the last handle or subscription of the returned store
/// is dropped; await that with
/// [`WeakStore::ended`](kubeloop_store::WeakStore::ended).
///
/// A function must be pure: it may be run again at any time, and reads other state only through its
/// [`Fetch`]. It runs on the task, one input at a time, so it should not block.
#[derive(Debug)]
#[must_use = "nothing is derived until a method such as `map` is called"]
pub struct Builder {
    name: Arc<str>,
    options: SubscribeOptions,
    graph: Option<Arc<Scope>>,
    registry: Option<Registry>,
    stop: CancellationToken,
    at_work: AtWork,
}

impl Builder {
    /// Lists the collection, and the stores that it reads, in the dumps of `registry`.
    pub fn registry(self, registry: &Registry) -> Self {
        Self { registry: Some(registry.clone()), ..self }
    }

    /// Stops the collection when `stop` is cancelled, even if it is still in use.
    pub fn stop_on(self, stop: CancellationToken) -> Self {
        Self { stop, ..self }
    }

    /// How many changes of one source may wait before the collection drops them and reads that source
    /// afresh. The default is [`DEFAULT_BACKLOG_LIMIT`](kubeloop_store::DEFAULT_BACKLOG_LIMIT).
    pub fn backlog_limit(self, limit: usize) -> Self {
        Self { options: self.options.backlog_limit(limit), ..self }
    }

    /// Like [`backlog_limit`](Self::backlog_limit), in [bytes](SubscribeOptions::backlog_bytes) of
    /// replaced values. The default is 32 MiB, or no limit if a `backlog_limit` is given.
    pub fn backlog_bytes(self, bytes: usize) -> Self {
        Self { options: self.options.backlog_bytes(bytes), ..self }
    }

    /// At most one output for each input, under the input's key.
    #[must_use = "dropping a collection stops it"]
    pub fn map<K: Key, V: Value, Out: Value + PartialEq>(
        self,
        input: &Store<K, V>,
        f: impl Fn(&Fetch, &K, &V) -> Option<Out> + Send + 'static,
    ) -> Store<K, Out> {
        let absences = Absences::new();
        let node = self.derive(input, SameKey::by_value(&absences), move |cx, key, entry| {
            f(cx, key, &entry.value()).map(Entry::from)
        });
        self.start_except("map", node, absences, input.scope())
    }

    /// The inputs that pass `test`. They are shared with the input, so packed values stay packed.
    #[must_use = "dropping a collection stops it"]
    pub fn filter<K: Key, V: Value>(
        self,
        input: &Store<K, V>,
        test: impl Fn(&Fetch, &K, &V) -> bool + Send + 'static,
    ) -> Store<K, V> {
        let absences = Absences::new();
        let node = self.derive(input, SameKey::by_identity(&absences), move |cx, key, entry| {
            test(cx, key, &entry.value()).then(|| entry.clone())
        });
        self.start_except("filter", node, absences, input.scope())
    }

    /// Any number of outputs for each input, under keys of your choice.
    ///
    /// If one run repeats a key, its last value counts. A key may move from one input to another.
    /// While several inputs give it, the one that had it first keeps it, and the clash is logged and
    /// shown in dumps.
    #[must_use = "dropping a collection stops it"]
    pub fn flat_map<K: Key, V: Value, OutKey: Key, Out: Value + PartialEq>(
        self,
        input: &Store<K, V>,
        f: impl Fn(&Fetch, &K, &V) -> Vec<(OutKey, Out)> + Send + 'static,
    ) -> Store<OutKey, Out> {
        let absences = Absences::new();
        let outputs = AnyKeys::new(self.name.clone(), &absences);
        let node = self.derive(input, outputs, move |cx, key, entry| f(cx, key, &entry.value()));
        self.start("flat_map", node, absences)
    }

    /// At most one output, under the key `()`, made only from fetches.
    #[must_use = "dropping a collection stops it"]
    pub fn singleton<Out: Value + PartialEq>(
        self,
        f: impl Fn(&Fetch) -> Option<Out> + Send + 'static,
    ) -> Store<(), Out> {
        let absences = Absences::new();
        let node = self
            .derive(&unit(), SameKey::by_value(&absences), move |cx, (), _| f(cx).map(Entry::from));
        self.start("singleton", node.without_input(), absences)
    }

    /// Any number of outputs from one run, made only from fetches.
    #[must_use = "dropping a collection stops it"]
    pub fn flat_singleton<OutKey: Key, Out: Value + PartialEq>(
        self,
        f: impl Fn(&Fetch) -> Vec<(OutKey, Out)> + Send + 'static,
    ) -> Store<OutKey, Out> {
        let absences = Absences::new();
        let outputs = AnyKeys::new(self.name.clone(), &absences);
        let node = self.derive(&unit(), outputs, move |cx, (), _| f(cx));
        self.start("flat_singleton", node.without_input(), absences)
    }

    /// Like [`flat_map`](Self::flat_map), but each run may also give its input a status.
    ///
    /// Returns the statuses, under the inputs' keys, and the outputs. A status is emitted when it or
    /// its input changes. The two sync together, and run for as long as either is in use.
    #[must_use = "dropping a collection stops it"]
    pub fn with_status<K, V, S, OutKey, Out>(
        self,
        input: &Store<K, V>,
        f: impl Fn(&Fetch, &K, &V) -> (Option<S>, Vec<(OutKey, Out)>) + Send + 'static,
    ) -> (Store<K, Status<V, S>>, Store<OutKey, Out>)
    where
        K: Key,
        V: Value,
        S: Value + PartialEq,
        OutKey: Key,
        Out: Value + PartialEq,
    {
        let (status_absences, absences) = (Absences::new(), Absences::new());
        let outputs =
            (SameKey::by_value(&status_absences), AnyKeys::new(self.name.clone(), &absences));
        let node = self.derive(input, outputs, move |cx, key, entry| {
            let (status, outputs) = f(cx, key, &entry.value());
            (status.map(|status| Entry::from(Status::new(entry.clone(), status))), outputs)
        });
        let node = Running::new(node);
        let (status_writer, statuses) =
            self.outlet(&format!("{}/status", self.name), status_absences, input.scope());
        let (writer, outputs) = self.outlet(&self.name, absences, None);
        if let Some(registry) = &self.registry {
            registry.add_derived("with_status", &outputs, &node, &self.at_work);
            registry.add_derived("status", &statuses, &node, &self.at_work);
        }
        self.run(node, (status_writer, writer));
        (statuses, outputs)
    }

    /// The union of `members`. Of those that hold a key, the earliest wins.
    ///
    /// A change to a shadowed value emits nothing, and a change of winner is an update (between an
    /// informer's objects with different UIDs, a delete and an add). Nothing is decoded.
    #[must_use = "dropping a collection stops it"]
    pub fn join<'a, K: Key, V: Value>(
        self,
        members: impl IntoIterator<Item = &'a Store<K, V>>,
    ) -> Store<K, V> {
        let first = Box::new(|_: &K, holdings: &[(_, Entry<V>)]| Some(holdings[0].1.clone()));
        let members = self.cursors(members);
        let (absences, outside) = (Absences::new(), outside_all(&members));
        let outputs = SameKey::by_identity(&absences);
        let node = Combine::new(members, Table::new(self.name.clone(), outputs, first));
        self.start_except("join", node, absences, outside)
    }

    /// For each key, what `f` makes of the values that `members` hold under it: at least one, in
    /// member order. `None` leaves the key out.
    #[must_use = "dropping a collection stops it"]
    pub fn merge<'a, K: Key, V: Value, Out: Value + PartialEq>(
        self,
        members: impl IntoIterator<Item = &'a Store<K, V>>,
        f: impl Fn(&K, &[Arc<V>]) -> Option<Out> + Send + 'static,
    ) -> Store<K, Out> {
        let members = self.cursors(members);
        let (absences, outside) = (Absences::new(), outside_all(&members));
        let node = Combine::new(members, self.merging(&absences, f));
        self.start_except("merge", node, absences, outside)
    }

    /// Like [`merge`](Self::merge), of members that come and go: `store` picks one out of each value
    /// of `members`. Member order is the order of their keys there.
    ///
    /// The merge syncs once `members` and all that it then lists have. A later member counts from
    /// when it has synced, so to replace one without a gap, await the new one's sync first. A member
    /// that ends is logged, and its last values count until it is replaced or removed. If it
    /// ends before it has synced, it is not awaited and counts as empty.
    #[must_use = "dropping a collection stops it"]
    pub fn nested_merge<M: Key, L: Value, K: Key, V: Value, Out: Value + PartialEq>(
        self,
        members: &Store<M, L>,
        store: impl Fn(&L) -> Store<K, V> + Send + 'static,
        f: impl Fn(&K, &[Arc<V>]) -> Option<Out> + Send + 'static,
    ) -> Store<K, Out> {
        let absences = Absences::new();
        let node = Nested::new(self.intake(), members, Box::new(store), self.merging(&absences, f));
        self.start("nested_merge", node, absences)
    }

    /// An index as a collection: under each term, the values filed there. A group is updated when a
    /// member comes, goes or changes. Its versions share their other members, so a big one costs no more.
    #[must_use = "dropping a collection stops it"]
    pub fn group_by<K: Key, V: Value, I: Key>(
        self,
        input: &Store<K, V>,
        index: &Index<V, I>,
    ) -> Store<I, Group<K, V>> {
        let absences = Absences::new();
        let node = Grouping::new(Cursor::new(input, &self.intake()), index.clone(), &absences);
        self.start("group_by", node, absences)
    }

    pub(crate) fn within(self, graph: Arc<Scope>) -> Self {
        Self { at_work: graph.at_work.clone(), graph: Some(graph), ..self }
    }

    fn intake(&self) -> Intake {
        Intake { options: self.options.clone(), graph: self.graph.clone() }
    }

    fn merging<M: Ord + Clone, K: Key, V: Value, Out: Value + PartialEq>(
        &self,
        absences: &Absences<K>,
        f: impl Fn(&K, &[Arc<V>]) -> Option<Out> + Send + 'static,
    ) -> Table<M, K, V, Out> {
        let merge = move |key: &K, holdings: &[(M, Entry<V>)]| {
            let values = holdings.iter().map(|(_, entry)| entry.value());
            f(key, &SmallVec::<[_; 4]>::from_iter(values)).map(Entry::from)
        };
        Table::new(self.name.clone(), SameKey::by_value(absences), Box::new(merge))
    }

    fn derive<K: Key, V: Value, O: Outputs<K>, F>(
        &self,
        input: &Store<K, V>,
        outputs: O,
        f: F,
    ) -> Derive<K, V, O, F>
    where
        F: Fn(&Fetch, &K, &Entry<V>) -> O::Result + Send + 'static,
    {
        Derive::new(self.name.clone(), self.intake(), input, outputs, f)
    }

    fn cursors<'a, K: Key, V: Value>(
        &self,
        members: impl IntoIterator<Item = &'a Store<K, V>>,
    ) -> Vec<Cursor<K, V>> {
        members.into_iter().map(|member| Cursor::new(member, &self.intake())).collect()
    }

    fn start<K: Key, V: Value>(
        self,
        kind: &'static str,
        node: impl Node<Writers = Outlet<K, V>>,
        absences: Absences<K>,
    ) -> Store<K, V> {
        self.start_except(kind, node, absences, None)
    }

    /// For a collection whose lack of a key says nothing where `outside` holds.
    fn start_except<K: Key, V: Value>(
        self,
        kind: &'static str,
        node: impl Node<Writers = Outlet<K, V>>,
        absences: Absences<K>,
        outside: Option<Outside<K>>,
    ) -> Store<K, V> {
        let node = Running::new(node);
        let (writer, store) = self.outlet(&self.name, absences, outside);
        if let Some(registry) = &self.registry {
            registry.add_derived(kind, &store, &node, &self.at_work);
        }
        self.run(node, writer);
        store
    }

    fn outlet<K: Key, V: Value>(
        &self,
        name: &str,
        absences: Absences<K>,
        outside: Option<Outside<K>>,
    ) -> (Outlet<K, V>, Store<K, V>) {
        let (writer, store) = Store::new(name);
        absences.show_in(&writer, name);
        if let Some(outside) = outside {
            writer.limit_scope(move |key| outside(key));
        }
        match &self.graph {
            None => (Outlet::Direct(writer), store),
            Some(scope) => (Outlet::Staged(scope.add_feed(store.id(), writer, absences)), store),
        }
    }

    fn run<N: Node>(self, node: Running<N>, writers: N::Writers) {
        match self.graph {
            None => _ = tokio::spawn(task::run(self.name, node, writers, self.stop, self.at_work)),
            Some(scope) => scope.admit(Member::new(self.name, node, writers, self.stop)),
        }
    }
}

/// A member that watches a key can delete it, so only a departure takes such a key out of scope.
fn outside_all<K: Key, V: Value>(members: &[Cursor<K, V>]) -> Option<Outside<K>> {
    let tests: Vec<_> = members.iter().map(|it| it.store().scope()).collect::<Option<_>>()?;
    (!tests.is_empty()).then(|| Arc::new(move |key: &K| tests.iter().all(|test| test(key))) as _)
}

/// The one input of a singleton.
#[inline]
fn unit() -> Store<(), ()> {
    StaticValue::new("unit", Some(())).store()
}
