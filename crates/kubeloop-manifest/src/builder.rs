use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::{
    api::core::v1::{Namespace, ServiceAccount},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kubeloop_core::{Declaration, is_namespace_name};

use crate::{
    Crd, Error, Installation, crd,
    error::require,
    grants, rbac,
    workload::{METRICS, PROBES, WEBHOOKS},
};

const LABEL: &str = "be up to 63 lower-case letters, digits and inner hyphens";
const SERVICE: &str =
    "be up to 63 lower-case letters, digits and inner hyphens, and begin with a letter";
const VERSION: &str = "also be in the last CRD of that name, which replaces the others; to serve \
                       several versions, make each a `spoke` of one `Conversion`";

/// Describes an operator, to derive its [`Installation`] from.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) image: String,
    pub(crate) args: Vec<String>,
    /// By the name of each.
    pub(crate) ports: BTreeMap<&'static str, u16>,
    /// The Secret at each path.
    pub(crate) mounts: BTreeMap<String, String>,
    pub(crate) elects_leader: bool,
    pub(crate) grace_period: Duration,
    webhook_service: Option<String>,
    declarations: Vec<Declaration>,
    crds: Vec<Crd>,
    /// The name of each CRD that was added, with each of its versions.
    versions: BTreeSet<(String, String)>,
    /// Whether they are aggregated, if they are wanted.
    has_user_roles: bool,
    aggregates_user_roles: bool,
    has_metrics_reader: bool,
}

impl Installation {
    /// Describes the operator `name`, which runs `image` in `namespace`.
    pub fn builder(name: &str, namespace: &str, image: &str) -> Builder {
        let (args, ports, mounts, declarations, crds) = Default::default();
        Builder {
            name: name.into(),
            namespace: namespace.into(),
            image: image.into(),
            args,
            ports,
            mounts,
            elects_leader: false,
            grace_period: Duration::from_secs(30),
            webhook_service: None,
            declarations,
            crds,
            versions: BTreeSet::new(),
            has_user_roles: false,
            aggregates_user_roles: false,
            has_metrics_reader: false,
        }
    }
}

impl Builder {
    /// Adds what its roles must allow.
    pub fn declarations(mut self, declarations: impl IntoIterator<Item = Declaration>) -> Self {
        self.declarations.extend(declarations);
        self
    }

    /// Adds its own CRDs. One replaces an earlier one of its name, and the last must have all their
    /// versions.
    pub fn crds(mut self, crds: impl IntoIterator<Item = Crd>) -> Self {
        for crd in crds {
            self.versions.extend(crd::versions(&crd));
            self.crds.retain(|earlier| earlier.metadata.name != crd.metadata.name);
            self.crds.push(crd);
        }
        self
    }

    /// Adds arguments for the program. They reach it as they are.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Whether it elects a leader. It then gets two replicas, on different nodes if there are
    /// several, and a [FlowSchema](Installation::flow_schema). Otherwise it gets one replica, which is
    /// stopped before it is replaced.
    pub fn elects_leader(self, elects_leader: bool) -> Self {
        Self { elects_leader, ..self }
    }

    /// How long its work may take to stop; 30 s by default. The Pod gets 10 s more.
    pub fn grace_period(self, grace_period: Duration) -> Self {
        Self { grace_period, ..self }
    }

    /// The port of `/healthz` and `/readyz`, which become the Pod's probes.
    pub fn probe_port(mut self, port: u16) -> Self {
        self.ports.insert(PROBES, port);
        self
    }

    /// The port of `/metrics`, which gets the Service `NAME-metrics`.
    pub fn metrics_port(mut self, port: u16) -> Self {
        self.ports.insert(METRICS, port);
        self
    }

    /// The port of its webhooks, and the Service whose port 443 leads there, if they need one.
    pub fn webhook_port(mut self, port: u16, service: Option<&str>) -> Self {
        self.ports.insert(WEBHOOKS, port);
        Self { webhook_service: service.map(Into::into), ..self }
    }

    /// Mounts a Secret, which someone else must create, at `path`.
    pub fn mount_secret(mut self, secret: &str, path: &str) -> Self {
        self.mounts.insert(path.into(), secret.into());
        self
    }

    /// Whether to add an unbound viewer and editor role for each of its CRDs.
    pub fn user_roles(self, has_user_roles: bool) -> Self {
        Self { has_user_roles, ..self }
    }

    /// Whether to add those roles as part of the cluster's own `view`, `edit` and `admin`, so that
    /// they reach everyone who has one of these.
    pub fn aggregated_user_roles(self, aggregates_user_roles: bool) -> Self {
        Self { aggregates_user_roles, ..self }
    }

    /// Whether to add an unbound role that may `get` the path `/metrics`, for whoever scrapes it.
    pub fn metrics_reader(self, has_metrics_reader: bool) -> Self {
        Self { has_metrics_reader, ..self }
    }

