//! Learns two things about a document that a `serde_json::Value` cannot tell.

use std::{collections::BTreeSet, fmt};

use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

#[derive(Default)]
pub(crate) struct Survey {
    /// Whether some map has a key twice.
    pub(crate) has_duplicates: bool,
    /// The keys that lead to the first fault. A fault in a key itself ends this with an empty one.
    pub(crate) path: Vec<String>,
}

impl Survey {
    /// Surveys the first JSON value in `text`, as far as it is valid.
    pub(crate) fn of(text: &[u8]) -> Self {
        let mut survey = Self::default();
        _ = (&mut survey).deserialize(&mut serde_json::Deserializer::from_slice(text));
        survey
    }
}

impl<'de> Deserialize<'de> for Survey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut survey = Self::default();
        deserializer.deserialize_any(&mut survey)?;
        Ok(survey)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Survey {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($method:ident($($value:ty)?))*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Survey {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    pass_over! {
        visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        while seq.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (depth, mut keys) = (self.path.len(), BTreeSet::new());
        // A key stays in the path until the next begins, so that the `x` of `1x` counts as its fault.
        while let Some(key) = map.next_key_seed(Key(&mut self.path, depth))? {
            self.has_duplicates |= !keys.insert(key);
            map.next_value_seed(&mut *self)?;
        }
        self.path.truncate(depth);
        Ok(())
    }
}

/// Reads a key, and puts it in a path at a depth.
struct Key<'a>(&'a mut Vec<String>, usize);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        let Self(path, depth) = self;
        path.truncate(depth);
        path.push(String::new());
        path[depth] = String::deserialize(deserializer)?;
        Ok(path[depth].clone())
    }
}
