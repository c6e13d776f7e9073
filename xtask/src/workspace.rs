//! The workspace and its dependency graph, from `cargo metadata`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::shell;

pub(crate) struct Workspace {
    pub(crate) members: Vec<Package>,
    /// The normal dependencies of every package, by name, with all features on.
    pub(crate) graph: Graph,
}

pub(crate) type Graph = BTreeMap<String, Vec<String>>;

#[derive(Deserialize)]
pub(crate) struct Package {
    id: String,
    pub(crate) name: String,
    pub(crate) features: BTreeMap<String, Vec<String>>,
    publish: Option<Vec<String>>,
}

impl Package {
    pub(crate) fn is_published(&self) -> bool {
        self.publish.as_ref().is_none_or(|registries| !registries.is_empty())
    }
}

impl Workspace {
    pub(crate) fn load() -> Result<Self> {
        Self::parse(&shell::read(&mut shell::cargo("metadata --format-version 1 --all-features"))?)
    }

    pub(crate) fn parse(json: &str) -> Result<Self> {
        let Metadata { mut packages, workspace_members, resolve } =
            serde_json::from_str(json).context("could not understand `cargo metadata`")?;
        let names: BTreeMap<_, _> =
            packages.iter().map(|package| (&package.id, &package.name)).collect();
        let mut graph = Graph::new();
        for node in &resolve.nodes {
            let normal = node
                .deps
                .iter()
                .filter(|edge| edge.dep_kinds.iter().any(|kind| kind.kind.is_none()));
            graph
                .entry(names[&node.id].clone())
                .or_default()
                .extend(normal.map(|edge| names[&edge.pkg].clone()));
        }
        packages.retain(|package| workspace_members.contains(&package.id));
        Ok(Self { members: packages, graph })
    }
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_members: Vec<String>,
    resolve: Resolve,
}

#[derive(Deserialize)]
struct Resolve {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    id: String,
    deps: Vec<Edge>,
}

#[derive(Deserialize)]
struct Edge {
    pkg: String,
    dep_kinds: Vec<Kind>,
}

#[derive(Deserialize)]
struct Kind {
    /// Absent for a normal dependency.
    kind: Option<String>,
}
