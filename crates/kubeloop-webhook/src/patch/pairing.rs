//! Which item of one list is which of another.

use std::{
    borrow::Cow,
    collections::{HashMap, VecDeque},
};

use serde_json::Value;

use crate::json::{Json, Members, encode, member, members};

/// Comparing each item with each is quadratic, so it is not done if it would read more than this.
const MAX_COMPARED_BYTES: usize = 1 << 20;

/// For each item of `new`, its position in `old`.
///
/// Equal items are paired first, and then those with one `name`. The rest are paired only if they
/// have the same neighbours among those: first if they are mostly alike, and then by position. A
/// container that takes the place of another must not inherit its unknown fields, so an item that
/// has another name must have nothing else changed.
pub(super) fn pair(old: &[Json], new: &[Json]) -> Vec<Option<usize>> {
    Pairs::find(old, new, false)
}

/// For each `decoded` item, its position in `raw`. That is its own, unless the type is a set or
/// leaves items out.
pub(super) fn origins(raw: &[Json], decoded: &[Json]) -> Vec<Option<usize>> {
    // Go escapes `&`, `<` and `>`, and serde does not.
    let respelt = Vec::from_iter(raw.iter().map(|item| {
        let escaped = Some(item.get()).filter(|text| text.contains("\\u"))?;
        let value = kubeloop_wire::decode_json::<Value>(
            escaped.as_bytes(),
            kubeloop_wire::MAX_DECODED_BYTES,
        );
        value.ok().map(|value| encode(&value))
    }));
    let raw = Vec::from_iter(
        raw.iter().zip(&respelt).map(|(raw, it)| it.as_deref().map_or(*raw, Json::from)),
    );
    let agree = |(raw, decoded): (&Json, &Json)| {
        let (Some(raw), Some(decoded)) = (members(raw.get()), members(decoded.get())) else {
            return !is_scalar(raw) || raw.get() == decoded.get();
        };
        let mut scalars = decoded.iter().filter(|(_, value)| is_scalar(value));
        scalars.all(|(name, value)| member(&raw, name).is_none_or(|it| it.get() == value.get()))
    };
    let is_in_order = || raw.iter().zip(decoded).all(agree) || !is_shuffled(&raw, decoded);
    if raw.len() == decoded.len() && is_in_order() {
        return Vec::from_iter((0..raw.len()).map(Some));
    }
    Pairs::find(&raw, decoded, true)
}

/// Whether an item is certainly at another position, rather than just written in another way.
fn is_shuffled(raw: &[Json], decoded: &[Json]) -> bool {
    let scalars = |item: &Json| match members(item.get()) {
        Some(members) => Vec::from_iter(
            members
                .iter()
                .filter(|it| is_scalar(it.1))
                .map(|(name, it)| format!("{name}:{}", it.get())),
        ),
        None => vec![item.get().to_owned()],
    };
    // A value that only one raw item has, and only one decoded item, marks them as the same.
    let mut places = HashMap::<String, [Vec<usize>; 2]>::new();
    for (side, list) in [raw, decoded].into_iter().enumerate() {
        for (at, item) in list.iter().enumerate() {
            scalars(item).into_iter().for_each(|it| places.entry(it).or_default()[side].push(at));
        }
    }
    places.values().any(|[raw, decoded]| raw.len() == 1 && decoded.len() == 1 && raw != decoded)
}

fn is_scalar(value: &Json) -> bool {
    !value.get().starts_with(['{', '['])
}

fn name(item: Json<'_>) -> Option<&str> {
    member(&members(item.get())?, "name").map(Json::get)
}

