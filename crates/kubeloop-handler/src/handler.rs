use std::{fmt, sync::Arc};

use crate::Event;

/// Receives events, one at a time and in order. Any `FnMut(Event<T>)` is a handler.
pub trait Handler<T>: Send + 'static {
    /// Reacts to one event. It runs on an async task, so it should not block.
    fn handle(&mut self, event: Event<T>);
}

impl<T, F: FnMut(Event<T>) + Send + 'static> Handler<T> for F {
    fn handle(&mut self, event: Event<T>) {
        self(event);
    }
}

/// Ignores every event.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoOp;

impl<T> Handler<T> for NoOp {
    fn handle(&mut self, _: Event<T>) {}
}

type Callback<A, B> = Option<Box<dyn FnMut(A, B) + Send>>;

/// A handler made of any of four closures. An event without one is ignored.
#[must_use]
pub struct Callbacks<T> {
    add: Callback<Arc<T>, bool>,
    update: Callback<Arc<T>, Arc<T>>,
    delete: Callback<Arc<T>, bool>,
    out_of_scope: Callback<Arc<T>, ()>,
}

impl<T> Callbacks<T> {
    /// A handler with no closure yet.
    pub fn new() -> Self {
        Self { add: None, update: None, delete: None, out_of_scope: None }
    }

    /// Calls `f(new, initial)` for each add.
    pub fn on_add(self, f: impl FnMut(Arc<T>, bool) + Send + 'static) -> Self {
        Self { add: Some(Box::new(f)), ..self }
    }

    /// Calls `f(old, new)` for each update.
    pub fn on_update(self, f: impl FnMut(Arc<T>, Arc<T>) + Send + 'static) -> Self {
        Self { update: Some(Box::new(f)), ..self }
    }

    /// Calls `f(old, final_state_unknown)` for each delete.
    pub fn on_delete(self, f: impl FnMut(Arc<T>, bool) + Send + 'static) -> Self {
        Self { delete: Some(Box::new(f)), ..self }
    }

    /// Calls `f(old)` for each value that is [no longer watched](Event::is_out_of_scope).
    /// [`on_delete`](Self::on_delete) does not hear of those.
    pub fn on_out_of_scope(self, mut f: impl FnMut(Arc<T>) + Send + 'static) -> Self {
        Self { out_of_scope: Some(Box::new(move |old, ()| f(old))), ..self }
    }
}

impl<T: 'static> Handler<T> for Callbacks<T> {
    fn handle(&mut self, event: Event<T>) {
        fn call<A, B>(callback: &mut Callback<A, B>, a: A, b: B) {
            if let Some(callback) = callback {
                callback(a, b);
            }
        }
        match event {
            Event::Add { new, initial } => call(&mut self.add, new, initial),
            Event::Update { old, new } => call(&mut self.update, old, new),
            Event::Delete { old, out_of_scope: true, .. } => call(&mut self.out_of_scope, old, ()),
            Event::Delete { old, final_state_unknown, .. } => {
                call(&mut self.delete, old, final_state_unknown);
            }
        }
    }
}

impl<T> Default for Callbacks<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Callbacks<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callbacks").finish_non_exhaustive()
    }
}

/// Shows a handler only the values that pass a test: entering is an add, and leaving a delete.
///
/// See [`Event::through`].
pub struct TransitionFilter<F, H> {
    test: F,
    inner: H,
}

impl<F, H> TransitionFilter<F, H> {
    /// Wraps `inner`.
    pub fn new<T>(test: F, inner: H) -> Self
    where
        F: FnMut(&T) -> bool + Send + 'static,
        H: Handler<T>,
    {
        Self { test, inner }
    }
}

impl<T, F: FnMut(&T) -> bool + Send + 'static, H: Handler<T>> Handler<T>
    for TransitionFilter<F, H>
{
    fn handle(&mut self, event: Event<T>) {
        if let Some(event) = event.through(&mut self.test) {
            self.inner.handle(event);
        }
    }
}

impl<F, H> fmt::Debug for TransitionFilter<F, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransitionFilter").finish_non_exhaustive()
    }
}
