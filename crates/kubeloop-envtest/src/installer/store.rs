//! A folder of installed releases, which many processes may fill and read at once.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::Path,
};

use anyhow::{Context, Result};

use super::say;

/// Adds a folder to `store`, whole or not at all, if it is still `needed` once it is this thread's
/// turn. `make` fills an empty folder and returns the name for it.
pub(crate) fn fill(
    store: &Path,
    needed: impl Fn() -> bool,
    make: impl FnOnce(&Path) -> Result<String>,
) -> Result<()> {
    let unwritable = || format!("could not write to {}", store.display());
    let _turn = lock(store).with_context(unwritable)?;
    if !needed() {
        return Ok(());
    }

    // Clears up after an interrupted run. Its conda or curl may still be writing here, so this can
    // fail, and each run needs a folder of its own.
    let scratch = store.join(".incomplete");
    let _ = fs::remove_dir_all(&scratch);
    let work = fs::create_dir_all(&scratch).and_then(|()| tempfile::tempdir_in(&scratch));
    let folder = work.with_context(unwritable)?.keep().join("bin");
    fs::create_dir(&folder).with_context(unwritable)?;
    let outcome = make(&folder).and_then(|name| {
        let target = store.join(name);
        publish(&folder, &target).with_context(unwritable)?;
        say(format_args!("Installed {}", target.display()));
        Ok(())
    });
    let _ = fs::remove_dir_all(&scratch);
    outcome
}

fn lock(store: &Path) -> io::Result<File> {
    fs::create_dir_all(store)?;
    let file = File::create(store.join(".lock"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            say(format_args!("Waiting for another installation in {}", store.display()));
            file.lock()?;
        }
        outcome => outcome?,
    }
    Ok(file)
}

/// A release that is there already only gains what it lacks, since tests may be running from it.
fn publish(folder: &Path, target: &Path) -> io::Result<()> {
    if !target.exists() {
        return fs::rename(folder, target);
    }
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if !target.join(&name).exists() {
            fs::rename(folder.join(&name), target.join(&name))?;
        }
    }
    Ok(())
}
