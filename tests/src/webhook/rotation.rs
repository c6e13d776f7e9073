//! Two replicas behind a Service, under steady writes, while they and their certificates are replaced.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use kubeloop::{
    manager::{CancellationToken, Manager},
    operator::ServeExt,
    webhook::{Certificates, Conversion, Hook, SelfManaged, WebhookServer},
};
use kubeloop_envtest::{Port, User, proxy::Select};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::{
    manager::{Running, any_port, get},
    support::{Log, eventually, own_plane, within},
};

const SECRET: &str = "test-webhook-tls";
const MUTATORS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/test.default";
/// Stands for a minute or an hour. A loaded machine must do a few requests in this time.
const DELAY: Duration = Duration::from_secs(4);

macro_rules! version {
    ($module:ident, $version:literal, $field:ident) => {
        mod $module {
            #[derive(
                kube_derive::CustomResource,
                Clone,
                Debug,
                serde::Serialize,
                serde::Deserialize,
                schemars::JsonSchema,
            )]
            #[kube(group = "example.com", version = $version, kind = "Tank", namespaced)]
            #[kube(crates(kube_core = "::kube_core"))]
            pub(crate) struct TankSpec {
                pub(crate) $field: u32,
            }
        }
    };
}

version!(v1, "v1", litres);
version!(v2, "v2", millilitres);

fn tanks(version: &str) -> String {
    format!("/apis/example.com/{version}/namespaces/default/tanks")
}

fn webhooks(namespace: &str, addr: SocketAddr) -> Webhooks {
    let conversion = Conversion::hub().spoke(
        |it: v1::Tank, _| {
            Ok(v2::Tank::new("", v2::TankSpec { millilitres: it.spec.litres * 1000 }))
        },
        |it, _| Ok(v1::Tank::new("", v1::TankSpec { litres: it.spec.millilitres / 1000 })),
    );
    let fill = Hook::mutator(async |mut tank: v2::Tank, _| {
        tank.spec.millilitres = tank.spec.millilitres.max(5000);
        Ok(tank)
    });
    let builder = Webhooks::builder("test", namespace)
        .url(&*format!("https://{addr}"))
        .conversion(conversion);
    builder.hook(fill).hook(Hook::validator(async |_: v2::Tank, _| Ok(()))).build().unwrap()
}

/// One write that needs a conversion and both hooks.
async fn write(client: &kube_client::Client) -> Result<(), String> {
    let tank = json!({ "apiVersion": "example.com/v1", "kind": "Tank", "metadata": { "generateName": "a-" }, "spec": { "litres": 1 } });
    let stored =
        send(client, "POST", &tanks("v1"), &tank).await.map_err(|error| error.to_string())?;
    (stored["spec"]["litres"] == 5).then_some(()).ok_or("it was not mutated".into())
}

/// Sends each connection to the next of its endpoints.
#[derive(Clone, Default)]
struct Service(Arc<Mutex<Vec<SocketAddr>>>);

impl Service {
    async fn run(self, listener: TcpListener) {
        for turn in 0.. {
            let (mut caller, _) = listener.accept().await.unwrap();
            let endpoints = self.0.lock().clone();
            let Some(&endpoint) = endpoints.get(turn % endpoints.len().max(1)) else { continue };
            tokio::spawn(async move {
                let mut replica = TcpStream::connect(endpoint).await?;
                caller.set_nodelay(true).and(replica.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut caller, &mut replica).await
            });
        }
    }
}

struct Replica {
    manager: Manager,
    running: Running,
    addr: SocketAddr,
}

impl Replica {
    async fn start(user: &User, webhooks: &Webhooks, service: &Service) -> Self {
        let manager =
            Manager::builder("test", user.client()).probe_addr(any_port()).build().unwrap();
        let certificates = SelfManaged::new(user.client(), webhooks).rotation_delays(DELAY, DELAY);
        let server =
            WebhookServer::bind(any_port(), webhooks, certificates.build().unwrap()).unwrap();
        let addr = server.addr();
        manager.serve_webhooks(server.drain(DELAY / 2)).unwrap();
        let running = Running::new(&manager);
        eventually("readiness", async || get(manager.probe_addr(), "/readyz").await.0 == 200).await;
        service.0.lock().push(addr);
        Self { manager, running, addr }
    }

