//! The workspace and its dependency graph, from `cargo metadata`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::shell;

pub(crate) struct Workspace {
    pub(crate) members: Vec<Package>,
    /// The normal dependencies of every package, by name, with all features on.
    pub(crate) graph: Graph,
    /// Where cargo builds.
    pub(crate) target: PathBuf,
    /// The earliest version that k8s-openapi offers, such as `1.33`.
    pub(crate) earliest_kubernetes: Option<String>,
}

pub(crate) type Graph = BTreeMap<String, Vec<String>>;
/// What each feature turns on.
pub(crate) type Features = BTreeMap<String, Vec<String>>;

#[derive(Deserialize)]
pub(crate) struct Package {
    id: String,
    pub(crate) name: String,
    version: String,
    pub(crate) description: Option<String>,
    pub(crate) license: Option<String>,
    pub(crate) features: Features,
    /// Of every kind.
    #[serde(default)]
    pub(crate) dependencies: Vec<Dependency>,
    /// The table `package.metadata`.
    #[serde(default)]
    pub(crate) metadata: serde_json::Value,
    publish: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: String,
}

impl Package {
    /// `NAME-VERSION`, as cargo calls a package's archive and folder.
    pub(crate) fn release(&self) -> String {
        format!("{}-{}", self.name, self.version)
    }

    pub(crate) fn has_features_beyond_default(&self) -> bool {
        let default = self.features.get("default").map_or(&[][..], Vec::as_slice);
        self.features.keys().any(|feature| feature != "default" && !default.contains(feature))
    }

    pub(crate) fn is_published(&self) -> bool {
        self.publish.as_ref().is_none_or(|registries| !registries.is_empty())
    }
}

impl Workspace {
    pub(crate) fn load() -> Result<Self> {
        Self::parse(&Self::metadata(shell::root())?)
    }

    /// The input of [`Self::parse`], for the workspace in `folder`.
    pub(crate) fn metadata(folder: &Path) -> Result<String> {
        shell::read(shell::cargo("metadata --format-version 1 --all-features").current_dir(folder))
    }

    pub(crate) fn published(&self) -> impl Iterator<Item = &Package> {
        self.members.iter().filter(|member| member.is_published())
    }

    pub(crate) fn parse(json: &str) -> Result<Self> {
        let Metadata { mut packages, workspace_members, resolve, target_directory } =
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
        let earliest_kubernetes =
            packages.iter().find(|package| package.name == "k8s-openapi").and_then(|package| {
                let feature = package.features.get("earliest")?.first()?;
                Some(feature.strip_prefix('v')?.replace('_', "."))
            });
        packages.retain(|package| workspace_members.contains(&package.id));
        Ok(Self { members: packages, graph, target: target_directory, earliest_kubernetes })
    }
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_members: Vec<String>,
    resolve: Resolve,
    target_directory: PathBuf,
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
