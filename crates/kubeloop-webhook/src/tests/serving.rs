use std::{future::pending, io, net::SocketAddr, sync::Arc};

use kubeloop_exporter::MetricsRegistry;
use parking_lot::Mutex;
use rcgen::{CertifiedKey, KeyPair};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::Notify,
    task::JoinHandle,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::sync::CancellationToken;

use super::*;

const PATH: &str = "/mutate-example-com-v2-disk";
const SECRET: &str = "hunter2";

struct Rig {
    addr: SocketAddr,
    identity: CertifiedKey<KeyPair>,
    readiness: Box<dyn Fn() -> Result<(), crate::BoxError>>,
    stop: CancellationToken,
    run: JoinHandle<Result<(), Error>>,
    /// Notified when a handler begins to hang, and when it is dropped.
    hanging: Arc<Notify>,
}

fn identity() -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed(["localhost".into()]).unwrap()
}

impl Rig {
    /// The zone says what its mutator does.
    fn start(adjust: impl FnOnce(WebhookServer, Certificates) -> WebhookServer) -> Self {
        struct Hanging(Arc<Notify>);
        impl Drop for Hanging {
            fn drop(&mut self) {
                self.0.notify_one();
            }
        }
        let (hanging, identity) = (Arc::new(Notify::new()), identity());
        let notify = hanging.clone();
        let hook = Hook::mutator(move |mut disk: v2::Disk, review| {
            let notify = notify.clone();
            async move {
                match disk.spec.zone.as_deref() {
                    Some("panic") => panic!("as asked"),
                    Some("deny") => return Err(Rejection::forbidden(SECRET)),
                    Some("hang") => {
                        notify.notify_one();
                        let _hanging = Hanging(notify);
                        pending::<()>().await;
                    }
                    Some(_) => {}
                    None => disk.spec.zone = Some("z".into()),
                }
                review.audit("seen", true);
                Ok(disk)
            }
        });
        let hook = hook.then(Hook::raw_validator("/unused", async |_, _| Ok(())));
        let webhooks = Webhooks::builder("a", "b").hook(hook).conversion(disks());
        let webhooks = webhooks.max_decoded_bytes(1 << 20).build().unwrap();
        let (chain, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
        let certificates = Certificates::from_pem(chain.as_bytes(), key.as_bytes()).unwrap();
        let server =
            WebhookServer::bind(([127, 0, 0, 1], 0).into(), &webhooks, certificates.clone());
        let server = adjust(server.unwrap(), certificates);
        let (addr, readiness, stop) =
            (server.addr(), Box::new(server.readiness()), CancellationToken::new());
        let run = tokio::spawn(server.run_until(stop.clone().cancelled_owned()));
        Self { addr, identity, readiness, stop, run, hanging }
    }

    async fn connect(&self, client: Option<&CertifiedKey<KeyPair>>) -> Caller {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.identity.cert.der().clone()).unwrap();
        #[allow(deprecated, reason = "it is the server's too")]
        let provider = rustls::crypto::ring::default_provider().into();
        let config = rustls::ClientConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots);
        let config = match client {
            Some(CertifiedKey { cert, signing_key }) => {
                let key = signing_key.serialize_der().try_into().unwrap();
                config.with_client_auth_cert(vec![cert.der().clone()], key).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let (name, stream) =
            ("localhost".try_into().unwrap(), TcpStream::connect(self.addr).await.unwrap());
        Caller(BufReader::new(
            TlsConnector::from(Arc::new(config)).connect(name, stream).await.unwrap(),
        ))
    }
}

struct Caller(BufReader<TlsStream<TcpStream>>);

struct Reply {
    code: u16,
    head: String,
    body: String,
}

impl Caller {
    async fn send(&mut self, line: &str, content_type: &str, body: &str) {
        let head = format!(
            "{line} HTTP/1.1\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        self.0.write_all((head + body).as_bytes()).await.unwrap();
        self.0.flush().await.unwrap();
    }

    async fn reply(&mut self) -> io::Result<Reply> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap()];
        self.0.read_exact(&mut body).await?;
        Ok(Reply {
            code: head[9..12].parse().unwrap(),
            head,
            body: String::from_utf8(body).unwrap(),
        })
    }

