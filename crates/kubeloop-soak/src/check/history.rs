//! Per UID a subscriber gets an add, updates that chain, and one delete.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use crate::journal::{Contents, State};

#[derive(Default)]
pub(super) struct History {
    /// The store as it was last read.
    pub(super) read: Option<Contents>,
    /// What the events add up to.
    replayed: Contents,
    added: HashSet<String>,
}

impl History {
    pub(super) fn apply(
        &mut self,
        name: &str,
        old: Option<State>,
        new: Option<State>,
    ) -> Result<()> {
        let last = match &new {
            Some(new) => self.replayed.insert(name.into(), new.clone()),
            None => self.replayed.remove(name),
        };
        let follows = match (&last, &old, &new) {
            (None, None, Some(State::Object { uid, .. })) => self.added.insert(uid.clone()),
            (None, None, Some(State::Summary(_))) => true,
            (Some(last), Some(old), Some(new)) => last == old && is_later(new, old),
            // A watch's delete carries the deletion's own version.
            (Some(last), Some(old @ State::Object { .. }), None) => {
                last == old || is_later(old, last)
            }
            (Some(last), Some(old), None) => last == old,
            _ => false,
        };
        ensure!(follows, "{old:?} -> {new:?} cannot follow {last:?}");
        Ok(())
    }

    /// Unlike a deleted object, this one may come back.
    pub(super) fn leave(&mut self, name: &str) -> Result<()> {
        match self.replayed.remove(name) {
            Some(State::Object { uid, .. }) => _ = self.added.remove(&uid),
            _ => bail!("{name} went out of scope, but was never added"),
        }
        Ok(())
    }

    pub(super) fn compare(&self, expected: &Contents) -> Result<()> {
        let read = self.read.as_ref().context("it has not synced")?;
        for (whose, found) in [("the store", read), ("the subscriber", &self.replayed)] {
            let mut names = found.keys().chain(expected.keys());
            if let Some(name) = names.find(|name| found.get(*name) != expected.get(*name)) {
                bail!("{whose} has {name} as {:?}, not {:?}", found.get(name), expected.get(name));
            }
        }
        Ok(())
    }
}

fn is_later(new: &State, old: &State) -> bool {
    match (new, old) {
        (State::Object { uid, version }, State::Object { uid: old_uid, version: old_version }) => {
            uid == old_uid && version > old_version
        }
        _ => new != old,
    }
}
