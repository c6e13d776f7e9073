use std::{error::Error, iter};

/// In case a chain is circular.
const MAX_CAUSES: usize = 64;

/// An error and its causes on one line. Some errors repeat their cause in their own message.
// Hidden: plumbing that several crates share.
#[doc(hidden)]
pub fn with_causes(error: &dyn Error) -> String {
    let causes = iter::successors(Some(error), |&error| error.source()).take(MAX_CAUSES);
    causes
        .map(ToString::to_string)
        .reduce(|text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
        .unwrap_or_default()
}
