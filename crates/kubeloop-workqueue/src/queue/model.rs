//! Seeded random operations, compared with a model that is slow and obviously right.

use std::{
    collections::{HashMap, HashSet},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use crate::{AddOptions, Builder, Claim, Queue, limiter::Exponential};

const AGEING: u32 = 2;

#[derive(Default)]
struct Model {
    /// In milliseconds.
    now: u64,
    /// Oldest first: key, priority, and when it joined that priority.
    ready: Vec<(u8, i32, u64)>,
    /// For each held key, the priority with which it was added again.
    held: HashMap<u8, Option<i32>>,
    /// In the order in which their deadlines were set: key, deadline, priority.
    timers: Vec<(u8, u64, i32)>,
    retries: HashMap<u8, u32>,
    arrivals: u64,
    /// For each ready key, how often it was passed over as the oldest that could go.
    passes: HashMap<u8, u32>,
    /// For each ready key, how many more hand-outs the ageing bound allows it to wait.
    patience: HashMap<u8, usize>,
    shut_down: bool,
    /// A key's tenant is its remainder by this.
    tenants: u8,
    cap: usize,
    /// Each tenant and priority that has a ready key, in the order of their turns.
    turns: Vec<(u8, i32)>,
}

impl Model {
    fn lane(&self, entry: &(u8, i32, u64)) -> (u8, i32) {
        (entry.0 % self.tenants, entry.1)
    }

    /// Drops the lanes that have emptied, and puts a new one last.
    fn update_turns(&mut self) {
        let lanes = Vec::from_iter(self.ready.iter().map(|entry| self.lane(entry)));
        self.turns.retain(|lane| lanes.contains(lane));
        self.turns.extend(lanes.into_iter().find(|lane| !self.turns.contains(lane)));
    }

    /// The places in `ready` of the keys whose tenants are below the cap.
    fn claimable(&self) -> Vec<usize> {
        let held = |key: u8| {
            self.held.keys().filter(|&it| it % self.tenants == key % self.tenants).count()
        };
        (0..self.ready.len()).filter(|&i| held(self.ready[i].0) < self.cap).collect()
    }

    fn is_finished(&self) -> bool {
        self.shut_down && self.ready.is_empty()
    }

    fn enqueue(&mut self, key: u8, priority: i32) {
        self.arrivals += 1;
        if let Some(again) = self.held.get_mut(&key) {
            *again = (*again).max(Some(priority));
        } else if let Some(entry) = self.ready.iter_mut().find(|entry| entry.0 == key) {
            if priority > entry.1 {
                *entry = (key, priority, self.arrivals);
            }
        } else {
            self.ready.push((key, priority, self.arrivals));
            self.patience.insert(key, self.ready.len() * (AGEING as usize + 1));
        }
        self.update_turns();
    }

    fn add(&mut self, key: u8, mut priority: i32, mut delay: u64, rate_limited: bool) {
        if rate_limited {
            let retries = self.retries.entry(key).or_default();
            let limit = 2 << (*retries).min(4);
            *retries += 1;
            delay = if delay == 0 { limit } else { delay.min(limit) };
        }
        if self.shut_down {
            return;
        }
        if delay == 0 {
            return self.enqueue(key, priority);
        }
        if let Some(pending) = self.timers.iter_mut().find(|timer| timer.0 == key) {
            priority = priority.max(pending.2);
            pending.2 = priority;
            if pending.1 <= self.now + delay {
                return;
            }
        }
        self.timers.retain(|timer| timer.0 != key);
        self.timers.push((key, self.now + delay, priority));
    }

    fn advance(&mut self, millis: u64) {
        self.now += millis;
        let mut due: Vec<_> = self.timers.extract_if(.., |timer| timer.1 <= self.now).collect();
        due.sort_by_key(|timer| timer.1);
        due.into_iter().for_each(|(key, _, priority)| self.enqueue(key, priority));
    }

    fn take(&mut self) -> Option<(u8, i32)> {
        let claimable = self.claimable();
        let urgent = *claimable.iter().min_by_key(|&&i| {
            let entry = &self.ready[i];
            (-entry.1, self.turns.iter().position(|&lane| lane == self.lane(entry)), entry.2)
        })?;
        let passes = self.passes.entry(self.ready[claimable[0]].0).or_default();
        let chosen = if *passes == AGEING { claimable[0] } else { urgent };
        *passes += 1;
        for i in claimable {
            let patience = self.patience.get_mut(&self.ready[i].0).unwrap();
            *patience = patience.checked_sub(1).expect("the ageing bound holds");
        }
        let (key, priority, _) = self.ready.remove(chosen);
        self.passes.remove(&key);
        self.turns.retain(|&lane| lane != (key % self.tenants, priority));
        self.update_turns();
        self.held.insert(key, None);
        Some((key, priority))
    }

    fn release(&mut self, key: u8) {
        if let Some(priority) = self.held.remove(&key).unwrap() {
            self.enqueue(key, priority);
        }
    }
}

/// A call of `next` that is polled only when it has been woken, as an executor would.
struct Worker {
    next: Pin<Box<dyn Future<Output = Option<Claim<u8>>>>>,
    woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

async fn check(seed: u64, tenants: Option<u8>, cap: Option<usize>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let limiter = Exponential::new(Duration::from_millis(2), Duration::from_millis(32)).unwrap();
    let mut builder = Queue::builder().ageing(AGEING).rate_limiter(limiter);
    if let Some(tenants) = tenants {
        builder = builder.tenants(move |key| key % tenants);
    }
    let queue = cap.into_iter().fold(builder, Builder::max_claims_per_tenant).build().unwrap();
    let mut model =
        Model { tenants: tenants.unwrap_or(1), cap: cap.unwrap_or(usize::MAX), ..Model::default() };
    let mut claims: Vec<Claim<u8>> = Vec::new();
    let mut workers: Vec<Worker> = Vec::new();
    let keys = rng.u8(2..16);
    // Some seeds keep the queue long, and others keep workers waiting.
    let new_workers = rng.u8(1..8);

    for step in 0..300 {
        let key = rng.u8(..keys);
        match rng.u8(..16 + new_workers) {
            0..6 => {
                let (priority, delay) =
                    (rng.i32(-1..=1), if rng.bool() { 0 } else { rng.u64(..20) });
                let rate_limited = rng.u8(..5) == 0;
                let options =
                    AddOptions::new().priority(priority).after(Duration::from_millis(delay));
                queue.add_with(key, if rate_limited { options.rate_limited() } else { options });
                model.add(key, priority, delay, rate_limited);
            }
            6..10 if !claims.is_empty() => {
                model.release(*claims.swap_remove(rng.usize(..claims.len())).key())
            }
            10 if !claims.is_empty() => {
                claims[0].cancel_delay();
                model.timers.retain(|timer| timer.0 != *claims[0].key());
            }
            11 => {
                queue.forget(&key);
                model.retries.remove(&key);
            }
            12 if !workers.is_empty() => drop(workers.swap_remove(rng.usize(..workers.len()))),
            13 if step > 280 => {
                queue.shut_down();
                model.shut_down = true;
                model.timers.clear();
            }
            16.. => {
                let queue = queue.clone();
                let next = Box::pin(async move { queue.next().await });
                workers.push(Worker { next, woken: Arc::new(Flag(true.into())) });
            }
            _ => {
                let millis = rng.u64(..8);
                tokio::time::advance(Duration::from_millis(millis)).await;
                model.advance(millis);
            }
        }

        // Otherwise wake-ups stay outstanding while later steps add keys and drop workers.
        if rng.bool() {
            rng.shuffle(&mut workers);
            while let Some(i) =
                workers.iter().position(|worker| worker.woken.0.swap(false, Ordering::Relaxed))
            {
                let waker = Waker::from(workers[i].woken.clone());
                if let Poll::Ready(claim) =
                    workers[i].next.as_mut().poll(&mut Context::from_waker(&waker))
                {
                    let taken = claim.as_ref().map(|claim| (*claim.key(), claim.priority()));
                    assert_eq!(taken, model.take(), "seed {seed}, step {step}");
                    assert!(taken.is_some() || model.is_finished(), "seed {seed}, step {step}");
                    claims.extend(claim);
                    drop(workers.swap_remove(i));
                }
            }
            let nothing_to_do = model.claimable().is_empty() && !model.is_finished();
            assert!(workers.is_empty() || nothing_to_do, "lost wake-up: seed {seed}, step {step}");
            assert_eq!(queue.len(), model.ready.len(), "seed {seed}, step {step}");
            let in_use = model.ready.iter().map(|entry| &entry.0).chain(model.held.keys());
            let active: HashSet<_> = in_use.filter_map(|key| Some(key % tenants?)).collect();
            assert_eq!(queue.shared.update(|it| it.active_tenants()), active.len(), "seed {seed}");
            assert_eq!(
                queue.retries(&key),
                model.retries.get(&key).copied().unwrap_or(0),
                "seed {seed}"
            );
        }
    }

    queue.shut_down();
    claims.into_iter().for_each(|claim| model.release(*claim.key()));
    while let Some((key, _)) = model.take() {
        assert_eq!(queue.try_next().map(|claim| *claim.key()), Some(key), "seed {seed}");
        model.release(key);
    }
    assert_eq!(queue.shared.update(|state| state.footprint().0), 0, "seed {seed}");
}

#[tokio::test(start_paused = true)]
async fn behaves_like_the_model_and_loses_no_wake_up() {
    for seed in 0..300 {
        // The budget would defer wake-ups, which `check` takes for losing them.
        tokio::task::coop::unconstrained(check(seed, None, None)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn so_it_does_with_tenants_and_their_cap() {
    for seed in 0..600 {
        let (tenants, cap) = (1 + seed as u8 % 5, [None, Some(1), Some(2)][seed as usize % 3]);
        tokio::task::coop::unconstrained(check(seed, Some(tenants), cap)).await;
    }
}
