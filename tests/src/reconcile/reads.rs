//! Reads that subscribe.

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube_core::DynamicObject;
use kubeloop::cache::{Config, NamespaceSet};
use kubeloop_envtest::proxy::{Fault, Request};

use super::*;

/// Writes what `read` finds into the Widget's status.
async fn note(widget: &Arc<Widget>, client: &Client, note: String) -> Result<(), Error> {
    let write = |it: &mut Widget| it.status.get_or_insert_default().note = Some(note.clone());
    client.modify_status(widget, write).await?;
    Ok(())
}

async fn skip_to_the_poll() {
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(60)).await;
    tokio::time::resume();
}

impl Operator {
    async fn take_away(&self, kind: &WidgetKind) {
        kind.uninstall(shared_plane()).await;
        let of_the_watch = Select::all().group(&kind.group).namespace(&self.rig.env.namespace);
        let is_refused = |it: &Request| it.status().is_some_and(|status| status == 404);
        let has_noticed = async || self.rig.proxy.requests(&of_the_watch).iter().any(is_refused);
        eventually("the watch to find its kind gone", has_noticed).await;
    }

    /// Applies a child of that kind for each Widget, and notes whether the kind is served.
    fn start_with_optional_child(&self, kind: &WidgetKind, namespace: Option<String>) -> Running {
        let kind = KindOf::<DynamicObject>::dynamic(kind.gvk());
        let watched = kind.clone();
        let declare = |it: ControllerBuilder<Widget>| {
            it.watch(watched).if_missing(IfMissing::Empty).managed()
        };
        self.start(declare, move |widget, client| {
            let metadata = json!({"name": widget.name_any(), "namespace": namespace});
            let child = object(json!({"metadata": metadata, "spec": {"size": 1}}));
            let child = kubeloop::reconcile::Child::of_kind(&kind, child);
            async move {
                let outcome = match client.children(&widget).apply(child).await {
                    Err(error) if error.client_error().is_some_and(|it| it.is_not_served()) => {
                        "not served"
                    }
                    applied => applied.map(|_| "applied")?,
                };
                note(&widget, &client, outcome.into()).await
            }
        })
    }

