//! Keeps the Secret filled, serves what is in it, and injects its bundle. Every replica does all of it.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    future::pending,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, StreamExt, stream::select_all};
use kube_client::Client;
use kubeloop_retry::Backoff;
use kubeloop_wire::Discovery;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Served,
    destination::Destinations,
    inject::{Named, Write, injected_bundle, leads_elsewhere, stale_places},
    keys::{self, Keys, Phase, Policy},
};
use crate::{BoxError, error::with_causes, metrics};

/// How often it looks without being woken, in case a watch is failing or the clock has jumped.
const RECHECK: Duration = Duration::from_secs(300);
/// More passes than this that write, with no quiet [`CALM`] between them, mean that another writer
/// keeps undoing them. They are then spaced out.
const MAX_PROMPT_WRITES: u32 = 20;
const CALM: Duration = Duration::from_secs(60);

pub(super) struct Keeper {
    pub(super) kube: Client,
    pub(super) secret: Named,
    pub(super) targets: Vec<Named>,
    pub(super) destinations: Destinations,
    pub(super) policy: Policy,
    pub(super) switch_after: Duration,
    pub(super) retire_after: Duration,
    pub(super) state: State,
}

#[derive(Default)]
pub(super) struct State {
    /// What was last loaded from the Secret.
    served: Keys,
    /// Since when this replica has seen this bundle in every target, in this phase. Each replica
    /// times that on its own clock, so they need not agree on the time.
    injected: Option<(Vec<u8>, Phase, Instant)>,
    /// Why the Secret is not to be written. That still holds while it is deleted.
    foreign: Option<&'static str>,
    /// The warning that still holds, for each object.
    logged: BTreeMap<String, String>,
}

enum Pass {
    /// Something was written, or had changed meanwhile.
    Again,
    /// There is nothing to do for this long.
    Rest(Duration),
}

impl Keeper {
    pub(super) async fn run(&mut self, served: &Served) -> Infallible {
        let discovery = Discovery::new(self.kube.clone());
        let watched = self.targets.iter().chain([&self.secret]);
        let mut changes = select_all(watched.map(|it| it.changes(&self.kube, &discovery).boxed()));
        let backoff = || Backoff::new(Duration::from_millis(200), CALM / 4).expect("it is valid");
        let (mut failures, mut fights) = (backoff(), backoff());
        let (mut writes, mut last_write) = (0, Instant::now());
        loop {
            while let Some(Some(())) = changes.next().now_or_never() {}
            let rest = match self.pass(served).await {
                Ok(Pass::Rest(rest)) => {
                    failures.reset();
                    rest.min(RECHECK)
                }
                Ok(Pass::Again) => {
                    if std::mem::replace(&mut last_write, Instant::now()).elapsed() > CALM {
                        (writes, fights) = (0, backoff());
                    }
                    writes += 1;
                    if writes == MAX_PROMPT_WRITES {
                        let secret = &self.secret;
                        tracing::warn!(%secret, "the certificates or their bundle keep changing; does another program write them?");
                    }
                    if writes >= MAX_PROMPT_WRITES {
                        sleep(fights.next_delay()).await;
                    }
                    continue;
                }
                Err(error) => {
                    self.state.injected = None;
                    let (secret, error) = (&self.secret, with_causes(&*error));
                    tracing::error!(%secret, error, "could not look after the certificates");
                    failures.next_delay()
                }
            };
            let changed = async {
                if changes.next().await.is_none() {
                    pending().await
                }
            };
            tokio::select! {
                () = changed => {}
                () = sleep_until(Instant::now() + rest) => {}
            }
        }
    }

    async fn pass(&mut self, served: &Served) -> Result<Pass, BoxError> {
        let secret = self.secret.get(&self.kube).await?;
        let keys = secret.as_ref().map(Keys::of).unwrap_or_default();
        if let Some(secret) = &secret {
            self.state.foreign = keys::foreign(secret);
        }
        let note =
            self.state.foreign.map(|why| format!("it is served and never written, because {why}"));
        self.warn_once(&self.secret.to_string(), note);

        // Whatever cannot be written, what is there is still injected and served.
        let advanced = self.advance(secret.as_ref(), &keys, false).await;
        if matches!(advanced, Ok(true)) {
            return Ok(Pass::Again);
        }
        let injected =
            if keys.bundle.is_empty() { Ok(false) } else { self.inject(&keys.bundle).await };
        if matches!(injected, Ok(true)) {
            self.state.injected = None;
            return Ok(Pass::Again);
        }
        let now = SystemTime::now();
        let phase = if self.state.foreign.is_some() { Phase::Steady } else { keys.phase(now) };
        let waited = self.waited(&keys.bundle, phase, injected.is_ok());

        // A replica that had nothing to go on has made a CA and a leaf at once. The others keep
        // their leaf until the API server has had time to learn of that CA.
        let last = &self.state.served;
        let is_sudden = keys.trusts(last, now) && !last.trusts(&keys, now);
        let holds_back = is_sudden && waited < self.switch_after;
        let loaded = if holds_back { Ok(()) } else { self.load(&keys, served) };
        advanced.and(injected).and(loaded)?;

        let renewal = keys.renewal(now).and_then(|at| at.duration_since(now).ok());
        let delay = match phase {
            _ if holds_back => Some(self.switch_after),
            Phase::Publishing => Some(self.switch_after),
            Phase::Retiring => Some(self.retire_after),
            Phase::Steady => None,
        };
        let left = delay.map(|delay| delay.saturating_sub(waited));
        // Also if a renewal has come due during this pass.
        if self.advance(secret.as_ref(), &keys, left == Some(Duration::ZERO)).await? {
            return Ok(Pass::Again);
        }
        Ok(Pass::Rest(renewal.into_iter().chain(left).min().unwrap_or(RECHECK)))
    }

