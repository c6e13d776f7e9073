//! Checks each package with only its own features. A build of the workspace joins the features of all
//! members, and so hides one that a package needs and does not ask for.

use anyhow::Result;

use crate::{shell, workspace::Workspace};

pub(crate) fn run() -> Result<()> {
    check(&Workspace::load()?)
}

pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    for member in &workspace.members {
        let has_default = member.features.contains_key("default");
        let has_more = member.has_features_beyond_default();
        let checks = [
            // Without dev-dependencies, whose features users do not get.
            ("--lib", member.is_published()),
            ("--lib --no-default-features", member.is_published() && has_default),
            ("--lib --all-features", member.is_published() && has_more),
            ("--all-targets", true),
            ("--all-targets --all-features", has_more),
        ];
        for (args, _) in checks.iter().filter(|(_, applies)| *applies) {
            let name = &member.name;
            eprintln!("{name} {args}");
            shell::run(&mut shell::cargo(&format!(
                "clippy --package {name} {args} -- -D warnings"
            )))?;
        }
    }
    Ok(())
}
