//! Decodes an object as a `Value`, and then as Rust types of that value's shape would.

use std::{cell::RefCell, fmt};

use fastrand::Rng;
use kubeloop_wire::RawObject;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, IgnoredAny, MapAccess,
    SeqAccess, VariantAccess, Visitor,
};
use serde_json::{Value, json, value::RawValue};

use crate::{memory, response::one_line, survey::Survey};

/// Whether `input` names the key that makes serde_json take a map for a string of JSON.
pub(crate) fn has_private_key(input: &[u8]) -> bool {
    String::from_utf8_lossy(input).contains("::RawValue")
}

/// The object's value, if it decodes. `choice` picks among the ways in which a type can ask for it.
pub(crate) fn decode(object: &RawObject, choice: u8) -> Option<Value> {
    let value = memory::DECODING.check(object.bytes().len(), || object.decode::<Value>());
    let value = value.inspect_err(|error| _ = one_line(error)).ok()?;
    let typed = |makes_mistakes| {
        let random = RefCell::new(Rng::with_seed(choice.into()));
        PLAN.set(Some((value.clone(), Choices { random, makes_mistakes })));
        object.decode::<Typed>().map(|typed| typed.0).map_err(|error| one_line(&error))
    };
    let fitting = typed(false);
    // Of a key that comes twice, `value` has the shape of only the last.
    if fitting.as_ref() != Ok(&value) && !object.decode::<Survey>().unwrap().has_duplicates {
        panic!("a type got {fitting:?} in place of {value}");
    }
    _ = typed(true);
    Some(value)
}

thread_local! {
    /// What the next [`Typed`] follows. A `Decoder` takes a type, and has no place for a seed.
    static PLAN: RefCell<Option<(Value, Choices)>> = const { RefCell::new(None) };
}

struct Choices {
    random: RefCell<Rng>,
    /// Whether to ask now and then for what is not there.
    makes_mistakes: bool,
}

impl Choices {
    fn below(&self, count: usize) -> usize {
        self.random.borrow_mut().usize(..count)
    }

    fn is_mistake(&self) -> bool {
        self.makes_mistakes && self.below(16) == 0
    }
}

struct Typed(Value);

impl<'de> Deserialize<'de> for Typed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (model, choices) = PLAN.take().expect("a plan is set first");
        Shaped(&model, &choices).deserialize(deserializer).map(Self)
    }
}

/// An `Option` of a type that fits this value.
#[derive(Clone, Copy)]
struct Shaped<'a>(&'a Value, &'a Choices);

impl<'de> DeserializeSeed<'de> for Shaped<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Shaped<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the shape of the model")
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        let Self(model, choices) = self;
        let wrong = choices.is_mistake().then(|| json!([true, 1, -1, "", [], {}]));
        let model = wrong.as_ref().map_or(model, |shapes| &shapes[choices.below(6)]);
        let shaped = Shaped(model, choices);
        match (model, choices.below(16)) {
            (Value::Null, _) => Err(Error::custom("a null must be `None`")),
            (_, 0) => IgnoredAny::deserialize(from).map(|_| model.clone()),
            (_, 1) => from.deserialize_newtype_struct("Newtype", shaped),
            (_, 2) => {
                let raw = Box::<RawValue>::deserialize(from)?;
                serde_json::from_str(raw.get()).map_err(Error::custom)
            }
            (Value::Bool(_), _) => bool::deserialize(from).map(Value::from),
            (number, _) if number.is_u64() => u64::deserialize(from).map(Value::from),
            (number, _) if number.is_i64() => i64::deserialize(from).map(Value::from),
            (Value::Number(_), _) => f64::deserialize(from).map(Value::from),
            (Value::String(_), ..8) => from.deserialize_enum("Enum", &[], shaped),
            (Value::String(_), _) => String::deserialize(from).map(Value::from),
            (Value::Array(list), ..8) => from.deserialize_tuple(list.len(), shaped),
            (Value::Array(_), _) => from.deserialize_seq(shaped),
            (Value::Object(_), _) => from.deserialize_map(shaped),
        }
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        self.deserialize(from)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<Value, A::Error> {
        let (name, variant) = access.variant::<String>()?;
        variant.unit_variant().map(|()| name.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(element) = seq.next_element_seed(Self(&self.0[list.len()], self.1))? {
            list.push(element);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut members = serde_json::Map::new();
        loop {
            let key = if self.1.is_mistake() {
                map.next_key::<i8>()?.map(|number| number.to_string())
            } else {
                map.next_key::<String>()?
            };
            let Some(key) = key else { return Ok(members.into()) };
            let value = map.next_value_seed(Self(&self.0[&key], self.1))?;
            members.insert(key, value);
        }
    }
}
