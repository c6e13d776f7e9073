use std::sync::Arc;

/// The length of a UUID as text, which is what the API server gives every object.
const USUAL_LENGTH: usize = 36;

/// A UID that is cheap to clone, and usually takes no allocation.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Uid {
    Usual([u8; USUAL_LENGTH]),
    Other(Arc<str>),
}

impl Uid {
    pub(crate) fn new(text: &str) -> Self {
        text.as_bytes().try_into().map_or_else(|_| Self::Other(text.into()), Self::Usual)
    }

    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Usual(bytes) => str::from_utf8(bytes).expect("these bytes were a whole `str`"),
            Self::Other(text) => text,
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Usual(_) => 0,
            Self::Other(text) => text.len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_and_a_uuid_takes_no_allocation() {
        let uuid = "6f1c0a52-8d3e-4b7a-9c14-0e5f2a7b9d63";
        for text in ["", "1", &uuid[1..], uuid, &"é".repeat(18), &"é".repeat(36)] {
            assert_eq!(Uid::new(text).as_str(), text);
        }
        assert_eq!(Uid::new(uuid).heap_bytes(), 0);
    }
}
