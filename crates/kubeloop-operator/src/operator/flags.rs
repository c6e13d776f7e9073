//! The command line. The hidden flags and the aliases are kubebuilder's, which existing charts pass.

use std::{
    any::{TypeId, type_name},
    collections::BTreeMap,
    env,
    ffi::OsString,
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    path::PathBuf,
    str::FromStr,
};

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, ValueEnum, parser::ValueSource};
use kubeloop_core::{LabelFilter, is_namespace_name};
use tracing::level_filters::LevelFilter;

use super::{Error, Operator, error::Fault};

#[derive(Clone, Args)]
pub(super) struct Standard {
    /// Print the CRDs, one line of JSON each, and exit
    #[arg(long)]
    pub(super) print_crd: bool,
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the Pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// Reconcile only while holding a Lease with the operator's name, in its own namespace
    #[arg(long, value_name = "BOOL", default_missing_value = "true")]
    pub(super) leader_elect: Option<bool>,
    /// Share the keys with the other replicas, and store only this one's objects; implies --leader-elect
    #[arg(long, value_name = "BOOL", default_missing_value = "true")]
    pub(super) shard: Option<bool>,
    /// Watch only these namespaces, and need roles only there [default: $WATCH_NAMESPACE, or all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = namespace)]
    pub(super) watch_namespace: Vec<String>,
    /// Watch the Namespaces that have these labels, as they come and go
    #[arg(long, value_name = "LABELS", value_parser = selector)]
    pub(super) namespace_selector: Option<LabelFilter>,
    /// Serve /healthz and /readyz here: IP:PORT, :PORT for every address, or 0 for nowhere
    #[arg(long, value_name = "ADDR", alias = "health-probe-bind-address")]
    pub(super) probe_addr: Option<Address>,
    /// Serve /metrics here
    #[arg(long, value_name = "ADDR", alias = "metrics-bind-address")]
    pub(super) metrics_addr: Option<Address>,
    /// Serve the metrics over HTTPS, and only to tokens that may get /metrics
    #[arg(long, value_name = "BOOL", default_missing_value = "true")]
    pub(super) metrics_secure: Option<bool>,
    /// Read their tls.crt and tls.key from here [default: the webhooks' certificate]
    #[arg(long, value_name = "FOLDER")]
    pub(super) metrics_cert_path: Option<String>,
    /// Serve a page that shows what each controller is doing, and why: PORT or :PORT for loopback, IP:PORT, or 0 for nowhere
    #[arg(long, value_name = "ADDR", value_parser = private_address)]
    pub(super) debug_addr: Option<Address>,
    /// Serve the webhooks here [default: nowhere, or :9443 with --webhook-cert-path]
    #[arg(long, value_name = "ADDR", help_heading = WEBHOOKS)]
    pub(super) webhook_addr: Option<Address>,
    /// Where the API server reaches them, such as https://127.0.0.1:9443 [default: a Service]
    #[arg(long, value_name = "URL", help_heading = WEBHOOKS)]
    #[allow(rustdoc::bare_urls, reason = "it is help text")]
    pub(super) webhook_url: Option<String>,
    /// Read their tls.crt and tls.key from here [default: self-managed, in a Secret]
    #[arg(long, value_name = "FOLDER", help_heading = WEBHOOKS)]
    pub(super) webhook_cert_path: Option<String>,
    /// How long to keep serving them after a stop begins [default: 5, and 15 in manifests]
    #[arg(long, value_name = "SECONDS", help_heading = WEBHOOKS)]
    pub(super) webhook_drain: Option<u16>,
    #[arg(long, hide = true, conflicts_with = "webhook_addr")]
    webhook_port: Option<u16>,
    #[arg(long, hide = true, value_name = "BOOL", default_missing_value = "true")]
    pub(super) enable_http2: Option<bool>,
    /// error, warn, info, debug or trace [default: $RUST_LOG, or info]
    #[arg(long, value_name = "LEVEL", alias = "zap-log-level", value_parser = level)]
    pub(super) log_level: Option<LevelFilter>,
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT", alias = "zap-encoder")]
    pub(super) log_format: Option<LogFormat>,
    #[arg(long, hide = true, value_name = "BOOL", default_missing_value = "true")]
    zap_devel: Option<bool>,
    #[arg(long, hide = true)]
    zap_stacktrace_level: Option<String>,
    #[arg(long, hide = true)]
    zap_time_encoding: Option<String>,
}

