//! Lints the shell scripts, the debug page's JavaScript and the GitHub Actions workflows.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};

use crate::{
    shell,
    tool::{Origin, Tool},
};

const SHELLCHECK: Tool = Tool { name: "shellcheck", version: "0.11.0", origin: Origin::Conda };
const ACTIONLINT: Tool = Tool { name: "actionlint", version: "1.7.12", origin: Origin::Conda };
const DENO: Tool = Tool { name: "deno", version: "2.8.0", origin: Origin::Conda };

pub(crate) fn run() -> Result<()> {
    let files = shell::files()?;
    let scripts: Vec<_> = files.iter().filter(|file| is_script(file)).collect();
    ensure!(!scripts.is_empty(), "found no shell script to check");

    let shellcheck = SHELLCHECK.path()?;
    shell::run(Command::new(&shellcheck).args(&scripts))?;
    let mut actionlint = Command::new(ACTIONLINT.path()?);
    shell::run(actionlint.current_dir(shell::root()).arg("-shellcheck").arg(shellcheck))?;
    let modules =
        Vec::from_iter(files.iter().filter(|it| it.extension().is_some_and(|it| it == "js")));
    ensure!(!modules.is_empty(), "found no JavaScript to check");
    for check in ["lint", "check"] {
        let mut deno = Command::new(DENO.path()?);
        shell::run(deno.env("DENO_NO_UPDATE_CHECK", "1").arg(check).args(&modules))?;
    }
    eprintln!("{} scripts and the workflows are clean", scripts.len() + modules.len());
    Ok(())
}

fn is_script(file: &Path) -> bool {
    fs::read_to_string(file).is_ok_and(|text| {
        let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!"));
        let mut words = interpreter.unwrap_or_default().split(['/', ' ']);
        file.extension().is_some_and(|extension| extension == "sh")
            || words.any(|word| word == "sh" || word == "bash")
    })
}