    async fn post(&mut self, path: &str, body: &str) -> Reply {
        self.send(&format!("POST {path}"), "application/json; charset=utf-8", body).await;
        self.reply().await.unwrap()
    }
}

fn review_of(object: &str) -> String {
    let kind = json!({ "group": "example.com", "version": "v2", "kind": "Disk" });
    let request =
        json!({ "uid": "7", "operation": "CREATE", "kind": kind, "name": "a", "object": "OBJECT" });
    let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request });
    review.to_string().replace("\"OBJECT\"", object)
}

fn review(zone: Option<&str>) -> String {
    review_of(&disk("v2", json!({ "gibibytes": 1, "zone": zone, "note": SECRET })).to_string())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_bad_request_has_its_own_status_and_is_counted_and_none_is_quoted_in_the_log() {
    let (log, registry) = (Log::default(), MetricsRegistry::new());
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    // With a single dispatcher, tracing lets a test on another thread cache a call site as disabled.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _log =
        tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish());
    let _metrics = ::metrics::set_default_local_recorder(&registry);
    let rig = Rig::start(|it, _| it);
    let mut caller = rig.connect(None).await;

    let (good, deep) = (review(None), "[".repeat(100_000) + &"]".repeat(100_000));
    let metadata = |fields: &str| {
        review_of(&format!(r#"{{"metadata":{{{fields}}},"spec":{{"gibibytes":1,"zone":"z"}}}}"#))
    };
    let owners = format!(r#""ownerReferences":[{}{{}}]"#, "{},".repeat(100_000));
    let slow = format!("{PATH}?timeout=100ms");
    let objects = json!([disk("v1", json!({ "size": SECRET }))]);
    let request = json!({ "uid": "7", "desiredAPIVersion": "example.com/v2", "objects": objects });
    let conversion = json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request });
    for (path, body, code, named) in [
        (PATH, good[..good.find(SECRET).unwrap() + 7].to_owned(), 400, "EOF"),
        (PATH, good.replace("\"CREATE\"", "\"hunter2\""), 400, "request.operation"),
        (PATH, good.replace("AdmissionReview", SECRET), 400, "expected the kind"),
        (PATH, review_of("null"), 400, "request.object"),
        (PATH, deep.clone(), 400, "not a review"),
        (PATH, good.clone() + &" ".repeat(7 << 20), 413, "7340032 bytes"),
        (PATH, review_of("\"hunter2\""), 200, "\"code\":422"),
        (PATH, metadata(&format!(r#""deep":{deep}"#)), 200, "nested deeper"),
        (PATH, metadata(&owners), 200, "more memory than the limit"),
        (PATH, review(Some("deny")), 200, "\"code\":403"),
        (PATH, review(Some("panic")), 500, "failed"),
        (&slow, review(Some("hang")), 500, "cancelled after 90ms"),
        ("/convert", good.clone(), 400, "not a review"),
        ("/convert", conversion.to_string(), 200, "Failure"),
        (
            PATH,
            review(Some("z")),
            200,
            r#""response":{"allowed":true,"auditAnnotations":{"seen":"true"},"uid":"7"}"#,
        ),
        (PATH, good.clone(), 200, r#""patchType":"JSONPatch""#),
    ] {
        let reply = caller.post(path, &body).await;
        assert!(
            reply.code == code && reply.body.contains(named),
            "{named}: {} {:.300}",
            reply.code,
            reply.body
        );
    }
    for (line, content_type, code) in [
        (format!("POST {PATH}"), "application/yaml", 415),
        (format!("PUT {PATH}"), "application/json", 405),
        ("POST /other".into(), "application/json", 404),
    ] {
        caller.send(&line, content_type, "").await;
        assert_eq!(caller.reply().await.unwrap().code, code);
    }

    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    assert!(!log.contains(SECRET), "{log}");
    assert!(log.lines().any(|line| line.contains("too slow") && line.contains(PATH)), "{log}");
    let page = registry.render();
    for (name, label, count) in [
        ("controller_runtime_webhook_requests_total", "code=\"200\"", 6),
        ("controller_runtime_webhook_requests_total", "code=\"413\"", 1),
        ("controller_runtime_webhook_requests_in_flight", "", 0),
        ("controller_runtime_webhook_latency_seconds_count", "", 15),
        ("kubeloop_webhook_results_total", "allowed", 1),
        ("kubeloop_webhook_results_total", "patched", 1),
        ("kubeloop_webhook_results_total", "denied", 4),
        ("kubeloop_webhook_results_total", "failed", 9),
    ] {
        let is_it =
            |line: &&str| line.starts_with(name) && line.contains(PATH) && line.contains(label);
        let line = page.lines().find(is_it).unwrap_or_default();
        assert!(line.ends_with(&format!(" {count}")), "{name} {label}: {page}");
    }
    assert!(page.contains("controller_runtime_webhook_panics_total 1\n"), "{page}");
    assert!(page.contains("\nkubeloop_certificate_expiry_timestamp_seconds "), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_connections_keep_nobody_out_and_a_caller_that_hangs_up_cancels_its_handler() {
    let rig = Rig::start(|it, _| it.max_connections(8.try_into().unwrap()));
    let mut silent = Vec::new();
    for _ in 0..12 {
        silent.push(TcpStream::connect(rig.addr).await.unwrap());
        silent.last_mut().unwrap().write_all(b"\x16\x03\x01").await.unwrap();
    }
    let mut caller = rig.connect(None).await;
    assert_eq!(caller.post(PATH, &review(None)).await.code, 200);

    caller.send(&format!("POST {PATH}"), "application/json", &review(Some("hang"))).await;
    rig.hanging.notified().await;
    drop(caller);
    tokio::time::timeout(Duration::from_secs(20), rig.hanging.notified()).await.unwrap();
}

#[tokio::test]
async fn a_stop_fails_readiness_and_serves_on_for_the_drain_time() {
    let rig = Rig::start(|it, _| it.drain(Duration::from_secs(100)));
    assert!((rig.readiness)().unwrap_err().to_string().contains("not started"));
    let mut caller = rig.connect(None).await;
    assert!(!caller.post(PATH, &review(None)).await.head.contains("close"));
    (rig.readiness)().unwrap();

    rig.stop.cancel();
    for mut caller in [rig.connect(None).await, caller] {
        let reply = caller.post(PATH, &review(None)).await;
        assert!(reply.code == 200 && reply.head.contains("connection: close"));
        assert!(caller.reply().await.is_err());
    }
    assert!((rig.readiness)().unwrap_err().to_string().contains("stopping"));
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert!(!rig.run.is_finished());
    rig.run.await.unwrap().unwrap();
}

#[tokio::test]
async fn with_a_client_ca_only_its_clients_are_answered() {
    let (trusted, other) = (identity(), identity());
    let client_ca = ClientCa::from_pem(trusted.cert.pem().as_bytes()).unwrap();
    let rig = Rig::start(|with_conversion, certificates| {
        assert!(with_conversion.client_ca(client_ca.clone()).is_err());
        let webhooks = Webhooks::builder("a", "b").hook(allow().path(PATH)).build().unwrap();
        let addr = ([127, 0, 0, 1], 0).into();
        WebhookServer::bind(addr, &webhooks, certificates).unwrap().client_ca(client_ca).unwrap()
    });
    assert_eq!(rig.connect(Some(&trusted)).await.post(PATH, &review(None)).await.code, 200);
    for client in [None, Some(&other)] {
        let refusal = rig.connect(client).await.reply().await.err().unwrap();
        assert!(refusal.to_string().contains("alert"), "{refusal}");
    }
}
