//! What can be told of a folder without reading its files.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use kubeloop_yaml::{MAX_BYTES, Problem};

const MAX_FILES: usize = 10_000;
const MAX_TOTAL_BYTES: u64 = 256 << 20;
/// Longer than the tick of the coarsest file system's clock.
const TICK: Duration = Duration::from_secs(3);

pub(crate) type Listing = BTreeMap<PathBuf, Result<Stamp, Problem>>;

/// It changes when a file is written or replaced, or a link on the way to it is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
    /// The device, the inode and the time of its last change, which a copy cannot preserve.
    inode: Option<(u64, u64, SystemTime)>,
}

pub(crate) fn list(path: &Path) -> Result<Listing, Problem> {
    let files = kubeloop_yaml::files(path)?;
    if files.len() > MAX_FILES {
        return Err(Problem::new(path, format!("it has more than {MAX_FILES} files")));
    }
    let listing =
        Listing::from_iter(files.into_iter().map(|file| (file.clone(), Stamp::of(&file))));
    let sizes = listing.values().flatten().map(|stamp| stamp.len);
    if sizes.sum::<u64>() > MAX_TOTAL_BYTES {
        let cause = format!("its files have more than {} MiB", MAX_TOTAL_BYTES >> 20);
        return Err(Problem::new(path, cause));
    }
    Ok(listing)
}

impl Stamp {
    fn of(file: &Path) -> Result<Self, Problem> {
        let metadata = fs::metadata(file).map_err(|error| Problem::new(file, error))?;
        // Opening a pipe would block.
        if !metadata.is_file() {
            return Err(Problem::new(file, "it is not a regular file"));
        }
        if metadata.len() > MAX_BYTES {
            return Err(Problem::new(file, format!("it is larger than {} MiB", MAX_BYTES >> 20)));
        }
        Ok(Self {
            len: metadata.len(),
            modified: metadata.modified().ok(),
            inode: inode(&metadata),
        })
    }

    /// Whether a write now is sure to change it. One within the same tick need not.
    pub(crate) fn is_reliable(&self) -> bool {
        let changed = self.inode.map(|(.., changed)| changed).or(self.modified);
        changed.is_some_and(|at| at.elapsed().unwrap_or_else(|ahead| ahead.duration()) > TICK)
    }
}

#[cfg(unix)]
fn inode(metadata: &Metadata) -> Option<(u64, u64, SystemTime)> {
    use std::os::unix::fs::MetadataExt;
    let (seconds, nanos) =
        (metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
    let changed = SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, nanos))?;
    Some((metadata.dev(), metadata.ino(), changed))
}

#[cfg(not(unix))]
fn inode(_: &Metadata) -> Option<(u64, u64, SystemTime)> {
    None
}
