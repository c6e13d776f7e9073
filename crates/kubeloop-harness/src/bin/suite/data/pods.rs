//! Running Pods with two containers, from a few large Deployments and many small ones.

use std::{f64::consts::TAU, net::Ipv4Addr};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Item,
    text::{self, DAY, hex, pick, suffix, time},
};

const PODS_PER_DEPLOYMENT: u64 = 100;
const NODES: u32 = 500;

pub(super) struct Cluster {
    /// Each with the sum of the weights up to and including its own.
    deployments: Vec<(f64, Deployment)>,
    nodes: Vec<Ipv4Addr>,
}

/// What the Pods of one Deployment have in common.
struct Deployment {
    namespace: String,
    app: String,
    replica_set: String,
    metadata: Value,
    /// Each with its image's digest.
    containers: [(Value, String); 2],
    rolled_out: i64,
}

impl Cluster {
    pub(super) fn new(namespaces: &[String], pods: u64) -> Self {
        let rng = &mut Rng::with_seed(u64::MAX);
        let nodes = (0..NODES).map(|_| Ipv4Addr::from(10 << 24 | rng.u32(4..1 << 18))).collect();
        let proxies = [30, 31, 32].map(|minor| (format!("1.{minor}.2"), hex(rng, 64)));
        let mut sum = 0.0;
        let namespaces = namespaces.iter().cycle();
        let deployments = namespaces.take(pods.div_ceil(PODS_PER_DEPLOYMENT) as usize).map(|it| {
            // Sizes are log-normal.
            sum += ((-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()).exp();
            let proxy = pick(rng, &proxies);
            (sum, Deployment::new(rng, it, proxy))
        });
        Self { deployments: deployments.collect(), nodes }
    }

    pub(super) fn replica_sets(&self) -> u64 {
        self.deployments.len() as u64
    }

    /// The server gives it another UID than its Pods name. Controllers find an owner by its name.
    pub(super) fn replica_set(&self, n: u64, rng: &mut Rng) -> Item {
        let (_, Deployment { namespace, app, replica_set, metadata, containers, .. }) =
            &self.deployments[n as usize];
        let labels = &metadata["labels"];
        let template = json!({
            "metadata": { "labels": labels, "annotations": metadata["annotations"] },
            "spec": {
                "containers": [containers[0].0, containers[1].0],
                "serviceAccountName": app,
                "securityContext": { "runAsNonRoot": true },
                "volumes": [{ "name": "config", "configMap": { "name": format!("{app}-config") } }],
            },
        });
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "name": app,
            "uid": text::uid(rng), "controller": true, "blockOwnerDeletion": true,
        });
        Item {
            collection: format!("/apis/apps/v1/namespaces/{namespace}/replicasets"),
            object: json!({
                "metadata": { "name": replica_set, "labels": labels, "ownerReferences": [owner] },
                "spec": {
                    "replicas": PODS_PER_DEPLOYMENT,
                    "selector": { "matchLabels": labels },
                    "template": template,
                },
            }),
            status: None,
        }
    }

    pub(super) fn pod(&self, rng: &mut Rng) -> Item {
        let point = rng.f64() * self.deployments.last().map_or(0.0, |(sum, _)| *sum);
        let (_, owner) = &self.deployments[self.deployments.partition_point(|it| it.0 < point)];
        let node = rng.u32(..NODES);
        let host = self.nodes[node as usize].to_string();
        let address = Ipv4Addr::from(10 << 24 | 64 << 16 | node << 8 | rng.u32(2..255)).to_string();
        let token = format!("kube-api-access-{}", suffix(rng, 5));
        let created = owner.rolled_out + rng.i64(0..2 * DAY);
        let running = created + rng.i64(2..20);
        let ready = running + rng.i64(2..40);

        let mut metadata = owner.metadata.clone();
        metadata["name"] = format!("{}-{}", owner.replica_set, suffix(rng, 5)).into();
        let (mut containers, mut statuses) = (Vec::new(), Vec::new());
        for (mut container, digest) in owner.containers.clone() {
            container["volumeMounts"].as_array_mut().expect("it is a list").push(json!({
                "name": token, "readOnly": true,
                "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
            }));
            statuses.push(container_status(rng, &container, &digest, running));
            containers.push(container);
        }
        let spec = json!({
            "containers": containers,
            "nodeName": format!("ip-{}.eu-west-1.compute.internal", host.replace('.', "-")),
            "serviceAccountName": owner.app,
            "securityContext": { "runAsNonRoot": true },
            "volumes": [
                { "name": "config", "configMap": { "name": format!("{}-config", owner.app) } },
                { "name": token, "projected": token_volume() },
            ],
        });
        let conditions = [
            ("PodReadyToStartContainers", running),
            ("Initialized", created),
            ("Ready", ready),
            ("ContainersReady", ready),
            ("PodScheduled", created),
        ]
        .map(|(name, at)| {
            json!({
                "type": name, "status": "True", "observedGeneration": 1,
                "lastTransitionTime": time(at),
            })
        });
        Item {
            collection: format!("/api/v1/namespaces/{}/pods", owner.namespace),
            object: json!({ "metadata": metadata, "spec": spec }),
            status: Some(json!({
                "phase": "Running", "observedGeneration": 1, "startTime": time(created),
                "hostIP": host, "hostIPs": [{ "ip": host }],
                "podIP": address, "podIPs": [{ "ip": address }],
                "conditions": conditions, "containerStatuses": statuses,
            })),
        }
    }
}

