use std::{convert::Infallible, sync::Arc};

use futures::future::join_all;
use kube_client::client::Body;

use super::*;

/// With a server that takes 1 s to answer, and the number of its requests. The tokens `reader` and
/// `other` are real, and only the first may read. Asking about `broken` fails.
fn access() -> (Access, Arc<Mutex<usize>>) {
    let requests = Arc::new(Mutex::new(0));
    let count = requests.clone();
    let server = tower::service_fn(move |request: Request<Body>| {
        *count.lock() += 1;
        async move {
            let body = request.into_body().collect_bytes().await.unwrap();
            let spec = serde_json::from_slice::<Value>(&body).unwrap()["spec"].take();
            if spec["token"] == "broken" {
                return Ok(http::Response::builder().status(503).body(Body::empty()).unwrap());
            }
            sleep(Duration::from_secs(1)).await;
            let status = json!({
                "authenticated": spec["token"] == "reader" || spec["token"] == "other",
                "user": { "username": spec["token"] },
                "allowed": spec["user"] == "reader",
            });
            let answer = json!({ "status": status }).to_string().into_bytes();
            Ok::<_, Infallible>(http::Response::new(Body::from(answer)))
        }
    });
    (Access::new(Client::new(server, "default"), "/metrics"), requests)
}

async fn code(access: &Access, authorization: &str) -> u16 {
    let headers = HeaderMap::from_iter([(header::AUTHORIZATION, authorization.parse().unwrap())]);
    access.check(&headers).await.map_or(200, |refusal| refusal.status().as_u16())
}

#[tokio::test(start_paused = true)]
async fn each_verdict_has_its_status_and_is_remembered_for_its_time() {
    let (access, requests) = access();
    for (authorization, expected, asked) in [
        ("", 401, 0),
        ("Basic reader", 401, 0),
        ("Bearer reader", 200, 2),
        ("bearer reader", 200, 0),
        ("Bearer other", 403, 2),
        ("Bearer other", 403, 0),
        ("Bearer made-up", 401, 1),
        ("Bearer made-up", 401, 0),
        ("Bearer broken", 500, 5),
        ("Bearer broken", 500, 5),
    ] {
        assert_eq!(code(&access, authorization).await, expected, "{authorization}");
        assert_eq!(std::mem::take(&mut *requests.lock()), asked, "{authorization}");
    }
    sleep(REFUSED_FOR).await;
    assert_eq!((code(&access, "Bearer reader").await, *requests.lock()), (200, 0));
    assert_eq!((code(&access, "Bearer other").await, *requests.lock()), (403, 2));
    sleep(REFUSED_FOR).await;
    assert_eq!((code(&access, "Bearer reader").await, *requests.lock()), (200, 4));
}

#[tokio::test(start_paused = true)]
async fn made_up_tokens_are_bounded_and_do_not_keep_a_scraper_out() {
    let (access, requests) = access();
    assert_eq!(code(&access, "Bearer reader").await, 200);
    let tokens = Vec::from_iter((0..100).map(|n| format!("Bearer {n}")));
    let codes = join_all(tokens.iter().map(|token| code(&access, token))).await;
    assert_eq!(codes.iter().filter(|&&code| code == 429).count(), 100 - MAX_IN_FLIGHT);

    for n in 0..3 * MAX_REMEMBERED {
        access.remember(Sha256::digest(n.to_le_bytes()).into(), Verdict::Unknown);
        assert!(access.remembered.lock().len() <= MAX_REMEMBERED);
    }
    assert_eq!((code(&access, "Bearer reader").await, *requests.lock()), (200, 2 + MAX_IN_FLIGHT));
}
