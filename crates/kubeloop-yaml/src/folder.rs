use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::Problem;

/// A folder's `.yaml`, `.yml` and `.json` files, in order of name; for a file, that file.
///
/// It follows symbolic links, and leaves out subfolders and names that start with a dot.
///
/// # Errors
/// If `path` is absent or cannot be listed.
pub fn files(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    list(path).map_err(|error| Problem::new(path, error))
}

fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let manifest = [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension));
        if manifest && !name.starts_with('.') && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
