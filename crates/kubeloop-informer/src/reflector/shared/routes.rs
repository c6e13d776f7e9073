//! Where a shared watch and its reflectors meet. They all run on one task.

use std::{collections::HashMap, sync::Arc};

use kubeloop_core::{ResourceInfo, ResourceVersion};
use kubeloop_wire::WatchEvent;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    inbox::{Change, Inbox, Level},
    is_after,
};
use crate::{Error, reflector::events::Next};

#[derive(Default)]
pub(super) struct Routes {
    state: Mutex<State>,
    asked: Notify,
    untapped: Notify,
}

#[derive(Default)]
struct State {
    by_namespace: HashMap<String, Route>,
    /// Set by a reflector that is about to list, and cleared when the watch cannot resume.
    wanted: Option<ResourceInfo>,
    /// Every change up to here has been routed.
    position: Option<ResourceVersion>,
    /// The newest version that a reflector has followed from. It can be ahead of `position`.
    listed: Option<ResourceVersion>,
    phase: Phase,
}

#[derive(Default)]
enum Phase {
    #[default]
    Closed,
    /// Also while it resumes after a clean end.
    Open,
    /// The kind's lists cannot be merged with a watch.
    Unordered,
}

#[derive(Default)]
struct Route {
    /// From just before the first list.
    inbox: Option<Inbox>,
    /// The watch's latest failure, until it is reported or the watch has recovered.
    failure: Option<Error>,
    changed: Arc<Notify>,
}

impl Routes {
    pub(super) fn tap(&self, namespace: &str) -> Tap<'_> {
        let route = Route::default();
        let changed = route.changed.clone();
        self.state.lock().by_namespace.insert(namespace.into(), route);
        Tap { routes: self, namespace: namespace.into(), changed }
    }

    /// Waits until the last tap has gone.
    pub(super) async fn reset_when_unused(&self) {
        loop {
            self.untapped.notified().await;
            let mut state = self.state.lock();
            if state.by_namespace.is_empty() {
                *state = State::default();
                return;
            }
        }
    }

    /// Waits until there is something to watch.
    pub(super) async fn wanted(&self) -> ResourceInfo {
        loop {
            let wanted = self.state.lock().wanted.clone();
            match wanted {
                Some(resource) => return resource,
                None => self.asked.notified().await,
            }
        }
    }

    pub(super) fn position(&self) -> Option<ResourceVersion> {
        self.state.lock().position.clone()
    }

    /// The newest version that the server is known to have had.
    pub(super) fn newest(&self) -> Option<ResourceVersion> {
        let state = self.state.lock();
        let mut newest = state.position.clone();
        state.listed.iter().for_each(|listed| raise(&mut newest, listed));
        newest
    }

    /// Without a version, each reflector opens a watch of its own.
    pub(super) fn start_at(&self, version: Option<ResourceVersion>) {
        let mut state = self.state.lock();
        if version.is_none() {
            (state.phase, state.wanted) = (Phase::Unordered, None);
        }
        state.position = version;
        state.tell_all(|route| route.failure = None);
    }

    pub(super) fn opened(&self) {
        let mut state = self.state.lock();
        state.phase = Phase::Open;
        state.tell_all(|route| route.failure = None);
        drop(state);
        // A sign of life, as the opening of a reflector's own watch is.
        self.bookmark(None);
    }

    /// Drops a change to a namespace that has no inbox.
    pub(super) fn route(&self, event: WatchEvent) -> Level {
        let change = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                Change { object, is_delete: false }
            }
            WatchEvent::Deleted(object) => Change { object, is_delete: true },
            WatchEvent::Bookmark { .. } => return Level::default(),
        };
        let mut state = self.state.lock();
        raise(&mut state.position, change.version());
        let namespace = change.object.summary().key().namespace();
        match namespace.and_then(|namespace| state.by_namespace.get_mut(namespace)) {
            Some(Route { inbox: Some(inbox), changed, .. }) => {
                changed.notify_one();
                inbox.push(change)
            }
            _ => Level::default(),
        }
    }

    /// Tells every reflector how far the watch has come, after moving it on to `version`.
    pub(super) fn bookmark(&self, version: Option<&ResourceVersion>) {
        let mut state = self.state.lock();
        version.into_iter().for_each(|version| raise(&mut state.position, version));
        if let Some(position) = state.position.clone() {
            state.tell_all(|route| route.inbox.iter_mut().for_each(|it| it.bookmark(&position)));
        }
    }

    pub(super) fn failed(&self, error: Error, can_resume: bool) {
        let mut state = self.state.lock();
        state.phase = Phase::Closed;
        state.tell_all(|route| route.failure = Some(error.clone()));
        if !can_resume {
            (state.wanted, state.position, state.listed) = (None, None, None);
            state.tell_all(|route| route.inbox.iter_mut().for_each(|it| it.close(&error)));
        }
    }
}

