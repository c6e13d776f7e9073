//! A reconcile whose read of its own object disagrees with the watch.

use kubeloop::{cache::Config, informer::Scope};
use kubeloop_envtest::proxy::{Failure, Fault};

use super::*;

fn widgets(select: Select) -> Select {
    select.resource("widgets")
}

impl Operator {
    /// After a write of unknown outcome, a read of that key goes to the server.
    async fn make_uncertain(&self, client: &Client, name: &str) {
        let failure = Fault::fail(Failure::new(504));
        let _refusal = self.rig.proxy.inject(&widgets(Select::writes()), failure);
        let mut widget = Widget::sized(name, 1);
        widget.metadata.namespace = Some(self.rig.env.namespace.clone());
        client.create(&widget).await.unwrap_err();
    }

    /// Triggers the key through a ConfigMap, and waits until the server has answered one of `reads`.
    async fn trigger_a_read(&self, name: &str, reads: &Select) {
        self.rig.proxy.clear_requests();
        let owner = json!({
            "apiVersion": Widget::api_version(&()), "kind": "Widget",
            "name": name, "uid": "any", "controller": true,
        });
        let map: ConfigMap =
            object(json!({"metadata": {"name": name, "ownerReferences": [owner]}}));
        self.rig.env.api().create(&Default::default(), &map).await.unwrap();
        let is_answered =
            async || self.rig.proxy.requests(reads).iter().any(|it| it.status().is_some());
        eventually("the server's answer", is_answered).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_appears_while_a_reconcile_finds_it_absent_is_reconciled() {
    let operator = Operator::new().await;
    let manager = operator.rig.builder().build().unwrap();
    let client = manager.client();
    let running = operator.start_with(manager, |it| it.owns::<ConfigMap>(), async |_, _| Ok(()));
    operator.put("first", 1).await;
    operator.ran("first").await;

    operator.make_uncertain(&client, "a").await;
    let reads = widgets(Select::lists());
    let held = operator.rig.proxy.inject(&reads, Fault::hold_response());
    operator.trigger_a_read("a", &reads).await;

    // Events come in order, so that of `a` has come once `b` has run.
    operator.put("a", 1).await;
    operator.put("b", 1).await;
    assert_eq!(operator.ran("b").await, ["b"]);
    drop(held);
    operator.ran("a").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_was_unselected_only_in_a_gap_is_reconciled_again() {
    let operator = Operator::new().await;
    let selected = Config::new().scope(Scope::new().labels("!hidden".parse().unwrap()));
    let manager = operator.rig.builder().cache(|it| it.kind::<Widget>(selected)).build().unwrap();
    let client = manager.client();
    let declare = |it: ControllerBuilder<Widget>| {
        it.predicate(Predicate::generation_changed()).owns::<ConfigMap>()
    };
    let running = operator.start_with(manager, declare, async |_, _| Ok(()));
    operator.put("a", 1).await;
    operator.ran("a").await;

    let watches = widgets(Select::watches());
    let held = operator.rig.proxy.hold_events(&watches);
    operator.edit_widget("a", json!({"metadata": {"labels": {"hidden": "true"}}})).await;
    operator.make_uncertain(&client, "a").await;
    operator.trigger_a_read("a", &widgets(Select::lists())).await;
    operator.edit_widget("a", json!({"metadata": {"labels": {"hidden": null}}})).await;
    assert_eq!(operator.rig.proxy.force_relist(&watches), 1);
    drop(held);
    operator.ran("a").await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undecodable_object_is_reconciled_if_a_predicate_rejects_its_repair() {
    let operator = Operator::new().await;
    let running =
        operator.start(|it| it.predicate(Predicate::labels_changed()), async |_, _| Ok(()));
    operator.put("a", 1).await;
    operator.ran("a").await;
    operator.put("a", -1).await;
    operator.warning("a", "ReconcileFailed").await;

    operator.put("a", 2).await;
    operator.ran("a").await;
    running.stop().await;
}

#[tokio::test]
async fn a_deleted_or_undecodable_object_is_not_taken_for_one_that_the_selector_hides() {
    let (operator, (log, _guard)) = (Operator::new().await, Log::capture());
    let selected = Config::new().scope(Scope::new().fields("metadata.name!=x".parse().unwrap()));
    let manager = operator.rig.builder().cache(|it| it.kind::<Widget>(selected));
    let running = operator.start_with(manager.build().unwrap(), |it| it, async |_, _| Ok(()));
    operator.put("a", 1).await;
    operator.ran("a").await;

    operator.put("undecodable", -1).await;
    operator.warning("undecodable", "ReconcileFailed").await;
    operator.rig.env.api::<Widget>().delete("a", &Default::default()).await.unwrap();
    // Events come in order, and on this one thread so do the reads of their keys.
    operator.put("b", 1).await;
    operator.ran("b").await;
    assert_eq!(log.lines_with(&["no watch can see"]), 0);
    running.stop().await;
}
