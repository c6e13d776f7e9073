//! Checks the layering: a crate depends only on lower layers, and never on what its row forbids.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Result, ensure};

use crate::workspace::{Graph, Workspace};

/// What a crate must not depend on, even through others.
#[derive(Clone, Copy)]
enum Never {
    Anything,
    Kubernetes,
    Crate(&'static str),
    /// Nothing beyond what the layers forbid.
    Higher,
}

const LAYERS: &[(&str, u8, Never)] = &[
    ("kubeloop-yaml", 0, Never::Kubernetes),
    ("kubeloop-workqueue", 1, Never::Kubernetes),
    ("kubeloop-handler", 1, Never::Anything),
    ("kubeloop-retry", 1, Never::Kubernetes),
    ("kubeloop-serve", 1, Never::Kubernetes),
    ("kubeloop-exporter", 1, Never::Kubernetes),
    ("kubeloop-core", 1, Never::Crate("kube-client")),
    ("kubeloop-envtest", 1, Never::Higher),
    ("kubeloop-store", 2, Never::Kubernetes),
    ("kubeloop-wire", 2, Never::Crate("kubeloop-store")),
    ("kubeloop-manifest", 2, Never::Crate("kube-client")),
    ("kubeloop-informer", 3, Never::Crate("kubeloop-workqueue")),
    ("kubeloop-controller", 3, Never::Kubernetes),
    ("kubeloop-collections", 3, Never::Crate("kube-client")),
    ("kubeloop-files", 3, Never::Crate("kubeloop-workqueue")),
    ("kubeloop-pod-updater", 3, Never::Crate("kube-client")),
    ("kubeloop-leader", 3, Never::Crate("kubeloop-controller")),
    ("kubeloop-cache", 4, Never::Crate("kubeloop-workqueue")),
    ("kubeloop-shard", 4, Never::Crate("kubeloop-controller")),
    ("kubeloop-webhook", 4, Never::Crate("kubeloop-controller")),
    ("kubeloop-routed-cache", 5, Never::Crate("kubeloop-controller")),
    ("kubeloop-client", 5, Never::Crate("kubeloop-workqueue")),
    ("kubeloop-source", 5, Never::Crate("kubeloop-controller")),
    ("kubeloop-reconcile", 6, Never::Higher),
    ("kubeloop-manager", 7, Never::Higher),
    ("kubeloop-inspect", 8, Never::Higher),
    ("kubeloop-operator", 9, Never::Higher),
    ("kubeloop-testkit", 10, Never::Higher),
    ("kubeloop", 10, Never::Higher),
];

pub(crate) fn run() -> Result<()> {
    check(&Workspace::load()?)
}

pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    let violations = violations(workspace);
    ensure!(violations.is_empty(), "the layering is broken:\n  {}", violations.join("\n  "));
    Ok(())
}

fn violations(workspace: &Workspace) -> Vec<String> {
    let row = |name: &str| LAYERS.iter().find(|row| row.0 == name);
    let mut found = Vec::new();
    for member in workspace.published() {
        let name = &member.name;
        let Some(&(_, layer, never)) = row(name) else {
            found.push(format!("{name} has no layer; give it one in xtask/src/layers.rs"));
            continue;
        };
        for dependency in workspace.graph.get(name).into_iter().flatten() {
            let is_member = workspace.members.iter().any(|member| member.name == *dependency);
            if is_member && row(dependency).is_none_or(|&(_, other, _)| other >= layer) {
                found.push(format!("{name} is in layer {layer}, and {dependency} is not below it"));
            }
        }
        if let Some(path) =
            path_to(&workspace.graph, name, |other| other == "kube-runtime" || never.forbids(other))
        {
            found.push(format!("{name} has a forbidden dependency: {}", path.join(" -> ")));
        }
    }
    found
}

impl Never {
    fn forbids(self, name: &str) -> bool {
        match self {
            Self::Anything => true,
            Self::Kubernetes => {
                name == "kube" || name.starts_with("kube-") || name.starts_with("k8s-")
            }
            Self::Crate(forbidden) => name == forbidden,
            Self::Higher => false,
        }
    }
}

/// The shortest chain of dependencies from `start` to a crate that passes `test`.
pub(crate) fn path_to<'a>(
    graph: &'a Graph,
    start: &'a str,
    test: impl Fn(&str) -> bool,
) -> Option<Vec<&'a str>> {
    let mut seen = BTreeSet::from([start]);
    let mut paths = VecDeque::from([vec![start]]);
    while let Some(path) = paths.pop_front() {
        for next in graph.get(*path.last()?).into_iter().flatten().filter(|next| seen.insert(next))
        {
            let longer = [&path[..], &[next]].concat();
            if test(next) {
                return Some(longer);
            }
            paths.push_back(longer);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Checks a workspace made of edges: `a b` for a normal dependency, `a b dev` for another kind.
    fn found(edges: &[&str]) -> Vec<String> {
        let edges: Vec<Vec<_>> = edges.iter().map(|edge| edge.split(' ').collect()).collect();
        let names: BTreeSet<_> = edges.iter().flat_map(|edge| &edge[..2]).collect();
        let packages = names.iter().map(|name| {
            json!({ "id": name, "name": name, "version": "1.0.0", "features": {}, "publish": name.ends_with("bench").then_some([""; 0]) })
        });
        let nodes = names.iter().map(|name| {
            let from_here = edges.iter().filter(|edge| edge[0] == **name);
            let deps = from_here
                .map(|edge| json!({ "pkg": edge[1], "dep_kinds": [{ "kind": edge.get(2) }] }));
            json!({ "id": name, "deps": Vec::from_iter(deps) })
        });
        let metadata = json!({
            "packages": Vec::from_iter(packages),
            "workspace_members": Vec::from_iter(names.iter().filter(|name| name.starts_with("kubeloop"))),
            "target_directory": "target",
            "resolve": { "nodes": Vec::from_iter(nodes) },
        });
        violations(&Workspace::parse(&metadata.to_string()).unwrap())
    }

    #[test]
    fn lower_layers_dev_dependencies_and_unpublished_crates_are_allowed() {
        let edges = [
            "kubeloop-store kubeloop-handler",
            "kubeloop-core kube-core",
            "kubeloop-store kubeloop-informer dev",
            "kubeloop-handler tokio dev",
            "kubeloop-bench kube-runtime",
        ];
        assert_eq!(found(&edges), [""; 0]);
    }

    #[test]
    fn each_kind_of_violation_is_reported() {
        let cases: [(&[&str], &str); 8] = [
            (&["kubeloop-store kubeloop-informer"], "kubeloop-informer is not below it"),
            (&["kubeloop-envtest kubeloop-retry"], "kubeloop-retry is not below it"),
            (&["kubeloop kubeloop-bench"], "kubeloop-bench is not below it"),
            (&["kubeloop-handler tokio"], "kubeloop-handler -> tokio"),
            (
                &["kubeloop-store kubeloop-core", "kubeloop-core kube-core"],
                "kubeloop-store -> kubeloop-core -> kube-core",
            ),
            (
                &["kubeloop-collections kubeloop-wire", "kubeloop-wire kube-client"],
                "kubeloop-wire -> kube-client",
            ),
            (&["kubeloop-manager kube", "kube kube-runtime"], "kube -> kube-runtime"),
            (&["kubeloop-new tokio"], "kubeloop-new has no layer"),
        ];
        for (edges, expected) in cases {
            let found = found(edges);
            assert!(found.len() == 1 && found[0].contains(expected), "{edges:?}: {found:?}");
        }
    }
}
