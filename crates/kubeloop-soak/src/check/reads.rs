//! A read is never older than a write that was acknowledged before it, so no child is created twice.
//!
//! Only one key's reconciles read and write a scope, so a journal has those in their true order.

use std::collections::HashMap;

use anyhow::{Error, Result, anyhow, ensure};

use crate::{
    clock::Time,
    journal::{Contents, State},
};

#[derive(Default)]
pub(super) struct Reads {
    pub(super) checked: usize,
    pub(super) creations: usize,
    /// By scope and name: the UID, and its version unless it was deleted.
    acknowledged: HashMap<String, HashMap<String, (String, Option<u64>)>>,
    slots: HashMap<(String, u32), String>,
    /// What is right only if someone had set out to delete a UID by then.
    doubts: Vec<(String, Time, String)>,
}

impl Reads {
    pub(super) fn acknowledged(
        &mut self,
        scope: String,
        name: String,
        uid: String,
        version: Option<u64>,
    ) {
        self.acknowledged.entry(scope).or_default().insert(name, (uid, version));
    }

    pub(super) fn created(&mut self, scope: String, slot: u32, uid: String, at: Time) {
        self.creations += 1;
        let doubt = format!("slot {slot} of {scope} was filled twice");
        self.doubts
            .extend(self.slots.insert((scope, slot), uid).map(|earlier| (earlier, at, doubt)));
    }

    pub(super) fn read(&mut self, scope: &str, contents: &Contents, at: Time) -> Result<()> {
        let Some(writes) = self.acknowledged.get(scope) else { return Ok(()) };
        self.checked += 1;
        for (name, (written, wrote)) in writes {
            match (contents.get(name), wrote) {
                (Some(State::Object { version, .. }), Some(wrote)) => {
                    ensure!(version >= wrote, "read {name} at {version} after writing {wrote}");
                }
                (Some(State::Object { uid, .. }), None) => {
                    ensure!(uid != written, "read {name} after deleting it");
                }
                (_, Some(_)) => {
                    self.doubts.push((
                        written.clone(),
                        at,
                        format!("missed {name} after writing it"),
                    ));
                }
                (_, None) => {}
            }
        }
        Ok(())
    }

    pub(super) fn unexplained(&self, deletions: &HashMap<String, Time>) -> Vec<Error> {
        let unexplained = self
            .doubts
            .iter()
            .filter(|(uid, at, _)| deletions.get(uid).is_none_or(|began| began > at));
        unexplained.map(|(.., doubt)| anyhow!("{doubt}")).collect()
    }
}
