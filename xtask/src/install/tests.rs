use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::Command,
    thread,
};

use sha2::{Digest, Sha512};
use tempfile::TempDir;

use super::*;

/// A machine with nothing installed.
struct Machine {
    home: TempDir,
    search: Search,
}

impl Machine {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        Self {
            search: Search { stores: vec![home.path().join("store")], ..Search::default() },
            home,
        }
    }

    fn install(&self, source: &Source) -> Result<(), String> {
        install(&self.search, &self.search.stores[0], source).map_err(|error| format!("{error:#}"))
    }

    /// Every file and folder in the store but the lock.
    fn installed(&self) -> Vec<String> {
        let mut find = Command::new("find");
        find.current_dir(&self.search.stores[0]).args([
            ".",
            "-mindepth",
            "1",
            "!",
            "-name",
            ".lock",
        ]);
        let listing =
            crate::shell::read(&mut find).unwrap().replace(&search::platform(), "PLATFORM");
        let mut paths: Vec<_> = listing.lines().map(String::from).collect();
        paths.sort();
        paths
    }

    /// A stand-in for conda that notes its arguments and creates `binaries` in the prefix.
    fn conda(&self, binaries: &str) -> Source<'static> {
        let path = self.home.path().join("conda");
        let script = format!(
            "#!/bin/sh\necho \"$*\" >>\"$0.calls\"\nmkdir -p \"$7/bin\" && cd \"$7/bin\" && touch {binaries}\n"
        );
        // Written by another process: a thread that forks while this one writes would make it "busy".
        let mut write = Command::new("sh");
        crate::shell::run(
            write.args(["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#]).arg(&path).arg(script),
        )
        .unwrap();
        Source::Conda(Conda(path))
    }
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

/// Serves, once each, an index whose newest 1.34 release has the hash of `promised`, and `served`
/// as that release. Returns the index's URL.
fn serve(promised: &[u8], served: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    let hash: String = Sha512::digest(promised).iter().map(|byte| format!("{byte:02x}")).collect();
    let here = search::platform();
    let mut index = "releases:\n".to_owned();
    for (version, platform) in [
        ("1.34.9", &*here),
        ("1.35.0", &here),
        ("1.34.10", &here),
        ("1.34.11", "plan9-mips"),
        ("1.34.12-rc.0", &here),
    ] {
        index += &format!(
            "  v{version}:\n    envtest-v{version}-{platform}.tar.gz:\n      hash: {hash}\n      selfLink: {base}/{version}\n"
        );
    }
    thread::spawn(move || {
        for (path, body) in [("/index", index.into_bytes()), ("/1.34.10", served)] {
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
    let machine = Machine::new();
    let release = archive(&[&RELEASE[..], &["../../../escaped", "README"]].concat());
    let source = Source::Archive { index: &serve(&release, release.clone()) };
    machine.install(&source).unwrap();
    // The server has gone by now.
    machine.install(&source).unwrap();

    let folder = "./1.34.10-PLATFORM";
    assert_eq!(
        machine.installed(),
        ["", "/etcd", "/kube-apiserver", "/kubectl"].map(|file| format!("{folder}{file}"))
    );
    assert!(!machine.home.path().join("escaped").exists());
    let etcd = machine.search.find("etcd").unwrap();
    assert_eq!(fs::read_to_string(&etcd).unwrap(), RELEASE[0]);
    assert_ne!(etcd.metadata().unwrap().permissions().mode() & 0o100, 0);
}

#[test]
fn a_bad_download_is_reported_and_installs_nothing() {
    let (good, incomplete) = (archive(&RELEASE), archive(&RELEASE[..2]));
    let cases = [
        (serve(&good, incomplete.clone()), "SHA-512"),
        (serve(&incomplete, incomplete.clone()), "it has no kubectl"),
        (serve(b"<html>", b"<html>".into()), "could not unpack"),
        (serve(&good, good.clone()) + "-absent", "could not download"),
    ];
    for (index, cause) in cases {
        let machine = Machine::new();
        let message = machine.install(&Source::Archive { index: &index }).unwrap_err();
        assert!(message.contains(cause), "{message}");
        assert_eq!(machine.installed(), [""; 0]);
    }
}

#[test]
fn conda_is_asked_once_and_only_the_four_binaries_are_kept() {
    let machine = Machine::new();
    let message = machine.install(&machine.conda("etcd")).unwrap_err();
    assert!(message.contains("kube-apiserver") && machine.installed().is_empty(), "{message}");

    let conda = machine.conda("etcd kube-apiserver kubectl kube-controller-manager kubelet");
    machine.install(&conda).unwrap();
    machine.install(&conda).unwrap();
    assert_eq!(machine.installed().len(), 1 + 4);
    assert!(machine.search.find(CONTROLLER_MANAGER).is_ok());
    let calls = fs::read_to_string(machine.home.path().join("conda.calls")).unwrap();
    assert_eq!(
        calls.matches(" kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4\n").count(),
        2
    );
}

#[test]
fn a_variable_that_names_nothing_is_an_error_because_installing_would_not_help() {
    let mut machine = Machine::new();
    machine
        .search
        .variables
        .push(("KUBEBUILDER_ASSETS".into(), machine.home.path().join("typo").into()));
    let message = machine.install(&machine.conda("etcd")).unwrap_err();
    assert!(message.contains("typo") && message.contains("KUBEBUILDER_ASSETS"), "{message}");
}
