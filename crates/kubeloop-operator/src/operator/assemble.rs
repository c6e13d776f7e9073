//! Makes a manager and an installation from the same flags and the same set-up.

use std::time::Duration;

use kubeloop_inspect::DebugPage;
use kubeloop_manager::{Builder, Manager};
use kubeloop_manifest::{self as manifest, Installation};
use kubeloop_source::IfMissing;

use super::{
    Error, Operator, Setup,
    error::step,
    flags::{Address, Flags, Standard, WEBHOOK_PORT},
};

/// What `manifests` adds when the flags are not given.
const PROBE_PORT: u16 = 8081;
const DRAIN_SECONDS: u16 = 15;
/// With `--debug-addr`, unless `configure` says otherwise.
const HISTORY_BYTES: usize = 16 << 20;

impl Operator {
    pub(super) fn online(&self, flags: Flags, kube: kube_client::Client) -> Result<Manager, Error> {
        let Standard { probe_addr, metrics_addr, metrics_secure, .. } = flags.standard;
        let mut builder = self.configured(Manager::builder(&self.name, kube), &flags)?;
        if let Some(addr) = probe_addr {
            builder = builder.probe_addr(addr.to_bind());
        }
        if let Some(addr) = metrics_addr {
            builder = builder.metrics_addr(addr.to_bind().filter(|_| metrics_secure != Some(true)));
        }
        let setup = self.set_up(builder, flags)?;
        #[cfg(feature = "webhook")]
        self.servers(&setup)?.start(&setup)?;
        if let Some(addr) = setup.flags.standard.debug_addr.and_then(Address::to_bind) {
            let page = DebugPage::bind(addr).map_err(step("serve at --debug-addr"))?;
            setup.add(page.task(&setup)).map_err(step("serve the debug page"))?;
        }
        Ok(setup.manager)
    }

    pub(super) fn describe(
        &self,
        mut flags: Flags,
        namespace: &str,
        image: &str,
        adjust: impl FnOnce(manifest::Builder) -> manifest::Builder,
    ) -> Result<Installation, Error> {
        self.add_webhook_defaults(&mut flags);
        let setup = self.offline(flags, namespace)?;
        #[cfg(feature = "webhook")]
        let servers = self.servers(&setup)?;
        let (standard, manager) = (&setup.flags.standard, &setup.manager);
        let serves_webhooks = self.has_webhooks() && port(standard.webhook_addr).is_some();
        let protects_metrics =
            standard.metrics_secure == Some(true) && port(standard.metrics_addr).is_some();
        let drain = standard.webhook_drain.filter(|_| serves_webhooks).unwrap_or(0);
        let mut builder = Installation::builder(&self.name, namespace, image)
            .crds(self.crds.iter().map(|crd| crd()))
            .declarations(manager.declarations())
            .args(&setup.flags.given)
            .elects_leader(manager.leadership().is_some())
            .metrics_reader(protects_metrics)
            .grace_period(manager.grace_period().saturating_add(Duration::from_secs(drain.into())));
        // Without its flag, an address may have come from `configure`. A Pod should have probes.
        let probes = standard.probe_addr.or(manager.probe_addr().map(Address::At));
        builder = match probes {
            Some(addr) => addr.port().into_iter().fold(builder, manifest::Builder::probe_port),
            None => builder.probe_port(PROBE_PORT).args([format!("--probe-addr=:{PROBE_PORT}")]),
        };
        let metrics = standard.metrics_addr.or(manager.metrics_addr().map(Address::At));
        builder = port(metrics).into_iter().fold(builder, manifest::Builder::metrics_port);
        let webhooks = standard.webhook_addr.filter(|_| serves_webhooks);
        let taken = [probes.map_or(Some(PROBE_PORT), Address::port), port(metrics), port(webhooks)];
        if let Some(port) = port(standard.debug_addr).filter(|it| taken.contains(&Some(*it))) {
            let problem = "is also that of the probes, the metrics or the webhooks";
            return Err(Error::usage(format!("invalid --debug-addr: the port {port} {problem}")));
        }
        let has_own = protects_metrics && standard.metrics_cert_path.is_some();
        for (path, secret, is_used) in [
            (&standard.metrics_cert_path, "metrics", has_own),
            (
                &standard.webhook_cert_path,
                "webhook",
                serves_webhooks || protects_metrics && !has_own,
            ),
        ] {
            if let Some(path) = path.as_ref().filter(|_| is_used) {
                builder = builder.mount_secret(&format!("{}-{secret}-tls", self.name), path);
            }
        }
        #[cfg(feature = "webhook")]
        let builder = servers.describe(builder, &setup);

        let mut installation = adjust(builder).build().map_err(blame_flag)?;
        if self.has_webhooks()
            && !serves_webhooks
            && installation.crds.iter().any(|it| it.spec.conversion.is_some())
        {
            return Err(Error::usage(
                "--webhook-addr cannot be 0, since a CRD needs its conversion",
            ));
        }
        #[cfg(feature = "webhook")]
        servers.add_configurations(&mut installation);
        self.edits.iter().for_each(|edit| edit(&mut installation));
        Ok(installation)
    }

