//! Checks each package with only its own features. A build of the workspace joins the features of all
//! members, and so hides one that a package needs and does not ask for.

use anyhow::Result;

use crate::{pins, shell, workspace::Workspace};

pub(crate) fn run() -> Result<()> {
    let workspace = Workspace::load()?;
    // The pins have no code.
    for member in workspace.members.iter().filter(|member| member.name != pins::PACKAGE) {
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
        let packages = pins::selecting(&workspace, member);
        for (args, _) in checks.iter().filter(|(_, applies)| *applies) {
            eprintln!("{} {args}", member.name);
            shell::run(&mut shell::cargo(&format!("clippy {packages} {args} -- -D warnings")))?;
        }
    }
    Ok(())
}
