//! What every kind of collection must do. `kinds` runs it on each.

use std::{collections::BTreeSet, fs, num::NonZeroUsize, sync::mpsc};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop_collections::{Key, Registry, StaticSet, StaticValue, Value, collection};
use kubeloop_core::ObjectKey;
use kubeloop_store::{Ended, Event, Index, Notice, Store, SubscribeOptions, Subscription};

use crate::support::{Env, config_map, eventually, eventually_eq, within};

/// A collection under test, and the means to change what it holds.
pub(super) struct Rig<K, V> {
    pub(super) store: Store<K, V>,
    pub(super) backend: Backend,
    /// The key for a ConfigMap's key.
    pub(super) key: fn(ObjectKey) -> K,
    /// The text that was put in the ConfigMap.
    pub(super) text: fn(&V) -> String,
}

pub(super) enum Backend {
    Server(Env),
    /// Names are spread over the sets.
    Sets(Vec<StaticSet<ObjectKey, ConfigMap>>),
    Value(StaticValue<ConfigMap>),
    /// Each name is a file.
    Folder(tempfile::TempDir),
}

impl Backend {
    fn key(&self, name: &str) -> ObjectKey {
        match self {
            Self::Server(env) => ObjectKey::namespaced(&env.namespace, name),
            _ => ObjectKey::cluster(name),
        }
    }

    async fn set(&self, name: &str, text: Option<&str>) {
        match (self, text) {
            (Self::Server(env), Some(text)) => drop(env.put_config_map(name, text).await),
            (Self::Server(env), None) => {
                env.api::<ConfigMap>().delete(name, &Default::default()).await.unwrap();
            }
            (Self::Sets(sets), _) => {
                let set = &sets[name.bytes().map(usize::from).sum::<usize>() % sets.len()];
                match text {
                    Some(text) => set.insert(self.key(name), config_map(name, text)),
                    None => set.remove(self.key(name)),
                }
                tokio::task::yield_now().await;
            }
            (Self::Folder(folder), _) => {
                let (file, draft) =
                    (folder.path().join(format!("{name}.json")), folder.path().join(name));
                match text.map(|text| serde_json::to_vec(&config_map(name, text)).unwrap()) {
                    Some(json) => {
                        fs::write(&draft, json).and_then(|()| fs::rename(draft, file)).unwrap()
                    }
                    None => fs::remove_file(file).unwrap(),
                }
                tokio::task::yield_now().await;
            }
            (Self::Value(value), _) => value.set(text.map(|text| config_map(name, text))),
        }
    }
}

impl<K: Key, V: Value> Rig<K, V> {
    /// Runs every case. Each finds the collection empty and leaves it so.
    pub(super) async fn check(mut self) {
        self.store = self.store.with_note("cluster", "east");
        self.starts_synced_and_empty().await;
        self.reads_reflect_delivered_events().await;
        self.a_late_subscriber_gets_the_existing_state_unless_it_declines().await;
        self.each_change_can_be_a_batch_of_one().await;
        self.a_blocked_subscriber_is_unsynced_and_delays_nobody().await;
        self.can_be_indexed_derived_from_and_dumped().await;
        if !matches!(self.backend, Backend::Value(_)) {
            self.replacing_a_key_is_one_delete_and_one_add().await;
            self.subscribing_amid_creates_yields_each_add_once().await;
        }
        self.stops_with_its_last_handle().await;
    }

    async fn starts_synced_and_empty(&self) {
        within("the sync", self.store.synced()).await.unwrap();
        assert!(self.store.is_empty() && self.read("a").is_none());
        assert!(!self.store.name().is_empty());
        assert_eq!(self.store.subscribe().store().notes()["cluster"], "east");
        assert_eq!(self.next(&mut self.store.subscribe(), "a").await, "synced");
    }

    async fn reads_reflect_delivered_events(&self) {
        let mut notices = self.changes().await;
        for (text, expected) in
            [(Some("1"), "add 1"), (Some("2"), "update 1 2"), (None, "delete 2")]
        {
            self.backend.set("a", text).await;
            assert_eq!(self.next(&mut notices, "a").await, expected);
            assert_eq!(self.read("a").as_deref(), text);
            assert_eq!(self.store.keys(), Vec::from_iter(text.map(|_| self.key("a"))));
        }
    }

    async fn a_late_subscriber_gets_the_existing_state_unless_it_declines(&self) {
        self.settle("a", Some("1")).await;
        let (mut replayed, mut declined) = (self.store.subscribe(), self.changes().await);
        assert_eq!(self.next(&mut replayed, "a").await, "initial 1");
        assert_eq!(self.next(&mut replayed, "a").await, "synced");
        self.backend.set("a", None).await;
        assert_eq!(self.next(&mut replayed, "a").await, "delete 1");
        assert_eq!(self.next(&mut declined, "a").await, "delete 1");
    }

    async fn each_change_can_be_a_batch_of_one(&self) {
        let options = SubscribeOptions::default().batch_limit(NonZeroUsize::MIN);
        let mut batches = self.store.subscribe_with(options);
        for text in [Some("1"), Some("2"), None] {
            self.settle("a", text).await;
        }
        for expected in ["add 1", "update 1 2", "delete 2"] {
            let batch = batches.try_batch().unwrap().unwrap();
            assert_eq!(Vec::from_iter(batch.map(|(_, event)| self.describe(&event))), [expected]);
        }
    }

