//! Points webhook configurations and CRDs at a server on loopback.

mod installed;
mod marker;

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use serde_json::{Value, json};

pub use self::installed::InstalledWebhooks;
use self::marker::Marker;
use crate::{
    Crd,
    api::{items, segment},
    control_plane::Shared,
    crd,
    error::{Context, Error, Result},
    folder::Folder,
    manifest::{self, Manifest, Wanted},
};

const WANTED: Wanted = Wanted {
    group: "admissionregistration.k8s.io",
    kinds: &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"],
    other_kinds: &[
        "MutatingAdmissionPolicy",
        "MutatingAdmissionPolicyBinding",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
    ],
};

/// A folder with `tls.crt` and `tls.key` for `127.0.0.1` and `localhost`, and their `ca.crt`.
#[derive(Clone, Debug)]
pub struct ServingCertificate {
    path: PathBuf,
    _folder: Arc<Folder>,
}

impl ServingCertificate {
    pub(crate) fn new(shared: &Shared) -> Result<Self> {
        let (identity, ca) = (shared.authority.server()?, shared.authority.pem());
        let files =
            [("tls.crt", &*identity.certificate), ("tls.key", &identity.key), ("ca.crt", &ca)];
        let path = shared.folder.write_folder("serving", &files)?;
        Ok(Self { path, _folder: shared.folder.clone() })
    }

    /// The folder, which lasts as long as this value or the control plane.
    pub fn folder(&self) -> &Path {
        &self.path
    }
}

/// A mutating or validating webhook configuration to [install](WebhookSetup::configurations).
#[derive(Clone)]
pub struct WebhookConfiguration(Manifest);

impl WebhookConfiguration {
    /// Reads those in a file or folder, in the way that [`Crd::read`] does.
    pub fn read(path: impl AsRef<Path>) -> Result<Vec<Self>> {
        let found = manifest::read(path.as_ref(), &WANTED).map_err(|(path, problem)| {
            let action = format!("read webhook configurations from {}", path.display());
            Error::Step { action, source: problem.into() }
        });
        Ok(found?.into_iter().map(Self).collect())
    }
}

impl From<MutatingWebhookConfiguration> for WebhookConfiguration {
    fn from(configuration: MutatingWebhookConfiguration) -> Self {
        Self(Manifest::new(json!(configuration), None))
    }
}

impl From<ValidatingWebhookConfiguration> for WebhookConfiguration {
    fn from(configuration: ValidatingWebhookConfiguration) -> Self {
        Self(Manifest::new(json!(configuration), None))
    }
}

/// What to install for one webhook server; see [`ControlPlane::webhooks`](crate::ControlPlane::webhooks).
#[must_use = "nothing is installed until `install` is awaited"]
pub struct WebhookSetup {
    shared: Arc<Shared>,
    addr: SocketAddr,
    namespace: Option<String>,
    configurations: Vec<WebhookConfiguration>,
    crds: Vec<Crd>,
}

impl WebhookSetup {
    pub(crate) fn new(shared: Arc<Shared>, addr: SocketAddr) -> Self {
        Self { shared, addr, namespace: None, configurations: Vec::new(), crds: Vec::new() }
    }

    /// Limits the admission webhooks to one namespace, so that tests can share a control plane.
    /// Requests for cluster-scoped objects, other than Namespaces, still reach them.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Adds configurations, from values or from [`WebhookConfiguration::read`]. Each webhook keeps its
    /// path, and each configuration's name gets a suffix of its own.
    pub fn configurations(
        mut self,
        configurations: impl IntoIterator<Item = impl Into<WebhookConfiguration>>,
    ) -> Self {
        self.configurations.extend(configurations.into_iter().map(Into::into));
        self
    }

    /// Adds CRDs. Each that has several versions is converted by the server, at the path that it
    /// names or else at `/convert`, unless its strategy is `None`.
    ///
    /// That holds for all namespaces, and the CRDs stay. So give such a test its own control plane.
    pub fn crds(mut self, crds: impl IntoIterator<Item = impl Into<Crd>>) -> Self {
        self.crds.extend(crds.into_iter().map(Into::into));
        self
    }

