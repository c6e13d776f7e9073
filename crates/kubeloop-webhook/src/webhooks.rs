use std::{collections::BTreeSet, fmt, sync::Arc};

use http::{HeaderValue, Method, Uri, header};
use k8s_openapi::{
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ServiceReference, ValidatingWebhook,
        ValidatingWebhookConfiguration, WebhookClientConfig,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        self as crd, CustomResourceDefinition,
    },
};
use kube_core::ObjectMeta;
use kubeloop_core::{is_namespace_name, is_subdomain};
use kubeloop_serve::{Bytes, Routes};
use tokio_util::sync::CancellationToken;

use crate::{
    Conversion, Error, Hook, admission, configuration,
    conversion::{self, Versions},
    endpoint::{self, Answer},
    error::require,
    hook::validate_path,
    tally::Tally,
};

/// The hooks and conversions of one installation, and how the API server reaches them. It needs no
/// cluster and no port. Cheap to clone.
#[derive(Clone)]
pub struct Webhooks(pub(crate) Arc<Checked>);

pub(crate) struct Checked {
    pub(crate) settings: Builder,
    /// The name or address that the API server expects in the certificate.
    pub(crate) host: String,
    crds: Vec<CustomResourceDefinition>,
    /// For each path.
    pub(crate) tallies: Vec<Tally>,
}

/// Configures [`Webhooks`].
#[must_use]
pub struct Builder {
    pub(crate) name: String,
    pub(crate) namespace: String,
    hooks: Vec<Hook>,
    conversions: Vec<Versions>,
    service: String,
    url: Option<String>,
    mutating_name: String,
    validating_name: String,
    conversion_path: String,
    max_review_bytes: usize,
    max_conversion_bytes: usize,
    max_decoded_bytes: usize,
}

impl Webhooks {
    /// Configures the webhooks of the program `name`, whose Pods run in `namespace`.
    pub fn builder(name: &str, namespace: &str) -> Builder {
        Builder {
            name: name.into(),
            namespace: namespace.into(),
            hooks: Vec::new(),
            conversions: Vec::new(),
            service: format!("{name}-webhook"),
            url: None,
            mutating_name: format!("{name}.{namespace}"),
            validating_name: format!("{name}.{namespace}"),
            conversion_path: "/convert".into(),
            max_review_bytes: 7 << 20,
            max_conversion_bytes: 64 << 20,
            max_decoded_bytes: kubeloop_wire::MAX_DECODED_BYTES,
        }
    }

    /// The configuration to install for the mutators, if there are any. It has no `caBundle`.
    pub fn mutating_configuration(&self) -> Option<MutatingWebhookConfiguration> {
        let entries = self.entries(true).map(|(hook, entry)| configuration::mutating(hook, entry));
        let entries = Some(Vec::from_iter(entries)).filter(|entries| !entries.is_empty())?;
        let metadata = named(&self.0.settings.mutating_name);
        Some(MutatingWebhookConfiguration { metadata, webhooks: Some(entries) })
    }

    /// The configuration to install for the validators, if there are any. It has no `caBundle`.
    pub fn validating_configuration(&self) -> Option<ValidatingWebhookConfiguration> {
        let entries = self.entries(false).map(|(_, entry)| entry);
        let entries = Some(Vec::from_iter(entries)).filter(|entries| !entries.is_empty())?;
        let metadata = named(&self.0.settings.validating_name);
        Some(ValidatingWebhookConfiguration { metadata, webhooks: Some(entries) })
    }

    /// The CRD of each conversion, with all its versions. It has no `caBundle`.
    pub fn crds(&self) -> Vec<CustomResourceDefinition> {
        self.0.crds.clone()
    }

    /// The name of the Service that they lead to, unless they have a URL.
    pub fn service(&self) -> Option<&str> {
        self.0.settings.url.is_none().then_some(&self.0.settings.service)
    }

    fn entries(&self, mutating: bool) -> impl Iterator<Item = (&Hook, ValidatingWebhook)> {
        let settings = &self.0.settings;
        settings.hooks.iter().filter(move |hook| hook.is_mutating() == mutating).map(|hook| {
            let client = settings.client_config(&hook.served_path());
            (hook, configuration::validating(hook, &settings.name, &settings.namespace, client))
        })
    }

