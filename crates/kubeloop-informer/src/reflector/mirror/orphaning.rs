//! Remembers the deletions that orphan, which only some versions of an object show.
//!
//! It is noted ahead of the store, and wakes nobody: whoever finds a later version must find it too.

use std::sync::Arc;

use foldhash::HashMap;
use kubeloop_core::{Details, ObjectKey, Summary};
use tokio::sync::watch::Sender;

use crate::Status;

pub(super) fn note(status: &Sender<Status>, version: &Summary) {
    let orphans = |it: &Details| it.is_deleting() && it.finalizers().any(|name| name == "orphan");
    if version.details().is_some_and(orphans) {
        edit(status, &mut |all| _ = all.insert(version.key().clone(), version.uid().into()));
    }
}

pub(super) fn forget(status: &Sender<Status>, key: &ObjectKey) {
    if status.borrow().orphaning.contains_key(key) {
        edit(status, &mut |all| _ = all.remove(key));
    }
}

/// `exists` may look at the store, so it runs without the status's lock.
pub(super) fn keep_only(status: &Sender<Status>, exists: &dyn Fn(&ObjectKey) -> bool) {
    let keys = Vec::from_iter(status.borrow().orphaning.keys().cloned());
    keys.iter().filter(|key| !exists(key)).for_each(|key| forget(status, key));
}

fn edit(status: &Sender<Status>, change: &mut dyn FnMut(&mut HashMap<ObjectKey, String>)) {
    status.send_if_modified(|status| {
        let all = Arc::make_mut(&mut status.orphaning);
        change(all);
        if all.len() < all.capacity() / 8 {
            all.shrink_to_fit();
        }
        false
    });
}