    #[cfg(not(feature = "webhook"))]
    pub(super) fn has_webhooks(&self) -> bool {
        false
    }

    fn offline(&self, flags: Flags, namespace: &str) -> Result<Setup, Error> {
        self.set_up(self.configured(Manager::offline(&self.name, namespace), &flags)?, flags)
    }

    fn configured(&self, builder: Builder, flags: &Flags) -> Result<Builder, Error> {
        let Standard { leader_elect, watch_namespace, metrics_secure, .. } = &flags.standard;
        if *metrics_secure == Some(true) && !cfg!(feature = "webhook") {
            return Err(Error::usage("--metrics-secure needs a build with the feature `webhook`"));
        }
        let history = port(flags.standard.debug_addr).map_or(0, |_| HISTORY_BYTES);
        let builder = builder.if_missing(IfMissing::Wait).history_bytes(history);
        let builder = self.adjustments.iter().fold(builder, |builder, adjust| adjust(builder));
        let builder = match watch_namespace.as_slice() {
            [] => builder,
            names => builder.cache(|cache| cache.namespaces(names)),
        };
        let selector = flags.standard.namespace_selector.clone();
        let builder = selector.into_iter().fold(builder, Builder::namespace_selector);
        let builder = flags.standard.shard.into_iter().fold(builder, Builder::sharding);
        Ok(match leader_elect {
            Some(elects) => builder.leader_election(elects.then_some(&*self.name)),
            None => builder,
        })
    }

    fn set_up(&self, builder: Builder, flags: Flags) -> Result<Setup, Error> {
        let setup = Setup { manager: builder.build().map_err(step("build the manager"))?, flags };
        (self.setup)(&setup).map_err(|error| step("set the operator up")(error.into_boxed()))?;
        Ok(setup)
    }

    /// Configurations that nothing serves would refuse every write.
    fn add_webhook_defaults(&self, Flags { standard, given, .. }: &mut Flags) {
        if self.has_webhooks() && standard.webhook_addr.is_none() {
            standard.webhook_addr = Some(Address::Everywhere(WEBHOOK_PORT));
            given.push(format!("--webhook-addr=:{WEBHOOK_PORT}"));
        }
        if self.has_webhooks() && standard.webhook_drain.is_none() {
            standard.webhook_drain = Some(DRAIN_SECONDS);
            given.push(format!("--webhook-drain={DRAIN_SECONDS}"));
        }
    }
}

pub(super) fn port(address: Option<Address>) -> Option<u16> {
    address?.port()
}

fn blame_flag(error: manifest::Error) -> Error {
    let flags = match &error {
        manifest::Error::Setting { setting: "image", .. } => "--image",
        manifest::Error::Setting { setting: "port", .. } => {
            "--probe-addr, --metrics-addr or --webhook-addr"
        }
        manifest::Error::Setting { setting: "folder", .. } => {
            "--webhook-cert-path or --metrics-cert-path"
        }
        _ => return step("derive the installation")(error),
    };
    Error::usage(format!("invalid {flags}: {error}"))
}