    async fn expect_note(&self, name: &str, note: &str) {
        let read = async || json!(self.widget(name).await)["status"]["note"].clone();
        eventually_eq("the note", note, read).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_wake_only_for_what_they_select_before_or_after() {
    let operator = Operator::new().await;
    let running = operator.start(
        |it| it.reads::<ConfigMap>(),
        async |widget, client| {
            let here = Selection::new().namespace(&widget.namespace().unwrap());
            let by_value =
                Index::new("value", |it: &ConfigMap| it.data.as_ref()?.get("value").cloned());
            let labelled = here.clone().labels(format!("for={}", widget.name_any()).parse()?);
            let mut found = client.list(&labelled).await?;
            // Also from another task.
            let (spawned, indexed) = (client.clone(), here.index(&by_value, widget.name_any()));
            found.extend(tokio::spawn(async move { spawned.list(&indexed).await }).await??);
            client.untracked().get::<ConfigMap>(&ObjectKey::of(&widget).sibling("ignored")).await?;
            note(&widget, &client, String::from_iter(found.iter().map(|it| it.name_any()))).await
        },
    );
    for name in ["a", "b"] {
        operator.put(name, 1).await;
        assert_eq!(operator.ran(name).await, [name]);
    }
    operator.rig.env.put_config_map("ignored", "").await;
    operator.rig.env.put_config_map("x", "a").await;
    assert_eq!(operator.ran("a").await, ["a"]);
    operator.rig.env.put_config_map("y", "").await;
    operator.edit_map("y", json!({"metadata": {"labels": {"for": "a"}}})).await;
    assert_eq!(operator.ran("a").await, ["a"]);
    operator.expect_note("a", "yx").await;

    operator.edit_map("y", json!({"metadata": {"labels": {"for": "b"}}})).await;
    operator.expect_note("a", "x").await;
    operator.expect_note("b", "y").await;
    operator.rig.env.api::<ConfigMap>().delete("x", &Default::default()).await.unwrap();
    operator.expect_note("a", "").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gap_wakes_only_the_key_whose_child_came_and_went_in_it() {
    let operator = Operator::new().await;
    let running = operator.start(|it| it.manages::<ConfigMap>(), one_map);
    operator.put("bystander", 1).await;
    operator.ran("bystander").await;
    // So that the watch has shown the child.
    operator.edit_map("bystander", json!({"metadata": {"labels": {"a": "b"}}})).await;
    operator.ran("bystander").await;

    let watches = Select::watches().resource("configmaps");
    let held = operator.rig.proxy.hold_events(&watches);
    operator.put("a", 1).await;
    operator.ran("a").await;
    operator.rig.env.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();
    operator.rig.proxy.force_relist(&watches);
    drop(held);
    operator.expect_map("a", Some("1")).await;
    assert_eq!(operator.ran("a").await, ["a"]);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_foreign_edit_just_before_its_own_write_is_not_missed() {
    let (operator, gate) = (Operator::new().await, Arc::new(tokio::sync::Semaphore::new(0)));
    let (started, mut has_started) = tokio::sync::mpsc::unbounded_channel();
    let waiting = gate.clone();
    let running = operator.start(std::convert::identity, move |widget, client| {
        let (gate, started) = (waiting.clone(), started.clone());
        async move {
            started.send(())?;
            drop(gate.acquire().await?);
            note(&widget, &client, widget.spec.size.to_string()).await
        }
    });
    operator.put("a", 1).await;
    within("the reconcile", has_started.recv()).await;
    operator.put("a", 2).await;
    gate.add_permits(1);
    operator.expect_note("a", "2").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn own_writes_wake_on_request_or_when_their_response_is_lost() {
    let step = async |widget: Arc<Widget>, client: Client| {
        let steps = widget.status.as_ref().and_then(|it| it.note.clone()).unwrap_or_default();
        // The error is passed over, so only the event can lead to the next step.
        _ = note(&widget, &client, "x".repeat((steps.len() + 1).min(3))).await;
        Ok(())
    };
    let operator = Operator::new().await;
    let running = operator.start(|it| it.trigger_on_own_writes(true), step);
    operator.put("a", 1).await;
    operator.expect_note("a", "xxx").await;
    running.stop().await;

    let running = operator.start(std::convert::identity, step);
    let _lost = operator.rig.proxy.inject(&Select::writes(), Fault::lose_response().times(2));
    operator.put("b", 1).await;
    operator.expect_note("b", "xxx").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_optional_kind_is_empty_and_wakes_its_readers_when_it_appears() {
    let (operator, optional) = (Operator::new().await, WidgetKind::fresh());
    let kind = KindOf::<DynamicObject>::dynamic(optional.gvk());
    let watched = kind.clone();
    let declare =
        |it: ControllerBuilder<Widget>| it.watch(watched).if_missing(IfMissing::Empty).read();
    let running = operator.start(declare, move |widget, client| {
        let objects = client.of(&kind);
        async move {
            let key = ObjectKey::of(&widget);
            let found = match widget.spec.size {
                1 => objects.get(&key).await?.iter().count(),
                _ => {
                    objects.list(&Selection::new().namespace(key.namespace().unwrap())).await?.len()
                }
            };
            note(&widget, &client, found.to_string()).await
        }
    });
    for (name, size) in [("a", 1), ("b", 2)] {
        operator.put(name, size).await;
        operator.expect_note(name, "0").await;
    }
    optional.install(shared_plane()).await;
    optional.put(&operator.rig.env, "a", 1).await;
    operator.expect_note("a", "1").await;
    operator.expect_note("b", "1").await;
    running.stop().await;
}

/// Until then nobody can say whether the kind has namespaces, or whether its watch sees the key.
#[tokio::test(flavor = "multi_thread")]
async fn a_read_that_still_finds_nothing_is_repeated_when_its_optional_kind_appears() {
    let (operator, optional) = (Operator::new().await, WidgetKind::fresh());
    let kind = KindOf::<DynamicObject>::dynamic(optional.gvk());
    let watched = kind.clone();
    let declare =
        |it: ControllerBuilder<Widget>| it.watch(watched).if_missing(IfMissing::Empty).read();
    let running = operator.start(declare, move |widget, client| {
        let objects = client.of(&kind);
        async move {
            if widget.spec.size == 1 {
                objects.get(&ObjectKey::of(&widget)).await?;
            } else {
                objects.list(&Selection::new().namespace(&widget.namespace().unwrap())).await?;
            }
            Ok(())
        }
    });
    for (name, size) in [("get", 1), ("list", 2)] {
        operator.put(name, size).await;
        operator.ran(name).await;
    }
    optional.install(shared_plane()).await;
    for name in ["get", "list"] {
        let has_run = async || operator.runs.lock().contains(&(name.into(), None));
        eventually(&format!("another {name}"), has_run).await;
    }
    running.stop().await;
}

/// The watch comes back for its own namespace, which says nothing to a reader of another.
#[tokio::test]
async fn a_read_outside_the_watch_is_still_polled_while_its_optional_kind_is_away() {
    let (operator, elsewhere) = (Operator::new().await, Env::new().await);
    let optional = WidgetKind::fresh();
    optional.install(shared_plane()).await;
    let kind = KindOf::<DynamicObject>::dynamic(optional.gvk());
    let (watched, key) = (kind.clone(), ObjectKey::new(Some(&*elsewhere.namespace), "x"));
    let declare =
        |it: ControllerBuilder<Widget>| it.watch(watched).if_missing(IfMissing::Empty).read();
    let running = operator.start(declare, move |widget, client| {
        let (objects, key) = (client.of(&kind), key.clone());
        async move {
            let found = objects.get(&key).await?.is_some();
            note(&widget, &client, found.to_string()).await
        }
    });
    operator.put("a", 1).await;
    operator.expect_note("a", "false").await;

    operator.take_away(&optional).await;
    operator.put("b", 1).await;
    operator.expect_note("b", "false").await;

    optional.install(shared_plane()).await;
    optional.put(&elsewhere, "x", 1).await;
    skip_to_the_poll().await;
    operator.expect_note("b", "true").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_of_an_optional_kind_is_applied_when_that_appears() {
    let (operator, optional) = (Operator::new().await, WidgetKind::fresh());
    let running = operator.start_with_optional_child(&optional, None);
    operator.put("a", 1).await;
    operator.expect_note("a", "not served").await;
    optional.install(shared_plane()).await;
    operator.expect_note("a", "applied").await;
    running.stop().await;
}

#[tokio::test]
async fn a_child_outside_the_watch_is_still_polled_while_its_optional_kind_is_away() {
    let (operator, elsewhere) = (Operator::new().await, Env::new().await);
    let optional = WidgetKind::fresh();
    optional.install(shared_plane()).await;
    let running = operator.start_with_optional_child(&optional, Some(elsewhere.namespace.clone()));
    operator.put("a", 1).await;
    operator.expect_note("a", "applied").await;

    operator.take_away(&optional).await;
    operator.put("b", 1).await;
    operator.expect_note("b", "not served").await;

    optional.install(shared_plane()).await;
    skip_to_the_poll().await;
    operator.expect_note("b", "applied").await;
    running.stop().await;
}

#[tokio::test]
async fn a_read_that_no_watch_sees_is_warned_of_once_and_repeated_within_a_minute() {
    let (operator, (log, _guard)) = (Operator::new().await, Log::capture());
    let running = operator.start(
        |it| it.manages::<ConfigMap>(),
        async |widget, client| {
            let key = ObjectKey::of(&widget);
            client.get::<ConfigMap>(&key).await?;
            client.untracked().get::<Namespace>(&ObjectKey::cluster("default")).await?;
            let found = client.get::<Secret>(&key).await?;
            note(&widget, &client, found.is_some().to_string()).await
        },
    );
    for name in ["a", "b"] {
        operator.put(name, 1).await;
        operator.ran(name).await;
    }
    operator.rig.create_secret("a").await;
    skip_to_the_poll().await;
    operator.expect_note("a", "true").await;
    let warnings = ["Secret", "ConfigMap", "Namespace"]
        .map(|it| log.lines_with(&[&format!(".reads::<{it}>()")]));
    assert_eq!(warnings, [1, 1, 0]);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_follows_an_object_whose_namespace_has_left_only_that_kinds_watch() {
    let operator = Operator::new().await;
    let namespace = &*operator.rig.env.namespace;
    let set = NamespaceSet::new([namespace]).unwrap();
    let own = Config::new().namespace_set(set.clone());
    let manager = operator.rig.builder().cache(|it| it.kind::<ConfigMap>(own)).build().unwrap();
    operator.rig.env.api().create(&Default::default(), &config_map("a", "old")).await.unwrap();
    let running = operator.start_with(
        manager,
        |it| it.reads::<ConfigMap>(),
        async |widget, client| {
            let map = client.get::<ConfigMap>(&ObjectKey::of(&widget)).await?;
            note(&widget, &client, json!(map.as_deref())["data"]["value"].as_str().unwrap().into())
                .await
        },
    );
    operator.put("a", 1).await;
    operator.ran("a").await;

    set.remove(namespace).await;
    operator.ran("a").await;
    set.insert(namespace).unwrap();
    operator.edit_map("a", json!({"data": {"value": "new"}})).await;
    operator.expect_note("a", "new").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn predicates_judge_events_and_hand_wired_kinds_are_tracked_too() {
    let operator = Operator::new().await;
    operator.put("a", 1).await;
    let declare = |it: ControllerBuilder<Widget>| {
        it.predicate(Predicate::object(|it: &Widget| it.spec.size > 5)).owns::<ConfigMap>()
    };
    let running = operator.start(declare, async |widget, client| {
        client.get::<ConfigMap>(&ObjectKey::of(&widget)).await?;
        Ok(())
    });
    assert_eq!(operator.ran("a").await, ["a"]);
    operator.put("a", 2).await;
    operator.put("b", 6).await;
    assert_eq!(operator.ran("b").await, ["b"]);
    operator.rig.env.put_config_map("a", "").await;
    assert_eq!(operator.ran("a").await, ["a"]);
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_no_longer_decodes_is_not_reconciled_and_gets_an_event() {
    let operator = Operator::new().await;
    operator.put("never", -1).await;
    let running = operator.start(|it| it.manages::<ConfigMap>(), one_map);
    operator.put("a", 1).await;
    operator.ran("a").await;
    operator.put("a", -1).await;
    for name in ["a", "never"] {
        let note = operator.warning(name, "ReconcileFailed").await;
        assert!(note.contains("spec.size"), "{note}");
    }
    operator.rig.env.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();
    operator.put("b", 1).await;
    assert_eq!(operator.ran("b").await, ["b"]);
    operator.put("a", 3).await;
    operator.expect_map("a", Some("3")).await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_does_not_decode_is_one_problem_on_the_debug_page() {
    let operator = Operator::new().await;
    operator.put("a", -1).await;
    let manager = operator.rig.builder().history_bytes(1 << 20).build().unwrap();
    let page = crate::manager::add_page(&manager);
    let running = operator.start_with(manager.clone(), std::convert::identity, one_map);
    let has_error =
        async || manager.inspect().controllers[0].keys.iter().any(|it| it.error.is_some());
    eventually("the key to fail", has_error).await;
    let html = crate::manager::get(page, "/").await.1;
    assert!(html.contains("1 thing needs attention") && html.contains("spec.size"), "{html}");
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failures_reach_the_object_unless_that_is_turned_off() {
    let fail = async |widget: Arc<Widget>, client: Client| {
        // Its own write, which differs each time, must not cut the backoff short.
        let attempt = client.context().unwrap().attempt();
        note(&widget, &client, attempt.to_string()).await?;
        match widget.name_any().as_str() {
            "terminal" => Err(Error::terminal("no such colour")),
            "passing" if attempt > 3 => Ok(()),
            "panics" => panic!("on purpose"),
            _ => Err("the database is down".into()),
        }
    };
    let (operator, silent) = (Operator::new().await, Operator::new().await);
    let running = operator.start(std::convert::identity, fail);
    let running_silently = silent.start(|it| it.failure_events(false), fail);
    silent.put("terminal", 1).await;
    for name in ["terminal", "passing", "recurring", "panics"] {
        operator.put(name, 1).await;
    }
    assert!(operator.warning("terminal", "ReconcileFailed").await.ends_with("no such colour"));
    assert_eq!(operator.warning("recurring", "ReconcileFailed").await, "the database is down");
    assert!(operator.warning("panics", "ReconcileFailed").await.contains("panicked"));
    operator.expect_note("terminal", "1").await;
    operator.expect_note("passing", "4").await;
    silent.ran("terminal").await;
    // A stop writes all that has been recorded.
    tokio::join!(running.stop(), running_silently.stop());
    assert_eq!((operator.events().await.len(), silent.events().await.len()), (3, 0));
}
