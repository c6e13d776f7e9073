//! The API server's rules for names.

/// Whether a namespace can have this name: up to 63 lower-case letters, digits and inner hyphens.
#[doc(hidden)]
pub fn is_namespace_name(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text)
}

pub(crate) fn is_label_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

pub(crate) fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

fn is_word(text: &str, inner: impl Fn(u8) -> bool) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(edge) && text.ends_with(edge) && text.bytes().all(inner)
}
