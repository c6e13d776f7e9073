//! What a mutating webhook costs its server, beside parsing the same request as JSON.
//!
//! `pod.json` is one of the suite's Pods, as the API server returns it.

use std::{
    hint::black_box,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Container, Pod};
use kube_core::ObjectMeta;
use kubeloop_exporter::MetricsRegistry;
use kubeloop_harness::process;
use kubeloop_webhook::{Certificates, Hook, WebhookServer, Webhooks};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const ROUNDS: usize = 7;
const REVIEWS: u32 = 5000;
const MEMORY_STEPS: [u32; 3] = [10_000, 50_000, 100_000];

#[derive(kube_derive::Resource, Serialize, Deserialize)]
#[resource(inherit = Pod, crates(kube_core = "::kube_core"))]
struct SlimPod {
    metadata: ObjectMeta,
    spec: SlimSpec,
}

#[derive(Serialize, Deserialize)]
struct SlimSpec {
    containers: Vec<SlimContainer>,
}

#[derive(Serialize, Deserialize)]
struct SlimContainer {
    name: String,
    image: Option<String>,
}

/// Both hooks put a container first.
fn webhooks() -> Result<Webhooks> {
    let whole = Hook::mutator(async |mut pod: Pod, _| {
        let (name, image) = ("sidecar".into(), Some("sidecar:1".into()));
        let sidecar = Container { name, image, ..Container::default() };
        pod.spec.get_or_insert_default().containers.insert(0, sidecar);
        Ok(pod)
    });
    let slim = Hook::mutator(async |mut pod: SlimPod, _| {
        let (name, image) = ("sidecar".into(), Some("sidecar:1".into()));
        pod.spec.containers.insert(0, SlimContainer { name, image });
        Ok(pod)
    });
    let builder = Webhooks::builder("bench", "default");
    Ok(builder.hook(whole.path("/whole")).hook(slim.path("/slim")).build()?)
}

fn review(is_update: bool) -> Result<String> {
    let mut pod: Value = include_str!("pod.json").parse()?;
    if !is_update {
        pod["status"] = json!({});
        pod["metadata"]["managedFields"].as_array_mut().context("no managedFields")?.truncate(1);
    }
    let request = json!({
        "uid": "0df28fbd-5f5f-11e8-bc74-36e6bb280816",
        "kind": { "group": "", "version": "v1", "kind": "Pod" },
        "resource": { "group": "", "version": "v1", "resource": "pods" },
        "name": pod["metadata"]["name"],
        "namespace": pod["metadata"]["namespace"],
        "operation": if is_update { "UPDATE" } else { "CREATE" },
        "userInfo": { "username": "system:kube-controller-manager", "groups": ["system:authenticated"] },
        "object": pod,
        "oldObject": is_update.then_some(&pod),
        "dryRun": false,
    });
    let kind = "AdmissionReview";
    Ok(json!({ "apiVersion": "admission.k8s.io/v1", "kind": kind, "request": request }).to_string())
}

/// One connection that is kept alive, as the API server's are.
struct Caller(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Caller {
    fn connect(addr: SocketAddr, trusted: &rcgen::Certificate) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(trusted.der().clone())?;
        #[allow(deprecated, reason = "it is the server's too")]
        let provider = rustls::crypto::ring::default_provider().into();
        let config = ClientConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let tls =
            ClientConnection::new(Arc::new(config.with_no_client_auth()), "localhost".try_into()?)?;
        let stream = TcpStream::connect(addr)?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(StreamOwned::new(tls, stream))))
    }

    fn send(&mut self, path: &str, body: &str, times: u32) -> Result<()> {
        let length = body.len();
        let request = format!(
            "POST {path}?timeout=10s HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        for _ in 0..times {
            self.0.get_mut().write_all(request.as_bytes())?;
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                ensure!(self.0.read_line(&mut head)? > 0, "the server hung up");
            }
            let length =
                head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let mut answer = vec![0; length.context("the answer has no length")?];
            self.0.read_exact(&mut answer)?;
            ensure!(String::from_utf8(answer)?.contains("JSONPatch"), "the Pod was not patched");
        }
        Ok(())
    }
}

/// That of the runtime's one worker, on which the whole server runs.
fn server_cpu(runtime: &Runtime) -> Result<Duration> {
    runtime.block_on(runtime.spawn(async { process::thread_cpu() }))?
}

fn quartiles(mut times: Vec<Duration>) -> (f64, String) {
    times.sort();
    let [low, median, high] = [1, 2, 3].map(|it| times[ROUNDS * it / 4].as_secs_f64() * 1e6);
    (median, format!("{median:.0} µs ({low:.0}–{high:.0})"))
}

fn main() -> Result<()> {
    MetricsRegistry::global().install()?;
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let (chain, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    let certificates = Certificates::from_pem(chain.as_bytes(), key.as_bytes())?;
    let server = WebhookServer::bind(([127, 0, 0, 1], 0).into(), &webhooks()?, certificates)?;
    let mut caller = Caller::connect(server.addr(), &identity.cert)?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.spawn(server.run_until(std::future::pending()));

    let (create, update) = (review(false)?, review(true)?);
    let mut sent = 0;
    for step in MEMORY_STEPS {
        caller.send("/whole", &create, step - std::mem::replace(&mut sent, step))?;
        println!("Resident set after {step} reviews: {:.2} MB", process::rss()? as f64 / 1e6);
    }

    println!(
        "\n| Request | The mutator's type | Server's CPU | Parsing it | Ratio |\n|---|---|--:|--:|--:|"
    );
    for (name, body, type_name, path) in [
        ("Create", &create, "`Pod`", "/whole"),
        ("Create", &create, "Only names and images", "/slim"),
        ("Update", &update, "`Pod`", "/whole"),
    ] {
        let (mut serving, mut parsing) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let start = server_cpu(&runtime)?;
            caller.send(path, body, REVIEWS)?;
            serving.push((server_cpu(&runtime)? - start) / REVIEWS);

            let start = process::thread_cpu()?;
            for _ in 0..REVIEWS {
                black_box(serde_json::from_slice::<Value>(black_box(body.as_bytes()))?);
            }
            parsing.push((process::thread_cpu()? - start) / REVIEWS);
        }
        let [(serving, served), (parsing, parsed)] = [serving, parsing].map(quartiles);
        let (size, ratio) = (body.len() as f64 / 1e3, serving / parsing);
        println!("| {name}, {size:.1} kB | {type_name} | {served} | {parsed} | {ratio:.2} |");
    }
    Ok(())
}
