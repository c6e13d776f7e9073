use std::{
    any::{Any, TypeId, type_name},
    fmt,
    sync::Arc,
};

use kube_core::ObjectMeta;
use kubeloop_core::{FieldFilter, LabelFilter, Object};

use crate::InvalidSetting;

/// Which objects a watch asks for, and what it keeps of them.
///
/// Each of the three settings is either set or inherited from a wider scope; they are never merged.
/// To block inheritance, set an empty filter or [`Transform::identity`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scope {
    pub(crate) labels: Option<LabelFilter>,
    pub(crate) fields: Option<FieldFilter>,
    pub(crate) transform: Option<Transform>,
}

impl Scope {
    /// A scope that inherits everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks the server only for objects with these labels. Repeating it narrows further.
    pub fn labels(self, labels: LabelFilter) -> Self {
        Self { labels: Some(self.labels.unwrap_or_default().and(labels)), ..self }
    }

    /// Asks the server only for objects with these fields. Repeating it narrows further.
    pub fn fields(self, fields: FieldFilter) -> Self {
        Self { fields: Some(self.fields.unwrap_or_default().and(fields)), ..self }
    }

    /// Changes each object before it is stored.
    pub fn transform(self, transform: Transform) -> Self {
        Self { transform: Some(transform), ..self }
    }

    /// Fills each setting that is not set from `wider`.
    pub fn or(self, wider: &Self) -> Self {
        Self {
            labels: self.labels.or_else(|| wider.labels.clone()),
            fields: self.fields.or_else(|| wider.fields.clone()),
            transform: self.transform.or_else(|| wider.transform.clone()),
        }
    }

    /// The scope as it applies to objects of type `T`: a transform for another type counts as not set.
    pub fn for_type<T: Object>(&self) -> Self {
        let transform = self.transform.clone().filter(|it| it.check::<T>().is_ok());
        Self { transform, ..self.clone() }
    }

    /// Whether it leaves out or changes any objects of this type.
    // Hidden: for `Cache::narrows`.
    #[doc(hidden)]
    pub fn narrows(&self, object_type: TypeId) -> bool {
        let changes = |transform: &Transform| match transform.0 {
            Repr::Identity => false,
            Repr::Metadata(_) => true,
            Repr::Object { id, .. } => id == object_type,
        };
        self.labels.as_ref().is_some_and(|it| !it.is_empty())
            || self.fields.as_ref().is_some_and(|it| !it.is_empty())
            || self.transform.as_ref().is_some_and(changes)
    }
}

/// A change made to each object before it is stored, usually to drop what is never read.
///
/// Readers, indexes and subscribers see only its output. If it panics, the object is reported as
/// undecodable. `managedFields` need no transform: they are dropped by default.
#[derive(Clone)]
pub struct Transform(Repr);

#[derive(Clone)]
enum Repr {
    Identity,
    Metadata(Change<ObjectMeta>),
    Object { id: TypeId, name: &'static str, change: Change<dyn Any> },
}

type Change<T> = Arc<dyn Fn(&mut T) + Send + Sync>;

impl Transform {
    /// Changes nothing.
    pub fn identity() -> Self {
        Self(Repr::Identity)
    }

    /// Changes the metadata of objects of any type.
    pub fn metadata(change: impl Fn(&mut ObjectMeta) + Send + Sync + 'static) -> Self {
        Self(Repr::Metadata(Arc::new(change)))
    }

    /// Changes objects of type `T`.
    pub fn object<T: Object>(change: impl Fn(&mut T) + Send + Sync + 'static) -> Self {
        let change = Arc::new(move |object: &mut dyn Any| {
            change(object.downcast_mut().expect("the type was checked at the start"));
        });
        Self(Repr::Object { id: TypeId::of::<T>(), name: type_name::<T>(), change })
    }

    pub(crate) fn is_identity(&self) -> bool {
        matches!(self.0, Repr::Identity)
    }

    pub(crate) fn check<T: Object>(&self) -> Result<(), InvalidSetting> {
        match self.0 {
            Repr::Object { id, name, .. } if id != TypeId::of::<T>() => {
                Err(InvalidSetting::TransformType { expected: name, found: type_name::<T>() })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn apply<T: Object>(&self, object: &mut T) {
        match &self.0 {
            Repr::Identity => {}
            Repr::Metadata(change) => change(object.meta_mut()),
            Repr::Object { change, .. } => change(object),
        }
    }
}

impl fmt::Debug for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Identity => f.write_str("Transform::identity"),
            Repr::Metadata(_) => f.write_str("Transform::metadata"),
            Repr::Object { name, .. } => write!(f, "Transform::object::<{name}>"),
        }
    }
}