    /// For how long every target has had this bundle, in this phase.
    fn waited(&mut self, bundle: &[u8], phase: Phase, is_injected: bool) -> Duration {
        let injected = &mut self.state.injected;
        injected.take_if(|it| !is_injected || (&it.0[..], it.1) != (bundle, phase));
        let (.., since) = injected.get_or_insert((bundle.into(), phase, Instant::now()));
        since.elapsed()
    }

    fn load(&mut self, keys: &Keys, served: &Served) -> Result<(), BoxError> {
        if *keys != self.state.served {
            let loaded = served.load(&keys.chain, &keys.key);
            metrics::certificate_read(loaded.is_ok());
            loaded?;
            self.state.served = keys.clone();
        }
        Ok(())
    }

    /// Writes what should follow `keys`, and says whether anything should.
    async fn advance(
        &self,
        secret: Option<&Value>,
        keys: &Keys,
        has_waited: bool,
    ) -> Result<bool, BoxError> {
        let now = SystemTime::now();
        let next = keys.next(&self.state.served, &self.policy, now, has_waited)?;
        let Some(mut next) = next.filter(|_| self.state.foreign.is_none()) else {
            return Ok(false);
        };
        if self.state.served.chain.is_empty() && next.ca_key != keys.ca_key {
            // Other replicas may be serving a leaf that only the injected bundles still vouch for.
            let mut found = Keys::default();
            for target in &self.targets {
                let object = target.get(&self.kube).await.ok().flatten();
                let bundle = object.and_then(|it| injected_bundle(&it, &self.destinations));
                found.bundle = bundle.unwrap_or(found.bundle);
            }
            next = keys.next(&found, &self.policy, now, has_waited)?.unwrap_or(next);
        }
        if self.secret.store(&self.kube, secret, next.to_secret(now)).await? == Write::Done {
            let (new_ca, new_leaf) = (next.ca_key != keys.ca_key, next.chain != keys.chain);
            let (secret, phase) = (&self.secret, next.phase(now));
            tracing::info!(%secret, new_ca, new_leaf, ?phase, "stored certificates");
        }
        Ok(true)
    }

    /// Says whether any target lacked the bundle. One that fails does not hold up the others.
    async fn inject(&mut self, bundle: &[u8]) -> Result<bool, BoxError> {
        let (mut was_stale, mut failure) = (false, None);
        for at in 0..self.targets.len() {
            match self.inject_into(at, bundle).await {
                Ok(stale) => was_stale |= stale,
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(was_stale), Err)
    }

    async fn inject_into(&mut self, at: usize, bundle: &[u8]) -> Result<bool, BoxError> {
        let object = self.targets[at].get(&self.kube).await?;
        let note = match &object {
            None => Some("it is not installed, so it has no effect"),
            Some(object) => leads_elsewhere(object, &self.destinations)
                .then_some("it leads to another Service or URL, whose CA bundle is left alone"),
        };
        self.warn_once(&self.targets[at].to_string(), note.map(Into::into));
        let Some(object) = object else { return Ok(false) };
        let (target, places) =
            (&self.targets[at], stale_places(&object, &self.destinations, bundle));
        if places.is_empty() {
            return Ok(false);
        }
        // The target may have a newer bundle than this pass knows of. The Secret is read after the
        // target, and the write is conditional on that, so an older bundle never replaces a newer.
        let secret = self.secret.get(&self.kube).await?;
        if secret.is_some_and(|secret| Keys::of(&secret).bundle == bundle)
            && target.inject(&self.kube, &object, &places, bundle).await? == Write::Done
        {
            tracing::info!(object = %target, "injected the CA bundle");
        }
        Ok(true)
    }

    fn warn_once(&mut self, object: &str, problem: Option<String>) {
        match problem {
            Some(problem) if self.state.logged.get(object) != Some(&problem) => {
                tracing::warn!("{object}: {problem}");
                self.state.logged.insert(object.into(), problem);
            }
            Some(_) => {}
            None => _ = self.state.logged.remove(object),
        }
    }
}
