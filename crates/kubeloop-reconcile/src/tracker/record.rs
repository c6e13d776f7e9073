//! What one key depends on.

use std::{any::Any, mem, sync::Arc};

use foldhash::HashMap;
use kubeloop_core::ResourceVersion;

use super::{News, Seen, Target};

/// After this many changes to what its lists select, a reconcile is simply repeated.
const MAX_HITS: usize = 10_000;

/// A list that a reconcile made: its query, not its results.
pub(crate) struct List {
    /// The watch that emits the changes to it.
    pub(crate) watch: usize,
    /// Every object that it selects has one of these terms.
    pub(crate) terms: Box<[u64]>,
    pub(crate) query: Box<dyn Any + Send + Sync>,
}

/// The dependencies of the last good reconcile, and of the latest failed one since.
#[derive(Default)]
pub(super) struct Record {
    /// In order of their targets.
    pub(super) gets: Box<[Kept<(Target, Seen)>]>,
    pub(super) lists: Box<[Kept<Arc<List>>]>,
    /// What the latest reconcile wrote, in order, if it has lists that could take that for news.
    writes: Box<[Write]>,
    pub(super) uid: Option<u64>,
    pub(super) failures: u32,
    pub(super) run: Option<Box<Running>>,
}

pub(super) struct Kept<T> {
    pub(super) read: T,
    /// Whether the last good reconcile has it.
    is_good: bool,
}

type Write = (Target, ResourceVersion);

#[derive(Default)]
pub(super) struct Running {
    pub(super) id: u64,
    pub(super) gets: HashMap<Target, Seen>,
    pub(super) lists: Vec<Arc<List>>,
    pub(super) writes: Vec<Write>,
    /// Events wait for the end, since one can come before the response to the write that caused it.
    pub(super) heard: HashMap<Target, Heard>,
    hits: Vec<(Arc<List>, Target, News)>,
    has_too_many_hits: bool,
}

pub(super) struct Heard {
    news: News,
    /// It is about the key's own object or one of its children, which matter even if not read.
    is_own: bool,
}

/// What an event means for one key.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Verdict {
    Nothing,
    /// It is the key's own write.
    Spared,
    Wake,
}

impl Record {
    pub(super) fn seen(&self, target: &Target) -> Option<&Seen> {
        let place = self.gets.binary_search_by(|kept| kept.read.0.cmp(target)).ok()?;
        Some(&self.gets[place].read.1)
    }

    pub(super) fn all_lists(&self) -> impl Iterator<Item = &Arc<List>> {
        let running = self.run.iter().flat_map(|run| &run.lists);
        self.lists.iter().map(|kept| &kept.read).chain(running)
    }

    pub(super) fn hear(&mut self, target: &Target, news: &News, is_own: bool) -> Verdict {
        let Some(run) = &mut self.run else { return self.judge(target, news, is_own) };
        let new = || Heard { news: news.clone(), is_own };
        let heard = run.heard.entry(target.clone()).or_insert_with(new);
        heard.news.merge(news);
        heard.is_own |= is_own;
        Verdict::Nothing
    }

    fn judge(&self, target: &Target, news: &News, is_own: bool) -> Verdict {
        match self.seen(target) {
            Some(seen @ Seen::Written(_)) if seen.includes(news) => Verdict::Spared,
            Some(seen) if seen.includes(news) => Verdict::Nothing,
            None if !is_own => Verdict::Nothing,
            None if self.has_written(target, news) => Verdict::Spared,
            _ => Verdict::Wake,
        }
    }

    /// For an event about an object that `list` selects, or did before.
    pub(super) fn hit(&mut self, list: &Arc<List>, target: &Target, news: &News) -> Verdict {
        if self.has_written(target, news) {
            return Verdict::Spared;
        }
        match &mut self.run {
            Some(run) if run.hits.len() == MAX_HITS => run.has_too_many_hits = true,
            Some(run) => run.hits.push((list.clone(), target.clone(), news.clone())),
            // A reconcile that has replaced the list since read the store after this change.
            None if self.lists.iter().any(|kept| Arc::ptr_eq(&kept.read, list)) => {
                return Verdict::Wake;
            }
            None => {}
        }
        Verdict::Nothing
    }

    fn has_written(&self, target: &Target, news: &News) -> bool {
        let News::Stored(version) = news else { return false };
        let from = self.writes.partition_point(|(written, _)| written < target);
        let mut writes = self.writes[from..].iter().take_while(|(written, _)| written == target);
        writes.any(|(_, number)| *number == version.number)
    }

    /// Takes over what `run` read. Returns a verdict on each event that came meanwhile, and
    /// those that wake the key.
    pub(super) fn settle(
        &mut self,
        run: Running,
        is_good: bool,
    ) -> (Vec<Verdict>, Vec<(Target, News)>) {
        let Running { mut gets, lists, mut writes, heard, hits, has_too_many_hits, .. } = run;
        let mut kept_gets = Vec::with_capacity(gets.len());
        for Kept { read: (target, seen), .. } in still_good(&mut self.gets, is_good) {
            let seen = gets.remove(&target).unwrap_or(seen);
            kept_gets.push(Kept { read: (target, seen), is_good: true });
        }
        kept_gets.extend(gets.into_iter().map(|read| Kept { read, is_good }));
        kept_gets.sort_unstable_by(|a, b| a.read.0.cmp(&b.read.0));
        self.gets = kept_gets.into();

        let lists = lists.into_iter().map(|read| Kept { read, is_good });
        self.lists = still_good(&mut self.lists, is_good).chain(lists).collect();
        writes.retain(|_| !self.lists.is_empty());
        writes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.writes = writes.into();
        self.failures = if is_good { 0 } else { self.failures.saturating_add(1) };

        let mut verdicts = Vec::from_iter(has_too_many_hits.then_some(Verdict::Wake));
        let mut missed = Vec::new();
        let mut add = |verdict, target, news| {
            verdicts.push(verdict);
            if verdict == Verdict::Wake {
                missed.push((target, news));
            }
        };
        for (target, it) in heard {
            add(self.judge(&target, &it.news, it.is_own), target, it.news);
        }
        for (list, target, news) in hits {
            add(self.hit(&list, &target, &news), target, news);
        }
        (verdicts, missed)
    }
}

/// Empties `kept`, and returns what outlasts a reconcile that was good, or was not.
fn still_good<T>(
    kept: &mut Box<[Kept<T>]>,
    is_replaced: bool,
) -> impl Iterator<Item = Kept<T>> + use<T> {
    mem::take(kept).into_iter().filter(move |kept| kept.is_good && !is_replaced)
}
