use super::*;
use crate::{Pager, Paging};
use serde_json::json;

/// Pages through a server whose `n`th answer has the object and the token that `page(n)` gives.
/// Returns how that ended, the names, and the number of requests.
async fn run(page: fn(usize) -> (Option<usize>, Option<usize>)) -> (Paging, Vec<String>, usize) {
    let mut served = 0;
    let client = scripted(move |_| {
        let (name, token) = page(served);
        served += 1;
        let items = Vec::from_iter(name.map(|it| json!({"metadata": {"name": it.to_string()}})));
        let token = token.map(|it| it.to_string()).unwrap_or_default();
        let metadata = json!({"continue": token, "resourceVersion": served.to_string()});
        reply(200, &json!({"metadata": metadata, "items": items}).to_string())
    });
    let (query, mut pager) =
        (Query::new(config_maps()), Pager::new(ListOptions::default().limit(1)));
    let mut names = Vec::new();
    for requests in 1..10_000 {
        let mut list = query.list(&client, pager.options()).await.unwrap();
        while let Some(object) = list.next().await.unwrap() {
            names.push(object.summary().key().to_string());
        }
        match pager.advance(Ok(list)).unwrap() {
            Paging::More => {}
            Paging::Restart => names.clear(),
            end => return (end, names, requests),
        }
    }
    panic!("the list never ends");
}

#[tokio::test]
async fn a_long_list_with_some_empty_pages_is_complete_at_its_first_version() {
    let (end, names, _) = run(|n| ((n % 3 == 0).then_some(n), (n < 2999).then_some(n))).await;
    assert_eq!((end, names.len()), (Paging::Complete(Some("1".into())), 1000));
}

#[tokio::test]
async fn pages_that_lead_nowhere_get_one_more_try_and_then_end() {
    assert_eq!(run(|n| (Some(n), Some(n % 3))).await.2, 8, "tokens in a circle");
    assert_eq!(run(|n| (Some(n % 3), Some(n))).await.2, 8, "new tokens for the same objects");
    assert_eq!(run(|n| (None, Some(n))).await, (Paging::Endless, vec![], 2000));

    let (end, names, _) = run(|n| (Some(n), (n < 2).then_some(0))).await;
    assert_eq!((end, names), (Paging::Complete(Some("3".into())), vec!["2".into()]));
}
