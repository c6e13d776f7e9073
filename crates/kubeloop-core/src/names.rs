//! The API server's rules for names.

/// Whether a namespace can have this name: up to 63 lower-case letters, digits and inner hyphens.
// Hidden: builders check names early, but the server has the last word on its rules.
#[doc(hidden)]
pub fn is_namespace_name(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text)
}

pub(crate) fn is_label_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

/// Whether most kinds allow this name: up to 253 lower-case letters, digits, inner hyphens and dots.
// Hidden: as for `is_namespace_name`.
#[doc(hidden)]
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

/// Whether a field manager can have this name: 1 to 128 bytes of printable text.
// Hidden: as for `is_namespace_name`.
#[doc(hidden)]
pub fn is_field_manager(text: &str) -> bool {
    (1..=128).contains(&text.len()) && !text.contains(char::is_control)
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

fn is_word(text: &str, inner: impl Fn(u8) -> bool) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(edge) && text.ends_with(edge) && text.bytes().all(inner)
}
