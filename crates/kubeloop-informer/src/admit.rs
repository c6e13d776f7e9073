//! From wire bytes to a store entry: decode, transform, filter and pack.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use kubeloop_core::{Object, Summary};
use kubeloop_store::{Access, Entry, Record};
use kubeloop_wire::RawObject;

use crate::{
    Packing, Transform, Undecodable,
    content::Fingerprint,
    pack::{HotSet, Packer},
    status::Cause,
};

type Filter<T> = Arc<dyn Fn(&T) -> bool + Send + Sync>;
type IsUpdate<T> = Arc<dyn Fn(&T, &T) -> bool + Send + Sync>;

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
        packing: Packing,
        hot: &Arc<HotSet<T>>,
    ) -> Self {
        let pack = match packing {
            Packing::UnlessTransformed => transform.is_none(),
            Packing::Always => true,
            Packing::Never => false,
        };
        let packer = pack.then(|| Packer::new(transform.clone(), hot.clone()));
        Self { transform, hooks, packer }
    }

    /// Every object is decoded once here, so that reading an entry later cannot fail.
    /// `access` says whether it is likely to be read soon.
    pub(crate) fn admit(&mut self, raw: &RawObject, access: Access) -> Verdict<T> {
        let decoded = catch_unwind(AssertUnwindSafe(|| self.decode(raw)));
        let value = match decoded.unwrap_or(Err(Cause::Panicked)) {
            Ok(Some(value)) => value,
            Ok(None) => return Verdict::Filtered(raw.summary().uid().into()),
            Err(cause) => {
                let summary = raw.summary().clone();
                return Verdict::Undecodable(Box::new(Undecodable { summary, cause }));
            }
        };
        let mut summary = raw.summary().clone();
        if self.transform.is_some() {
            summary = summary.with_labels(value.meta().labels.iter().flatten().collect());
        }
        Verdict::Store(match &mut self.packer {
            Some(packer) => packer.pack(raw, summary, value, access),
            None => {
                let source = Fingerprint::of(raw);
                Entry::from_record(Arc::new(Decoded { summary, source, value }))
            }
        })
    }

    fn decode(&self, raw: &RawObject) -> Result<Option<Arc<T>>, Cause> {
        let mut value = raw.decode().map_err(Cause::Decode)?;
        if let Some(transform) = &self.transform {
            transform.apply(&mut value);
        }
        Ok(self.hooks.filter.as_ref().is_none_or(|test| test(&value)).then(|| Arc::new(value)))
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
}