struct Pairs<'l, 'a> {
    old: &'l [Json<'a>],
    new: &'l [Json<'a>],
    found: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl<'l, 'a> Pairs<'l, 'a> {
    fn find(old: &'l [Json<'a>], new: &'l [Json<'a>], is_unordered: bool) -> Vec<Option<usize>> {
        let (found, is_taken) = (vec![None; new.len()], vec![false; old.len()]);
        let mut pairs = Self { old, new, found, is_taken };
        pairs.in_place();
        pairs.by_key(|item| Some(item.get()));
        pairs.by_key(name);
        pairs.by_likeness(is_unordered);
        pairs.by_position();
        pairs.found
    }

    fn join(&mut self, old: usize, new: usize) {
        (self.found[new], self.is_taken[old]) = (Some(old), true);
    }

    /// The positions that are not paired yet, in `old` and in `new`.
    fn left(&self) -> (Vec<usize>, Vec<usize>) {
        let old = (0..self.old.len()).filter(|&at| !self.is_taken[at]);
        (old.collect(), (0..self.new.len()).filter(|&at| self.found[at].is_none()).collect())
    }

    /// Items that look the same to the type can differ in unknown fields, so each keeps its place.
    fn in_place(&mut self) {
        let (old, new) = (self.old, self.new);
        let is_same = |&(a, b): &(usize, usize)| old[a].get() == new[b].get();
        let from_front = (0..old.len()).zip(0..new.len());
        if old.len() == new.len() {
            return from_front.filter(is_same).for_each(|(a, b)| self.join(a, b));
        }
        let front = from_front.take_while(is_same).count();
        let from_back = (front..old.len()).rev().zip((front..new.len()).rev());
        let ends = (0..front).zip(0..front).chain(from_back.take_while(is_same));
        ends.for_each(|(a, b)| self.join(a, b));
    }

    fn by_key(&mut self, key: impl Fn(Json<'a>) -> Option<&'a str>) {
        let (old, new) = self.left();
        if old.is_empty() || new.is_empty() {
            return;
        }
        let mut waiting = HashMap::<&str, VecDeque<usize>>::new();
        for (key, at) in old.into_iter().filter_map(|at| Some((key(self.old[at])?, at))) {
            waiting.entry(key).or_default().push_back(at);
        }
        for at in new {
            if let Some(old) = key(self.new[at]).and_then(|key| waiting.get_mut(key)?.pop_front()) {
                self.join(old, at);
            }
        }
    }

    fn by_likeness(&mut self, is_unordered: bool) {
        let (old, new) = self.left();
        let bytes = |list: &[Json], left: &[usize]| -> usize {
            left.iter().map(|&at| list[at].get().len()).sum()
        };
        let work = bytes(self.old, &old) * new.len() + bytes(self.new, &new) * old.len();
        if work == 0 || work > MAX_COMPARED_BYTES {
            return;
        }
        // The old position of the nearest paired item before each.
        let old_gaps = gaps(self.is_taken.iter().zip(0..).map(|(is, at)| is.then_some(at)));
        let new_gaps = gaps(self.found.iter().copied());
        let objects = |list: &[Json<'a>], left: Vec<usize>| {
            Vec::from_iter(left.into_iter().filter_map(|at| Some((at, members(list[at].get())?))))
        };
        let (old, new) = (objects(self.old, old), objects(self.new, new));
        let mut candidates = Vec::new();
        for ((a, one), (b, other)) in old.iter().flat_map(|a| new.iter().map(move |b| (a, b))) {
            let (equal, different) = compare(one, other);
            if (is_unordered || old_gaps[*a] == new_gaps[*b])
                && different <= equal
                && may_be_one(one, other)
            {
                candidates.push((different, *a, *b));
            }
        }
        candidates.sort_unstable();
        for (_, a, b) in candidates {
            if !self.is_taken[a] && self.found[b].is_none() {
                self.join(a, b);
            }
        }
    }

    /// Pairs an item with the one that followed its predecessor.
    fn by_position(&mut self) {
        let (mut next, mut candidate) = (0, None::<(usize, Members)>);
        for at in 0..self.new.len() {
            if self.found[at].is_none() && self.is_taken.get(next) == Some(&false) {
                let object = |item: Json<'a>| members(item.get()).unwrap_or_default();
                candidate.take_if(|(parsed, _)| *parsed != next);
                let (_, old) = candidate.get_or_insert_with(|| (next, object(self.old[next])));
                if may_be_one(old, &object(self.new[at])) {
                    self.join(next, at);
                }
            }
            next = self.found[at].map_or(next, |old| old + 1);
        }
    }
}

fn gaps(paired: impl Iterator<Item = Option<usize>>) -> Vec<Option<usize>> {
    let mut last = None;
    Vec::from_iter(paired.map(|paired| {
        last = paired.or(last);
        last
    }))
}

/// False for two items with names, unless nothing else differs.
fn may_be_one(one: &Members, other: &Members) -> bool {
    let is_same = |name: &Cow<str>| {
        name == "name" || member(one, name).map(Json::get) == member(other, name).map(Json::get)
    };
    member(one, "name").is_none()
        || member(other, "name").is_none()
        || other.keys().chain(one.keys()).all(is_same)
}

/// How many members are equal, and how many differ.
fn compare(one: &Members, other: &Members) -> (usize, usize) {
    let (mut equal, mut different) = (0, 0);
    for name in one.keys().chain(other.keys().filter(|name| !one.contains_key(*name))) {
        match (member(one, name), member(other, name)) {
            (None, None) => {}
            (a, b) if a.map(Json::get) == b.map(Json::get) => equal += 1,
            _ => different += 1,
        }
    }
    (equal, different)
}
