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

    /// `value` is `raw`, decoded and transformed.
    pub(crate) fn pack(
        &mut self,
        raw: &RawObject,
        summary: Summary,
        value: Arc<T>,
        access: Access,
    ) -> Entry<T> {
        // Freed first, so that what is allocated next to stay does not land behind it in the heap.
        let value = self.common.hot.would_keep(raw.bytes().len(), access).then_some(value);
        let (bytes, labels) =
            self.compressor.compress(raw.bytes(), raw.owner_uid(), summary.labels());
        let packed = Arc::new(Packed {
            summary: summary.with_labels(labels),
            encoded: Encoded { bytes, decoder: raw.decoder().clone() },
            common: self.common.clone(),
            slot: Slot::default(),
        });
        if let Some(value) = value {
            self.common.hot.offer(&packed, value, access);
        }
        Entry::from_record(packed)
    }
}

impl<T: Object> Record<T> for Packed<T> {
    fn read(self: Arc<Self>, access: Access) -> Arc<T> {
        if let Some(value) = self.slot.get(access) {
            return value;
        }
        let decoded = self.encoded.decoder.decode(&self.encoded.bytes.decompress());
        let mut value: T = decoded.expect("these bytes decoded when they were stored");
        if let Some(transform) = &self.common.transform {
            transform.apply(&mut value);
        }
        let value = Arc::new(value);
        self.common.hot.offer(&self, value.clone(), access);
        value
    }

    fn summary(&self) -> Option<&dyn Any> {
        Some(&self.summary)
    }

    fn source(&self) -> Option<&dyn Any> {
        Some(&self.encoded)
    }
}
