use std::fmt;

use kube_core::response::StatusCause;

use crate::{BoxError, DecodeError, error::with_causes};

/// Why a handler did not admit a request: it was denied, or the handler failed.
///
/// A denial always stops the write. After a failure, the hook's
/// [failure policy](crate::Hook::ignore_failures) decides. `?` turns any error into a failure.
pub struct Rejection(pub(crate) Reason);

pub(crate) enum Reason {
    Forbidden(String),
    Invalid(Vec<StatusCause>),
    Failed(BoxError),
}

impl Rejection {
    /// Denies with 403 `Forbidden`. Whoever made the request sees the message.
    pub fn forbidden(message: impl fmt::Display) -> Self {
        Self(Reason::Forbidden(message.to_string()))
    }

    /// Denies with 422 `Invalid`, for one field. [`FieldErrors`] collects several.
    pub fn invalid(field: &str, message: impl fmt::Display) -> Self {
        let mut errors = FieldErrors::new();
        errors.invalid(field, message);
        Self(Reason::Invalid(errors.0))
    }

    /// Fails with HTTP 500. The error is logged and not sent, so it should not quote the object.
    pub fn failure(error: impl Into<BoxError>) -> Self {
        Self(Reason::Failed(error.into()))
    }

    pub(crate) fn undecodable(error: &DecodeError) -> Self {
        let (field, text) = (error.path(), error.to_string());
        let problem = text.strip_prefix(field).unwrap_or(&text).trim_start_matches(": ");
        Self::invalid(field, problem)
    }

    /// The status of a denial, 403 or 422; or 500 for a failure.
    pub fn code(&self) -> u16 {
        match self.0 {
            Reason::Forbidden(_) => 403,
            Reason::Invalid(_) => 422,
            Reason::Failed(_) => 500,
        }
    }

    /// The field errors, each with its field, reason and message.
    pub fn causes(&self) -> &[StatusCause] {
        match &self.0 {
            Reason::Invalid(causes) => causes,
            Reason::Forbidden(_) | Reason::Failed(_) => &[],
        }
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Rejection {
    fn from(error: E) -> Self {
        Self::failure(error)
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |cause: &StatusCause| match &*cause.field {
            "" => cause.message.clone(),
            field => format!("{field}: {}", cause.message),
        };
        match &self.0 {
            Reason::Forbidden(message) => f.write_str(message),
            Reason::Invalid(causes) if causes.len() == 1 => f.write_str(&line(&causes[0])),
            Reason::Invalid(causes) => {
                write!(f, "[{}]", Vec::from_iter(causes.iter().map(line)).join(", "))
            }
            Reason::Failed(error) => f.write_str(&with_causes(&**error)),
        }
    }
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rejection({}: {self})", self.code())
    }
}

/// Collects what is wrong with an object's fields, so that its author hears of all at once.
///
/// ```
/// # use kubeloop_webhook::FieldErrors;
/// let mut errors = FieldErrors::new();
/// errors.required("spec.host", "give a name or an address");
/// errors.invalid("spec.ports[0]", "must be above 1023");
/// assert_eq!(errors.finish().unwrap_err().causes().len(), 2);
/// ```
#[derive(Debug, Default)]
#[must_use = "nothing is denied unless the result of `finish` is returned"]
pub struct FieldErrors(Vec<StatusCause>);

impl FieldErrors {
    /// No errors yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The value is wrong.
    pub fn invalid(&mut self, field: &str, message: impl fmt::Display) {
        self.add("FieldValueInvalid", field, format!("Invalid value: {message}"));
    }

    /// The field must be set.
    pub fn required(&mut self, field: &str, message: impl fmt::Display) {
        self.add("FieldValueRequired", field, format!("Required value: {message}"));
    }

    /// The field may not be set, or changed, as things are.
    pub fn forbidden(&mut self, field: &str, message: impl fmt::Display) {
        self.add("FieldValueForbidden", field, format!("Forbidden: {message}"));
    }

    /// The value must be unique, and is not.
    pub fn duplicate(&mut self, field: &str, message: impl fmt::Display) {
        self.add("FieldValueDuplicate", field, format!("Duplicate value: {message}"));
    }

    /// The value names something that does not exist.
    pub fn not_found(&mut self, field: &str, message: impl fmt::Display) {
        self.add("FieldValueNotFound", field, format!("Not found: {message}"));
    }

    /// `Ok` if there are no errors, and otherwise a denial with 422 `Invalid`.
    pub fn finish(self) -> Result<(), Rejection> {
        if self.0.is_empty() { Ok(()) } else { Err(Rejection(Reason::Invalid(self.0))) }
    }

    fn add(&mut self, reason: &str, field: &str, message: String) {
        self.0.push(StatusCause { reason: reason.into(), message, field: field.into() });
    }
}
