//! Checks that the programs in `tests/frozen` are as they were released.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::shell;

/// The files in the subfolders of `release` that are edited, added or missing.
fn changed(release: &Path) -> Vec<PathBuf> {
    let sums = fs::read_to_string(release.join("SHA256SUMS")).unwrap();
    let lines = sums.lines().map(|line| line.split_once("  ").expect("a hash and a path"));
    let recorded: BTreeMap<_, _> = lines.map(|(hash, file)| (release.join(file), hash)).collect();

    let present = entries(release).filter(|path| path.is_dir()).flat_map(files);
    let all: BTreeSet<_> = present.chain(recorded.keys().cloned()).collect();
    all.into_iter().filter(|file| hash(file).as_deref() != recorded.get(file).copied()).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { entries(&path).flat_map(files).collect() } else { vec![path] }
}

fn hash(file: &Path) -> Option<String> {
    Some(Sha256::digest(fs::read(file).ok()?).iter().map(|byte| format!("{byte:02x}")).collect())
}

#[test]
fn an_edited_added_or_missing_file_is_named() {
    let release = tempfile::tempdir().unwrap();
    let path = |name: &str| release.path().join("program").join(name);
    fs::create_dir_all(path("deep")).unwrap();
    fs::write(path("kept"), "released").unwrap();
    fs::write(path("edited"), "released\n").unwrap();
    fs::write(path("deep/added"), "released").unwrap();
    let hash = hash(&path("kept")).unwrap();
    let sums = ["kept", "edited", "missing"].map(|name| format!("{hash}  program/{name}\n"));
    fs::write(release.path().join("SHA256SUMS"), sums.concat()).unwrap();
    assert_eq!(changed(release.path()), ["deep/added", "edited", "missing"].map(path));
}

#[test]
fn every_frozen_program_is_as_it_was_released() {
    let frozen = shell::root().join("tests/frozen");
    let releases: Vec<_> = entries(&frozen).filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    let changed: Vec<_> = releases.iter().flat_map(|release| changed(release)).collect();
    assert!(changed.is_empty(), "restore these, and mend the library instead: {changed:#?}");
}
