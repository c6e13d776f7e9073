//! Runs the install command on made-up machines, with stand-ins for conda and the upstream archives.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
    process::Command,
    thread,
};

use sha2::{Digest, Sha512};
use tempfile::TempDir;

const THREE: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
const WORKING: &str = "touch etcd kube-apiserver kubectl kube-controller-manager kubelet";

/// A machine with nothing installed, and only curl on its `PATH`.
struct Machine {
    home: TempDir,
    index: String,
}

/// What the command printed.
struct Printed {
    paths: Vec<PathBuf>,
    log: String,
}

impl Machine {
    /// Its mirror has a good release, which can be downloaded once.
    fn new() -> Self {
        Self::with_index(serve("1.34.10", &archive(&RELEASE), archive(&RELEASE)))
    }

    fn with_index(index: String) -> Self {
        let home = tempfile::tempdir().unwrap();
        let path = env::var_os("PATH").unwrap();
        let curl = env::split_paths(&path).map(|at| at.join("curl")).find(|at| at.is_file());
        symlink(curl.expect("curl is on PATH"), home.path().join("curl")).unwrap();
        Self { home, index }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubeloop-envtest"));
        command.args(args).env_clear().env("HOME", self.home.path()).env("PATH", self.home.path());
        command.env("KUBELOOP_ENVTEST_INDEX", &self.index);
        command
    }

    fn install(&self) -> Result<Printed, String> {
        run(&mut self.command(&["install"]))
    }

    fn store(&self) -> PathBuf {
        let cache = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        self.home.path().join(cache).join("kubeloop/envtest")
    }

    /// Every file and folder in the store but the lock.
    fn installed(&self) -> Vec<String> {
        let mut find = Command::new("find");
        find.current_dir(self.store()).args([".", "-mindepth", "1", "!", "-name", ".lock"]);
        let listing = String::from_utf8(find.output().unwrap().stdout).unwrap();
        let mut paths: Vec<_> =
            listing.replace(&platform(), "PLATFORM").lines().map(String::from).collect();
        paths.sort();
        paths
    }

    /// Adds a stand-in for conda that notes its arguments, and runs `script` in the prefix's `bin`.
    fn conda(&self, script: &str) {
        let script = format!(
            "#!/bin/sh\nPATH=/usr/bin:/bin\necho \"$*\" | tee -a \"$0.calls\"\n\
             mkdir -p \"$7/bin\" && cd \"$7/bin\" && {script}\n"
        );
        // Written by another process: a thread that forks while this one writes would make it "busy".
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#]);
        run(write.arg(self.home.path().join("conda")).arg(script)).unwrap();
    }

    fn conda_calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.home.path().join("conda.calls")).unwrap_or_default();
        calls.lines().map(String::from).collect()
    }
}

fn run(command: &mut Command) -> Result<Printed, String> {
    let output = command.output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    let paths = String::from_utf8(output.stdout).unwrap().lines().map(PathBuf::from).collect();
    if output.status.success() { Ok(Printed { paths, log }) } else { Err(log) }
}