    async fn a_blocked_subscriber_is_unsynced_and_delays_nobody(&self) {
        self.settle("a", Some("1")).await;
        let (release, gate) = mpsc::channel::<()>();
        let blocked = self.store.subscribe().spawn_batched(move |_| {
            _ = tokio::task::block_in_place(|| gate.recv());
        });
        let (sender, received) = mpsc::channel();
        let other = self.store.subscribe().spawn_batched(move |batch| {
            batch.for_each(|(key, _)| sender.send(key).unwrap());
        });
        within("the other subscriber", other.synced()).await.unwrap();
        assert!(!blocked.is_synced() && self.store.is_synced());

        other.stop().await;
        self.settle("a", None).await;
        assert_eq!(Vec::from_iter(received), [self.key("a")], "it got events after its removal");
        drop(release);
        within("the released subscriber", blocked.synced()).await.unwrap();
        blocked.stop().await;
        assert_eq!(self.store.subscriptions(), 0);
    }

    async fn can_be_indexed_derived_from_and_dumped(&self) {
        self.settle("a", Some("1")).await;
        let (text, key, registry) = (self.text, self.key("a"), Registry::new());
        let index = Index::new("text", move |value: &V| [text(value)]);
        assert_eq!(self.store.lookup(&index, "1")[0].0, key);

        let mapped = collection("mapped").map(&self.store, move |_, _, value| Some(text(value)));
        let store = self.store.clone();
        let fetched = collection("fetched")
            .registry(&registry)
            .flat_singleton(move |cx| cx.lookup(&store, &index, "2").project(text));
        within("the fetch", fetched.synced()).await.unwrap();
        assert!(fetched.is_empty());
        self.backend.set("a", Some("2")).await;
        for derived in [&mapped, &fetched] {
            eventually_eq("the output", Some("2".to_owned().into()), async || derived.get(&key))
                .await;
        }

        let dump = registry.json();
        let listed = &dump["collections"][0];
        assert_eq!((&listed["id"], &listed["synced"]), (&self.store.id().into(), &true.into()));
        // A dump writes a string without Rust's quotes.
        assert_eq!(listed["keys"], serde_json::json!([format!("{key:?}").trim_matches('"')]));

        drop((mapped, fetched));
        eventually("the readers to leave", async || self.store.subscriptions() == 0).await;
        self.settle("a", None).await;
    }

    async fn replacing_a_key_is_one_delete_and_one_add(&self) {
        self.settle("a", Some("1")).await;
        let mut notices = self.changes().await;
        self.backend.set("a", None).await;
        self.backend.set("b", Some("1")).await;
        let mut events = Vec::new();
        for _ in 0..2 {
            let (key, event) = change(&mut notices).await;
            events.push((key, self.describe(&event)));
        }
        events.sort();
        assert_eq!(events, [(self.key("a"), "delete 1".into()), (self.key("b"), "add 1".into())]);
        self.backend.set("b", None).await;
        assert_eq!(self.next(&mut notices, "b").await, "delete 1");
    }

    async fn subscribing_amid_creates_yields_each_add_once(&self) {
        let names = Vec::from_iter((0..20).map(|n| format!("item-{n}")));
        let subscriptions = join_all(names.iter().map(async |name| {
            self.backend.set(name, Some("1")).await;
            self.store.subscribe()
        }))
        .await;
        eventually_eq("the size", 20, async || self.store.len()).await;
        for mut subscription in subscriptions {
            let events = Vec::from_iter(subscription.try_batch().unwrap().unwrap());
            assert!(events.iter().all(|(_, event)| matches!(event, Event::Add { .. })));
            let keys = BTreeSet::from_iter(events.iter().map(|(key, _)| key));
            assert_eq!((events.len(), keys.len()), (20, 20));
        }
        join_all(names.iter().map(|name| self.backend.set(name, None))).await;
        eventually_eq("the size", 0, async || self.store.len()).await;
    }

    async fn stops_with_its_last_handle(self) {
        let weak = self.store.downgrade();
        drop(self);
        assert_eq!(within("the stop", weak.ended()).await, Ended::Stopped);
    }

    fn key(&self, name: &str) -> K {
        (self.key)(self.backend.key(name))
    }

    fn read(&self, name: &str) -> Option<String> {
        self.store.get(&self.key(name)).map(|value| (self.text)(&value))
    }

    /// Makes a change, and waits until the collection has it.
    async fn settle(&self, name: &str, text: Option<&str>) {
        self.backend.set(name, text).await;
        eventually_eq(name, text.map(str::to_owned), async || self.read(name)).await;
    }

    /// A subscription without a replay, past its `Synced`.
    async fn changes(&self) -> Subscription<K, V> {
        let mut notices = self.store.subscribe_with(SubscribeOptions::default().replay(false));
        assert_eq!(self.next(&mut notices, "").await, "synced");
        notices
    }

    /// The next notice, which if it is a change must be to `name`.
    async fn next(&self, notices: &mut Subscription<K, V>, name: &str) -> String {
        match within("a notice", notices.next()).await {
            Some(Notice::Change(key, event)) => {
                assert_eq!(key, self.key(name));
                self.describe(&event)
            }
            Some(Notice::Synced) => "synced".into(),
            _ => panic!("the subscription ended"),
        }
    }

    fn describe(&self, event: &Event<V>) -> String {
        let text = self.text;
        match event {
            Event::Add { new, initial: true, .. } => format!("initial {}", text(new)),
            Event::Add { new, .. } => format!("add {}", text(new)),
            Event::Update { old, new, .. } => format!("update {} {}", text(old), text(new)),
            Event::Delete { old, .. } => format!("delete {}", text(old)),
        }
    }
}

async fn change<K: Key, V: Value>(notices: &mut Subscription<K, V>) -> (K, Event<V>) {
    match within("a change", notices.next()).await {
        Some(Notice::Change(key, event)) => (key, event),
        _ => panic!("the next notice is not a change"),
    }
}
