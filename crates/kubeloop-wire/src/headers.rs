//! The headers that every request carries, and those that every response is searched for.

use crate::error::one_line;
use http::{HeaderMap, HeaderValue, header};
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    env::{self, consts},
    sync::LazyLock,
};

/// How many different warnings are remembered. After that, each can be logged once more.
const REMEMBERED_WARNINGS: usize = 256;

/// Names the program for the server's audit log, unless the request already does.
pub(crate) fn identify(headers: &mut HeaderMap) {
    static AGENT: LazyLock<HeaderValue> = LazyLock::new(|| {
        let path = env::current_exe().unwrap_or_default();
        user_agent(&path.file_name().unwrap_or("unknown".as_ref()).to_string_lossy())
    });
    headers.entry(header::USER_AGENT).or_insert_with(|| AGENT.clone());
}

fn user_agent(program: &str) -> HeaderValue {
    let program = program.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
    let (os, arch, version) = (consts::OS, consts::ARCH, env!("CARGO_PKG_VERSION"));
    let agent = format!("{program} ({os}/{arch}) kubeloop/{version}");
    agent.try_into().expect("it is printable ASCII")
}

/// Logs each of the server's warnings, once for the process.
pub(crate) fn log_warnings(headers: &HeaderMap) {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    for warning in headers.get_all(header::WARNING).iter().map(text_of) {
        let mut logged = LOGGED.lock();
        if !logged.contains(&warning) {
            if logged.len() == REMEMBERED_WARNINGS {
                logged.clear();
            }
            logged.insert(warning.clone());
            drop(logged);
            tracing::warn!(warning, "the API server sent a warning");
        }
    }
}

/// The server writes `299 - "text"`, in UTF-8.
fn text_of(warning: &HeaderValue) -> String {
    let whole = String::from_utf8_lossy(warning.as_bytes());
    match whole.strip_prefix("299 - \"").and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => one_line(&quoted.replace("\\\"", "\"").replace("\\\\", "\\")),
        None => one_line(&whole),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_program_name_makes_one_word_of_the_header() {
        let agent = user_agent("my op\r\nX: é");
        assert!(agent.to_str().unwrap().starts_with("my_op__X___ ("), "{agent:?}");
    }

    #[test]
    fn a_warning_loses_its_quoting_and_keeps_its_letters() {
        let text = |bytes: &[u8]| text_of(&HeaderValue::from_bytes(bytes).unwrap());
        assert_eq!(
            text(r#"299 - "field \"größe\" in a\\b""#.as_bytes()),
            r#"field "größe" in a\b"#
        );
        assert_eq!(text(b"110 proxy \xff\tstale"), "110 proxy \u{fffd} stale");
    }
}
