//! The few untyped requests that set-up needs.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use kube_client::{Client, Config};
use serde_json::{Value, json};

use crate::{
    error::{BoxError, Context, Result, timed_out},
    folder::Folder,
};

/// Where a server is and how to authenticate to it: the makings of a client and of a kubeconfig.
pub(crate) struct Endpoint {
    config: Config,
    kubeconfig: std::path::PathBuf,
    _folder: Arc<Folder>,
}

impl Endpoint {
    /// `user` is the `user` entry of a kubeconfig.
    pub(crate) fn new(
        folder: &Arc<Folder>,
        url: &str,
        authority: Option<&crate::pki::Authority>,
        user: Value,
    ) -> Result<Self> {
        let mut cluster = json!({ "server": url });
        if let Some(authority) = authority {
            cluster["certificate-authority-data"] = BASE64_STANDARD.encode(authority.pem()).into();
        }
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "envtest", "cluster": cluster }],
            "users": [{ "name": "envtest", "user": user }],
            "contexts": [{ "name": "envtest", "context": { "cluster": "envtest", "user": "envtest" } }],
            "current-context": "envtest",
        });
        let text =
            serde_saphyr::to_string_with_options(&file, unfolded()).step("write a kubeconfig")?;
        let kubeconfig = folder.write("kubeconfig", &text)?;

        // Loading the file instead would pick up HTTPS_PROXY.
        let mut config = plain(url)?;
        config.root_cert = Some(authority.iter().map(|authority| authority.der()).collect());
        config.auth_info = serde_json::from_value(user).step("configure credentials")?;
        Ok(Self { config, kubeconfig, _folder: folder.clone() })
    }

    pub(crate) fn config(&self) -> Config {
        self.config.clone()
    }

    pub(crate) fn kubeconfig(&self) -> &std::path::Path {
        &self.kubeconfig
    }

    pub(crate) fn client(&self) -> Client {
        Client::try_from(self.config())
            .expect("generated credentials are valid, and kube-client has a TLS back end")
    }
}

/// Scripts pick values out of a kubeconfig line by line.
fn unfolded() -> serde_saphyr::SerializerOptions {
    serde_saphyr::ser_options! { prefer_block_scalars: false }
}

/// kube's default settings, without the system's trust store, which may not exist.
pub(crate) fn plain(url: &str) -> Result<Config> {
    let mut config = Config::new(url.parse::<http::Uri>().step("parse the server's address")?);
    config.root_cert = Some(Vec::new());
    Ok(config)
}

/// A client that reports every answer at once, rather than retrying.
pub(crate) fn unretried(mut config: Config) -> Result<Client> {
    config.default_retry = false;
    Client::try_from(config).step("build a client")
}

/// Escapes text for use as one segment of a path.
pub(crate) fn segment(text: &str) -> String {
    const KEEP: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, KEEP).to_string()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// JSON requests, each bounded by one time limit.
pub(crate) struct Api {
    client: Client,
    limit: Duration,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    /// A string, if the body is not JSON.
    pub(crate) body: Value,
}

impl Answer {
    pub(crate) fn success(self) -> Result<Value, BoxError> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        let message = self.body["message"].as_str().or(self.body.as_str()).unwrap_or_default();
        Err(format!("the server answered {}: {}", self.status, message.trim()).into())
    }
}

impl Api {
    pub(crate) fn new(config: Config, limit: Duration) -> Result<Self> {
        Ok(Self { client: unretried(config)?, limit })
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Answer, BoxError> {
        self.send(Request::get(path), None).await
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Answer, BoxError> {
        self.send(Request::post(path).header(header::CONTENT_TYPE, "application/json"), Some(body))
            .await
    }

    /// Creates or updates the object at `path`.
    pub(crate) async fn apply(&self, path: &str, object: &Value) -> Result<Value, BoxError> {
        let request = Request::patch(format!(
            "{path}?fieldManager=envtest&force=true&fieldValidation=Strict"
        ))
        .header(header::CONTENT_TYPE, "application/apply-patch+yaml");
        self.send(request, Some(object)).await?.success()
    }

    /// Deletes the object at `path`, if there is one.
    pub(crate) async fn delete(&self, path: &str) -> Result<(), BoxError> {
        match self.send(Request::builder().method(Method::DELETE).uri(path), None).await? {
            Answer { status: StatusCode::NOT_FOUND, .. } => Ok(()),
            answer => answer.success().map(drop),
        }
    }

    pub(crate) async fn send(
        &self,
        request: http::request::Builder,
        body: Option<&Value>,
    ) -> Result<Answer, BoxError> {
        let request =
            request.body(body.map(serde_json::to_vec).transpose()?.unwrap_or_default().into())?;
        let exchange = async {
            let response = self.client.send(request).await?;
            let status = response.status();
            let bytes = response.into_body().collect().await?.to_bytes();
            let body = serde_json::from_slice(&bytes)
                .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            Ok(Answer { status, body })
        };
        tokio::time::timeout(self.limit, exchange).await.map_err(|_| timed_out(self.limit))?
    }

    /// Repeats `check` until it gives `true` or an error, within the time limit.
    pub(crate) async fn until<F>(&self, mut check: impl FnMut() -> F) -> Result<(), BoxError>
    where
        F: Future<Output = Result<bool, BoxError>>,
    {
        let poll = async {
            while !check().await? {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok(())
        };
        tokio::time::timeout(self.limit, poll).await.map_err(|_| timed_out(self.limit))?
    }
}
