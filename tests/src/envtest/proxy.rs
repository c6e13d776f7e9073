use std::{process::Command, time::Duration};

use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, Client, ResourceExt, client::Body};
use kubeloop_envtest::proxy::{Cut, Failure, Fault, Proxy, Select, Verb};
use serde_json::Value;
use tokio::time::Instant;

use crate::support::{
    Env, Example, WidgetKind, config_map, eventually, eventually_eq, shared_plane, unique, within,
};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

struct Fixture {
    env: Env,
    proxy: Proxy,
    /// Goes through the proxy, and does not retry.
    client: Client,
}

impl Fixture {
    async fn new() -> Self {
        let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
        let mut config = proxy.config();
        config.default_retry = false;
        Self { env, proxy, client: Client::try_from(config).unwrap() }
    }

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.env.namespace)
    }

    async fn get(&self, accept: &str, query: &str) -> kube_client::Result<http::Response<Body>> {
        let uri = format!("/api/v1/namespaces/{}/configmaps?{query}", self.env.namespace);
        self.client
            .send(http::Request::get(uri).header("accept", accept).body(Body::empty()).unwrap())
            .await
    }

    async fn watch(&self, accept: &'static str, query: &str) -> Watch {
        let response = self.get(accept, &format!("watch=true&{query}")).await.unwrap();
        assert_eq!(
            (
                response.status().as_u16(),
                response.headers()["content-type"].as_bytes().starts_with(accept.as_bytes())
            ),
            (200, true)
        );
        Watch { accept, body: response.into_body(), buffer: Vec::new() }
    }

    /// A watch that has delivered one event and has no other coming.
    async fn idle_watch(&self, accept: &'static str) -> Watch {
        let from =
            self.env.put_config_map("a", &unique("before")).await.resource_version().unwrap();
        let mut watch = self.watch(accept, &format!("resourceVersion={from}")).await;
        self.env.put_config_map("a", "first").await;
        watch.expect("first").await;
        watch
    }
}

/// A raw watch, split into events independently of the proxy.
struct Watch {
    accept: &'static str,
    body: Body,
    buffer: Vec<u8>,
}

#[derive(Debug, PartialEq)]
enum Next {
    Event(Vec<u8>),
    Clean,
    Truncated,
    Broken,
}

impl Watch {
    async fn next(&mut self) -> Next {
        loop {
            let length = match self.accept {
                JSON => self.buffer.iter().position(|byte| *byte == b'\n').map(|at| at + 1),
                _ => {
                    self.buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize + 4)
                }
            };
            if let Some(length) = length.filter(|length| *length <= self.buffer.len()) {
                return Next::Event(self.buffer.drain(..length).collect());
            }
            match within("the watch", self.body.frame()).await {
                Some(Ok(frame)) => self.buffer.extend(frame.into_data().unwrap()),
                Some(Err(_)) => return Next::Broken,
                None if self.buffer.is_empty() => return Next::Clean,
                None => return Next::Truncated,
            }
        }
    }

    async fn expect(&mut self, text: &str) -> Vec<u8> {
        let next = self.next().await;
        let Next::Event(event) = next else { panic!("expected {text}, got {next:?}") };
        let shown = String::from_utf8_lossy(&event);
        assert!(shown.contains(text), "expected {text} in {shown}");
        event
    }

    async fn expect_nothing(&mut self) {
        let next = tokio::time::timeout(Duration::from_millis(300), self.next()).await;
        assert!(next.is_err(), "{next:?}");
    }
}

#[tokio::test]
async fn watches_end_in_the_chosen_way_in_both_encodings() {
    let fixture = Fixture::new().await;
    for accept in [JSON, PROTOBUF] {
        for (cut, end) in [
            (Cut::Clean, Next::Clean),
            (Cut::Abrupt, Next::Broken),
            (Cut::Truncated, Next::Truncated),
        ] {
            let mut watch = fixture.idle_watch(accept).await;
            assert_eq!(
                fixture.proxy.cut_watches(&Select::watches().resource("pods"), cut.clone()),
                0
            );
            assert_eq!(fixture.proxy.cut_watches(&Select::watches(), cut.clone()), 1);
            fixture.env.put_config_map("a", "too late").await;
            assert_eq!(watch.next().await, end);

            let _rule = fixture.proxy.inject(&Select::watches(), Fault::cut_after(1, cut));
            assert_eq!(fixture.idle_watch(accept).await.next().await, end);
        }
    }
}

