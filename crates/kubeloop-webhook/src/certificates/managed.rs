use std::{collections::BTreeSet, fmt, net::IpAddr, time::Duration};

use kube_client::Client;
use kubeloop_core::is_subdomain;
use serde_json::json;

use super::{
    Certificates, Origin, destination::Destinations, inject::Named, keeper::Keeper, keys::Policy,
};
use crate::{Error, Webhooks, error::require};

const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// Configures [`Certificates`] that the replicas make and renew themselves.
///
/// One Secret holds a CA and a certificate for all replicas, and any of them may write it. The CA
/// is injected into the webhooks' configurations and CRDs, and again whenever it goes missing.
/// One that leads to another Service or URL, and to no added [`host`](Self::host), is left alone. So
/// of two installations that share a CRD, the one that was applied last converts.
#[must_use]
pub struct SelfManaged {
    kube: Client,
    webhooks: Webhooks,
    secret: String,
    hosts: Vec<String>,
    ca_life: Duration,
    leaf_life: Duration,
    switch_after: Duration,
    retire_after: Duration,
}

impl SelfManaged {
    /// For the Service or the URL of `webhooks`, with a Secret in their namespace.
    pub fn new(kube: Client, webhooks: &Webhooks) -> Self {
        Self {
            kube,
            secret: format!("{}-webhook-tls", webhooks.0.settings.name),
            hosts: vec![webhooks.0.host.clone()],
            webhooks: webhooks.clone(),
            ca_life: 10 * YEAR,
            leaf_life: YEAR,
            switch_after: Duration::from_secs(60),
            retire_after: Duration::from_secs(3600),
        }
    }

    /// The Secret's name; `NAME-webhook-tls` by default.
    pub fn secret(self, name: &str) -> Self {
        Self { secret: name.into(), ..self }
    }

    /// Makes the certificate valid for another DNS name or IP address too.
    pub fn host(mut self, host: &str) -> Self {
        self.hosts.push(host.to_lowercase());
        self
    }

    /// How long a new CA and a new certificate are valid; ten years and one by default. Each is
    /// renewed when a third of that is left.
    pub fn lifetimes(self, ca: Duration, certificate: Duration) -> Self {
        Self { ca_life: ca, leaf_life: certificate, ..self }
    }

    /// How a new CA is brought in. The certificate is replaced when every bundle has had both CAs for
    /// `switch_after`, 1 min by default. The old CA is dropped `retire_after` that, 1 h by default.
    pub fn rotation_delays(self, switch_after: Duration, retire_after: Duration) -> Self {
        Self { switch_after, retire_after, ..self }
    }

    /// Checks the settings. Nothing is sent until a server runs with the result.
    ///
    /// # Errors
    /// If a setting is invalid.
    pub fn build(self) -> Result<Certificates, Error> {
        let Self { kube, webhooks, secret, ca_life, leaf_life, switch_after, retire_after, .. } =
            self;
        let subject = format!("the Secret's name {secret:?}");
        require(is_subdomain(&secret), &subject, "must be valid as a DNS name")?;
        let is_sane = |life| (Duration::from_secs(6)..=100 * YEAR).contains(&life);
        require(
            is_sane(ca_life) && is_sane(leaf_life),
            "`lifetimes`",
            "must be from 6 s to 100 years",
        )?;
        require(
            switch_after.saturating_add(retire_after) < ca_life / 3,
            "`rotation_delays`",
            "must together be shorter than a third of the CA's lifetime",
        )?;
        let mut hosts = BTreeSet::new();
        for host in self.hosts {
            let address = host.parse::<IpAddr>().ok();
            let is_valid = address.is_some() || is_subdomain(&host);
            require(
                is_valid,
                &format!("the host {host:?}"),
                "must be a DNS name or an IP address",
            )?;
            // In the form in which it is read back from a certificate.
            hosts.insert(address.map_or(host, |address| address.to_string()));
        }

        let mut targets = Vec::from_iter(webhooks.crds().iter().map(Named::of));
        targets.extend(webhooks.mutating_configuration().as_ref().map(Named::of));
        targets.extend(webhooks.validating_configuration().as_ref().map(Named::of));
        let own = json!(webhooks.0.settings.client_config(""));
        Ok(Certificates::new(Origin::Secret(Box::new(Keeper {
            kube,
            secret: Named::secret(&webhooks.0.settings.namespace, &secret),
            targets,
            destinations: Destinations::new(&own, hosts.clone()),
            policy: Policy { hosts, ca_life, leaf_life },
            switch_after,
            retire_after,
            state: Default::default(),
        }))))
    }
}

impl fmt::Debug for SelfManaged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("SelfManaged");
        debug.field("secret", &self.secret).field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
