use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde_json::json;

use crate::{
    ControlPlane, Crd,
    api::{self, Endpoint},
    assets::{self, Search},
    control_plane::Shared,
    error::{Error, Result},
    folder::Folder,
    pki::{self, Authority},
    port::Port,
    server::{Server, Spec, Timeouts, merge_args},
    sharing::Meeting,
};

/// Settings for a [`ControlPlane`].
///
/// # Binaries
///
/// Each of `etcd`, `kube-apiserver`, `kubectl` and `kube-controller-manager` is taken from:
///
/// 1. the file named by `TEST_ASSET_ETCD`, `TEST_ASSET_KUBE_APISERVER` and so on, if that is set;
/// 2. else the folder named by `KUBEBUILDER_ASSETS`, if that is set;
/// 3. else the first of these that has it: the [`assets`](Self::assets) folder, the newest release
///    that this crate put in the user's cache folder, the newest that setup-envtest installed, and
///    `/usr/local/kubebuilder/bin`.
///
/// Nothing is downloaded unless you ask. With `KUBELOOP_ENVTEST_INSTALL=1` in the environment,
/// [`start`](Self::start) installs them if one of the first three is missing: with micromamba, mamba
/// or conda, or else from the upstream envtest archive, which has no `kube-controller-manager`. The
/// value `archive` skips conda. This crate's command does the same ahead of the tests:
///
/// ```sh
/// cargo install kubeloop-envtest --features k8s-openapi/latest && kubeloop-envtest install
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    assets: Option<PathBuf>,
    data: Option<PathBuf>,
    etcd_args: Vec<String>,
    api_server_args: Vec<String>,
    start_timeout: Option<Duration>,
    stop_timeout: Option<Duration>,
    crds: Vec<Crd>,
    is_shared: bool,
}

impl Builder {
    /// A folder to look for the binaries in.
    pub fn assets(mut self, folder: impl Into<PathBuf>) -> Self {
        self.assets = Some(folder.into());
        self
    }

