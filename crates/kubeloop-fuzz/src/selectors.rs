//! A selector must print as text that parses to itself, and must mean what it does to the server.
//!
//! An input is a selector and then the keys and values of some labels, all separated by `;`.

mod grammar;

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use kubeloop_core::{FieldFilter, InvalidSelector, LabelFilter, Labels};

use crate::{memory, response::one_line};

pub(crate) fn check(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let mut parts = input.split(';');
    let text = parts.next().unwrap_or_default();
    let pairs = Vec::from_iter(std::iter::from_fn(|| Some((parts.next()?, parts.next()?))));
    let (map, labels) = (BTreeMap::from_iter(pairs.clone()), Labels::from_iter(pairs));
    assert!(labels.iter().eq(map.clone()), "{labels:?}");

    let (filter, meaning) = (parse::<LabelFilter>(text), grammar::matches(text, &map));
    assert!(filter.is_some() || meaning.is_none(), "the server takes {text:?}");
    if let Some(filter) = filter {
        // We pass over more kinds of space than the server does.
        let plain = text.replace(char::is_whitespace, " ");
        let matches = Some(filter.matches(&labels));
        assert_eq!(matches, grammar::matches(&plain, &map), "{text:?}");
        assert_eq!(matches, grammar::matches(&filter.to_string(), &map), "{filter}");
        let twice = filter.clone().and(filter);
        assert_eq!(parse(&twice.to_string()), Some(twice));
    }
    parse::<FieldFilter>(text);

    // Text that is given as a key or a value stays one.
    for (key, value) in map.into_iter().take(2) {
        if let Ok(filter) = LabelFilter::equal(key, value) {
            assert_eq!(parse(&filter.to_string()), Some(filter));
        }
        for make in [FieldFilter::equal, FieldFilter::not_equal] {
            if let Ok(filter) = make(key, value) {
                assert_eq!(parse(&filter.to_string()), Some(filter));
            }
        }
    }
}

fn parse<T: FromStr<Err = InvalidSelector> + Display + PartialEq>(text: &str) -> Option<T> {
    let filter = memory::PARSING.check(text.len(), || text.parse::<T>());
    let filter = filter.inspect_err(|error| _ = one_line(error)).ok()?;
    let printed = filter.to_string();
    assert!(printed.parse().is_ok_and(|again: T| again == filter), "{text:?} became {printed:?}");
    Some(filter)
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let long = format!("{}/{1}={1}", ["a"; 127].join("."), "b".repeat(63));
    let selectors = [
        "",
        "a, !b",
        "a=1,example.com/app == web, b != x",
        "a in (1, 2),b notin(,x), in in ()",
        "a>0, a < 9223372036854775807",
        r"metadata.name==\=a\,b\\, spec.nodeName!=",
        &long,
    ];
    selectors.map(|text| format!("{text};example.com/app;web;a;01;a;1").into_bytes()).into()
}
