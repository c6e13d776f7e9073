//! The bounds on memory, checked by a counting allocator.

/// How much more than before may be allocated at any moment of some work.
pub(crate) struct Bound {
    work: &'static str,
    fixed: usize,
    per_byte: usize,
}

/// The fixed part is mostly two buffers that are reserved on the strength of an announced length.
/// The rest is for labels and owners, of which an empty one takes two or three bytes on the wire.
pub(crate) const READING: Bound = Bound { work: "reading", fixed: 160 << 10, per_byte: 128 };
/// An empty message takes two bytes on the wire, and a node of a map in a `serde_json::Value`.
pub(crate) const DECODING: Bound = Bound { work: "decoding", fixed: 32 << 10, per_byte: 1024 };
/// A term such as `a,` becomes an `Expression`, and one with a set gets a node of a tree.
pub(crate) const PARSING: Bound = Bound { work: "parsing", fixed: 4 << 10, per_byte: 160 };

impl Bound {
    /// Does `work` on an input of `length` bytes, and panics if it passes the bound.
    pub(crate) fn check<T>(&self, length: usize, work: impl FnOnce() -> T) -> T {
        let mut result = None;
        let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
        let limit = (self.fixed + self.per_byte * length) as u64;
        assert!(peak <= limit, "{} {length} bytes took {peak}, above {limit}", self.work);
        result.expect("the work was done")
    }
}
