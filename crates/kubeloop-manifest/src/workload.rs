//! The Deployment and its Services.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{
            Capabilities, Container, ContainerPort, HTTPGetAction, PodSecurityContext, PodSpec,
            PodTemplateSpec, Probe, ResourceRequirements, SeccompProfile, SecretVolumeSource,
            SecurityContext, Service, ServicePort, ServiceSpec, TopologySpreadConstraint, Volume,
            VolumeMount,
        },
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};

use crate::Builder;

pub(crate) const PROBES: &str = "probes";
pub(crate) const METRICS: &str = "metrics";
pub(crate) const WEBHOOKS: &str = "webhooks";
/// For what follows the grace period: the Lease's release, and the last Events.
const SECONDS_TO_EXIT: u64 = 10;

impl Builder {
    pub(crate) fn deployment(&self) -> Deployment {
        let selector = LabelSelector { match_labels: Some(self.labels()), match_expressions: None };
        let strategy = match self.elects_leader {
            true => DeploymentStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(RollingUpdateDeployment {
                    max_surge: Some(IntOrString::Int(1)),
                    max_unavailable: Some(IntOrString::Int(0)),
                }),
            },
            // Nothing else would keep two from running at once.
            false => DeploymentStrategy { type_: Some("Recreate".into()), rolling_update: None },
        };
        let metadata = ObjectMeta { labels: Some(self.labels()), ..ObjectMeta::default() };
        let spec = DeploymentSpec {
            replicas: Some(if self.elects_leader { 2 } else { 1 }),
            strategy: Some(strategy),
            template: PodTemplateSpec { metadata: Some(metadata), spec: Some(self.pod(&selector)) },
            selector,
            ..DeploymentSpec::default()
        };
        let metadata = self.metadata(&self.name, Some(&self.namespace));
        #[allow(clippy::useless_conversion, reason = "it is optional before Kubernetes 1.37")]
        Deployment { metadata, spec: spec.into(), status: None }
    }

    fn pod(&self, selector: &LabelSelector) -> PodSpec {
        let spread = TopologySpreadConstraint {
            max_skew: 1,
            topology_key: "kubernetes.io/hostname".into(),
            when_unsatisfiable: "ScheduleAnyway".into(),
            label_selector: Some(selector.clone()),
            ..TopologySpreadConstraint::default()
        };
        // No `runAsUser`, which OpenShift would refuse. The image names a numeric user.
        let security = PodSecurityContext {
            run_as_non_root: Some(true),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".into(),
                localhost_profile: None,
            }),
            ..PodSecurityContext::default()
        };
        let volumes = self.mounts.values().zip(0..).map(|(secret, n)| Volume {
            name: format!("secret-{n}"),
            secret: Some(SecretVolumeSource {
                secret_name: Some(secret.clone()),
                ..Default::default()
            }),
            ..Volume::default()
        });
        let seconds = self.grace_period.as_secs().saturating_add(SECONDS_TO_EXIT);
        PodSpec {
            service_account_name: Some(self.name.clone()),
            security_context: Some(security),
            termination_grace_period_seconds: Some(seconds.min(i32::MAX as u64) as i64),
            topology_spread_constraints: self.elects_leader.then(|| vec![spread]),
            containers: vec![self.container()],
            volumes: some(volumes),
            ..PodSpec::default()
        }
    }

    fn container(&self) -> Container {
        let probe = |path: &str, period| {
            let (path, port) = (Some(path.into()), IntOrString::String(PROBES.into()));
            let http_get = Some(HTTPGetAction { path, port, ..HTTPGetAction::default() });
            let probe = Probe {
                http_get,
                period_seconds: Some(period),
                timeout_seconds: Some(5),
                ..Probe::default()
            };
            self.ports.contains_key(PROBES).then_some(probe)
        };
        let ports = self.ports.iter().map(|(&name, &port)| ContainerPort {
            name: Some(name.into()),
            container_port: port.into(),
            protocol: Some("TCP".into()),
            ..ContainerPort::default()
        });
        let mounts = self.mounts.keys().zip(0..).map(|(path, n)| VolumeMount {
            name: format!("secret-{n}"),
            mount_path: path.clone(),
            read_only: Some(true),
            ..VolumeMount::default()
        });
        // No limits: the cache grows with the cluster.
        let requests = [("cpu", "10m"), ("memory", "64Mi")]
            .map(|(it, amount)| (it.into(), Quantity(amount.into())));
        Container {
            name: "operator".into(),
            image: Some(self.image.clone()),
            // The kubelet would expand `$(NAME)`.
            args: some(self.args.iter().map(|arg| arg.replace('$', "$$"))),
            ports: some(ports),
            liveness_probe: probe("/healthz", 20),
            readiness_probe: probe("/readyz", 5),
            resources: Some(ResourceRequirements {
                requests: Some(requests.into()),
                ..Default::default()
            }),
            security_context: Some(SecurityContext {
                allow_privilege_escalation: Some(false),
                capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
                read_only_root_filesystem: Some(true),
                ..SecurityContext::default()
            }),
            volume_mounts: some(mounts),
            ..Container::default()
        }
    }

    /// One whose `port` leads to the container's port of the name `target`.
    pub(crate) fn service(&self, name: &str, port: u16, target: &str) -> Service {
        let port = ServicePort {
            name: Some(target.into()),
            port: port.into(),
            protocol: Some("TCP".into()),
            target_port: Some(IntOrString::String(target.into())),
            ..ServicePort::default()
        };
        let spec = ServiceSpec {
            selector: Some(self.labels()),
            ports: Some(vec![port]),
            ..Default::default()
        };
        Service {
            metadata: self.metadata(name, Some(&self.namespace)),
            spec: Some(spec),
            status: None,
        }
    }
}

fn some<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}
