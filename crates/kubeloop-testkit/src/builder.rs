use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use kubeloop_envtest::{ControlPlane, Port};
use kubeloop_manifest::Installation;
use kubeloop_operator::Operator;
use serde_json::json;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::{
    Error, Test,
    admin::Admin,
    plane::{Plane, converts},
    roles, selector,
    test::Scope,
};

const IMAGE: &str = "unused";
/// kube logs each 5xx as an error, even one that is expected or injected.
const DEFAULT_LOG: &str = "warn,kube_client::client::builder=off";
/// Tests run side by side. Flags that come later win.
const NO_PORTS: [&str; 2] = ["--probe-addr=0", "--metrics-addr=0"];

/// Configures a [`Test`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    operator: Operator,
    flags: Vec<String>,
    plane: Option<Arc<ControlPlane>>,
    timeout: Duration,
}

impl From<Operator> for Builder {
    fn from(operator: Operator) -> Self {
        Test::builder(operator)
    }
}

impl Test {
    /// Starts a test with the default settings, and waits until the operator is idle.
    ///
    /// # Errors
    /// As for [`Builder::start`].
    pub async fn start(operator: Operator) -> Result<Self, Error> {
        Self::builder(operator).start().await
    }

    /// Settings to start a test with.
    pub fn builder(operator: Operator) -> Builder {
        Builder {
            operator,
            flags: NO_PORTS.map(Into::into).into(),
            plane: None,
            timeout: Duration::from_secs(30),
        }
    }
}

impl Builder {
    /// Adds flags for the operator. `--watch-namespace` and those for webhooks are the test's own.
    /// With `--namespace-selector`, the test's namespace is labelled to match it instead.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Uses this control plane, and installs the operator's CRDs there. That is for a test which needs
    /// other CRDs, other flags or a controller manager, or which stops the servers.
    ///
    /// Start it with the [`api_server_arg`](kubeloop_envtest::Builder::api_server_arg)
    /// `--enable-admission-plugins=OwnerReferencesPermissionEnforcement`. Otherwise roles that
    /// OpenShift would find lacking pass the test. An [`Explorer`](crate::Explorer) makes all its runs
    /// there, so each finds the cluster-scoped objects of those before it.
    pub fn control_plane(self, plane: impl Into<Arc<ControlPlane>>) -> Self {
        Self { plane: Some(plane.into()), ..self }
    }

    /// How long [`Test::idle`] waits; 30 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn selects_among_other_tests(&self) -> bool {
        self.plane.is_some() && selector::given(&self.flags).is_some()
    }

    /// Installs the operator in one new namespace, has it watch another, starts it, and waits until
    /// it is idle. Its webhooks are served, and called for that namespace.
    ///
    /// Tests with the same CRDs share a control plane. With `KUBELOOP_SHARED_PLANE=1` in the
    /// environment they share it across processes. An operator gets its own if it converts versions,
    /// selects namespaces, or declares or has a hook for a cluster-scoped kind. Either enforces
    /// owner-reference permissions. The operator's warnings are logged, or what `RUST_LOG` says.
    ///
    /// # Errors
    /// If no control plane starts, the installation is refused, or the operator does not become idle.
    pub async fn start(self) -> Result<Test, Error> {
        let filter = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into());
        let variable = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|it| !it.is_empty());
        // It fails only if there is one already.
        _ = tracing_subscriber::fmt()
            .with_env_filter(filter.parse_lossy(variable.as_deref().unwrap_or(DEFAULT_LOG)))
            .with_test_writer()
            .try_init();

        let namespace = format!("test-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        let (home, mut flags) = (format!("{namespace}-system"), self.flags.clone());
        let selector = selector::given(&self.flags);
        flags.extend(selector.is_none().then(|| format!("--watch-namespace={namespace}")));
        let describe = |flags: &[String]| {
            self.operator.installation(&Vec::from_iter(flags.iter().map(|it| &**it)), &home, IMAGE)
        };
        // With a folder, it lacks the cluster-scoped grants of self-managed certificates, as it will.
        let draft = describe(&[&flags[..], &["--webhook-cert-path=/unused".into()]].concat())?;
        if selector.is_none() && selector::is_used(&draft) {
            let advice = "give it to the test as --namespace-selector too, to label its namespace";
            return Err(format!("the operator configures a namespace selector; {advice}").into());
        }
        let Plane { servers: plane, admin, is_own } = Plane::find(self.plane, &draft).await?;
        let has_webhooks = converts(&draft)
            || !draft.mutating_webhooks.is_empty()
            || !draft.validating_webhooks.is_empty();
        let port = has_webhooks.then(Port::reserve).transpose()?;
        if let Some(port) = &port {
            let folder = plane.serving_certificate()?.folder().display().to_string();
            flags.push(format!("--webhook-addr={}", port.addr()));
            flags.extend([format!("--webhook-cert-path={folder}"), "--webhook-drain=0".into()]);
        }

        let installation = describe(&flags)?;
        install(&admin, &installation, &namespace).await?;
        if let Some(selector) = selector {
            selector::join(&admin, &namespace, selector).await?;
        }
        let account = installation.service_account.metadata.name.as_deref().unwrap_or_default();
        let user = plane.add_user(&format!("system:serviceaccount:{home}:{account}"), []).await?;
        roles::wait_until_granted(&admin, user.name(), &installation, self.timeout).await?;
        let Self { operator, timeout, .. } = self;
        let proxy = user.proxy()?;
        let scope = Scope {
            operator,
            flags,
            namespace,
            home,
            installation,
            admin,
            proxy,
            port,
            timeout,
            plane,
            has_own_plane: is_own,
        };
        Test::open(scope).await
    }
}

/// All but the CRDs, the FlowSchema, the webhook configurations, and additions whose kinds the server lacks.
async fn install(admin: &Admin, installation: &Installation, namespace: &str) -> Result<(), Error> {
    let mut own = installation.clone();
    own.crds.clear();
    // Each would make the server, which tests share, rebuild its queues.
    own.flow_schema = None;
    own.others.clear();
    for other in &installation.others {
        match admin.resource_of(other).await {
            Ok(_) => own.others.push(other.clone()),
            Err(error) => eprintln!("not installing {}: {error}", other["kind"]),
        }
    }
    own.mutating_webhooks.clear();
    own.validating_webhooks.clear();
    let objects = own.objects();
    let places = objects.iter().filter_map(|it| it["metadata"]["namespace"].as_str());
    let namespaces = std::collections::BTreeSet::from_iter(places.chain([namespace]));
    let namespaces = namespaces.into_iter().map(
        |name| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
    );
    for stage in [namespaces.collect(), objects.clone()] {
        try_join_all(stage.iter().map(|object| admin.apply(object))).await?;
    }
    Ok(())
}
