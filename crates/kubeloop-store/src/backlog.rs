//! Changes in order, as they wait in a mailbox or a batch.

use std::{collections::VecDeque, mem, sync::Arc};

use crate::{
    Entry, Key, discard,
    notice::Delta,
    pace::MANY,
    rows::{Page, Rows},
};

pub(crate) struct Backlog<K, V> {
    pieces: VecDeque<Piece<K, V>>,
    len: usize,
    /// Of the entries that the changes took out of the store. The others would be held anyway.
    weight: u64,
    /// Made where the types are known to be `Send`, which `Drop` cannot ask for.
    discard: fn(VecDeque<Piece<K, V>>, usize),
}

enum Piece<K, V> {
    One(K, Delta<V>, u32),
    /// For a subscriber that wants only keys. With whether the change was [routine](Delta::is_routine).
    Key(K, bool),
    /// Shared with the store or with other backlogs, so that a big write or replay is handed over at
    /// once, and each subscriber copies it at its own pace.
    Run {
        run: Arc<dyn Run<K, V>>,
        next: usize,
        weight: u64,
    },
}

pub(crate) type Sides<'a, K, V> = (&'a K, Option<&'a Entry<V>>, Option<&'a Entry<V>>);

/// Changes by position. Some positions may be empty.
pub(crate) trait Run<K, V>: Send + Sync {
    fn end(&self) -> usize;
    fn sides(&self, at: usize) -> Option<Sides<'_, K, V>>;
    fn copy(&self, at: usize) -> Option<(K, Delta<V>)>;
}

/// Runs that have been read to their end, to be dropped with no lock held.
pub(crate) type Spent<K, V> = Vec<Arc<dyn Run<K, V>>>;

/// Part of a write: each change with its weight.
pub(crate) type Written<K, V> = Vec<(K, Delta<V>, u32)>;

impl<K: Key, V: Send + Sync> Run<K, V> for Written<K, V> {
    fn end(&self) -> usize {
        self.len()
    }

    fn sides(&self, at: usize) -> Option<Sides<'_, K, V>> {
        self.get(at).map(|(key, delta, _)| delta.sides(key))
    }

    fn copy(&self, at: usize) -> Option<(K, Delta<V>)> {
        self.get(at).map(|(key, delta, _)| (key.clone(), delta.clone()))
    }
}

/// Part of a replay.
impl<K: Key, V: Send + Sync> Run<K, V> for Page<K, V> {
    fn end(&self) -> usize {
        self.len()
    }

    fn sides(&self, at: usize) -> Option<Sides<'_, K, V>> {
        self.get(at)?.as_ref().map(|row| (&row.key, None, Some(&row.entry)))
    }

    fn copy(&self, at: usize) -> Option<(K, Delta<V>)> {
        let row = self.get(at)?.as_ref()?;
        Some((row.key.clone(), Delta::Add { new: row.entry.clone(), initial: true }))
    }
}

impl<K: Key, V: Send + Sync + 'static> Backlog<K, V> {
    pub(crate) fn new() -> Self {
        Self { pieces: VecDeque::new(), len: 0, weight: 0, discard }
    }

    pub(crate) fn replaying(rows: &Rows<K, V>) -> Self {
        let piece = |page: &Arc<Page<K, V>>| Piece::Run { run: page.clone(), next: 0, weight: 0 };
        let pieces = rows.pages().iter().filter(|_| rows.len() > 0).map(piece).collect();
        Self { pieces, len: rows.len(), weight: 0, discard }
    }

    pub(crate) fn push_run(&mut self, run: &Arc<Written<K, V>>, weight: u64) {
        self.len += run.len();
        self.weight += weight;
        self.pieces.push_back(Piece::Run { run: run.clone(), next: 0, weight });
    }
}

impl<K, V> Backlog<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn weight(&self) -> u64 {
        self.weight
    }

    pub(crate) fn capacity(&self) -> usize {
        self.pieces.capacity()
    }

    pub(crate) fn push(&mut self, key: K, delta: Delta<V>, weight: u32) {
        self.len += 1;
        self.weight += u64::from(weight);
        self.pieces.push_back(Piece::One(key, delta, weight));
    }

    pub(crate) fn push_key(&mut self, key: K, is_routine: bool) {
        self.len += 1;
        self.pieces.push_back(Piece::Key(key, is_routine));
    }

    /// Passes over bare keys, which only [`pop_key`](Self::pop_key) gives.
    pub(crate) fn pop(&mut self, spent: &mut Spent<K, V>) -> Option<(K, Delta<V>)> {
        loop {
            if let (key, Ok(delta)) = self.pop_any(spent)? {
                return Some((key, delta));
            }
        }
    }

    pub(crate) fn pop_key(&mut self) -> Option<(K, bool)> {
        let (key, change) = self.pop_any(&mut Vec::new())?;
        Some((key, change.map_or_else(|is_routine| is_routine, |delta| delta.is_routine())))
    }

    fn pop_any(&mut self, spent: &mut Spent<K, V>) -> Option<(K, Result<Delta<V>, bool>)> {
        let popped = loop {
            if let Piece::Run { run, next, .. } = self.pieces.front_mut()?
                && *next < run.end()
            {
                *next += 1;
                match run.copy(*next - 1) {
                    Some((key, delta)) => break (key, Ok(delta)),
                    None => continue,
                }
            }
            match self.pieces.pop_front()? {
                Piece::One(key, delta, weight) => {
                    self.weight -= u64::from(weight);
                    break (key, Ok(delta));
                }
                Piece::Key(key, is_routine) => break (key, Err(is_routine)),
                Piece::Run { run, weight, .. } => {
                    self.weight -= weight;
                    spent.push(run);
                }
            }
        };
        self.len -= 1;
        if self.len == 0 {
            spent.extend(self.pieces.drain(..).filter_map(|piece| match piece {
                Piece::Run { run, .. } => Some(run),
                Piece::One(..) | Piece::Key(..) => None,
            }));
            self.weight = 0;
        }
        Some(popped)
    }

    /// Takes the first `limit` changes, or all if there are no more.
    pub(crate) fn take(&mut self, limit: usize) -> Self {
        let mut taken = Self { pieces: VecDeque::new(), len: 0, weight: 0, discard: self.discard };
        if self.len <= limit {
            mem::swap(self, &mut taken);
        }
        let mut spent = Vec::new();
        while taken.len < limit {
            match self.pop_any(&mut spent) {
                Some((key, Ok(delta))) => taken.push(key, delta, 0),
                Some((key, Err(is_routine))) => taken.push_key(key, is_routine),
                None => break,
            }
        }
        taken.pieces.extend(spent.into_iter().map(|run| Piece::Run {
            next: run.end(),
            run,
            weight: 0,
        }));
        taken
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Sides<'_, K, V>> {
        self.pieces.iter().flat_map(|piece| {
            let positions = match piece {
                Piece::Run { run, next, .. } => *next..run.end(),
                Piece::One(..) | Piece::Key(..) => 0..1,
            };
            positions.filter_map(move |at| match piece {
                Piece::One(key, delta, _) => Some(delta.sides(key)),
                Piece::Key(..) => None,
                Piece::Run { run, .. } => run.sides(at),
            })
        })
    }
}

impl<K, V> Drop for Backlog<K, V> {
    fn drop(&mut self) {
        if self.len >= MANY {
            (self.discard)(mem::take(&mut self.pieces), self.len);
        }
    }
}
