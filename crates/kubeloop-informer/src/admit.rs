//! From wire bytes to a store entry: check or decode, transform, filter and pack.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use kubeloop_core::{Details, Object, SharedParts, Summary};
use kubeloop_store::{Access, Entry, Record};
use kubeloop_wire::{Format, RawObject};

use crate::{
    Packing, Settings, Transform, Undecodable,
    content::{Fingerprint, Head},
    pack::{HotSet, Packer},
    status::Cause,
};

type Filter<T> = Arc<dyn Fn(&T) -> bool + Send + Sync>;
type IsUpdate<T> = Arc<dyn Fn(&T, &T) -> bool + Send + Sync>;

/// A value, its size and its details.
type Accepted<T> = (Arc<T>, usize, Option<Details>);

pub(crate) struct Hooks<T> {
    pub(crate) filter: Option<Filter<T>>,
    pub(crate) is_update: Option<IsUpdate<T>>,
}

impl<T> Clone for Hooks<T> {
    fn clone(&self) -> Self {
        Self { filter: self.filter.clone(), is_update: self.is_update.clone() }
    }
}

pub(crate) struct Admitter<T> {
    transform: Option<Transform>,
    hooks: Hooks<T>,
    packer: Option<Packer<T>>,
    max_decoded_bytes: usize,
    /// Whether `T` decodes whatever the wire vouches for, in the format that came last.
    is_tolerant: Option<(Format, bool)>,
    shared: SharedParts,
}

pub(crate) enum Verdict<T> {
    Store(Entry<T>),
    /// With the UID of the object that did not pass.
    Filtered(Box<str>),
    Undecodable(Box<Undecodable>),
}

impl<T: Object> Admitter<T> {
    pub(crate) fn new(
        transform: Option<Transform>,
        hooks: Hooks<T>,
        settings: &Settings,
        hot: &Arc<HotSet<T>>,
    ) -> Self {
        let pack = match settings.packing {
            Packing::UnlessTransformed => transform.is_none(),
            Packing::Always => true,
            Packing::Never => false,
        };
        let packer = pack.then(|| Packer::new(transform.clone(), hot.clone()));
        let (max_decoded_bytes, shared) = (settings.max_decoded_bytes, SharedParts::default());
        Self { transform, hooks, packer, max_decoded_bytes, is_tolerant: None, shared }
    }

    /// Every object is checked or decoded here, so that reading an entry later cannot fail.
    /// `access` says whether it is likely to be read soon.
    pub(crate) fn admit(&mut self, raw: &RawObject, access: Access) -> Verdict<T> {
        let mut summary = raw.summary().clone();
        if let Some(details) = self.vouch(raw)
            && let Some(packer) = &mut self.packer
        {
            summary = summary.with_details(details);
            self.shared.share(&mut summary);
            return Verdict::Store(packer.pack(raw, summary, None, access));
        }
        let decoded = catch_unwind(AssertUnwindSafe(|| self.decode(raw)));
        let (value, size, details) = match decoded.unwrap_or(Err(Cause::Panicked)) {
            Ok(Some(decoded)) => decoded,
            Ok(None) => return Verdict::Filtered(summary.uid().into()),
            Err(cause) => {
                let details = raw.decode::<Head>().ok().map(|head| Details::of(&head.metadata));
                let summary = details.into_iter().fold(summary, Summary::with_details);
                return Verdict::Undecodable(Box::new(Undecodable { summary, cause }));
            }
        };
        if let Some(details) = details {
            summary = summary.with_details(details);
        }
        if self.transform.is_some() {
            summary = summary.with_labels(value.meta().labels.iter().flatten().collect());
        }
        self.shared.share(&mut summary);
        Verdict::Store(match &mut self.packer {
            Some(packer) => packer.pack(raw, summary, Some((value, size)), access),
            None => {
                let source = Fingerprint::of(raw);
                Entry::from_record(Arc::new(Decoded { summary, source, value, size }))
            }
        })
    }

    /// The object's details, if nothing here needs its value and it is certain to decode.
    fn vouch(&mut self, raw: &RawObject) -> Option<Details> {
        let needs_value =
            self.packer.is_none() || self.transform.is_some() || self.hooks.filter.is_some();
        if needs_value {
            return None;
        }
        let format = raw.decoder().format();
        self.is_tolerant.take_if(|(known, _)| *known != format);
        let ask = || (format, raw.decoder().is_tolerant::<T>());
        let (_, is_tolerant) = self.is_tolerant.get_or_insert_with(ask);
        is_tolerant.then(|| raw.vouch(self.max_decoded_bytes))?
    }

    fn decode(&self, raw: &RawObject) -> Result<Option<Accepted<T>>, Cause> {
        let decoded = raw.decoder().decode_sized::<T>(raw.bytes(), self.max_decoded_bytes);
        let (mut value, size) = decoded.map_err(Cause::Decode)?;
        if let Some(transform) = &self.transform {
            transform.apply(&mut value);
        }
        if self.hooks.filter.as_ref().is_some_and(|test| !test(&value)) {
            return Ok(None);
        }
        // Owners are looked for in the key's namespace, unless a transform has moved the object.
        let namespace = value.meta().namespace.as_deref().filter(|name| !name.is_empty());
        let is_in_place = namespace == raw.summary().key().namespace();
        let details = is_in_place.then(|| Details::of(value.meta()));
        Ok(Some((Arc::new(value), size, details)))
    }

    /// A test that panics announces the change: an extra event is the smaller harm.
    pub(crate) fn is_update(&self, old: &Entry<T>, new: &Entry<T>) -> bool {
        self.hooks.is_update.as_ref().is_none_or(|test| {
            catch_unwind(AssertUnwindSafe(|| test(&old.value(), &new.value()))).unwrap_or(true)
        })
    }
}

struct Decoded<T> {
    summary: Summary,
    source: Fingerprint,
    value: Arc<T>,
    /// From before any transform.
    size: usize,
}

impl<T: Object> Record<T> for Decoded<T> {
    fn read(self: Arc<Self>, _: Access) -> Arc<T> {
        self.value.clone()
    }

    fn summary(&self) -> Option<&dyn Any> {
        Some(&self.summary)
    }

    fn source(&self) -> Option<&dyn Any> {
        Some(&self.source)
    }

    fn weight(&self) -> usize {
        size_of::<Self>() + self.summary.heap_bytes() + self.size
    }
}
