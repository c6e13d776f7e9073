use std::{
    fmt,
    path::{Path, PathBuf},
};

/// What is wrong with a file or a folder. Displays as `routes.yaml:12: the cause`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    path: PathBuf,
    line: Option<u64>,
    cause: String,
}

impl Problem {
    // Hidden: for `kubeloop-files`, which finds problems of its own.
    #[doc(hidden)]
    pub fn new(path: &Path, cause: impl fmt::Display) -> Self {
        Self { path: path.into(), line: None, cause: cause.to_string() }
    }

    // Hidden for the reason that `new` is.
    #[doc(hidden)]
    #[must_use]
    pub fn at(self, line: Option<u64>) -> Self {
        Self { line, ..self }
    }

    /// The file or folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The line, counted from 1, unless the file as a whole is at fault.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// What is wrong, without the path.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))?;
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for Problem {}
