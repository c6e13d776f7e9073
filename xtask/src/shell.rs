//! Running other programs.

use std::{
    env,
    io::{self, Seek},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Chooses k8s-openapi's version where no feature does. `.cargo/config.toml` sets it.
pub(crate) const KUBERNETES_VERSION: &str = "K8S_OPENAPI_ENABLED_VERSION";

/// The top of the repository.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the repository")
}

/// cargo, at the top of the repository, with `args` split at spaces.
pub(crate) fn cargo(args: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root()).args(args.split_whitespace());
    // `cargo run` set these for xtask. Some build scripts watch them, and would rebuild everything
    // above them whenever someone switches between xtask and plain cargo.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Like [`cargo`], for a user's `project`, and building into `target`.
pub(crate) fn cargo_outside(args: &str, project: &Path, target: &Path) -> Command {
    let mut command = cargo(args);
    // Only this repository sets the variable, so the project must build without it.
    command.current_dir(project).env("CARGO_TARGET_DIR", target).env_remove(KUBERNETES_VERSION);
    command
}

/// git, at the top of the repository, with `args` split at spaces.
pub(crate) fn git(args: &str) -> Command {
    let mut command = Command::new("git");
    command.current_dir(root()).args(args.split_whitespace());
    command
}

/// The repository's files and links, committed or not, without those that git ignores.
pub(crate) fn files() -> Result<Vec<PathBuf>> {
    let files = read(&mut git("ls-files -z --cached --others --exclude-standard"))?;
    let files = files.split_terminator('\0').map(|file| root().join(file));
    Ok(files.filter(|file| file.exists()).collect())
}

/// Runs `command` to its end, and fails if it does.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("could not run `{}`", show(command)))?;
    ensure!(status.success(), "`{}` ended with {status}", show(command));
    Ok(())
}

/// Like [`run`], beside other commands: what it prints is shown in one piece when it has ended.
pub(crate) fn run_aside(command: &mut Command) -> Result<()> {
    let mut log = tempfile::tempfile()?;
    let outcome = run(command.stdout(log.try_clone()?).stderr(log.try_clone()?));
    log.rewind()?;
    io::copy(&mut log, &mut io::stderr().lock())?;
    outcome
}

/// Like [`run`], and returns the standard output.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("could not run `{}`", show(command)))?;
    ensure!(output.status.success(), "`{}` ended with {}", show(command), output.status);
    String::from_utf8(output.stdout)
        .with_context(|| format!("`{}` did not print UTF-8", show(command)))
}

/// Looks for a program on `PATH`.
pub(crate) fn which(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

fn show(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