    /// The Service learns of the stop only after it has begun.
    async fn stop(self, service: &Service, writes: &AtomicUsize) {
        self.manager.shut_down();
        let next = writes.load(Relaxed) + 1;
        eventually("a write during the stop", async || writes.load(Relaxed) >= next).await;
        service.0.lock().retain(|&addr| addr != self.addr);
        self.running.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_write_fails_during_rolling_restarts_a_new_leaf_and_a_new_ca() {
    let plane = own_plane().start().await.unwrap();
    let (client, service, listener) =
        (plane.client(), Service::default(), TcpListener::bind(any_port()).await.unwrap());
    let (secrets, webhooks) = (
        Api::namespaced(client.clone(), "default"),
        webhooks("default", listener.local_addr().unwrap()),
    );
    tokio::spawn(service.clone().run(listener));
    let user = plane
        .add_user("test", certificate_permissions(SECRET, "test.default", "tanks.example.com"))
        .await
        .unwrap();
    install_all(&client, &webhooks).await;
    let start = || Replica::start(&user, &webhooks, &service);
    // They race to fill the Secret.
    let mut replicas = join_all([start(), start()]).await;
    // The two configurations come into force one by one.
    eventually("the webhooks", async || {
        join_all((0..20).map(|_| write(&client))).await.iter().all(Result::is_ok)
    })
    .await;

    let (writes, done) = (AtomicUsize::new(0), CancellationToken::new());
    let writer = async || {
        while !done.is_cancelled() {
            write(&client).await.unwrap();
            writes.fetch_add(1, Relaxed);
        }
    };
    let changes = async {
        // Restarts also make the API server shake hands again, and so check each certificate.
        let mut roll_until = async |what: &str, is_done: &dyn Fn(&str, &str) -> bool| {
            within(what, async {
                loop {
                    replicas.push(start().await);
                    replicas.remove(0).stop(&service, &writes).await;
                    let (ca, leaf) = (
                        entry(&secrets, SECRET, "ca.crt").await,
                        entry(&secrets, SECRET, "tls.crt").await,
                    );
                    if is_done(&ca, &leaf) {
                        return ca;
                    }
                    // A new replica starts its own wait, so one has to last for the whole of it.
                    let next = writes.load(Relaxed) + 100;
                    eventually("more writes", async || writes.load(Relaxed) >= next).await;
                    tokio::time::sleep(DELAY / 2).await;
                }
            })
            .await
        };
        let first = entry(&secrets, SECRET, "ca.crt").await;
        blank(&secrets, SECRET, "tls.crt").await;
        eventually("a new leaf", async || !entry(&secrets, SECRET, "tls.crt").await.is_empty())
            .await;
        roll_until("a restart under the same CA", &|ca, _| ca == first).await;
        blank(&secrets, SECRET, "ca.key").await;
        let second = roll_until("a new CA", &|ca, _| !ca.contains(&first)).await;
        secrets.delete(SECRET, &Default::default()).await.unwrap();
        eventually("the Secret", async || !entry(&secrets, SECRET, "ca.crt").await.is_empty())
            .await;
        roll_until("a third CA", &|ca, _| !ca.contains(&second)).await;
        done.cancel();
    };
    tokio::join!(changes, writer(), writer());

    let bundle = async || {
        read(&client, MUTATORS).await.unwrap()["webhooks"][0]["clientConfig"]["caBundle"].take()
    };
    install_all(&client, &webhooks).await;
    assert!(bundle().await.is_string(), "an installer's next apply leaves the bundle");
    let wipe = json!([{ "op": "remove", "path": "/webhooks/0/clientConfig/caBundle" }]);
    send(&client, "PATCH", MUTATORS, &wipe).await.unwrap();
    eventually("the repair", async || bundle().await.is_string() && write(&client).await.is_ok())
        .await;
    for replica in replicas {
        replica.running.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_objects_are_converted_for_a_crd_that_envtest_installed() {
    let plane = own_plane().start().await.unwrap();
    // The URL is replaced.
    let (client, webhooks) = (plane.client(), webhooks("default", ([127, 0, 0, 1], 1).into()));
    let certificates = Certificates::from_folder(plane.serving_certificate().unwrap().folder());
    let server = WebhookServer::bind(any_port(), &webhooks, certificates).unwrap();
    let setup = plane.webhooks(server.addr()).crds(webhooks.crds());
    tokio::spawn(server.run_until(std::future::pending()));
    let _installed =
        setup.configurations(webhooks.mutating_configuration()).install().await.unwrap();

    stream::iter(0..2000).for_each_concurrent(32, async |_| write(&client).await.unwrap()).await;
    for (version, spec) in [("v1", json!({ "litres": 5 })), ("v2", json!({ "millilitres": 5000 }))]
    {
        let list = read(&client, &tanks(version)).await.unwrap();
        assert_eq!(
            list["items"].as_array().unwrap().iter().filter(|it| it["spec"] == spec).count(),
            2000
        );
    }
}

#[tokio::test]
async fn of_two_installations_only_the_one_that_a_crd_leads_to_injects_its_bundle() {
    const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tanks.example.com";
    let (plane, (log, _guard)) = (own_plane().start().await.unwrap(), Log::capture());
    let (client, mut running) = (plane.client(), Vec::new());
    let bundle = async |path: &str, place: &str| {
        read(&client, path)
            .await
            .unwrap()
            .pointer(&format!("{place}/clientConfig/caBundle"))
            .cloned()
    };
    let has_bundle_of = async |namespace: &str| {
        let own = bundle(&MUTATORS.replace("default", namespace), "/webhooks/0").await;
        own.is_some() && own == bundle(CRD, "/spec/conversion/webhook").await
    };
    for namespace in ["default", "kube-public"] {
        let port = Port::reserve().unwrap();
        let webhooks = webhooks(namespace, port.addr());
        install_all(&client, &webhooks).await;
        let proxy = plane.proxy().unwrap();
        let certificates = SelfManaged::new(proxy.client(), &webhooks).build().unwrap();
        tokio::spawn(async move { certificates.keep_current().await });
        eventually("its bundle", async || has_bundle_of(namespace).await).await;
        running.push((proxy, port));
    }
    let warnings = || log.lines_with(&["tanks.example.com", "another Service or URL"]);
    eventually("the first to give way", async || warnings() == 1).await;

    // The first sees these changes too, and has nothing to put back.
    let injections = Select::writes().resource("customresourcedefinitions");
    let before = running[0].0.requests(&injections).len();
    for _ in 0..3 {
        let removal =
            json!([{ "op": "remove", "path": "/spec/conversion/webhook/clientConfig/caBundle" }]);
        send(&client, "PATCH", CRD, &removal).await.unwrap();
        eventually("the second's bundle", async || has_bundle_of("kube-public").await).await;
    }
    assert_eq!((running[0].0.requests(&injections).len(), warnings()), (before, 1));
}
