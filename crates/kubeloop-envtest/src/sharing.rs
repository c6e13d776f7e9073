//! One control plane for many processes.
//!
//! Each user holds a FIFO open for writing, so even a killed one is seen to go. A shell, the keeper,
//! reads that FIFO, and the servers' watchdogs wait for the keeper instead of the process that started
//! them. To leave, it removes the plane's record and then waits once more for the FIFO. A user opens
//! the FIFO first and reads the record second, so it either finds no record or is waited for.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    mem,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    ControlPlane,
    api::{self, Endpoint},
    assets::Search,
    control_plane::Shared,
    error::{BoxError, Context, Result},
    folder::Folder,
    pki::{Authority, Saved},
    server::{Server, Spec, Timeouts},
};

const FIFO: &str = "users";
const RECORD: &str = "plane.json";
/// A user writes a line as it joins, so one that came and went during the `sleep` counts too.
const KEEPER: &str = r#"trap '' HUP INT TERM
drain() { while read -r _; do :; done; }
drain; while sleep 5; read -r _; do drain; done
rm -f -- "$1"; drain"#;

/// It is in the plane's own folder, which only its owner can read.
#[derive(Serialize, Deserialize)]
struct Record {
    url: String,
    token: String,
    authority: Saved,
    etcd_url: String,
    logs: [PathBuf; 2],
}

/// This process's turn to find or start the plane with some settings.
pub(crate) struct Meeting {
    /// Locked, and holds the path of the plane's folder.
    file: PathBuf,
    _lock: File,
}

impl Meeting {
    pub(crate) async fn open(settings: &Value) -> Result<Self> {
        let digest = Sha256::digest(format!("{} {settings}", env!("CARGO_PKG_VERSION")));
        let key = String::from_iter(digest[..16].iter().map(|byte| format!("{byte:02x}")));
        let cache =
            dirs::cache_dir().ok_or("there is no cache folder").step("share a control plane")?;
        let (folder, action) = (cache.join("kubeloop/shared"), "lock the shared control plane");
        fs::create_dir_all(&folder).step(action)?;
        let file = folder.join(key);
        let lock = File::options().create(true).append(true).open(&file).step(action)?;
        loop {
            match lock.try_lock() {
                // Whoever has it is starting a plane, within its own start timeout.
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(10)).await
                }
                locked => return locked.map(|()| Self { file, _lock: lock }).step(action),
            }
        }
    }

    /// The plane that is running, if there is one.
    pub(crate) async fn join(
        &self,
        search: Search,
        timeouts: Timeouts,
    ) -> Result<Option<ControlPlane>> {
        let found = || -> Result<_, BoxError> {
            let folder = PathBuf::from(fs::read_to_string(&self.file)?);
            let membership = enter(&folder)?;
            Ok((membership, serde_json::from_slice(&fs::read(folder.join(RECORD))?)?))
        };
        let Ok((membership, record)) = found() else { return Ok(None) };
        let plane = attach(record, membership, search, timeouts)?;
        // Its folder can outlast a crash of the machine, and the API server one of etcd.
        let answer = plane.shared.api()?.get("/api/v1/namespaces/default").await;
        Ok(answer.is_ok_and(|it| it.status.is_success()).then_some(plane))
    }

    /// Hands a plane that has just started over to a keeper, and joins it.
    pub(crate) async fn host(&self, plane: ControlPlane) -> Result<ControlPlane> {
        let (shared, folder) = (plane.shared.clone(), plane.shared.folder.path().to_owned());
        let record = Record {
            url: shared.url.clone(),
            token: shared.token.clone(),
            authority: shared.authority.saved(),
            etcd_url: plane.etcd.url(),
            logs: [&plane.etcd, &plane.api_server].map(|server| server.log_file().into()),
        };
        let hand_over = async {
            let made = Command::new("mkfifo").arg(folder.join(FIFO)).status()?;
            made.success().then_some(()).ok_or_else(|| io::Error::other("mkfifo failed"))?;
            let membership = enter(&folder)?;
            fs::write(folder.join(RECORD), json!(record).to_string())?;
            let (life, keeper_end) = io::pipe()?;
            let mut keeper = Command::new("/bin/sh");
            keeper.args(["-c", KEEPER, "envtest-keeper"]).arg(folder.join(RECORD)).process_group(0);
            keeper.stdin(File::open(folder.join(FIFO))?).stdout(keeper_end).stderr(Stdio::null());
            keeper.spawn().map(drop)?;
            plane.api_server.outlive(&life).await?;
            plane.etcd.outlive(&life).await?;
            shared.folder.remover.outlive(&life)?;
            io::Result::Ok(membership)
        };
        let membership = hand_over.await.step("hand the control plane to its keeper")?;
        // Dropping them would stop the servers. This process so stays a user until it exits.
        mem::forget((plane, membership));

        let action = "publish the shared control plane";
        fs::write(&self.file, folder.as_os_str().as_encoded_bytes()).step(action)?;
        attach(record, enter(&folder).step(action)?, shared.search.clone(), shared.timeouts)
    }
}

/// Opening a FIFO for reading too never blocks.
fn enter(folder: &Path) -> io::Result<File> {
    let mut fifo = File::options().read(true).write(true).open(folder.join(FIFO))?;
    fifo.write_all(b"\n")?;
    Ok(fifo)
}

fn attach(
    record: Record,
    membership: File,
    search: Search,
    timeouts: Timeouts,
) -> Result<ControlPlane> {
    let Record { url, token, authority, etcd_url, logs: [etcd_log, api_server_log] } = record;
    let (folder, authority) = (Arc::new(Folder::new()?), Authority::restore(authority)?);
    let admin = Endpoint::new(&folder, &url, Some(&authority), json!({ "token": token }))?;
    let server = |name, probe, log| {
        let (binary, args, _ports, folder) =
            (PathBuf::new(), Vec::new(), Vec::new(), folder.clone());
        Server::attached(
            Spec { name, binary, args, probe, ready_paths: &[], timeouts, folder, _ports },
            log,
        )
    };
    let etcd = server("etcd", api::plain(&etcd_url)?, etcd_log);
    let api_server = server("kube-apiserver", admin.config(), api_server_log);
    let _membership = Some(membership);
    let shared = Shared { folder, authority, url, admin, token, _membership, search, timeouts };
    Ok(ControlPlane { api_server, etcd, shared: Arc::new(shared) })
}