    /// Once `draining` is cancelled, each answer closes its connection.
    pub(crate) fn routes(&self, draining: &CancellationToken) -> Routes {
        let (settings, routes) = (&self.0.settings, Routes::new());
        let hooks = (0..settings.hooks.len()).map(|at| (Some(at), settings.max_review_bytes));
        let targets = hooks.chain([(None, settings.max_conversion_bytes)]);
        for (at, (path, (hook, max_bytes))) in settings.paths().zip(targets).enumerate() {
            let shared = Arc::new((self.clone(), Arc::<str>::from(&*path), draining.clone()));
            let respond = move |arrival| {
                let shared = shared.clone();
                async move {
                    let (webhooks, path, draining) = &*shared;
                    let review = |body| webhooks.review(hook, path, body);
                    let tally = &webhooks.0.tallies[at];
                    let mut response = endpoint::respond(path, tally, arrival, review).await;
                    if draining.is_cancelled() {
                        let close = HeaderValue::from_static("close");
                        response.headers_mut().insert(header::CONNECTION, close);
                    }
                    response
                }
            };
            let added = routes.add_limited(Method::POST, &path, max_bytes, respond);
            added.expect("the paths were checked");
        }
        routes
    }

    /// For the hook at this position, or else for the conversions.
    async fn review(&self, hook: Option<usize>, path: &str, body: Bytes) -> Answer {
        let Builder { hooks, conversions, max_decoded_bytes: limit, .. } = &self.0.settings;
        match hook {
            Some(at) => admission::review(&hooks[at], path, body, *limit).await,
            None => conversion::review(conversions, body, *limit).await,
        }
    }
}

impl Builder {
    /// Adds an admission webhook. The API server calls mutators in the order in which they are added.
    pub fn hook(mut self, hook: Hook) -> Self {
        self.hooks.push(hook);
        self
    }

    /// Adds the versions of a custom resource.
    pub fn conversion<H>(mut self, conversion: Conversion<H>) -> Self {
        self.conversions.push(conversion.versions);
        self
    }

    /// The Service whose port 443 leads to the server; `NAME-webhook` by default.
    pub fn service(self, name: &str) -> Self {
        Self { service: name.into(), ..self }
    }