    /// Installs all of it, and waits until a dry-run write has reached the server through each
    /// configuration. That write goes to the path `/envtest`, and no webhook of yours sees it.
    pub async fn install(mut self) -> Result<InstalledWebhooks> {
        if self.addr.ip() != Ipv4Addr::LOCALHOST && !self.addr.ip().is_unspecified()
            || self.addr.port() == 0
        {
            let problem = format!("is {}, but must be a bound port of 127.0.0.1", self.addr);
            return Err(Error::Setting { setting: "the webhook server's address", problem });
        }
        let (api, mut crds) = (self.shared.api()?, std::mem::take(&mut self.crds));
        crds.iter_mut().for_each(|crd| self.convert_here(&mut crd.0.object));
        crd::install(&api, &crds).await?;

        let mut installed = InstalledWebhooks::new(self.shared.clone());
        for WebhookConfiguration(manifest) in &self.configurations {
            let (marker, what) = (Marker::new(), manifest.describe());
            let object = self.rewritten(manifest, &marker).step(format_args!("install {what}"))?;
            let (plural, name) =
                (manifest.kind().to_lowercase() + "s", marker.suffixed(manifest.name()));
            let path = format!("/apis/{}/v1/{plural}/{}", WANTED.group, segment(&name));
            installed.push(path.clone(), marker.clone());
            api.apply(&path, &object).await.step(format_args!("install {what}"))?;
            let reach = format!("reach the webhook server at {} through {what}", self.addr);
            marker.wait_until_reached(&api).await.step(reach)?;
        }
        Ok(installed)
    }

    fn rewritten(&self, manifest: &Manifest, marker: &Marker) -> Result<Value, &'static str> {
        if manifest.name().is_empty() {
            return Err("it has no metadata.name");
        }
        let mut object = manifest.object.clone();
        object["metadata"]["name"] = marker.suffixed(manifest.name()).into();
        if !object["webhooks"].is_array() || !items(&object["webhooks"]).all(Value::is_object) {
            return Err("it has no list of `webhooks`");
        }
        let mut webhooks = Vec::from_iter(items(&object["webhooks"]).cloned());
        for webhook in &mut webhooks {
            webhook["clientConfig"] = self.client_config(&webhook["clientConfig"], "");
            push(&mut webhook["matchConditions"], Marker::exclusion())?;
            if let Some(namespace) = &self.namespace {
                let key = "kubernetes.io/metadata.name";
                let only = json!({ "key": key, "operator": "In", "values": [namespace] });
                let selector = &mut webhook["namespaceSelector"];
                if !(selector.is_null() || selector.is_object()) {
                    return Err("a `namespaceSelector` is not a label selector");
                }
                push(&mut selector["matchExpressions"], only)?;
            }
        }
        webhooks.extend(marker.webhooks(&self.client_config(&Value::Null, "/envtest")));
        object["webhooks"] = webhooks.into();
        Ok(object)
    }

    fn convert_here(&self, crd: &mut Value) {
        let given = &crd["spec"]["conversion"];
        if items(&crd["spec"]["versions"]).count() < 2 || given["strategy"] == "None" {
            return;
        }
        let versions = given["webhook"].get("conversionReviewVersions");
        crd["spec"]["conversion"] = json!({
            "strategy": "Webhook",
            "webhook": {
                "clientConfig": self.client_config(&given["webhook"]["clientConfig"], "/convert"),
                "conversionReviewVersions": versions.unwrap_or(&json!(["v1"])),
            },
        });
    }

    fn client_config(&self, given: &Value, default_path: &str) -> Value {
        let url = given["url"].as_str().and_then(|url| url.parse::<http::Uri>().ok());
        let path = given["service"]["path"].as_str().or(url.as_ref().map(http::Uri::path));
        json!({
            "url": format!("https://127.0.0.1:{}{}", self.addr.port(), path.unwrap_or(default_path)),
            "caBundle": BASE64_STANDARD.encode(self.shared.authority.pem()),
        })
    }
}

/// Adds to a list, which may be null.
fn push(list: &mut Value, item: Value) -> Result<(), &'static str> {
    if !(list.is_null() || list.is_array()) {
        return Err("its `matchConditions` and `matchExpressions` must be lists");
    }
    *list = items(list).cloned().chain([item]).collect();
    Ok(())
}

impl fmt::Debug for WebhookConfiguration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WebhookConfiguration").field(&self.0.describe()).finish()
    }
}

impl fmt::Debug for WebhookSetup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebhookSetup").field("addr", &self.addr).finish_non_exhaustive()
    }
}