fn platform() -> String {
    let os = env::consts::OS.replace("macos", "darwin");
    format!("{os}-{}", env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"))
}

/// What [`Machine::installed`] gives after installing the archive of `version`.
fn from_archive(version: &str) -> [String; 4] {
    ["", "/etcd", "/kube-apiserver", "/kubectl"].map(|file| format!("./{version}-PLATFORM{file}"))
}

fn archive(paths: &[&str]) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for path in paths {
        let mut header = tar::Header::new_old();
        // Set directly, because the setter refuses `..`.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(path.len() as u64);
        header.set_cksum();
        tar.append(&header, path.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// Serves, once each, an index whose `newest` 1.34 release has the hash of `promised`, and `served`
/// as that release. Returns the index's URL.
fn serve(newest: &str, promised: &[u8], served: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    let hash: String = Sha512::digest(promised).iter().map(|byte| format!("{byte:02x}")).collect();
    let here = platform();
    let mut index = "releases:\n".to_owned();
    for (version, platform) in [
        ("1.34.2", &*here),
        ("1.35.0", &here),
        (newest, &here),
        ("1.34.11", "plan9-mips"),
        ("1.34.12-rc.0", &here),
    ] {
        index += &format!(
            "  v{version}:\n    envtest-v{version}-{platform}.tar.gz:\n      hash: {hash}\n      selfLink: {base}/{version}\n"
        );
    }
    let release = format!("/{newest}");
    thread::spawn(move || {
        for (path, body) in [("/index", index.into_bytes()), (&release, served)] {
            let (mut stream, _) = listener.accept().unwrap();
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let status = if head[0].starts_with(&format!("GET {path} ")) { 200 } else { 404 };
            write!(
                stream,
                "HTTP/1.1 {status} \r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    format!("{base}/index")
}

const RELEASE: [&str; 3] = [
    "controller-tools/envtest/etcd",
    "controller-tools/envtest/kube-apiserver",
    "controller-tools/envtest/kubectl",
];

#[test]
fn the_newest_patch_release_is_installed_once_where_envtest_finds_it() {
    let release = archive(&[&RELEASE[..], &["../../../escaped", "README"]].concat());
    let machine = Machine::with_index(serve("1.34.10", &release, release.clone()));
    machine.install().unwrap();
    // The server has gone by now.
    let paths = machine.install().unwrap().paths;

    let folder = machine.store().join(format!("1.34.10-{}", platform()));
    assert_eq!(paths, THREE.map(|name| folder.join(name)));
    assert_eq!(machine.installed(), from_archive("1.34.10"));
    assert_eq!(fs::read_to_string(&paths[0]).unwrap(), RELEASE[0]);
    assert_ne!(paths[0].metadata().unwrap().permissions().mode() & 0o100, 0);
}

#[test]
fn a_bad_download_is_reported_without_the_password_and_installs_nothing() {
    let (good, incomplete) = (archive(&RELEASE), archive(&RELEASE[..2]));
    let serve = |promised: &[u8], served: &[u8]| serve("1.34.10", promised, served.into());
    let cases = [
        (serve(&good, &incomplete), "SHA-512"),
        (serve(&incomplete, &incomplete), "it has no kubectl"),
        (serve(b"<html>", b"<html>"), "could not unpack"),
        (serve(&good, &good) + "-absent", "could not download"),
    ];
    for (index, cause) in cases {
        let machine = Machine::with_index(index.replace("//", "//user:sesame@"));
        let log = machine.install().err().unwrap();
        assert!(log.contains(cause) && !log.contains("sesame"), "{log}");
        assert_eq!(machine.installed(), [""; 0]);
    }
}

#[test]
fn conda_is_asked_once_and_only_the_four_binaries_are_kept() {
    let machine = Machine::new();
    machine.conda(WORKING);
    for _ in 0..2 {
        assert_eq!(machine.install().unwrap().paths.len(), 4);
    }
    assert_eq!(machine.installed().len(), 1 + 4);
    let [call] = &machine.conda_calls()[..] else { panic!("{:?}", machine.conda_calls()) };
    assert!(call.ends_with(" kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4"));
}

#[test]
fn the_archive_stands_in_for_a_conda_that_fails_or_lacks_a_binary() {
    for (script, cause) in [("exit 1", "exit status: 1"), ("touch etcd", "no kube-apiserver")] {
        let machine = Machine::new();
        machine.conda(script);
        let Printed { paths, log } = machine.install().unwrap();
        assert!(log.contains(&format!("{cause}; using the upstream archive instead")), "{log}");
        assert!(log.contains("found no kube-controller-manager"), "{log}");
        assert_eq!(fs::read_to_string(&paths[0]).unwrap(), RELEASE[0]);
        assert_eq!(machine.installed(), from_archive("1.34.10"));
    }
}

#[test]
fn when_conda_and_the_archive_both_fail_the_error_has_both_causes() {
    let machine = Machine::with_index(serve("1.34.10", b"promised", b"served".into()));
    machine.conda("exit 3");
    let log = machine.install().err().unwrap();
    let error = log.lines().last().unwrap();
    assert!(error.contains("exit status: 3") && error.contains("SHA-512"), "{log}");
}

#[test]
fn a_later_conda_can_add_the_controller_manager_and_never_harms_what_is_there() {
    // The version that conda has too, so both belong in one folder.
    let machine = Machine::with_index(serve("1.34.3", &archive(&RELEASE), archive(&RELEASE)));
    machine.conda("exit 1");
    run(&mut machine.command(&["install", "--archive"])).unwrap();
    assert_eq!(machine.conda_calls(), [""; 0]);

    let log = machine.install().unwrap().log;
    assert!(log.contains("keeping the binaries") && !log.contains("Downloading"), "{log}");
    assert_eq!(machine.installed(), from_archive("1.34.3"));

    machine.conda(WORKING);
    let paths = machine.install().unwrap().paths;
    assert!(paths[3].ends_with("kube-controller-manager"));
    assert_eq!(fs::read_to_string(&paths[0]).unwrap(), RELEASE[0]);
}

#[test]
fn what_an_interrupted_run_left_is_cleared_away() {
    let machine = Machine::new();
    machine.conda("touch etcd && kill -KILL $PPID");
    assert!(machine.install().is_err() && !machine.installed().is_empty());
    run(&mut machine.command(&["install", "--archive"])).unwrap();
    assert_eq!(machine.installed(), from_archive("1.34.10"));
}

#[test]
fn many_commands_at_once_download_once() {
    let machine = Machine::new();
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| assert_eq!(machine.install().unwrap().paths.len(), 3));
        }
    });
    assert_eq!(machine.installed(), from_archive("1.34.10"));
}

#[test]
fn a_variable_that_names_nothing_is_an_error_because_installing_would_not_help() {
    let machine = Machine::new();
    let typo = machine.home.path().join("typo");
    let log = run(machine.command(&["install"]).env("KUBEBUILDER_ASSETS", typo)).err().unwrap();
    assert!(log.contains("typo") && log.contains("KUBEBUILDER_ASSETS"), "{log}");
    assert!(!machine.store().exists());
}

#[test]
fn other_arguments_give_the_usage_and_install_nothing() {
    let machine = Machine::new();
    for args in [&[][..], &["instal"], &["install", "--archiv"]] {
        assert!(run(&mut machine.command(args)).err().unwrap().starts_with("Usage:"));
    }
    run(&mut machine.command(&["install", "--help"])).unwrap();
    assert!(!machine.store().exists());
}
