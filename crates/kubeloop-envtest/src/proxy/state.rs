//! What the test and the connections share: rules, open watches and the record of requests.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    fmt,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Cut, Failure, Fault, Request, Select, Verb, fault::Action};

const RECORDED: usize = 10_000;

#[derive(Default)]
pub(super) struct State {
    inner: Mutex<Inner>,
    /// Fires when a rule is removed or a watch is cut.
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Inner {
    next_id: u64,
    /// By id, so oldest first.
    rules: BTreeMap<u64, Entry>,
    watches: HashMap<u64, Watch>,
    /// Every collection that has been watched, by path and selectors.
    collections: HashMap<[Option<String>; 3], Collection>,
    requests: VecDeque<Request>,
    forbidden: Vec<Request>,
    connections: usize,
}

struct Entry {
    select: Select,
    effect: Effect,
    hits: usize,
}

pub(super) enum Effect {
    Fault(Fault),
    Hold,
    Delay(Duration),
}

struct Watch {
    request: Request,
    cut: Option<Cut>,
}

struct Collection {
    last_watch: Request,
    /// No watch may resume until the collection has been listed.
    expired: bool,
}

/// What the rules say about a watch at this moment.
#[derive(Default)]
pub(super) struct Orders {
    pub(super) cut: Option<Cut>,
    pub(super) held: bool,
    pub(super) delay: Duration,
}

/// Keeps a fault, hold or delay in force. Dropping it removes the rule.
#[must_use = "dropping a rule removes it"]
pub struct Rule {
    state: Arc<State>,
    id: u64,
}

impl Rule {
    /// How many requests the rule has applied to. For a hold or delay, those are watches.
    pub fn hits(&self) -> usize {
        self.state.inner.lock().rules.get(&self.id).map_or(0, |entry| entry.hits)
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        let _entry = self.state.inner.lock().rules.remove(&self.id);
        self.state.changed.send_replace(());
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule").field("hits", &self.hits()).finish_non_exhaustive()
    }
}

/// One request in progress. A watch is listed as open for as long as this lives.
pub(super) struct Ticket {
    state: Arc<State>,
    id: u64,
    rule: Option<u64>,
    changed: watch::Receiver<()>,
}

impl Ticket {
    pub(super) fn orders(&self) -> Orders {
        let inner = self.state.inner.lock();
        let Some(watch) = inner.watches.get(&self.id) else { return Orders::default() };
        let mut orders = Orders { cut: watch.cut.clone(), ..Orders::default() };
        for entry in inner.rules.values() {
            match entry.effect {
                Effect::Hold if entry.select.matches(&watch.request) => orders.held = true,
                Effect::Delay(delay) if entry.select.matches(&watch.request) => {
                    orders.delay = orders.delay.max(delay)
                }
                _ => {}
            }
        }
        orders
    }

    /// Waits until [`orders`](Self::orders) may have become less strict, or include a new cut.
    pub(super) async fn changed(&mut self) {
        // The sender lives in `self.state`, so this cannot fail.
        let _ = self.changed.changed().await;
    }

    /// Waits until the rule that applied to this request is dropped.
    pub(super) async fn released(&mut self) {
        while self.rule.is_some_and(|id| self.state.inner.lock().rules.contains_key(&id)) {
            self.changed().await;
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.state.inner.lock().watches.remove(&self.id);
    }
}

/// Counts a connection for as long as it lives.
pub(super) struct Connection(Arc<State>);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.inner.lock().connections -= 1;
    }
}

impl State {
    pub(super) fn add_rule(self: &Arc<Self>, select: &Select, effect: Effect) -> Rule {
        let mut inner = self.inner.lock();
        let hits = match effect {
            Effect::Fault(_) => 0,
            Effect::Hold | Effect::Delay(_) => inner.open_watches(select),
        };
        let id = inner.fresh_id();
        inner.rules.insert(id, Entry { select: select.clone(), effect, hits });
        Rule { state: self.clone(), id }
    }

    /// Records a request, and decides what happens to it.
    pub(super) fn admit(self: &Arc<Self>, request: &Request) -> (Ticket, Option<Action>) {
        let changed = self.changed.subscribe();
        let mut inner = self.inner.lock();
        if inner.requests.len() == RECORDED {
            inner.requests.pop_front();
        }
        inner.requests.push_back(request.clone());

        let id = inner.fresh_id();
        let (rule, action) = inner.apply_rules(request).unzip();
        let expired = inner.track_collection(request);
        if request.is_watch() {
            let cut = expired.then(|| Cut::Error(Failure::expired()));
            inner.watches.insert(id, Watch { request: request.clone(), cut });
        }
        (Ticket { state: self.clone(), id, rule, changed }, action)
    }

