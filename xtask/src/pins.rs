//! Selects the package in `xtask/pins` beside another, so that k8s-openapi is compiled less often.

use crate::{
    layers::path_to,
    workspace::{Package, Workspace},
};

pub(crate) const PACKAGE: &str = "kubeloop-pins";

/// cargo's arguments to select `member`, and the pins if it has any use for them.
pub(crate) fn selecting(workspace: &Workspace, member: &Package) -> String {
    let is_pinned = |name: &str| name == "k8s-openapi";
    let mut direct = member.dependencies.iter().map(|dependency| &*dependency.name);
    let name = &member.name;
    if direct.any(|it| is_pinned(it) || path_to(&workspace.graph, it, is_pinned).is_some()) {
        format!("--package {name} --package {PACKAGE} --features {PACKAGE}/on")
    } else {
        format!("--package {name}")
    }
}
