//! Protected metrics.

use kubeloop::{prelude::*, serve::Listener, webhook::SelfManaged};

use super::*;
use crate::{
    manager::{Running, any_port},
    support::{Env, eventually, shared_plane, unique},
};

#[tokio::test]
async fn only_a_token_that_may_get_the_path_is_served() {
    let env = Env::new().await;
    let token = async |name: &str| {
        let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", env.namespace);
        send(&env.client, "POST", &accounts, &json!({ "metadata": { "name": name } }))
            .await
            .unwrap();
        let issued =
            send(&env.client, "POST", &format!("{accounts}/{name}/token"), &json!({ "spec": {} }))
                .await;
        issued.unwrap()["status"]["token"].as_str().unwrap().to_owned()
    };
    let may_scrape = k8s_openapi::api::rbac::v1::PolicyRule {
        non_resource_urls: Some(vec!["/metrics".into()]),
        verbs: vec!["get".into()],
        ..Default::default()
    };
    let scraper = format!("system:serviceaccount:{}:scraper", env.namespace);
    shared_plane().add_user(&scraper, [may_scrape.into()]).await.unwrap();
    let permissions = [
        Permission::new("authentication.k8s.io", "tokenreviews", &["create"]),
        Permission::new("authorization.k8s.io", "subjectaccessreviews", &["create"]),
        Permission::new("", "secrets", &["get", "list", "watch", "create", "patch"])
            .namespace(&env.namespace),
    ];
    let kube = shared_plane().add_user(&unique("operator"), permissions).await.unwrap().client();

    let (listener, webhooks) =
        (Listener::bind(any_port()).unwrap(), Webhooks::builder("test", &env.namespace));
    let certificates = SelfManaged::new(kube.clone(), &webhooks.build().unwrap()).host("127.0.0.1");
    let (addr, certificates) = (listener.addr(), certificates.build().unwrap());
    let manager = Manager::builder("test", kube).build().unwrap();
    manager.serve_protected_metrics(listener, certificates.clone()).unwrap();
    let running = Running::new(&manager);
    eventually("a certificate", async || certificates.is_usable()).await;

    let ca = env
        .api::<Secret>()
        .get("test-webhook-tls")
        .await
        .unwrap()
        .data
        .unwrap()
        .remove("ca.crt")
        .unwrap();
    let pem = String::from_utf8(ca.0).unwrap();
    let base64 = String::from_iter(pem.lines().filter(|line| !line.starts_with('-')));
    let der: k8s_openapi::ByteString = serde_json::from_value(json!(base64)).unwrap();
    let mut config =
        kube_client::Config::new(format!("https://{addr}").parse::<http::Uri>().unwrap());
    config.root_cert = Some(vec![der.0]);
    let scraper = kube_client::Client::try_from(config).unwrap();
    for (token, code) in [
        (String::new(), 401),
        ("made-up".into(), 401),
        (token("other").await, 403),
        (token("scraper").await, 200),
    ] {
        let request =
            http::Request::get("/metrics").header("authorization", format!("Bearer {token}"));
        let response = scraper.send(request.body(Vec::new().into()).unwrap()).await.unwrap();
        assert_eq!(response.status(), code);
        let page = response.into_body().collect_bytes().await.unwrap();
        assert_eq!(
            String::from_utf8_lossy(&page).contains("rest_client_requests_total"),
            code == 200
        );
    }
    running.stop().await;
}
