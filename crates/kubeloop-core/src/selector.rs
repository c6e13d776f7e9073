//! Label and field selectors, checked when built.

mod field;
mod label;

pub use field::FieldFilter;
pub use label::LabelFilter;

/// A selector that is malformed, or that holds a key or value which no label can have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector at {part:?}: {problem}")]
pub struct InvalidSelector {
    part: String,
    problem: &'static str,
}

impl InvalidSelector {
    fn new(part: &str, problem: &'static str) -> Self {
        Self { part: part.chars().take(320).collect(), problem }
    }
}