const WEBHOOKS: &str = "Webhooks";
pub(super) const WEBHOOK_PORT: u16 = 9443;

/// Print the installation that runs with these flags, for `kubectl apply --server-side -f -`
#[derive(Clone, Args)]
pub(super) struct Manifests {
    /// The namespace to run in
    #[arg(long, short, value_parser = namespace)]
    pub(super) namespace: String,
    /// The operator's image, which --only and --explain do not need
    #[arg(long, required_unless_present_any = ["only", "explain"])]
    pub(super) image: Option<String>,
    /// Print just this part
    #[arg(long, value_name = "PART")]
    pub(super) only: Option<Part>,
    /// Print each permission with who needs it, instead of the objects
    #[arg(long, conflicts_with = "only")]
    pub(super) explain: bool,
    /// Leave the descriptions out of the CRDs
    #[arg(long)]
    pub(super) no_descriptions: bool,
    /// Leave out the FlowSchema that gives priority to the requests of leader election
    #[arg(long)]
    pub(super) no_flow_schema: bool,
    /// Add a viewer and an editor role for each CRD
    #[arg(long, value_name = "HOW")]
    pub(super) user_roles: Option<UserRoles>,
    /// Print nothing, and fail unless this file has what would be printed
    #[arg(long, value_name = "FILE")]
    pub(super) check: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Part {
    Crds,
    Rbac,
    Webhooks,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum UserRoles {
    Unbound,
    Aggregated,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    #[value(alias = "console")]
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Address {
    Off,
    Everywhere(u16),
    At(SocketAddr),
}

#[derive(Clone)]
pub(super) struct OwnFlag {
    name: String,
    help: String,
    type_id: TypeId,
    type_name: &'static str,
    check: fn(&str) -> Result<String, String>,
}

#[derive(Clone)]
pub(super) struct Flags {
    pub(super) standard: Standard,
    pub(super) manifests: Option<Manifests>,
    /// What was given, as the Deployment is to get it.
    pub(super) given: Vec<String>,
    /// Whether they were written for kubebuilder, which protects the metrics unless it is told not to.
    pub(super) expects_secure_metrics: bool,
    own: BTreeMap<String, (OwnFlag, Option<String>)>,
}

impl Flags {
    /// The process's arguments and environment.
    pub(super) fn of_process(operator: &Operator) -> Result<Self, Error> {
        let mut flags = Self::parse(operator, env::args_os().skip(1))?;
        let Self { standard, given, .. } = &mut flags;
        let watched = env::var_os("WATCH_NAMESPACE").unwrap_or_default();
        if standard.watch_namespace.is_empty() && standard.namespace_selector.is_none() {
            for name in watched.to_string_lossy().split(',').filter(|it| !it.trim().is_empty()) {
                let invalid =
                    |problem| Error::usage(format!("WATCH_NAMESPACE has {name:?}: {problem}"));
                standard.watch_namespace.push(namespace(name).map_err(invalid)?);
                given.push(format!("--watch-namespace={}", name.trim()));
            }
        }
        if env::var_os("ENABLE_WEBHOOKS").is_some_and(|it| it == "false")
            && flags.manifests.is_none()
            && !flags.standard.print_crd
        {
            flags.standard.webhook_addr = Some(Address::Off);
        }
        Ok(flags)
    }

    pub(super) fn parse(
        operator: &Operator,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Self, Error> {
        let (mut command, usage) = (command(operator)?, |error| Error(Fault::Usage(error)));
        let args = Vec::<OsString>::from_iter(args.into_iter().map(Into::into));
        let matches = command.try_get_matches_from_mut(&args).map_err(usage)?;
        let mut standard = Standard::from_arg_matches(&matches).map_err(usage)?;
        let port = standard
            .webhook_port
            .map(|it| if it == 0 { Address::Off } else { Address::Everywhere(it) });
        // kubebuilder's charts give a certificate, and count on that program's defaults.
        let has_certificate = operator.has_webhooks() && standard.webhook_cert_path.is_some();
        let implied = has_certificate.then_some(Address::Everywhere(WEBHOOK_PORT));
        standard.webhook_addr = standard.webhook_addr.or(port).or(implied);
        let implied = standard.metrics_cert_path.as_ref().map(|_| true);
        standard.metrics_secure = standard.metrics_secure.or(implied);
        if standard.metrics_secure == Some(true) && standard.metrics_addr.is_none() {
            return Err(Error::usage(
                "--metrics-secure and --metrics-cert-path need --metrics-addr",
            ));
        }
        if standard.namespace_selector.is_some() && !standard.watch_namespace.is_empty() {
            return Err(Error::usage("give --namespace-selector or --watch-namespace, not both"));
        }
        if (standard.shard, standard.leader_elect) == (Some(true), Some(false)) {
            return Err(Error::usage(
                "--shard needs leader election; leave out --leader-elect=false",
            ));
        }
        let manifests = matches.subcommand().map(|(_, it)| Manifests::from_arg_matches(it));
        let own = operator.flags.iter().map(|flag| {
            (flag.name.clone(), (flag.clone(), matches.get_one::<String>(&flag.name).cloned()))
        });
        let expects_secure_metrics = standard.metrics_secure.is_none()
            && standard.metrics_addr.and_then(Address::port).is_some()
            && args.iter().any(|it| it.to_string_lossy().starts_with("--metrics-bind-address"));
        Ok(Self {
            expects_secure_metrics,
            standard,
            manifests: manifests.transpose().map_err(usage)?,
            given: given(&command, &matches),
            own: own.collect(),
        })
    }

    #[track_caller]
    pub(super) fn own<T: FromStr + 'static>(&self, name: &str) -> Option<T> {
        let asked = type_name::<T>();
        let Some((flag, value)) = self.own.get(name) else {
            panic!("add `.flag::<{asked}>({name:?}, \"…\")` to the operator")
        };
        assert!(
            flag.type_id == TypeId::of::<T>(),
            "--{name} is declared as `{0}` and read as `{asked}`; write `flag::<{0}>({name:?})`",
            flag.type_name
        );
        value.as_ref()?.parse().ok()
    }
}

fn command(operator: &Operator) -> Result<Command, Error> {
    let command = Command::new(operator.name.clone()).bin_name(&operator.name).no_binary_name(true);
    let mut command =
        Standard::augment_args(command).about(&operator.about).args_override_self(true);
    for OwnFlag { name, help, type_id, check, .. } in &operator.flags {
        let mut taken = command.get_arguments().flat_map(|it| {
            let aliases = it.get_all_aliases().unwrap_or_default();
            aliases.into_iter().chain(it.get_long())
        });
        let is_taken = taken.any(|it| it == name) || RESERVED.contains(&name.as_str());
        drop(taken);
        if is_taken || !is_namespace_name(name) {
            let problem = "is taken, or has other characters than lower-case letters, digits and inner hyphens";
            return Err(Error::usage(format!("the operator's flag {name:?} {problem}")));
        }
        let arg =
            Arg::new(name).long(name).help(help).value_parser(*check).help_heading("This operator");
        command = command.arg(match *type_id == TypeId::of::<bool>() {
            true => arg.value_name(BOOL).default_missing_value("true"),
            false => arg.value_name("VALUE"),
        });
    }
    let has_webhooks = operator.has_webhooks();
    let command = command.mut_args(|arg| {
        let is_unused = !has_webhooks && arg.get_help_heading() == Some(WEBHOOKS);
        let arg = if is_unused { arg.hide(true) } else { arg };
        // As in Go, `--flag` and `--flag=false`, so that `--flag manifests` is not taken for a value.
        let arg = if is_switch(&arg) {
            arg.num_args(0..=1).require_equals(true).hide_possible_values(true)
        } else {
            arg
        };
        arg.global(true)
    });
    Ok(command
        .subcommand(Manifests::augment_args(Command::new("manifests")))
        .disable_help_subcommand(true))
}

const BOOL: &str = "BOOL";
/// Those of `manifests`, and `--help`.
const RESERVED: &[&str] = &[
    "check",
    "explain",
    "help",
    "image",
    "namespace",
    "no-descriptions",
    "no-flow-schema",
    "only",
    "user-roles",
];

fn is_switch(arg: &Arg) -> bool {
    arg.get_value_names().is_some_and(|names| names == [BOOL])
}

fn given(command: &Command, matches: &ArgMatches) -> Vec<String> {
    let mut given = Vec::new();
    let is_passed_on =
        |arg: &&Arg| !["help", "kubeconfig", "print_crd"].contains(&arg.get_id().as_str());
    for arg in command.get_arguments().filter(is_passed_on) {
        let (id, long) = (arg.get_id().as_str(), arg.get_long().unwrap_or_default());
        let values = matches
            .get_raw(id)
            .filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine));
        given.extend(values.into_iter().flatten().map(|value| {
            match is_switch(arg) && value == "true" {
                true => format!("--{long}"),
                false => format!("--{long}={}", value.display()),
            }
        }));
    }
    given
}

impl OwnFlag {
    pub(super) fn new<T: FromStr<Err: fmt::Display> + 'static>(name: &str, help: &str) -> Self {
        let check =
            |text: &str| text.parse::<T>().map(|_| text.into()).map_err(|it| it.to_string());
        Self {
            name: name.into(),
            help: help.into(),
            type_id: TypeId::of::<T>(),
            type_name: type_name::<T>(),
            check,
        }
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim()).filter(|name| is_namespace_name(name));
    name.map(Into::into)
        .ok_or("a namespace has up to 63 lower-case letters, digits and inner hyphens")
}

