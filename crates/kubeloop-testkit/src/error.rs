use std::{error::Error as StdError, fmt, iter};

/// Why a test failed. `?` makes one from any error, and `Debug` prints the message with its causes.
pub struct Error(Box<dyn StdError + Send + Sync>);

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes = iter::successors(Some(&*self.0 as &dyn StdError), |&error| error.source());
        f.write_str(&Vec::from_iter(causes.map(ToString::to_string)).join(": "))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
