//! Fitting text to the server's limits.

/// `text` cut to at most `limit` bytes, between characters, with `…` in place of what was cut.
pub(crate) fn truncate(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit - '…'.len_utf8())])
}
