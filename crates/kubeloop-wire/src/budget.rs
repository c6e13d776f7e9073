//! Estimates the memory that a value takes while it is being decoded, and stops at a limit.
//!
//! Text takes about what it took on the wire. What can be far larger is a container: each element
//! takes its Rust type's whole size, however little was sent for it. Serde shows a deserializer that
//! type, so both formats charge for an element before it is stored.

use crate::DecodeError;
use std::cell::Cell;

thread_local! {
    /// What the decoding on this thread may still take; `None` once it has asked for more.
    /// Decoding never waits, and a reference to this would enlarge every level of its recursion.
    static LEFT: Cell<Option<usize>> = const { Cell::new(Some(usize::MAX)) };
}

/// What the allocator adds to the text that an element or a key usually has.
const OVERHEAD: usize = 32;
/// Serde reserves at most this much on the strength of a size hint.
const MAX_RESERVED: usize = 1 << 20;
/// The entries in one node of a `BTreeMap`.
const NODE: usize = 11;

/// For a map in a list that is read with no type. `flatten` and `untagged` read so, and later
/// make a struct of it, unseen.
pub(crate) const UNSEEN_STRUCT: usize = 1 << 10;

/// Runs `decode`, and gives its value and estimated size, of which `text` bytes are known already.
pub(crate) fn within<T>(
    limit: usize,
    text: usize,
    decode: impl FnOnce() -> Result<T, DecodeError>,
) -> Result<(T, usize), DecodeError> {
    /// A `Deserialize` impl may itself decode something, or panic.
    struct Outer(Option<usize>);

    impl Drop for Outer {
        fn drop(&mut self) {
            LEFT.set(self.0);
        }
    }

    let _outer = Outer(LEFT.replace(Some(limit)));
    if !charge(text + size_of::<T>()) {
        return Err(DecodeError::over_budget(limit, None));
    }
    match (decode(), LEFT.get()) {
        (outcome, Some(left)) => outcome.map(|value| (value, limit - left)),
        // Even if the type made do without the part that was refused.
        (outcome, None) => Err(DecodeError::over_budget(limit, outcome.err())),
    }
}

/// Whether there was room for `bytes` more.
#[inline]
#[must_use]
pub(crate) fn charge(bytes: usize) -> bool {
    let left = LEFT.get().and_then(|left| left.checked_sub(bytes));
    LEFT.set(left);
    left.is_some()
}

/// The cost of the element `index` of a `Vec`, which doubles as it grows unless it had a size hint.
#[inline]
pub(crate) fn element(index: usize, size: usize, has_hint: bool) -> usize {
    let places = match index {
        _ if has_hint && index.saturating_mul(size) < MAX_RESERVED => 1,
        0 if size <= 1024 => 4,
        _ => 2,
    };
    places * size + OVERHEAD
}

/// The cost of the entry `index` of a `BTreeMap`, whose nodes are half full once there are several.
#[inline]
pub(crate) fn entry(index: usize, value_size: usize) -> usize {
    let places = match index {
        0 => NODE,
        1..NODE => 0,
        _ => 2,
    };
    places * (size_of::<String>() + value_size) + OVERHEAD
}
