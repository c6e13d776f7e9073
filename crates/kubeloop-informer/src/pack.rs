//! Objects held as compressed wire bytes.

mod dictionary;
mod hot;

use std::{any::Any, sync::Arc};

pub(crate) use dictionary::Compressed;
use dictionary::Compressor;
pub(crate) use hot::HotSet;
use hot::Slot;
use kubeloop_core::{Object, Summary};
use kubeloop_store::{Access, Entry, Record};
use kubeloop_wire::RawObject;

use crate::{Transform, content::Encoded};

pub(crate) struct Packer<T> {
    compressor: Compressor,
    common: Arc<Common<T>>,
}

/// What all the entries of one watch share.
struct Common<T> {
    transform: Option<Transform>,
    hot: Arc<HotSet<T>>,
}

struct Packed<T> {
    summary: Summary,
    encoded: Encoded,
    common: Arc<Common<T>>,
    slot: Slot<T>,
}

impl<T: Object> Packer<T> {
    pub(crate) fn new(transform: Option<Transform>, hot: Arc<HotSet<T>>) -> Self {
        Self { compressor: Compressor::default(), common: Arc::new(Common { transform, hot }) }
    }

    /// `decoded` is `raw`, decoded and transformed, and its size. Without it, `raw` must be certain
    /// to decode.
    pub(crate) fn pack(
        &mut self,
        raw: &RawObject,
        summary: Summary,
        decoded: Option<(Arc<T>, usize)>,
        access: Access,
    ) -> Entry<T> {
        let hot = &self.common.hot;
        let slot = match (&decoded, access) {
            (None, Access::Point) => hot.expecting_read(),
            _ => Slot::default(),
        };
        // Freed first, so that what is allocated next to stay does not land behind it in the heap.
        let decoded = decoded
            .map(|(value, size)| (value, hot::weight(raw.bytes().len(), size)))
            .filter(|(_, weight)| hot.would_keep(*weight, access));
        let encoded = Encoded {
            bytes: self.compressor.compress(raw.bytes(), raw.owner_uid()),
            decoder: raw.decoder().clone(),
            is_transformed: self.common.transform.is_some(),
        };
        let packed = Arc::new(Packed { summary, encoded, common: self.common.clone(), slot });
        if let Some((value, weight)) = decoded {
            hot.offer(&packed, value, weight, access);
        }
        Entry::from_record(packed)
    }
}

impl<T: Object> Record<T> for Packed<T> {
    fn read(self: Arc<Self>, access: Access) -> Arc<T> {
        let access = match self.common.hot.get(&self.slot, access) {
            Ok(value) => return value,
            Err(access) => access,
        };
        let bytes = self.encoded.bytes.decompress();
        // The limit was applied on arrival.
        let decoded = self.encoded.decoder.decode_sized::<T>(&bytes, usize::MAX);
        let (mut value, size) = decoded.expect("these bytes were found to decode on arrival");
        if let Some(transform) = &self.common.transform {
            transform.apply(&mut value);
        }
        let value = Arc::new(value);
        self.common.hot.offer(&self, value.clone(), hot::weight(bytes.len(), size), access);
        value
    }

    /// Without the decoded value, which the hot set bounds.
    fn weight(&self) -> usize {
        size_of::<Self>() + self.summary.heap_bytes() + self.encoded.bytes.len()
    }

    fn summary(&self) -> Option<&dyn Any> {
        Some(&self.summary)
    }

    fn source(&self) -> Option<&dyn Any> {
        Some(&self.encoded)
    }
}
