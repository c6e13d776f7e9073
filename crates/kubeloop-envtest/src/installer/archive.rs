//! Takes the binaries from an upstream envtest release.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use sha2::{Digest, Sha512};

use super::{
    MINOR, REQUIRED,
    program::{run, say},
    search::platform,
};

/// For a download, and for each binary in it.
const MAX_BYTES: u64 = 512 << 20;

#[derive(Deserialize)]
struct Index {
    /// By version, then by file name.
    releases: BTreeMap<String, BTreeMap<String, Archive>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Archive {
    self_link: String,
    /// SHA-512, in hexadecimal.
    hash: String,
}

/// Unpacks the newest patch release for this machine into `folder`, and returns `VERSION-OS-ARCH`.
pub(super) fn install(index_url: &str, folder: &Path) -> Result<String> {
    let index = download(index_url, folder)?;
    let index_url = shown(index_url);
    let index: Index = serde_saphyr::from_slice(&index)
        .with_context(|| format!("{index_url} is not an index of envtest releases"))?;
    let platform = platform();
    let candidates = index.releases.iter().filter_map(|(version, archives)| {
        let patch: u32 = version.strip_prefix(&format!("v{MINOR}."))?.parse().ok()?;
        Some((patch, archives.get(&format!("envtest-{version}-{platform}.tar.gz"))?))
    });
    let (patch, Archive { self_link, hash }) =
        candidates.max_by_key(|(patch, _)| *patch).with_context(|| {
            format!("{index_url} has no release of Kubernetes {MINOR} for {platform}")
        })?;

    let bytes = download(self_link, folder)?;
    let self_link = shown(self_link);
    // This takes a while in the debug build of a test.
    say(format_args!("Checking and unpacking it"));
    let actual: String = Sha512::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(
        actual.eq_ignore_ascii_case(hash),
        "{self_link} has the SHA-512 {actual}, but the index says {hash}"
    );
    unpack(&bytes, folder).with_context(|| format!("could not unpack {self_link}"))?;
    Ok(format!("{MINOR}.{patch}-{platform}"))
}

/// curl shows progress, knows the user's proxies and certificates, and costs no build time.
fn download(url: &str, folder: &Path) -> Result<Vec<u8>> {
    say(format_args!("Downloading {}", shown(url)));
    let file = tempfile::NamedTempFile::new_in(folder)?;
    let mut curl = Command::new("curl");
    curl.args([
        "--fail",
        "--location",
        "--globoff",
        "--progress-bar",
        "--proto",
        "=http,https",
        "--proto-redir",
        "=https",
    ])
    .args(["--connect-timeout", "30", "--speed-limit", "1", "--speed-time", "60"])
    .args(["--max-filesize", &MAX_BYTES.to_string(), "--url", url, "--output"])
    .arg(file.path());
    if url.starts_with("http://127.0.0.1:") {
        curl.args(["--noproxy", "127.0.0.1"]);
    }
    run(&mut curl).with_context(|| format!("could not download {}", shown(url)))?;
    Ok(fs::read(file.path())?)
}

/// `url` without a mirror's user and password.
fn shown(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

/// Writes only the expected binaries, under names of our own, whatever paths the archive holds.
fn unpack(bytes: &[u8], folder: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(bytes));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let name = REQUIRED.into_iter().find(|name| path.ends_with(name));
        if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
            ensure!(entry.size() <= MAX_BYTES, "its {name} is over {} MiB", MAX_BYTES >> 20);
            let mut file =
                File::options().write(true).create_new(true).mode(0o755).open(folder.join(name))?;
            io::copy(&mut entry, &mut file)?;
        }
    }
    for name in REQUIRED {
        ensure!(folder.join(name).is_file(), "it has no {name}");
    }
    Ok(())
}