    /// Keeps etcd's data in `folder` and leaves it there, so that a later control plane starts with
    /// the same objects. Only one control plane can use the folder at a time.
    pub fn data_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.data = Some(folder.into());
        self
    }

    /// Adds a flag for kube-apiserver, such as `--feature-gates=WatchList=false`. It replaces any
    /// default of the same name.
    pub fn api_server_arg(mut self, arg: impl Into<String>) -> Self {
        self.api_server_args.push(arg.into());
        self
    }

    /// Adds a flag for etcd. It replaces any default of the same name.
    pub fn etcd_arg(mut self, arg: impl Into<String>) -> Self {
        self.etcd_args.push(arg.into());
        self
    }

    /// How long to wait for a server to be ready, a CRD to be served or a permission to take effect.
    /// The default is `KUBEBUILDER_CONTROLPLANE_START_TIMEOUT` (such as `90s`), or two minutes.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.start_timeout = Some(timeout);
        self
    }

    /// How long a server has between SIGTERM and SIGKILL. The default is
    /// `KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT`, or 20 seconds.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.stop_timeout = Some(timeout);
        self
    }

    /// Adds CRDs to [install](ControlPlane::install_crds) as part of the start.
    pub fn crds(mut self, crds: impl IntoIterator<Item = impl Into<Crd>>) -> Self {
        self.crds.extend(crds.into_iter().map(Into::into));
        self
    }

    /// Whether to use one control plane with every process of this user that has the same binaries,
    /// flags and [`crds`](Self::crds). That makes cargo-nextest quick, which runs each test in a process.
    ///
    /// The first caller starts it while the others wait. It ends 5 to 10 s after the last has exited or
    /// been killed. Keep each test to a namespace, and leave CRDs and the servers as they are.
    pub fn shared(mut self, shared: bool) -> Self {
        self.is_shared = shared;
        self
    }

    /// Starts etcd and kube-apiserver, and waits until they are ready.
    pub async fn start(self) -> Result<ControlPlane> {
        let search = Search::from_environment(self.assets.clone());
        let timeouts = self.timeouts(&search)?;
        assets::install_on_request(&search).await?;
        let etcd_binary = assets::find(&search, "etcd")?;
        let api_server_binary = assets::find(&search, "kube-apiserver")?;
        if !self.is_shared {
            return self.launch(search, timeouts, etcd_binary, api_server_binary).await;
        }
        if self.data.is_some() {
            let problem = "cannot be set for a `shared` control plane".into();
            return Err(Error::Setting { setting: "`data_folder`", problem });
        }
        let crds = Vec::from_iter(self.crds.iter().map(|crd| &crd.0.object));
        let binaries = [&etcd_binary, &api_server_binary].map(|it| it.to_string_lossy());
        let meeting =
            Meeting::open(&json!([binaries, self.etcd_args, self.api_server_args, crds])).await?;
        if let Some(plane) = meeting.join(search.clone(), timeouts).await? {
            return Ok(plane);
        }
        meeting.host(self.launch(search, timeouts, etcd_binary, api_server_binary).await?).await
    }

    async fn launch(
        &self,
        search: Search,
        timeouts: Timeouts,
        etcd_binary: PathBuf,
        api_server_binary: PathBuf,
    ) -> Result<ControlPlane> {
        let folder = Arc::new(Folder::new()?);
        let authority = Authority::new()?;
        let port = Port::reserve()?;
        let url = port.url("https");
        let token = uuid::Uuid::new_v4().simple().to_string();
        let admin = Endpoint::new(&folder, &url, Some(&authority), json!({ "token": token }))?;
        let shared = Arc::new(Shared {
            folder,
            authority,
            url,
            admin,
            token: token.clone(),
            _membership: None,
            search,
            timeouts,
        });

        let (etcd, etcd_url) = self.etcd(&shared, etcd_binary)?;
        let etcd = Server::launch(etcd).await?;
        let api_server = self.api_server(&shared, api_server_binary, port, &etcd_url, &token)?;
        let plane = ControlPlane { api_server: Server::launch(api_server).await?, etcd, shared };
        plane.install_crds(self.crds.iter().cloned()).await?;
        Ok(plane)
    }

    fn timeouts(&self, search: &Search) -> Result<Timeouts> {
        let pick = |given: Option<Duration>, setting: &'static str, default| {
            let (None, Some(text)) = (given, search.variable(setting)) else {
                return Ok(given.unwrap_or(Duration::from_secs(default)));
            };
            match text.to_string_lossy().parse::<kube_client::core::Duration>() {
                Ok(duration) if !duration.is_negative() => Ok(duration.into()),
                _ => Err(Error::Setting {
                    setting,
                    problem: format!("is {text:?}, not a duration such as 90s"),
                }),
            }
        };
        let start = pick(self.start_timeout, "KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", 120)?;
        if start.is_zero() {
            return Err(Error::Setting {
                setting: "the start timeout",
                problem: "must be above zero".into(),
            });
        }
        Ok(Timeouts {
            start,
            stop: pick(self.stop_timeout, "KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT", 20)?,
        })
    }

    fn etcd(&self, shared: &Shared, binary: PathBuf) -> Result<(Spec, String)> {
        let (clients, peers) = (Port::reserve()?, Port::reserve()?);
        let (url, peer_url) = (clients.url("http"), peers.url("http"));
        let data = self.data.clone().unwrap_or_else(|| shared.folder.path().join("etcd"));
        let defaults = vec![
            path_arg("--data-dir", &data)?,
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
            format!("--quota-backend-bytes={}", 8_u64 << 30),
            "--unsafe-no-fsync=true".into(),
        ];
        let spec = Spec {
            name: "etcd",
            binary,
            args: merge_args(defaults, &self.etcd_args),
            probe: api::plain(&url)?,
            ready_paths: &["/health"],
            timeouts: shared.timeouts,
            folder: shared.folder.clone(),
            _ports: vec![clients, peers],
        };
        Ok((spec, url))
    }

    fn api_server(
        &self,
        shared: &Shared,
        binary: PathBuf,
        port: Port,
        etcd_url: &str,
        token: &str,
    ) -> Result<Spec> {
        let (private, public) = pki::signing_keys()?;
        let file =
            |flag, name, contents: &str| path_arg(flag, &shared.folder.write(name, contents)?);
        let mut defaults = serving_args(shared, &port)?;
        defaults.extend([
            format!("--etcd-servers={etcd_url}"),
            file("--client-ca-file", "authority.crt", &shared.authority.pem())?,
            file(
                "--token-auth-file",
                "tokens.csv",
                &format!("{token},admin,admin,system:masters\n"),
            )?,
            file("--service-account-signing-key-file", "tokens.key", &private)?,
            file("--service-account-key-file", "tokens.pub", &public)?,
            format!("--service-account-issuer={}", shared.url),
        ]);
        defaults.extend(
            [
                // Without these two, the server wants an address other than loopback.
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--authorization-mode=RBAC",
                "--service-cluster-ip-range=10.0.0.0/16",
                "--allow-privileged=true",
                // No controller creates the service accounts that this plugin would demand.
                "--disable-admission-plugins=ServiceAccount",
                // Otherwise open watches hold up a stop for a minute.
                "--shutdown-watch-termination-grace-period=1s",
            ]
            .map(String::from),
        );
        Ok(Spec {
            name: "kube-apiserver",
            binary,
            args: merge_args(defaults, &self.api_server_args),
            probe: shared.admin.config(),
            ready_paths: &[
                "/readyz",
                "/api/v1/namespaces/default",
                "/api/v1/namespaces/kube-system",
            ],
            timeouts: shared.timeouts,
            folder: shared.folder.clone(),
            _ports: vec![port],
        })
    }
}