    pub(super) fn cut_watches(&self, select: &Select, cut: &Cut) -> usize {
        let mut inner = self.inner.lock();
        let open = inner.open_watches(select);
        // Also those that the server has yet to answer, so that none slips through.
        for watch in inner
            .watches
            .values_mut()
            .filter(|watch| !watch.is_ending() && select.matches(&watch.request))
        {
            watch.cut = Some(cut.clone());
        }
        self.changed.send_replace(());
        open
    }

    pub(super) fn expire(&self, select: &Select) {
        for collection in self.inner.lock().collections.values_mut() {
            collection.expired |= select.matches(&collection.last_watch);
        }
    }

    pub(super) fn requests(&self, select: &Select) -> Vec<Request> {
        self.inner
            .lock()
            .requests
            .iter()
            .filter(|request| select.matches(request))
            .cloned()
            .collect()
    }

    pub(super) fn note_forbidden(&self, request: &Request) {
        let forbidden = &mut self.inner.lock().forbidden;
        forbidden.extend((forbidden.len() < 100).then(|| request.clone()));
    }

    pub(super) fn forbidden(&self) -> Vec<Request> {
        self.inner.lock().forbidden.clone()
    }

    pub(super) fn clear_requests(&self) {
        self.inner.lock().requests.clear();
    }

    pub(super) fn open_watches(&self, select: &Select) -> usize {
        self.inner.lock().open_watches(select)
    }

    pub(super) fn connect(self: &Arc<Self>) -> Connection {
        self.inner.lock().connections += 1;
        Connection(self.clone())
    }

    pub(super) fn open_connections(&self) -> usize {
        self.inner.lock().connections
    }
}

impl Inner {
    fn fresh_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    fn open_watches(&self, select: &Select) -> usize {
        let accepted =
            |watch: &&Watch| watch.request.status().is_some_and(|status| status.is_success());
        self.watches
            .values()
            .filter(accepted)
            .filter(|watch| !watch.is_ending() && select.matches(&watch.request))
            .count()
    }

    fn apply_rules(&mut self, request: &Request) -> Option<(u64, Action)> {
        let mut chosen = None;
        for (id, entry) in &mut self.rules {
            let applies = match &entry.effect {
                Effect::Fault(fault) => {
                    chosen.is_none() && fault.times.is_none_or(|times| entry.hits < times)
                }
                Effect::Hold | Effect::Delay(_) => request.is_watch(),
            };
            if applies && entry.select.matches(request) {
                entry.hits += 1;
                if let Effect::Fault(fault) = &entry.effect {
                    chosen = Some((*id, fault.action.clone()));
                }
            }
        }
        chosen
    }

    /// Notes lists and watches, and says whether this one resumes a watch that was expired.
    fn track_collection(&mut self, request: &Request) -> bool {
        let resumes = match request.verb() {
            Verb::Watch => request
                .query("resourceVersion")
                .is_some_and(|version| !matches!(&*version, "" | "0")),
            Verb::List | Verb::StreamingList if request.query("continue").is_none() => false,
            _ => return false,
        };
        let key = [
            Some(request.path().into()),
            request.query("labelSelector"),
            request.query("fieldSelector"),
        ];
        let expired =
            resumes && self.collections.get(&key).is_some_and(|collection| collection.expired);
        if request.is_watch() {
            self.collections.insert(key, Collection { last_watch: request.clone(), expired });
        } else if let Some(collection) = self.collections.get_mut(&key) {
            collection.expired = false;
        }
        expired
    }
}

impl Watch {
    fn is_ending(&self) -> bool {
        !matches!(self.cut, None | Some(Cut::Silent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_keeps_the_newest_requests() {
        let state = Arc::<State>::default();
        for n in 0..RECORDED + 2 {
            let (parts, ()) = http::Request::get(format!("/{n}")).body(()).unwrap().into_parts();
            state.admit(&Request::new(&parts, b""));
        }
        let requests = state.requests(&Select::all());
        assert_eq!((requests.len(), requests[0].path()), (RECORDED, "/2"));
    }
}
