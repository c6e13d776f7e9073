use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

/// The line on which a value starts, and those of the values in it. The default knows none.
#[derive(Debug, Default)]
pub struct Outline {
    line: Option<u64>,
    /// Each under its key, or under `[0]` and so on.
    children: Vec<(String, Outline)>,
}

static UNKNOWN: Outline = Outline { line: None, children: Vec::new() };

impl Outline {
    pub(crate) fn new(node: Spanned<Children>, lines_before: u64) -> Self {
        let children = node.value.0.into_iter();
        Self {
            line: Some(node.referenced.line()).filter(|&line| line > 0).map(|it| it + lines_before),
            children: children.map(|(step, it)| (step, Self::new(it, lines_before))).collect(),
        }
    }

    /// That of a map's member.
    pub fn field(&self, name: &str) -> &Self {
        self.children.iter().find(|(step, _)| step == name).map_or(&UNKNOWN, |(_, child)| child)
    }

    /// That of a list's element.
    pub fn element(&self, index: usize) -> &Self {
        self.children.get(index).map_or(&UNKNOWN, |(_, child)| child)
    }

    /// The line of the value at a path such as `spec.ports[0].port`, or of the nearest one around it.
    pub fn line(&self, path: &str) -> Option<u64> {
        let matches = self.children.iter().filter_map(|(step, child)| {
            let rest = path.strip_prefix(step.as_str()).filter(|_| !path.is_empty())?;
            let is_whole_step = rest.is_empty() || rest.starts_with(['.', '[']);
            is_whole_step.then(|| (rest.strip_prefix('.').unwrap_or(rest), child))
        });
        // A key can have dots of its own.
        let longest = matches.min_by_key(|(rest, _)| rest.len());
        longest.and_then(|(rest, child)| child.line(rest)).or(self.line)
    }
}

/// Any value, with nothing kept of its scalars.
#[derive(Default)]
pub(crate) struct Children(Vec<(String, Spanned<Children>)>);

impl<'de> Deserialize<'de> for Children {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($scalar:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Children {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_unit(), visit_none(), visit_bool(bool), visit_str(&str));
    scalars!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Self, A::Error> {
        while let Some(element) = elements.next_element()? {
            self.0.push((format!("[{}]", self.0.len()), element));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