#[tokio::test]
async fn an_injected_error_event_is_what_the_server_would_send() {
    let fixture = Fixture::new().await;
    let kind = WidgetKind::shared().await;
    // A new kind has no history from before it was installed.
    let uri = &format!("/apis/{}/v1/widgets?watch=true&resourceVersion=1", kind.group);
    for accept in [JSON, &format!("{PROTOBUF};as=PartialObjectMetadata;g=meta.k8s.io;v=v1")] {
        let read = async || {
            let request =
                http::Request::get(uri).header("accept", accept).body(Body::empty()).unwrap();
            within("the error", fixture.client.send(request).await.unwrap().into_body().collect())
                .await
                .unwrap()
                .to_bytes()
        };
        let real = read().await;
        let text = String::from_utf8_lossy(&real);
        let message = &text[text.find("too old").unwrap()..=text.find(')').unwrap()];

        let rule = fixture
            .proxy
            .inject(&Select::watches(), Fault::error_event(Failure::expired().message(message)));
        let injected = read().await;
        assert_eq!(rule.hits(), 1);
        match accept {
            JSON => assert_eq!(
                serde_json::from_slice::<Value>(&injected).unwrap(),
                serde_json::from_slice::<Value>(&real).unwrap()
            ),
            // Only the server fills the empty metadata with empty fields.
            _ => {
                let from_status = |bytes: &[u8]| {
                    bytes[bytes.windows(7).position(|w| w == b"Failure").unwrap()..].to_vec()
                };
                assert_eq!(from_status(&injected), from_status(&real));
            }
        }
    }
}

#[tokio::test]
async fn a_silenced_watch_stays_open_until_its_client_leaves() {
    let fixture = Fixture::new().await;
    let mut watch = fixture.idle_watch(JSON).await;
    fixture.proxy.cut_watches(&Select::watches(), Cut::Silent);
    fixture.env.put_config_map("a", "unheard").await;
    watch.expect_nothing().await;
    let open =
        async || (fixture.proxy.open_watches(&Select::all()), fixture.proxy.open_connections());
    assert_eq!(open().await, (1, 1));
    drop(watch);
    eventually_eq("watches and connections", (0, 0), open).await;
}

#[tokio::test]
async fn held_events_follow_in_order_and_delayed_ones_come_late() {
    let fixture = Fixture::new().await;
    for accept in [JSON, PROTOBUF] {
        let mut watch = fixture.idle_watch(accept).await;
        let hold = fixture.proxy.hold_events(&Select::watches());
        fixture.env.put_config_map("a", "second").await;
        fixture.env.put_config_map("a", "third").await;
        watch.expect_nothing().await;
        drop(hold);
        watch.expect("second").await;
        watch.expect("third").await;

        let (delay, start) = (Duration::from_millis(300), Instant::now());
        let _rule = fixture.proxy.delay_events(&Select::watches(), delay);
        fixture.env.put_config_map("a", "fourth").await;
        watch.expect("fourth").await;
        assert!(start.elapsed() >= delay);
    }
}

