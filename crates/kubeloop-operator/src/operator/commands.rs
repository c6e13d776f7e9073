//! What `main` does for each command.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use kube_client::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use kubeloop_core::with_causes;
use serde_json::json;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use super::{
    Error, Operator,
    assemble::port,
    error::{Fault, step},
    flags::{Address, Flags, LogFormat, Manifests, Part, Standard, UserRoles},
    permissions,
};

/// For what is printed without the Deployment.
const NO_IMAGE: &str = "unused";

pub(super) async fn main(operator: &Operator) -> ExitCode {
    match run(operator).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error(Fault::Usage(error))) => {
            _ = error.print();
            ExitCode::from(if error.use_stderr() { 2 } else { 0 })
        }
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {}", with_causes(&error));
            ExitCode::FAILURE
        }
    }
}

async fn run(operator: &Operator) -> Result<(), Error> {
    let flags = Flags::of_process(operator)?;
    start_logging(&flags.standard);
    if flags.expects_secure_metrics {
        tracing::warn!(
            "unlike kubebuilder, this serves the metrics over plain HTTP to anyone; add --metrics-secure, or --metrics-secure=false to keep that"
        );
    }
    if let Some(options) = flags.manifests.clone() {
        let text = manifests(operator, flags, &options)?;
        return options.check.map_or_else(|| print(&text), |file| check(&file, &text));
    }
    let config = config(flags.standard.kubeconfig.clone());
    if flags.standard.print_crd {
        // Only a conversion's Service needs the namespace, and printing must work without a kubeconfig.
        let config = if operator.has_webhooks() { config.await.ok() } else { None };
        let namespace = config.as_ref().map_or("default", |it| &it.default_namespace);
        return print(&crds(operator, flags, namespace)?);
    }

    warn_of_unused(operator, &flags.standard);
    let kube = Client::try_from(config.await?).map_err(step("build a client"))?;
    let manager = operator.online(flags, kube)?;
    manager.add(permissions::check(&manager)).map_err(step("check the permissions"))?;
    manager.run().await.map_err(step("keep running"))
}

async fn config(kubeconfig: Option<PathBuf>) -> Result<Config, Error> {
    let Some(path) = kubeconfig else {
        return Config::infer().await.map_err(step("find a cluster"));
    };
    let file = Kubeconfig::read_from(path).map_err(step("read --kubeconfig"))?;
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .map_err(step("use --kubeconfig"))
}

/// `variable` is `RUST_LOG`, which is taken as it is.
fn log_filter(level: Option<LevelFilter>, variable: &str) -> EnvFilter {
    let directives = match level {
        None if !variable.is_empty() => variable.into(),
        Some(level) if level > LevelFilter::INFO => level.to_string(),
        // kube logs each 5xx as an error, even the expected refusal of a streaming list, and without
        // naming the request. Whoever made the request reports the failures that matter.
        _ => format!("{},kube_client::client::builder=off", level.unwrap_or(LevelFilter::INFO)),
    };
    EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse_lossy(directives)
}

fn start_logging(flags: &Standard) {
    let variable = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    let filter = log_filter(flags.log_level, &variable);
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_ansi(false);
    // It fails only if the program has set its own.
    _ = if flags.log_format == Some(LogFormat::Json) {
        log.json().try_init()
    } else {
        log.try_init()
    };
}

fn warn_of_unused(operator: &Operator, flags: &Standard) {
    if operator.has_webhooks() && flags.webhook_addr.is_none() {
        tracing::warn!("the webhooks are not served, since --webhook-addr was not given");
    }
    if !operator.has_webhooks()
        && (port(flags.webhook_addr).is_some() || flags.webhook_url.is_some())
    {
        tracing::warn!("this operator has no webhooks, so their flags have no effect");
    }
    if flags.enable_http2 == Some(true) {
        tracing::warn!("--enable-http2 has no effect: the servers speak HTTP/1.1");
    }
}

/// Those of `manifests`, as lines of JSON.
pub(super) fn crds(operator: &Operator, flags: Flags, namespace: &str) -> Result<String, Error> {
    let installation = operator.describe(flags, namespace, NO_IMAGE, |it| it)?;
    installation.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    for crd in &installation.crds {
        let webhook = crd.spec.conversion.as_ref().and_then(|it| it.webhook.as_ref());
        if let Some(service) = webhook.and_then(|it| it.client_config.as_ref()?.service.as_ref()) {
            let (kind, namespace) = (&crd.spec.names.kind, &service.namespace);
            tracing::warn!(
                "{kind} will be converted by an operator in the namespace {namespace}; for another, use `manifests --only crds` or --webhook-url"
            );
        }
    }
    Ok(installation.crds.iter().map(|crd| format!("{}\n", json!(crd))).collect())
}

pub(super) fn manifests(
    operator: &Operator,
    flags: Flags,
    options: &Manifests,
) -> Result<String, Error> {
    let Standard { probe_addr, metrics_addr, webhook_addr, .. } = flags.standard;
    for (flag, address) in
        [("probe", probe_addr), ("metrics", metrics_addr), ("webhook", webhook_addr)]
    {
        let is_loopback = matches!(address, Some(Address::At(addr)) if addr.ip().is_loopback());
        // A local run has no Pod.
        if is_loopback && options.only.is_none() {
            tracing::warn!(
                "--{flag}-addr is on loopback, which nothing outside the Pod can reach; use :PORT"
            );
        }
    }
    let image = options.image.as_deref().unwrap_or(NO_IMAGE);
    let mut installation = operator.describe(flags, &options.namespace, image, |it| {
        it.user_roles(options.user_roles.is_some())
            .aggregated_user_roles(options.user_roles == Some(UserRoles::Aggregated))
    })?;
    if options.no_descriptions {
        installation.drop_descriptions();
    }
    if options.no_flow_schema {
        installation.flow_schema = None;
    }
    installation.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(match options.only {
        _ if options.explain => installation.grants().iter().map(|it| format!("{it}\n")).collect(),
        Some(Part::Crds) => installation.crds_to_yaml(),
        Some(Part::Rbac) => installation.rbac_to_yaml(),
        Some(Part::Webhooks) => installation.webhooks_to_yaml(),
        None => installation.to_yaml(),
    })
}

fn print(text: &str) -> Result<(), Error> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        // As under `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(step("write to standard output")),
    }
}

/// Line endings, a byte order mark and blank lines at the end make no difference.
pub(super) fn check(file: &Path, expected: &str) -> Result<(), Error> {
    let failed =
        |problem| step("confirm the file of --check")(format!("{}: {problem}", file.display()));
    let saved = fs::read_to_string(file).map_err(|error| failed(error.to_string()))?;
    let lines = |text: &str| {
        Vec::from_iter(text.trim_start_matches('\u{feff}').trim_end().lines().map(String::from))
    };
    let (saved, expected) = (lines(&saved), lines(expected));
    let same = saved.iter().zip(&expected).take_while(|(a, b)| a == b).count();
    match saved == expected {
        true => Ok(()),
        false => Err(failed(format!(
            "it is stale from line {}; print it again without --check",
            same + 1
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubes_line_for_each_failed_request_is_left_out_unless_it_is_asked_for() {
        let filter = |level, variable| log_filter(level, variable).to_string();
        assert_eq!(filter(None, ""), "kube_client::client::builder=off,info");
        assert_eq!(
            filter(Some(LevelFilter::WARN), "trace"),
            "kube_client::client::builder=off,warn"
        );
        assert_eq!(filter(Some(LevelFilter::DEBUG), ""), "debug");
        assert_eq!(filter(None, "warn"), "warn");
    }
}
