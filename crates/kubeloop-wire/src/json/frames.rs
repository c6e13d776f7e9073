//! The JSON around the objects of a list and of a watch.

use super::{
    Reader, decode_within, metadata,
    tokens::{Entries, only_once},
};
use crate::{
    WatchEvent,
    error::Cause,
    list::{ListEnd, Step},
    steps::Parser,
    watch::EventType,
};

impl Reader {
    pub(crate) fn into_list(self) -> impl Parser<Step = Step> {
        ListParser { reader: self, members: None, items: None, saw_items: false, end: None }
    }

    pub(crate) fn into_watch(self) -> impl Parser<Step = Option<WatchEvent>> {
        WatchParser { reader: self, event_type: Vec::new() }
    }
}

struct ListParser {
    reader: Reader,
    /// `None` before the first byte.
    members: Option<Entries>,
    /// `Some` while inside `items`.
    items: Option<Entries>,
    saw_items: bool,
    /// Custom resources send this after their items.
    end: Option<ListEnd>,
}

impl Parser for ListParser {
    type Step = Step;

    async fn step(&mut self) -> Result<Step, Cause> {
        let reader = &mut self.reader;
        let members = match &mut self.members {
            Some(members) => members,
            None => self.members.insert(reader.tokens.open_map().await?),
        };
        loop {
            if let Some(items) = &mut self.items {
                if reader.tokens.next_entry(items).await? {
                    reader.read_object().await?;
                    return reader.raw_object().map(Step::Item);
                }
                self.items = None;
            }
            if !reader.tokens.next_key(members, &mut reader.key).await? {
                break;
            }
            match &*reader.key {
                br#""items""# => {
                    only_once(&mut self.saw_items, "the list has `items` twice")?;
                    self.items = reader.tokens.open_list().await?;
                }
                br#""metadata""# => {
                    reader.tokens.replace(&mut reader.metadata).await?;
                    self.end = Some(metadata::of_list(&reader.metadata)?);
                }
                _ => _ = reader.tokens.skip().await?,
            }
        }
        reader.tokens.expect_end().await?;
        // Taking some other document for an empty list would look like the deletion of everything.
        if !self.saw_items {
            return Err(Cause::Malformed("the list has no `items`"));
        }
        Ok(Step::End(self.end.take().unwrap_or_default()))
    }
}

struct WatchParser {
    reader: Reader,
    event_type: Vec<u8>,
}

impl Parser for WatchParser {
    type Step = Option<WatchEvent>;

    async fn step(&mut self) -> Result<Self::Step, Cause> {
        let Self { reader, event_type } = self;
        reader.release();
        if reader.tokens.peek().await?.is_none() {
            return Ok(None);
        }
        event_type.clear();
        let mut has_object = false;
        let mut members = reader.tokens.open_map().await?;
        while reader.tokens.next_key(&mut members, &mut reader.key).await? {
            match &*reader.key {
                br#""type""# => reader.tokens.replace(event_type).await?,
                br#""object""# => {
                    only_once(&mut has_object, "a watch event has `object` twice")?;
                    reader.read_object().await?;
                }
                _ => _ = reader.tokens.skip().await?,
            }
        }
        let ([b'"', name @ .., b'"'], true) = (&**event_type, has_object) else {
            return Err(Cause::Malformed("a watch event lacks its type or its object"));
        };
        match EventType::parse(name)? {
            EventType::Change(event) => reader.raw_object().map(event).map(Some),
            EventType::Bookmark => metadata::of_bookmark(&reader.metadata).map(Some),
            EventType::Error => {
                let status = decode_within(&reader.object_bytes(), reader.limits().status_bytes());
                Err(status.map_or_else(Cause::Undecodable, Cause::in_stream))
            }
        }
    }
}