#[tokio::test]
async fn a_forced_relist_refuses_resumes_until_a_list() {
    let fixture = Fixture::new().await;
    let mut watch = fixture.idle_watch(JSON).await;
    assert_eq!(fixture.proxy.force_relist(&Select::watches()), 1);
    watch.expect(r#""code":410"#).await;
    assert_eq!(watch.next().await, Next::Clean);

    let from = fixture.env.put_config_map("a", "second").await.resource_version().unwrap();
    fixture.watch(JSON, &format!("resourceVersion={from}")).await.expect(r#""code":410"#).await;
    fixture.api().list(&Default::default()).await.unwrap();
    fixture.idle_watch(JSON).await;
}

#[tokio::test]
async fn rules_answer_selected_requests_a_number_of_times() {
    let fixture = Fixture::new().await;
    let Fixture { proxy, .. } = &fixture;
    let teapot = http::Response::builder()
        .status(418)
        .header("x-why", "tea")
        .body("short\nand stout")
        .unwrap();
    let first = proxy.inject(&Select::lists(), Fault::respond(teapot).times(1));
    let second = proxy.inject(&Select::lists(), Fault::fail(Failure::too_large_resource_version()));
    assert!(fixture.api().get_opt("a").await.unwrap().is_none());

    let response = fixture.get(JSON, "").await.unwrap();
    assert_eq!(response.headers()["x-why"], "tea");
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "short\nand stout");
    let Err(kube_client::Error::Api(status)) = fixture.api().list(&Default::default()).await else {
        panic!()
    };
    assert_eq!(status.details.unwrap().causes[0].reason, "ResourceVersionTooLarge");
    assert_eq!((first.hits(), second.hits()), (1, 1));
    drop(second);
    fixture.get(JSON, "labelSelector=a%3Db").await.unwrap();

    let requests = proxy.requests(&Select::all());
    let seen: Vec<_> = requests
        .iter()
        .map(|request| (request.verb(), request.status().unwrap().as_u16()))
        .collect();
    assert_eq!(seen, [(Verb::Get, 404), (Verb::List, 418), (Verb::List, 504), (Verb::List, 200)]);
    assert_eq!(requests[3].query("labelSelector").unwrap(), "a=b");
}

#[tokio::test]
async fn the_proxys_client_retries_as_a_users_would() {
    let Fixture { proxy, .. } = Fixture::new().await;
    let rule = proxy.inject(&Select::all(), Fault::fail(Failure::new(429)).times(2));
    proxy.client().apiserver_version().await.unwrap();
    assert_eq!((rule.hits(), proxy.requests(&Select::all()).len()), (2, 3));
}

#[tokio::test]
async fn a_write_happens_if_only_its_response_is_lost_or_held() {
    let fixture = Fixture::new().await;
    let create =
        async |name| fixture.api().create(&Default::default(), &config_map(name, "")).await;
    let exists = async |name| fixture.env.api::<ConfigMap>().get_opt(name).await.unwrap().is_some();
    for (name, fault, happens) in
        [("a", Fault::disconnect(), false), ("b", Fault::lose_response(), true)]
    {
        let _rule = fixture.proxy.inject(&Select::writes(), fault);
        assert!(create(name).await.is_err());
        assert_eq!(exists(name).await, happens);
    }

    let rule = fixture.proxy.inject(&Select::writes(), Fault::hold_response());
    let mut held = std::pin::pin!(create("c"));
    tokio::select! {
        outcome = &mut held => panic!("answered early: {outcome:?}"),
        () = eventually("the write", async || exists("c").await) => drop(rule),
    }
    within("the answer", held).await.unwrap();
}

#[tokio::test]
async fn requests_can_be_delayed_or_never_answered() {
    let fixture = Fixture::new().await;
    let delay = Duration::from_millis(200);
    for fault in [Fault::delay_request(delay), Fault::delay_response(delay)] {
        let (_rule, start) = (fixture.proxy.inject(&Select::all(), fault), Instant::now());
        fixture.get(JSON, "").await.unwrap();
        assert!(start.elapsed() >= delay);
    }
    let _rule = fixture.proxy.inject(&Select::all(), Fault::silence());
    assert!(tokio::time::timeout(delay, fixture.get(JSON, "")).await.is_err());
}

#[tokio::test]
async fn a_list_can_be_cut_short() {
    let fixture = Fixture::new().await;
    let _rule = fixture.proxy.inject(&Select::lists(), Fault::cut_after(0, Cut::Truncated));
    let body = fixture.get(JSON, "").await.unwrap().into_body().collect().await.unwrap().to_bytes();
    assert!(body.starts_with(b"{") && serde_json::from_slice::<Value>(&body).unwrap_err().is_eof());
}

#[tokio::test]
async fn refusing_closes_open_connections_and_the_port() {
    let fixture = Fixture::new().await;
    let mut watch = fixture.idle_watch(JSON).await;
    fixture.proxy.refuse_connections().await.unwrap();
    assert_eq!(
        (fixture.proxy.open_connections(), fixture.proxy.open_watches(&Select::all())),
        (0, 0)
    );
    assert_eq!(watch.next().await, Next::Broken);
    let address = fixture.proxy.config().cluster_url.authority().unwrap().to_string();
    let refused = |error: std::io::Error| error.kind() == std::io::ErrorKind::ConnectionRefused;
    eventually("a refusal", async || {
        tokio::net::TcpStream::connect(&address).await.is_err_and(refused)
    })
    .await;

    fixture.proxy.accept_connections().await.unwrap();
    fixture.idle_watch(JSON).await;
}

#[tokio::test]
async fn a_child_process_acts_as_the_proxys_user() {
    let plane = shared_plane();
    let user = plane.add_user(&unique("user"), []).await.unwrap();
    let (proxy, cache) = (user.proxy().unwrap(), tempfile::tempdir().unwrap());
    let mut command = Command::new(plane.kubectl().unwrap());
    command
        .args(["auth", "whoami", "-o=jsonpath={.status.userInfo}", "--cache-dir"])
        .arg(cache.path());
    let mut kubectl = Example::spawn("kubectl", command.env("KUBECONFIG", proxy.kubeconfig()));
    assert_eq!(kubectl.next().await["username"], user.name());
    assert_eq!(proxy.requests(&Select::writes().resource("selfsubjectreviews")).len(), 1);
}