fn selector(text: &str) -> Result<LabelFilter, String> {
    match text.parse::<LabelFilter>() {
        Ok(labels) if labels.is_empty() => Err("give at least one label, such as team=shop".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// Where nothing says which address to bind, it is loopback.
fn private_address(text: &str) -> Result<Address, &'static str> {
    let port =
        text.strip_prefix(':').or((text != "0").then_some(text)).and_then(|it| it.parse().ok());
    let on_loopback = port.map(|port: u16| Address::At((Ipv4Addr::LOCALHOST, port).into()));
    let address = on_loopback.or_else(|| text.parse().ok());
    address.ok_or("give PORT for loopback, IP:PORT, or 0 for none")
}

fn level(text: &str) -> Result<LevelFilter, &'static str> {
    match text {
        // Go counts verbosity upwards from `info`.
        "0" => Ok(LevelFilter::INFO),
        _ if text.parse::<u8>().is_ok() => Ok(LevelFilter::DEBUG),
        "panic" => Ok(LevelFilter::ERROR),
        _ => text
            .parse()
            .ok()
            .filter(|_| !text.is_empty())
            .ok_or("give error, warn, info, debug or trace"),
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.rsplit_once(':') {
            None if text == "0" => Some(Self::Off),
            Some(("", port)) => port.parse().ok().map(Self::Everywhere),
            Some(("localhost", port)) => {
                port.parse().ok().map(|it| Self::At((Ipv4Addr::LOCALHOST, it).into()))
            }
            _ => text.parse().ok().map(Self::At),
        };
        address.ok_or("give IP:PORT, :PORT for every address, or 0 for none")
    }
}

impl Address {
    pub(super) fn port(self) -> Option<u16> {
        match self {
            Self::Off => None,
            Self::Everywhere(port) => Some(port),
            Self::At(addr) => Some(addr.port()),
        }
    }

    pub(super) fn to_bind(self) -> Option<SocketAddr> {
        let ip: IpAddr = match self {
            Self::At(addr) => addr.ip(),
            // A Pod may have either family. Where there is IPv6, `::` takes both.
            _ if UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        Some((ip, self.port()?).into())
    }
}
