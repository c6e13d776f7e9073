use std::{any::Any, error::Error as StdError, fmt, iter, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use kubeloop_workqueue::BoxError;

/// Causes beyond this many are not looked at, in case a chain is circular.
const MAX_CAUSES: usize = 64;

/// Says whether one error of a chain is a conflict.
pub(crate) type Classifier = dyn Fn(&(dyn StdError + 'static)) -> bool + Send + Sync;

/// Why a reconcile failed. `?` makes one from any error, `anyhow`'s included, or from a string.
///
/// The key is retried with backoff unless the error is [terminal](Self::terminal). It displays with
/// all its causes. To absorb every `std::error::Error` it cannot be one itself, but `?` turns it
/// into an `anyhow::Error` or a `Box<dyn Error>`. For a box that is `Send`, use
/// [`into_boxed`](Self::into_boxed). To get a cause back out of `anyhow`'s, use `Error::from(error).find()`.
pub struct Error(BoxError);

impl<E: Into<BoxError> + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        Self(boxed(error))
    }
}

impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        // `from_boxed` would hide the type of the outermost error, should this become an `Error` again.
        Self::new(Mark { kind: Kind::Converted, cause: error.0 })
    }
}

impl From<Error> for Box<dyn StdError> {
    fn from(error: Error) -> Self {
        error.0
    }
}

/// `anyhow`'s own conversion hides the type of the outermost error, which a classifier needs.
fn boxed<E: Into<BoxError> + 'static>(error: E) -> BoxError {
    let mut error = Some(error);
    match (&mut error as &mut dyn Any)
        .downcast_mut::<Option<anyhow::Error>>()
        .and_then(Option::take)
    {
        Some(error) => error.reallocate_into_boxed_dyn_error_without_backtrace(),
        None => error.expect("taken only if it was anyhow's").into(),
    }
}

impl Error {
    /// An error that retrying cannot cure. It is logged and counted, and the key next runs when it changes.
    pub fn terminal(cause: impl Into<BoxError> + 'static) -> Self {
        Terminal::new(cause).into()
    }

    /// A lost race with another writer. It is retried like any error, but logged at debug level
    /// until one key has met ten in a row.
    ///
    /// [`Controller::conflicts`](crate::Controller::conflicts) recognises conflicts that are not marked.
    pub fn conflict(cause: impl Into<BoxError> + 'static) -> Self {
        Marked::new(Kind::Conflict, cause).into()
    }

    /// An early exit that counts as success, for helpers that are called with `?`.
    pub fn ignored(reason: impl Into<BoxError> + 'static) -> Self {
        Marked::new(Kind::Ignored, reason).into()
    }

    /// Puts a description of the step that failed in front. Marks such as terminal are kept.
    #[must_use]
    pub fn context(self, step: impl Into<String>) -> Self {
        Step { step: step.into(), source: self.0 }.into()
    }

    /// Whether this error, or any of its causes, is terminal.
    pub fn is_terminal(&self) -> bool {
        self.parts().all(|part| part.has(Kind::Terminal))
    }

    /// The outermost error of type `E` among this one and its causes.
    pub fn find<E: StdError + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    /// This as a standard error, which keeps its marks through further wrapping.
    pub fn into_boxed(self) -> BoxError {
        self.0
    }

    /// The failures of several named handlers as one error.
    pub(crate) fn of_handlers(failures: Vec<(Arc<str>, Self)>) -> Self {
        Failures(failures).into()
    }

    pub(crate) fn is_conflict(&self, classifier: Option<&Classifier>) -> bool {
        self.parts().all(|part| {
            part.has(Kind::Conflict) || classifier.is_some_and(|test| part.causes().any(test))
        })
    }

    /// Whether it is [ignored](Self::ignored).
    // Hidden: for reconciles that track their reads, and so must know which count as good.
    #[doc(hidden)]
    pub fn is_ignored(&self) -> bool {
        self.has(Kind::Ignored)
    }

    pub(crate) fn is_panic(&self) -> bool {
        self.parts().any(|part| part.has(Kind::Panic))
    }

    /// Each handler's error if this joins several, and otherwise just this one.
    fn parts(&self) -> impl Iterator<Item = &Self> {
        let joined = self.0.downcast_ref::<Failures>();
        let parts = joined.into_iter().flat_map(|joined| &joined.0).map(|(_, error)| error);
        parts.chain(joined.is_none().then_some(self))
    }

    fn has(&self, kind: Kind) -> bool {
        self.links().any(|link| link.downcast_ref::<Mark>().is_some_and(|mark| mark.kind == kind))
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        self.links().filter(|link| !link.is::<Mark>())
    }

    /// The `source()` chain, with the cause inside each mark following it.
    fn links(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        let outermost: &(dyn StdError + 'static) = &*self.0;
        let links = iter::successors(Some(outermost), |&link| match link.downcast_ref::<Mark>() {
            Some(mark) => Some(&*mark.cause),
            None => link.source(),
        });
        links.take(MAX_CAUSES)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut causes = self.causes().map(ToString::to_string);
        let mut text = causes.next().unwrap_or_default();
        for cause in causes {
            // Many errors already end with their cause.
            if text != cause && !text.ends_with(&format!(": {cause}")) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Marks an error as terminal in code that returns its own error type, or `anyhow`'s.
///
/// However deep it lies among the causes of an [`Error`], the key is not retried.
///
/// ```
/// use anyhow::Context as _;
/// use kubeloop_controller::{Error, Terminal};
///
/// fn port(text: &str) -> anyhow::Result<u16> {
///     text.parse().map_err(Terminal::new).context("could not read the port")
/// }
///
/// assert!(Error::from(port("http").unwrap_err()).is_terminal());
/// ```
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Terminal(Marked);

impl Terminal {
    /// Marks `cause` as terminal.
    pub fn new(cause: impl Into<BoxError> + 'static) -> Self {
        Self(Marked::new(Kind::Terminal, cause))
    }
}

/// The mark lies one level down because transparent wrappers, such as `Box`, `io::Error` and
/// `#[error(transparent)]`, hide the type of the error they wrap but pass on its `source()`.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.kind.label())]
struct Marked(#[source] Mark);

impl Marked {
    fn new(kind: Kind, cause: impl Into<BoxError> + 'static) -> Self {
        Self(Mark { kind, cause: boxed(cause) })
    }
}

/// Poses as its cause, so that others who print the chain see nothing twice.
#[derive(Debug)]
struct Mark {
    kind: Kind,
    cause: BoxError,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl StdError for Mark {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.source()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Terminal,
    Conflict,
    Ignored,
    Panic,
    /// It has been through `anyhow`, which means nothing for the retry.
    Converted,
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Terminal => "terminal error",
            Self::Conflict => "conflict",
            Self::Ignored => "ignored",
            Self::Panic => "panicked",
            Self::Converted => "error",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{step}")]
struct Step {
    step: String,
    source: BoxError,
}

#[derive(Debug, thiserror::Error)]
struct Failures(Vec<(Arc<str>, Error)>);

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (i, (name, error)) in self.0.iter().enumerate() {
            write!(f, "{}handler {name}: {error}", if i == 0 { "" } else { "; " })?;
        }
        Ok(())
    }
}

/// Turns a panic in `future` into an error.
pub(crate) async fn catching_panics<T>(
    future: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    AssertUnwindSafe(future).catch_unwind().await.unwrap_or_else(|panic| {
        let message = panic
            .downcast_ref::<&str>()
            .copied()
            .or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        Err(Marked::new(Kind::Panic, message.unwrap_or("no message").to_owned()).into())
    })
}
