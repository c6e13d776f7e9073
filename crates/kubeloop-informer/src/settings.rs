use std::time::Duration;

use kubeloop_retry::Backoff;

use crate::InvalidSetting;

/// How an informer fetches and holds its objects. The defaults suit most programs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings {
    pub(crate) resync: Option<Duration>,
    pub(crate) packing: Packing,
    pub(crate) decoded_budget: usize,
    pub(crate) max_decoded_bytes: usize,
    pub(crate) protobuf: bool,
    pub(crate) streaming_lists: bool,
    pub(crate) page_size: u32,
    pub(crate) keep_managed_fields: bool,
    pub(crate) idle_timeout: Duration,
    pub(crate) backoff: Backoff,
}

/// Whether objects are held as compressed wire bytes and decoded when read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Packing {
    /// Packed, unless there is a transform.
    #[default]
    UnlessTransformed,
    /// Packed even with a transform. The bytes are those from before the transform, which runs again
    /// at each decoding and so must always give the same result.
    Always,
    /// Held decoded: more memory, and no read ever decodes.
    Never,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            resync: None,
            packing: Packing::default(),
            decoded_budget: 256 << 10,
            max_decoded_bytes: kubeloop_wire::MAX_DECODED_BYTES,
            protobuf: true,
            streaming_lists: true,
            page_size: 500,
            keep_managed_fields: false,
            idle_timeout: Duration::from_secs(90),
            backoff: Backoff::default(),
        }
    }
}

impl Settings {
    /// Announces every stored object as an update to itself once per `period`, give or take a tenth,
    /// without asking the server. A controller then reconciles each object again, at low priority,
    /// unless a predicate asks for a change. At least one second; off by default.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: Some(period), ..self }
    }

    /// Chooses between packed and decoded storage.
    pub fn packing(self, packing: Packing) -> Self {
        Self { packing, ..self }
    }

    /// Bounds the recently used packed objects that are also kept decoded, by the sum of their wire
    /// sizes. The default is 256 KiB. The most recent one is kept whatever its size, unless this is 0.
    ///
    /// An object that is over 16 times larger decoded than on the wire counts as a sixteenth of its
    /// decoded size, so together they take at most about 16 times this much memory.
    pub fn decoded_budget(self, bytes: usize) -> Self {
        Self { decoded_budget: bytes, ..self }
    }

    /// Bounds the memory that one object may take once it is decoded, before any transform. A larger
    /// one is [undecodable](crate::Status::undecodable). The default is 128 MiB.
    ///
    /// The size is an estimate, made while decoding, which stops at the limit. Raising it also raises,
    /// in proportion, the limits on an object's labels and on the size and the causes of a refusal.
    pub fn max_decoded_bytes(self, bytes: usize) -> Self {
        Self { max_decoded_bytes: bytes, ..self }
    }

    /// Whether to ask for protobuf where it can be decoded without loss. On by default.
    pub fn protobuf(self, protobuf: bool) -> Self {
        Self { protobuf, ..self }
    }

    /// Whether to try a streaming list before an ordinary one. On by default.
    pub fn streaming_lists(self, streaming_lists: bool) -> Self {
        Self { streaming_lists, ..self }
    }

    /// Objects per page of an ordinary list, the first or a later one; 0 for no paging. The default is 500.
    pub fn page_size(self, page_size: u32) -> Self {
        Self { page_size, ..self }
    }

    /// Whether to keep `metadata.managedFields`. Off by default.
    pub fn keep_managed_fields(self, keep_managed_fields: bool) -> Self {
        Self { keep_managed_fields, ..self }
    }

    /// How long a connection may be silent before it is replaced. At least one second. The default,
    /// 90 s, is half as long again as the gap between the server's bookmarks.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// The delays between failed attempts. The default is 0.8 s doubling to 30 s, with jitter.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// What [`keep_managed_fields`](Self::keep_managed_fields) is set to.
    // Hidden: for the cache, which tells the client. Settings have no other getters.
    #[doc(hidden)]
    pub fn keeps_managed_fields(&self) -> bool {
        self.keep_managed_fields
    }

    /// Checks the settings, as starting an informer does.
    ///
    /// # Errors
    /// If a period is under one second.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let periods = [("resync", self.resync), ("idle_timeout", Some(self.idle_timeout))];
        match periods.iter().find(|(_, period)| period.is_some_and(|it| it.as_secs() == 0)) {
            Some((setting, _)) => Err(InvalidSetting::TooShort(setting)),
            None => Ok(()),
        }
    }
}