pub(crate) fn controller_manager(shared: &Shared, extra: &[String]) -> Result<Spec> {
    let port = Port::reserve()?;
    let mut defaults = serving_args(shared, &port)?;
    defaults.extend([
        path_arg("--kubeconfig", shared.admin.kubeconfig())?,
        "--controllers=garbage-collector-controller,namespace-controller".into(),
        "--leader-elect=false".into(),
    ]);
    let mut probe = api::plain(&port.url("https"))?;
    probe.root_cert = Some(vec![shared.authority.der()]);
    Ok(Spec {
        name: "kube-controller-manager",
        binary: assets::find(&shared.search, "kube-controller-manager")?,
        args: merge_args(defaults, extra),
        probe,
        ready_paths: &["/healthz"],
        timeouts: shared.timeouts,
        folder: shared.folder.clone(),
        _ports: vec![port],
    })
}

fn serving_args(shared: &Shared, port: &Port) -> Result<Vec<String>> {
    let identity = shared.authority.server()?;
    Ok(vec![
        format!("--bind-address={}", port.addr().ip()),
        format!("--secure-port={}", port.addr().port()),
        path_arg("--tls-cert-file", &shared.folder.write("server.crt", &identity.certificate)?)?,
        path_arg("--tls-private-key-file", &shared.folder.write("server.key", &identity.key)?)?,
    ])
}

fn path_arg(flag: &'static str, path: &Path) -> Result<String> {
    let problem = || Error::Setting {
        setting: flag,
        problem: format!("would be {path:?}, which is not UTF-8"),
    };
    Ok(format!("{flag}={}", path.to_str().ok_or_else(problem)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start_timeout(builder: &Builder, variable: &str) -> Result<Duration> {
        let variables = vec![("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT".into(), variable.into())];
        Ok(builder.timeouts(&Search { variables, ..Search::default() })?.start)
    }

    #[test]
    fn timeouts_come_from_the_builder_or_else_the_environment() {
        let builder = Builder::default();
        assert_eq!(start_timeout(&builder, "1m30s").unwrap(), Duration::from_secs(90));
        let builder = builder.start_timeout(Duration::from_secs(5));
        assert_eq!(start_timeout(&builder, "1m30s").unwrap(), Duration::from_secs(5));
    }

    #[test]
    fn nonsense_timeouts_are_refused() {
        for text in ["90", "soon", "-1s", "0s"] {
            let error = start_timeout(&Builder::default(), text).unwrap_err();
            assert!(matches!(error, Error::Setting { .. }), "{text}: {error}");
        }
    }
}