impl Deployment {
    fn new(rng: &mut Rng, namespace: &str, (proxy, proxy_digest): &(String, String)) -> Self {
        let app = text::app(rng);
        let team = namespace.split('-').next().unwrap_or_default();
        let version = format!("{}.{}.{}", rng.u8(..10), rng.u8(..60), rng.u8(..20));
        let port = *pick(rng, &[3000, 5000, 8000, 8080, 8443, 9000]);
        let memory = format!("{}Mi", 128 << rng.u8(..5));
        let cpu = pick(rng, &["50m", "100m", "250m", "500m"]);

        let mut env = vec![
            json!({ "name": "POD_NAME", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } }),
            json!({ "name": "API_KEY", "valueFrom": {
                "secretKeyRef": { "name": format!("{app}-credentials"), "key": "api-key" },
            } }),
        ];
        for _ in 0..rng.u8(2..=8) {
            let (name, value) = text::setting(rng, namespace);
            env.push(json!({ "name": name, "value": value }));
        }
        let main = json!({
            "name": app,
            "image": format!("registry.example.com/{team}/{app}:{version}-{}", hex(rng, 8)),
            "args": [format!("--listen=:{port}"), format!("--config=/etc/{app}/config.yaml")],
            "ports": [{ "name": "http", "containerPort": port }],
            "env": env,
            "resources": { "requests": { "cpu": cpu, "memory": memory }, "limits": { "memory": memory } },
            "livenessProbe": probe(rng, "/healthz"),
            "readinessProbe": probe(rng, "/readyz"),
            "volumeMounts": [{ "name": "config", "readOnly": true, "mountPath": format!("/etc/{app}") }],
        });
        let sidecar = json!({
            "name": "proxy",
            "image": format!("registry.example.com/platform/proxy:{proxy}"),
            "ports": [{ "name": "metrics", "containerPort": 15090 }],
            "env": [{ "name": "UPSTREAM_PORT", "value": port.to_string() }],
            "resources": { "requests": { "cpu": "20m", "memory": "64Mi" }, "limits": { "memory": "128Mi" } },
            "volumeMounts": [],
        });

        let template = suffix(rng, 10);
        let replica_set = format!("{app}-{template}");
        let metadata = json!({
            "generateName": format!("{replica_set}-"),
            "labels": {
                "app.kubernetes.io/name": app, "app.kubernetes.io/version": version,
                "team": team, "pod-template-hash": template,
            },
            "annotations": {
                "checksum/config": hex(rng, 64),
                "prometheus.io/scrape": "true", "prometheus.io/port": "15090",
            },
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set,
                "uid": text::uid(rng), "controller": true, "blockOwnerDeletion": true,
            }],
        });
        Self {
            namespace: namespace.into(),
            app,
            replica_set,
            metadata,
            containers: [(main, hex(rng, 64)), (sidecar, proxy_digest.clone())],
            rolled_out: text::moment(rng),
        }
    }
}

fn probe(rng: &mut Rng, path: &str) -> Value {
    json!({
        "httpGet": { "path": path, "port": "http" }, "periodSeconds": 5 * rng.u8(1..4),
        "initialDelaySeconds": rng.u8(1..30), "timeoutSeconds": rng.u8(1..6),
    })
}

fn token_volume() -> Value {
    json!({ "sources": [
        { "serviceAccountToken": { "expirationSeconds": 3607, "path": "token" } },
        { "configMap": { "name": "kube-root-ca.crt", "items": [{ "key": "ca.crt", "path": "ca.crt" }] } },
        { "downwardAPI": { "items": [{ "path": "namespace", "fieldRef": { "fieldPath": "metadata.namespace" } }] } },
    ] })
}

fn container_status(rng: &mut Rng, container: &Value, digest: &str, running: i64) -> Value {
    let image = container["image"].as_str().unwrap_or_default();
    let repository = image.split(':').next().unwrap_or_default();
    let mut mounts = container["volumeMounts"].clone();
    for mount in mounts.as_array_mut().into_iter().flatten() {
        mount["recursiveReadOnly"] = "Disabled".into();
    }
    let mut status = json!({
        "name": container["name"], "ready": true, "started": true, "restartCount": 0,
        "image": image, "imageID": format!("{repository}@sha256:{digest}"),
        "containerID": format!("containerd://{}", hex(rng, 64)),
        "state": { "running": { "startedAt": time(running + rng.i64(0..3)) } },
        "allocatedResources": container["resources"]["requests"],
        "resources": container["resources"],
        "volumeMounts": mounts,
    });
    if rng.u8(..20) == 0 {
        status["restartCount"] = rng.u8(1..10).into();
        status["lastState"] = json!({ "terminated": {
            "exitCode": 137, "reason": "OOMKilled",
            "startedAt": time(running - 60), "finishedAt": time(running - 1),
            "containerID": format!("containerd://{}", hex(rng, 64)),
        } });
    }
    status
}
