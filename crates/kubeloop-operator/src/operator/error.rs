use std::{error::Error as StdError, fmt};

type BoxError = Box<dyn StdError + Send + Sync>;

/// Why an [`Operator`](crate::Operator) could not be run or printed.
#[derive(Debug)]
pub struct Error(pub(super) Fault);

#[derive(Debug)]
pub(super) enum Fault {
    /// Also a request for help.
    Usage(clap::Error),
    /// What could not be done.
    Step(&'static str, BoxError),
}

impl Error {
    pub(super) fn usage(message: impl fmt::Display) -> Self {
        let kind = clap::error::ErrorKind::ValueValidation;
        Self(Fault::Usage(clap::Error::raw(kind, format!("{message}\n"))))
    }
}

/// For `map_err`.
pub(super) fn step<E: Into<BoxError>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |error| Error(Fault::Step(action, error.into()))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Fault::Usage(error) => {
                let text = error.to_string();
                f.write_str(
                    text.trim_start_matches("error: ")
                        .split("\n\n")
                        .next()
                        .unwrap_or_default()
                        .trim_end(),
                )
            }
            Fault::Step(action, _) => write!(f, "could not {action}"),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match &self.0 {
            Fault::Usage(_) => None,
            Fault::Step(_, source) => Some(&**source),
        }
    }
}
