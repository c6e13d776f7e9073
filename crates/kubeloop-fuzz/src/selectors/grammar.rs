//! The API server's grammar of label selectors, read token by token as kubeloop does not.

use std::collections::BTreeMap;

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

/// Whether `labels` match, if `selector` is valid.
pub(super) fn matches(selector: &str, labels: &BTreeMap<&str, &str>) -> Option<bool> {
    let tokens = tokens(selector);
    let (mut rest, mut all) = (&tokens[..], true);
    while !rest.is_empty() {
        let set_end =
            if rest.get(2) == Some(&"(") { rest.iter().position(|it| *it == ")")? } else { 0 };
        let end = (set_end..rest.len()).find(|&at| rest[at] == ",").unwrap_or(rest.len());
        all &= holds(&rest[..end], labels)?;
        rest = match &rest[end..] {
            [_comma] => return None,
            [_comma, rest @ ..] => rest,
            [] => &[],
        };
    }
    Some(all)
}

fn holds(term: &[&str], labels: &BTreeMap<&str, &str>) -> Option<bool> {
    let (negated, key, test) = match term {
        ["!", key] => (true, key, &[][..]),
        [key, test @ ..] => (matches!(test, ["!=" | "notin", ..]), key, test),
        [] => return None,
    };
    let label = is_key(key).then(|| labels.get(key).copied())?;
    let found = match test {
        [] => label.is_some(),
        ["=" | "==" | "!="] => label == Some(""),
        ["=" | "==" | "!=", value] if is_name(value) => label == Some(value),
        [sign @ ("<" | ">"), value] if is_name(value) => {
            let (bound, label) = (value.parse::<i64>().ok()?, label.and_then(|it| it.parse().ok()));
            label.is_some_and(|label: i64| if *sign == "<" { label < bound } else { label > bound })
        }
        ["in" | "notin", "(", values @ .., ")"] => {
            let values = values.split(|token| *token == ",").map(|value| match value {
                [] => Some(""),
                [value] => is_name(value).then_some(*value),
                _ => None,
            });
            let values: Vec<_> = values.collect::<Option<_>>()?;
            label.is_some_and(|label| values.contains(&label))
        }
        _ => return None,
    };
    Some(found != negated)
}

fn tokens(mut text: &str) -> Vec<&str> {
    let next = || {
        text = text.trim_start_matches(SPACES);
        let length = match text.find(|c| SYMBOLS.contains(&c) || SPACES.contains(&c)) {
            _ if text.starts_with("==") || text.starts_with("!=") => 2,
            Some(end) => end.max(1),
            None => text.len(),
        };
        let token;
        (token, text) = text.split_at(length);
        (length > 0).then_some(token)
    };
    std::iter::from_fn(next).collect()
}

fn is_key(text: &str) -> bool {
    let Some((prefix, name)) = text.split_once('/') else { return is_name(text) };
    let is_part = |part: &str| is_word(part, "-") && part == part.to_ascii_lowercase();
    prefix.len() <= 253 && prefix.split('.').all(is_part) && is_name(name)
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

/// Letters and digits, with any of `inner` between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_inner = |c| inner.contains(c);
    !text.is_empty()
        && text.trim_matches(is_inner) == text
        && text.chars().all(|c| c.is_ascii_alphanumeric() || is_inner(c))
}
