//! The work that the usual reads and edits take, by counts.

use std::pin::pin;

use futures::{FutureExt, poll};
use kubeloop_informer::Settings;
use tokio::task::coop::unconstrained;

use super::*;

/// The outcome of a call that has nothing to wait for, and how often it allocated.
fn counted<R>(call: impl Future<Output = Result<R, Error>>) -> (R, u64) {
    let mut outcome = None;
    let counts = allocation_counter::measure(|| outcome = unconstrained(call).now_or_never());
    (outcome.unwrap().unwrap(), counts.count_total)
}

fn big(name: &str) -> Value {
    let mut object = object(name, 10);
    object["data"] = (0..100).map(|number| (format!("key{number}"), "value")).collect();
    object
}

#[tokio::test(start_paused = true)]
async fn a_repeated_get_decodes_nothing_and_hardly_allocates() {
    let server = Server::default();
    let objects = Vec::from_iter((0..50).map(|number| big(&format!("n{number}"))));
    let settings = Settings::default().decoded_budget(1);
    let (client, informer) =
        server.holding(&objects, Scope::new(), settings, server.client()).await;
    let key = key("n7");
    let (first, cold) = counted(client.get::<ConfigMap>(&key));
    let (again, hot) = counted(client.get::<ConfigMap>(&key));
    assert!(Arc::ptr_eq(&first.unwrap(), &again.unwrap()));
    let (_, primary) = counted(client.get_from(&informer, &key));
    assert!(cold > 200 && hot <= 10 && primary <= 6, "{cold}, {hot}, {primary}");
    let size = size_of_val(&client.get::<ConfigMap>(&key));
    assert!(size < 2048, "{size}");
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_changes_nothing_costs_little_more_than_a_clone() {
    let server = Server::default();
    let (client, _informer) = server.watched(server.client()).await;
    touch(&client, "b").await.unwrap_err();
    let object = Arc::new(serde_json::from_value::<ConfigMap>(big("a")).unwrap());
    let (_, clone) = counted(async { Ok((*object).clone()) });
    let (written, edit) = counted(client.modify(&object, |_| ()));
    assert!(written.was_skipped() && edit < clone + 30, "{clone}, {edit}");
}

#[tokio::test(start_paused = true)]
async fn big_lists_and_long_runs_of_gets_yield() {
    async fn yields(work: impl Future) -> usize {
        let (mut work, mut yields) = (pin!(work), 0);
        while poll!(&mut work).is_pending() {
            yields += 1;
            tokio::task::yield_now().await;
        }
        yields
    }
    let server = Server::default();
    let objects = Vec::from_iter((0..3000).map(|number| object(&format!("n{number}"), 10)));
    let (client, _informer) =
        server.holding(&objects, Scope::new(), Settings::default(), server.client()).await;
    let (all, key) = (Selection::<ConfigMap>::new(), key("n1"));
    server.answer_list(10, &objects);
    for client in [client.clone(), client.live()] {
        let list = async { assert_eq!(client.list(&all).await.unwrap().len(), 3000) };
        assert!(yields(list).await >= 20);
    }
    let gets = async {
        for _ in 0..3000 {
            client.get::<ConfigMap>(&key).await.unwrap();
        }
    };
    assert!(yields(gets).await >= 20);
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_decoded_within_the_limit_that_was_set() {
    let server = Server::default();
    let get = async |limit| {
        server.answer(200, big("a"));
        let client = server.client().max_decoded_bytes(limit).build().unwrap();
        client.get::<ConfigMap>(&key("a")).await
    };
    assert!(matches!(get(5000).await, Err(Error::Decode { .. })));
    assert!(get(50_000).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn that_limit_also_holds_for_subresources_and_causes() {
    let (server, key) = (Server::default(), key("a"));
    let get = async |limit, code, answer| {
        server.answer(code, answer);
        let client = server.client().max_decoded_bytes(limit).build().unwrap();
        client.subresource::<ConfigMap>("details").get::<Value>(&key).await
    };
    assert!(matches!(get(5000, 200, big("a")).await, Err(Error::Decode { .. })));
    assert_eq!(get(50_000, 200, big("a")).await.unwrap(), Some(big("a")));

    let refusal = json!({ "status": "Failure", "details": { "causes": vec![json!({}); 3000] } });
    for (limit, kept) in [(5000, 1000), (256 << 20, 2000)] {
        let error = get(limit, 422, refusal.clone()).await.unwrap_err();
        assert_eq!(error.status().unwrap().details.as_ref().unwrap().causes.len(), kept);
    }
}