    /// Derives the objects.
    ///
    /// # Errors
    /// If a name, the image or a port is invalid, a version of a CRD would be lost, or the plural of a
    /// declared kind is not known.
    pub fn build(mut self) -> Result<Installation, Error> {
        self.crds.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        self.declarations.extend(self.crds.iter().map(crd::declaration));
        let metrics =
            self.ports.get(METRICS).map(|&port| (format!("{}-metrics", self.name), port, METRICS));
        let services =
            metrics.into_iter().chain(self.webhook_service.clone().map(|it| (it, 443, WEBHOOKS)));
        let services = Vec::from_iter(services);
        self.validate(services.iter().map(|(name, ..)| name))?;

        let grants = grants(&self.declarations)?;
        let mut rules = rbac::rules(&grants);
        let (mut cluster_roles, cluster_role_bindings): (Vec<_>, _) =
            rules.remove(&None).map(|rules| self.cluster_role(rules)).into_iter().unzip();
        let roles =
            rules.into_iter().filter_map(|(namespace, rules)| Some(self.role(namespace?, rules)));
        let (roles, role_bindings) = roles.unzip();
        let aggregate = self.aggregates_user_roles;
        if self.has_user_roles || aggregate {
            cluster_roles
                .extend(self.crds.iter().flat_map(|crd| self.user_roles_for(crd, aggregate)));
        }
        cluster_roles.extend(self.has_metrics_reader.then(|| self.metrics_reader_role()));
        // Without labels, since it may be shared.
        let namespace = ObjectMeta { name: Some(self.namespace.clone()), ..ObjectMeta::default() };
        let account = self.metadata(&self.name, Some(&self.namespace));
        Ok(Installation {
            namespace: Namespace { metadata: namespace, ..Namespace::default() },
            service_account: ServiceAccount { metadata: account, ..ServiceAccount::default() },
            cluster_roles,
            cluster_role_bindings,
            roles,
            role_bindings,
            flow_schema: self.flow_schema(&self.declarations),
            services: services
                .iter()
                .map(|(name, port, target)| self.service(name, *port, target))
                .collect(),
            deployment: self.deployment(),
            others: Vec::new(),
            mutating_webhooks: Vec::new(),
            validating_webhooks: Vec::new(),
            crds: self.crds,
            grants,
        })
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let labels = [("name", &*self.name), ("component", "operator")];
        labels.map(|(key, value)| (format!("app.kubernetes.io/{key}"), value.into())).into()
    }

    pub(crate) fn metadata(&self, name: &str, namespace: Option<&str>) -> ObjectMeta {
        let (name, namespace) = (Some(name.into()), namespace.map(Into::into));
        ObjectMeta { name, namespace, labels: Some(self.labels()), ..ObjectMeta::default() }
    }

    fn validate<'a>(&self, services: impl Iterator<Item = &'a String>) -> Result<(), Error> {
        require(is_namespace_name(&self.name), "operator's name", &self.name, LABEL)?;
        let declared = self.declarations.iter().filter_map(Declaration::namespaces).flatten();
        for namespace in declared.chain([&*self.namespace]) {
            require(is_namespace_name(namespace), "namespace", namespace, LABEL)?;
        }
        require(
            is_image(&self.image),
            "image",
            &self.image,
            "be a reference such as `example.com/app:1.2`, with any digest in full",
        )?;
        for name in services {
            let is_valid = is_namespace_name(name) && name.starts_with(char::is_alphabetic);
            require(is_valid, "Service's name", name, SERVICE)?;
        }
        let kept = BTreeSet::from_iter(self.crds.iter().flat_map(crd::versions));
        for given @ (name, version) in &self.versions {
            require(kept.contains(given), "CRD version", &format!("{name}/{version}"), VERSION)?;
        }
        let mut taken = BTreeSet::from([0]);
        for &port in self.ports.values() {
            require(
                taken.insert(port),
                "port",
                &port.to_string(),
                "be above zero, and used for one server",
            )?;
        }
        for path in self.mounts.keys() {
            require(
                path.starts_with('/') && !path.contains(':'),
                "folder",
                path,
                "be absolute, and have no colon",
            )?;
        }
        Ok(())
    }
}

/// `[HOST[:PORT]/]PATH[:TAG][@DIGEST]`, of which the path is in lower case.
fn is_image(image: &str) -> bool {
    let is_made_of = |text: &str, others: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
    };
    let (image, digest) =
        image.split_once('@').map_or((image, None), |(it, digest)| (it, Some(digest)));
    let (host, rest) = match image.split_once('/') {
        Some((host, rest)) if host.contains(['.', ':']) => (Some(host), rest),
        _ => (None, image),
    };
    let (path, tag) = rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag)));
    let is_step = |it: &str| {
        is_made_of(it, "._-") && it.starts_with(char::is_alphanumeric) && it == it.to_lowercase()
    };
    path.split('/').all(is_step)
        && host.is_none_or(|it| is_made_of(it, ".-:[]"))
        && tag.is_none_or(|it| is_made_of(it, "._-") && it.len() <= 128)
        && digest.is_none_or(|it| {
            it.split_once(':').is_some_and(|(a, b)| is_made_of(a, "+._-") && is_hash(a, b))
        })
}

fn is_hash(algorithm: &str, hash: &str) -> bool {
    let lengths = match algorithm {
        "sha256" => 64..=64,
        "sha384" => 96..=96,
        "sha512" => 128..=128,
        _ => 32..=usize::MAX,
    };
    lengths.contains(&hash.len()) && hash.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
}