    /// Where the API server reaches the server instead of a Service, such as `https://127.0.0.1:9443`.
    pub fn url<'a>(self, url: impl Into<Option<&'a str>>) -> Self {
        Self { url: url.into().map(|url| url.strip_suffix('/').unwrap_or(url).into()), ..self }
    }

    /// The names of the two configurations. Both are `NAME.NAMESPACE` by default.
    pub fn configuration_names(self, mutating: &str, validating: &str) -> Self {
        Self { mutating_name: mutating.into(), validating_name: validating.into(), ..self }
    }

    /// The one path for all conversions; `/convert` by default.
    pub fn conversion_path(self, path: &str) -> Self {
        Self { conversion_path: path.into(), ..self }
    }

    /// The largest admission request; 7 MiB by default, for two objects of 3 MiB and the rest.
    pub fn max_review_bytes(self, bytes: usize) -> Self {
        Self { max_review_bytes: bytes, ..self }
    }

    /// The largest conversion request, which can hold a list; 64 MiB by default.
    pub fn max_conversion_bytes(self, bytes: usize) -> Self {
        Self { max_conversion_bytes: bytes, ..self }
    }

    /// The most memory that one decoded object may take; 128 MiB by default.
    pub fn max_decoded_bytes(self, bytes: usize) -> Self {
        Self { max_decoded_bytes: bytes, ..self }
    }

    /// Checks the settings, the hooks and the conversions.
    ///
    /// # Errors
    /// If one is invalid, two share a path or a kind, or a conversion lacks a version or has it twice.
    pub fn build(self) -> Result<Webhooks, Error> {
        let host = self.host()?;
        self.validate()?;
        let mut crds = Vec::<CustomResourceDefinition>::new();
        for versions in &self.conversions {
            let mut crd = versions.crd()?;
            let subject = format!("the kind {}.{}", crd.spec.names.kind, crd.spec.group);
            let is_new = crds.iter().all(|other| other.metadata.name != crd.metadata.name);
            require(is_new, &subject, "has two conversions")?;
            crd.spec.conversion = Some(self.crd_conversion());
            crds.push(crd);
        }
        let tallies = self.paths().map(|_| Tally::default()).collect();
        Ok(Webhooks(Arc::new(Checked { settings: self, host, crds, tallies })))
    }

    /// Those of the hooks, and then that of the conversions if there are any.
    pub(crate) fn paths(&self) -> impl Iterator<Item = String> {
        let conversions = self.conversions.first().map(|_| self.conversion_path.clone());
        self.hooks.iter().map(Hook::served_path).chain(conversions)
    }

    fn validate(&self) -> Result<(), Error> {
        const LABEL: &str = "must be up to 63 lower-case letters, digits and inner hyphens";
        let (name, namespace, service) = (&self.name, &self.namespace, &self.service);
        for (what, name) in [("name", name), ("namespace", namespace), ("Service", service)] {
            require(is_namespace_name(name), &format!("the webhooks' {what} {name:?}"), LABEL)?;
        }
        for name in [&self.mutating_name, &self.validating_name] {
            let subject = format!("the configuration's name {name:?}");
            require(is_subdomain(name), &subject, "must be valid as a DNS name")?;
        }
        for (setting, bytes) in [
            ("`max_review_bytes`", self.max_review_bytes),
            ("`max_conversion_bytes`", self.max_conversion_bytes),
            ("`max_decoded_bytes`", self.max_decoded_bytes),
        ] {
            require(bytes > 0, setting, "must be above zero")?;
        }
        validate_path(&self.conversion_path, "`conversion_path`")?;
        self.hooks.iter().try_for_each(Hook::validate)?;
        let (mut paths, mut names) = (BTreeSet::new(), BTreeSet::new());
        for path in self.paths() {
            let problem = "is used twice; join the hooks with `then`, or give one another `path`";
            require(paths.insert(path.clone()), &format!("the path {path}"), problem)?;
        }
        for name in self.hooks.iter().map(|hook| configuration::entry_name(hook, name)) {
            let subject = format!("the name {name:?}, which comes from a hook's path,");
            let is_valid = is_subdomain(&name) && names.insert(name);
            require(is_valid, &subject, "is too long or is taken; give the hook another `path`")?;
        }
        Ok(())
    }

    fn host(&self) -> Result<String, Error> {
        let Some(url) = &self.url else {
            return Ok(format!("{}.{}.svc", self.service, self.namespace));
        };
        let uri = url.parse::<Uri>().ok();
        let authority = uri.as_ref().and_then(Uri::authority).filter(|it| {
            let port = it.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
            !it.host().is_empty() && *url == format!("https://{}{port}", it.host())
        });
        // The URL is not quoted, in case it has a password.
        authority.map(|it| it.host().trim_matches(['[', ']']).to_lowercase()).ok_or(
            Error::Setting {
                subject: "the webhooks' `url`".into(),
                problem: "must be `https://HOST` or `https://HOST:PORT`, and nothing more".into(),
            },
        )
    }

    pub(crate) fn client_config(&self, path: &str) -> WebhookClientConfig {
        let service = self.url.is_none().then(|| ServiceReference {
            name: self.service.clone(),
            namespace: self.namespace.clone(),
            path: Some(path.into()),
            port: Some(443),
        });
        let url = self.url.as_ref().map(|url| format!("{url}{path}"));
        WebhookClientConfig { ca_bundle: None, service, url }
    }

    fn crd_conversion(&self) -> crd::CustomResourceConversion {
        let WebhookClientConfig { service, url, .. } = self.client_config(&self.conversion_path);
        let service = service.map(|ServiceReference { name, namespace, path, port }| {
            crd::ServiceReference { name, namespace, path, port }
        });
        let webhook = crd::WebhookConversion {
            client_config: Some(crd::WebhookClientConfig { ca_bundle: None, service, url }),
            conversion_review_versions: vec!["v1".into()],
        };
        crd::CustomResourceConversion { strategy: "Webhook".into(), webhook: Some(webhook) }
    }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Webhooks").field(&self.0.settings).finish()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Builder");
        debug.field("name", &self.name).field("paths", &Vec::from_iter(self.paths()));
        debug.finish_non_exhaustive()
    }
}
