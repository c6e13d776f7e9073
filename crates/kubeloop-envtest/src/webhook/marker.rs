//! Tells when a webhook configuration is in force, which the API server does not report.
//!
//! The configuration gets two more webhooks, which only a ConfigMap with the marker's label matches.
//! One refuses it with a match condition that cannot be evaluated, and so calls nothing. The other
//! calls the user's server, where any answer at all shows that the address and the certificate work.

use serde_json::{Value, json};

use crate::{
    api::{Api, text},
    error::BoxError,
};

const NAME: &str = "marker.envtest.invalid";
const LABEL: &str = "envtest.invalid/marker";

#[derive(Clone)]
pub(super) struct Marker(String);

impl Marker {
    pub(super) fn new() -> Self {
        Self(format!("envtest{:08x}", fastrand::u32(..)))
    }

    pub(super) fn suffixed(&self, name: &str) -> String {
        format!("{name}-{}", self.0)
    }

    /// A match condition that keeps the marked objects from other webhooks. An object selector would
    /// also keep away every `CONNECT`, whose object has no labels.
    pub(super) fn exclusion() -> Value {
        let expression = format!("!has(request.name) || request.name != '{NAME}'");
        json!({ "name": NAME, "expression": expression })
    }

    pub(super) fn webhooks(&self, client_config: &Value) -> [Value; 2] {
        let mut webhooks = ["refuse", "call"].map(|role| {
            json!({
                "name": format!("{role}.{}.invalid", self.0),
                "clientConfig": client_config,
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "objectSelector": { "matchLabels": { LABEL: self.suffixed(role) } },
                "rules": [{
                    "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"],
                    "operations": ["CREATE"],
                }],
            })
        });
        let expression = format!("object.{} == 0", self.0);
        webhooks[0]["matchConditions"] = json!([{ "name": "never", "expression": expression }]);
        webhooks
    }

    pub(super) async fn is_in_force(&self, api: &Api) -> Result<bool, BoxError> {
        Ok(self.write(api, "refuse").await?.contains(&self.0))
    }

    pub(super) async fn wait_until_reached(&self, api: &Api) -> Result<(), BoxError> {
        api.until(|| self.is_in_force(api)).await?;
        let last = parking_lot::Mutex::new(String::new());
        let is_reached = || async {
            let refusal = self.write(api, "call").await?;
            // This is how Go begins an error that is not an answer.
            let is_unanswered = refusal.contains("Post \"https://");
            let is_untrusted = refusal.contains("x509:");
            if is_untrusted {
                return Err(
                    format!("{refusal}; serve the control plane's `serving_certificate`").into()
                );
            }
            *last.lock() = refusal;
            Ok(!is_unanswered)
        };
        api.until(is_reached).await.map_err(|error| format!("{error}: {}", last.lock()).into())
    }

    /// Why a dry run was refused, or nothing.
    async fn write(&self, api: &Api, role: &str) -> Result<String, BoxError> {
        let labels = json!({ LABEL: self.suffixed(role) });
        let object = json!({ "metadata": { "name": NAME, "labels": labels } });
        let answer = api.post("/api/v1/namespaces/default/configmaps?dryRun=All", &object).await?;
        Ok(text(&answer.body["message"]).into())
    }
}