impl State {
    fn tell_all(&mut self, mut change: impl FnMut(&mut Route)) {
        for route in self.by_namespace.values_mut() {
            change(route);
            route.changed.notify_one();
        }
    }

    fn route(&mut self, tap: &Tap<'_>) -> &mut Route {
        self.by_namespace.get_mut(&tap.namespace).expect("a route lasts as long as its tap")
    }
}

/// One reflector's end of a shared watch. Dropping it drops the namespace's changes.
pub(in crate::reflector) struct Tap<'a> {
    routes: &'a Routes,
    namespace: String,
    changed: Arc<Notify>,
}

impl Tap<'_> {
    /// Begins to keep the namespace's changes. Only a list of the server's current state, asked for
    /// after this, is sure to be as new as the watch.
    pub(in crate::reflector) async fn before_list(
        &self,
        resource: &ResourceInfo,
    ) -> Result<(), Error> {
        {
            let mut state = self.routes.state.lock();
            let route = state.route(self);
            (route.inbox, route.failure) = (None, None);
        }
        self.until(|state| {
            if matches!(state.phase, Phase::Unordered) {
                return Some(Ok(()));
            } else if let Some(position) = state.position.clone() {
                state.route(self).inbox = Some(Inbox::new(position));
                return Some(Ok(()));
            } else if let Some(error) = state.route(self).failure.take() {
                return Some(Err(error));
            }
            state.wanted = Some(resource.clone());
            self.routes.asked.notify_one();
            None
        })
        .await
    }

    /// Waits until the watch is open, and says whether it has every change after `applied`.
    pub(in crate::reflector) async fn open(
        &self,
        applied: &ResourceVersion,
    ) -> Result<bool, Error> {
        self.until(|state| {
            let is_open = matches!(state.phase, Phase::Open);
            let route = state.route(self);
            let Some(inbox) = &route.inbox else { return Some(Ok(false)) };
            if let Some(error) = inbox.end().cloned().or(route.failure.take()) {
                return Some(Err(error));
            }
            let has_all = inbox.reaches_back_to(applied);
            raise(&mut state.listed, applied);
            if is_open && !has_all {
                tracing::info!(
                    "the namespace has fallen behind; catching up on a watch of its own"
                );
            }
            is_open.then_some(Ok(has_all))
        })
        .await
    }

    /// What comes after `applied`. Cancel-safe.
    pub(in crate::reflector) async fn next(
        &self,
        applied: &ResourceVersion,
    ) -> Result<Next, Error> {
        self.until(|state| {
            let route = state.route(self);
            let Some(inbox) = &mut route.inbox else { return Some(Ok(Next::Switch)) };
            inbox.take(applied).or_else(|| route.failure.take().map(Err))
        })
        .await
    }

    /// Whether the watch could not resume, so that only a list can take it up again.
    pub(in crate::reflector) fn needs_list(&self) -> bool {
        self.routes.state.lock().route(self).inbox.as_ref().is_some_and(|it| it.end().is_some())
    }

    /// Whether the watch is closed and will go on where it was, which [`open`](Self::open) waits for.
    pub(in crate::reflector) fn is_resuming(&self) -> bool {
        let mut state = self.routes.state.lock();
        matches!(state.phase, Phase::Closed)
            && state.route(self).inbox.as_ref().is_some_and(|it| it.end().is_none())
    }

    /// Whether a reflector that has a watch of its own is to give that up.
    pub(in crate::reflector) fn can_take_over(&self, applied: &ResourceVersion) -> bool {
        let mut state = self.routes.state.lock();
        let inbox = state.route(self).inbox.as_ref();
        inbox.is_some_and(|it| it.end().is_some() || it.reaches_back_to(applied))
    }

    async fn until<R>(&self, mut check: impl FnMut(&mut State) -> Option<R>) -> R {
        loop {
            let outcome = check(&mut self.routes.state.lock());
            match outcome {
                Some(outcome) => return outcome,
                None => self.changed.notified().await,
            }
        }
    }
}

impl Drop for Tap<'_> {
    fn drop(&mut self) {
        self.routes.state.lock().by_namespace.remove(&self.namespace);
        self.routes.untapped.notify_one();
    }
}

fn raise(known: &mut Option<ResourceVersion>, version: &ResourceVersion) {
    if known.as_ref().is_none_or(|known| is_after(version, known)) {
        *known = Some(version.clone());
    }
}
