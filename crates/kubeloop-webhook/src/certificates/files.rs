//! Follows a certificate in a folder. It polls, because the kubelet swaps a symlink above the files.

use std::{convert::Infallible, io, path::Path, time::Duration};

use tokio::{fs::File, io::AsyncReadExt, time::sleep};

use super::Served;
use crate::{BoxError, error::with_causes, metrics};

pub(super) const INTERVAL: Duration = Duration::from_secs(10);
/// While nothing can be served, every moment counts.
const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const MAX_BYTES: u64 = 1 << 20;

pub(super) async fn follow(folder: &Path, served: &Served) -> Infallible {
    let mut logged = None;
    loop {
        let problem = load(folder, served).await.err().map(|error| with_causes(&*error));
        metrics::certificate_read(problem.is_none());
        if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
            let folder = folder.display();
            tracing::error!(%folder, problem, "could not load the certificate; any earlier one stays");
        }
        logged = problem;
        let has_one = served.expiry.borrow().is_some();
        sleep(if has_one { INTERVAL } else { FIRST_INTERVAL }).await;
    }
}

async fn load(folder: &Path, served: &Served) -> Result<(), BoxError> {
    let file = async |name| {
        read(&folder.join(name)).await.map_err(|error| format!("could not read {name}: {error}"))
    };
    served.load(&file("tls.crt").await?, &file("tls.key").await?)
}

async fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).await?.take(MAX_BYTES + 1).read_to_end(&mut bytes).await?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    // Windows editors begin a file with a byte order mark.
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
