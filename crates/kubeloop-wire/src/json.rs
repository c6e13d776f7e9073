//! Cuts JSON responses into objects, and decodes those.
//!
//! Cutting follows only the structure: brackets, strings and the keys of the outer levels. It has no
//! recursion, so any depth passes, and it leaves the validation of values to decoding.

mod check;
mod cut;
mod decode;
mod frames;
mod metadata;
mod metered;
mod tokens;

pub(crate) use check::vouch;
pub(crate) use cut::{Reader, single_object};
pub(crate) use decode::{decode_within, parse};
