//! The servers that need a certificate: the webhooks, and protected metrics.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use kubeloop_controller::Error as AnyError;
use kubeloop_core::Declaration;
use kubeloop_manifest::{self as manifest, Installation};
use kubeloop_serve::Listener;
use kubeloop_webhook::{Builder, Certificates, SelfManaged, WebhookServer, Webhooks};

use super::{Error, Operator, Setup, assemble::port, error::step, flags::Address};
use crate::ServeExt;

/// A local run has no Service to wait for. `manifests` asks for longer.
const DRAIN_SECONDS: u16 = 5;

pub(super) type Register = dyn Fn(Builder, &Setup) -> Result<Builder, AnyError> + Send + Sync;

pub(super) struct Servers {
    webhooks: Webhooks,
    /// Each is present if the flags ask for that server.
    for_webhooks: Option<Certificates>,
    for_metrics: Option<Certificates>,
}

impl Operator {
    /// Adds the hooks and conversions, which `--webhook-addr` serves. Like the set-up, it also runs
    /// for `manifests`. A second call adds to the first.
    pub fn webhooks(
        mut self,
        register: impl Fn(Builder, &Setup) -> Result<Builder, AnyError> + Send + Sync + 'static,
    ) -> Self {
        self.webhooks.push(Arc::new(register));
        self
    }

    pub(super) fn has_webhooks(&self) -> bool {
        !self.webhooks.is_empty()
    }

    /// Binds nothing, and declares what they need.
    pub(super) fn servers(&self, setup: &Setup) -> Result<Servers, Error> {
        let (flags, kube) = (&setup.flags.standard, setup.server_client().kube().clone());
        let serves_webhooks = self.has_webhooks() && port(flags.webhook_addr).is_some();
        let serves_metrics =
            flags.metrics_secure == Some(true) && port(flags.metrics_addr).is_some();
        let namespace = kube.default_namespace();
        // Without either, the operator's name need not be one that a Service can have.
        let name = if self.has_webhooks() || serves_metrics { &self.name } else { "unused" };
        let plain = Webhooks::builder(name, namespace).url(flags.webhook_url.as_deref());
        let invalid_url = |error| Error::usage(format!("invalid --webhook-url: {error}"));
        Webhooks::builder("a", "a")
            .url(flags.webhook_url.as_deref())
            .build()
            .map_err(invalid_url)?;
        let registered = self.webhooks.iter().try_fold(plain, |builder, it| it(builder, setup));
        let registered = registered.map_err(|it| step("set the webhooks up")(it.into_boxed()))?;
        let webhooks = registered.build().map_err(step("set the webhooks up"))?;

        let shared = match &flags.webhook_cert_path {
            Some(folder) => Certificates::from_folder(folder),
            None => {
                let managed = SelfManaged::new(kube.clone(), &webhooks);
                let metrics = serves_metrics.then(|| format!("{name}-metrics.{namespace}.svc"));
                let managed = metrics.iter().fold(managed, |it, host| it.host(host));
                managed.build().map_err(step("set the certificates up"))?
            }
        };
        let own = flags.metrics_cert_path.as_ref().map(Certificates::from_folder);
        let for_metrics = serves_metrics.then(|| own.unwrap_or(shared.clone()));
        let for_webhooks = serves_webhooks.then_some(shared);
        let needs = for_webhooks.iter().chain(&for_metrics).flat_map(Certificates::declarations);
        needs.for_each(|it| setup.declare(it.clone()));
        if serves_metrics {
            setup.declare(
                Declaration::of::<TokenReview>(&["create"]).needed_by("protected metrics"),
            );
            setup.declare(
                Declaration::of::<SubjectAccessReview>(&["create"]).needed_by("protected metrics"),
            );
        }
        Ok(Servers { webhooks, for_webhooks, for_metrics })
    }
}

impl Servers {
    pub(super) fn start(self, setup: &Setup) -> Result<(), Error> {
        let flags = &setup.flags.standard;
        if let Some((certificates, addr)) =
            self.for_webhooks.zip(flags.webhook_addr.and_then(Address::to_bind))
        {
            let server = WebhookServer::bind(addr, &self.webhooks, certificates);
            let server = server.map_err(step("serve at --webhook-addr"))?;
            let drain = Duration::from_secs(flags.webhook_drain.unwrap_or(DRAIN_SECONDS).into());
            setup.serve_webhooks(server.drain(drain)).map_err(step("serve the webhooks"))?;
        }
        if let Some((certificates, addr)) =
            self.for_metrics.zip(flags.metrics_addr.and_then(Address::to_bind))
        {
            let listener = Listener::bind(addr).map_err(step("serve at --metrics-addr"))?;
            setup
                .serve_protected_metrics(listener, certificates)
                .map_err(step("serve the metrics"))?;
        }
        Ok(())
    }

    pub(super) fn describe(&self, builder: manifest::Builder, setup: &Setup) -> manifest::Builder {
        let builder = builder.crds(self.webhooks.crds());
        match port(setup.flags.standard.webhook_addr).filter(|_| self.for_webhooks.is_some()) {
            Some(port) => builder.webhook_port(port, self.webhooks.service()),
            None => builder,
        }
    }

    pub(super) fn add_configurations(&self, installation: &mut Installation) {
        if self.for_webhooks.is_some() {
            installation.mutating_webhooks.extend(self.webhooks.mutating_configuration());
            installation.validating_webhooks.extend(self.webhooks.validating_configuration());
        }
    }
}
