//! Informers against the real server, most of them through the fault proxy.

mod edges;
mod example;
mod faults;
mod forms;

use std::time::Duration;

use futures::StreamExt;
use kubeloop::{
    core::{Object, ObjectKey},
    handler::Event,
    informer::{Informer, Settings},
    retry::Backoff,
    store::{Notice, Subscription},
};

use crate::support::within;

/// The default settings, with delays that a test can wait for.
pub(crate) fn quick() -> Settings {
    let backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(400)).unwrap();
    Settings::default().backoff(backoff)
}

/// A subscription whose notices read as `add a`, `update a`, `delete a`, `missed a` and `synced`.
struct Events<T>(Subscription<ObjectKey, T>);

impl<T: Object> Events<T> {
    fn of(informer: &Informer<T>) -> Self {
        Self(informer.store().subscribe())
    }

    /// Waits for sync, and gives the names of the objects before it, sorted.
    async fn initial(&mut self) -> Vec<String> {
        let mut names = Vec::new();
        loop {
            match within("the first list", self.0.next()).await.unwrap() {
                Notice::Change(key, Event::Add { .. }) => names.push(key.name().to_owned()),
                Notice::Synced => break,
                _ => panic!("something other than an add came before sync"),
            }
        }
        names.sort();
        names
    }

    /// Asserts what the next change is, and returns it.
    async fn expect(&mut self, expected: &str) -> Event<T> {
        let Some(Notice::Change(key, event)) = within(expected, self.0.next()).await else {
            panic!("expected {expected}, but got no change");
        };
        let verb = match event {
            Event::Add { .. } => "add",
            Event::Update { .. } => "update",
            Event::Delete { final_state_unknown: false, .. } => "delete",
            Event::Delete { final_state_unknown: true, .. } => "missed",
        };
        assert_eq!(format!("{verb} {}", key.name()), expected);
        event
    }
}
