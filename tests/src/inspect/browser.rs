//! Headless Chromium, through the few WebDriver commands that the tests need.

use std::process::{Command, Stdio};

use http::Method;
use kubeloop_envtest::Process;
use serde_json::{Value, json};

use crate::support::{eventually_some, within};

pub(super) struct Browser {
    /// Used as a plain client for JSON over HTTP.
    client: kube::Client,
    session: String,
    /// Chromium is in its process group, and ends with it.
    _driver: Process,
    _folder: tempfile::TempDir,
}

impl Browser {
    pub(super) async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("driver.log");
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", folder.path()).stderr(Stdio::null());
        command.stdout(std::fs::File::create(&log).unwrap());
        let driver = Process::spawn(&mut command).expect("chromedriver should be on PATH");
        let port: u16 = eventually_some("chromedriver's port", async || {
            let log = std::fs::read_to_string(&log).unwrap();
            log.split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        })
        .await;
        let config = kube::Config::new(format!("http://127.0.0.1:{port}").parse().unwrap());
        let (client, session) = (config.try_into().unwrap(), "/session".into());
        let mut browser = Self { client, session, _driver: driver, _folder: folder };

        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-sync",
            "--no-first-run",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium refuses to run as root with its sandbox.
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::uid(&log.metadata().unwrap()) == 0 {
            args.push("--no-sandbox");
        }
        let wanted =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let started = browser.post("", wanted).await.unwrap();
        browser.session = format!("/session/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    pub(super) async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await.unwrap();
    }

    /// What the first match shows; `None` if there is none, or a refresh has just replaced it.
    pub(super) async fn text(&self, selector: &str) -> Option<String> {
        let path = self.find(selector).await? + "/text";
        Some(self.send(Method::GET, &path, Vec::new()).await.ok()?.as_str()?.into())
    }

    pub(super) async fn click(&self, selector: &str) {
        self.act(selector, "/click", json!({})).await;
    }

    pub(super) async fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "/value", json!({"text": text})).await;
    }

    /// The warnings and errors since the last call.
    pub(super) async fn console(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await.unwrap()
    }

    /// A refresh can replace the element in between, so this tries until it works.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        eventually_some(&format!("{action} on {selector}"), async || {
            self.post(&(self.find(selector).await? + action), body.clone()).await.ok()
        })
        .await;
    }

    async fn find(&self, selector: &str) -> Option<String> {
        let found =
            self.post("/element", json!({"using": "css selector", "value": selector})).await;
        Some(format!("/element/{}", found.ok()?.as_object()?.values().next()?.as_str()?))
    }

    async fn post(&self, path: &str, body: Value) -> kube::Result<Value> {
        self.send(Method::POST, path, body.to_string().into()).await
    }

    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> kube::Result<Value> {
        let request =
            http::Request::builder().method(method).uri(format!("{}{path}", self.session));
        let answer = within(path, self.client.request::<Value>(request.body(body).unwrap())).await;
        Ok(answer?["value"].take())
    }
}
