//! Works out how a folder's objects have changed since the last look. It blocks.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
};

use kubeloop_core::{Object, ObjectKey};
use kubeloop_store::{Changes, Entry};
use kubeloop_yaml::{Problem, Text};

use crate::{
    listing::{Listing, Stamp, list},
    objects::{Objects, Wanted},
};

/// For how many looks in a row a folder that keeps changing is left alone.
const MAX_WAITS: u32 = 8;

pub(crate) struct Reader<T> {
    path: PathBuf,
    wanted: Wanted<T>,
    hasher: RandomState,
    /// What the last look showed.
    listing: Option<Result<Listing, Problem>>,
    waits: u32,
    files: BTreeMap<PathBuf, File<T>>,
    /// Whether `published` is made of `files` as they are, and their problems were the last reported.
    is_current: bool,
    /// The digest of each object in the store.
    published: HashMap<ObjectKey, u64>,
}

struct File<T> {
    /// `None` if it must be read at the next look whatever its stamp is.
    stamp: Option<Stamp>,
    /// Of the text that was last read.
    digest: Option<u64>,
    /// The last good ones.
    objects: Objects<T>,
    problem: Option<Problem>,
}

/// What came of reading one file.
struct Reading<T> {
    stamp: Option<Stamp>,
    digest: Option<u64>,
    /// `None` if the text is the same as before.
    outcome: Option<Result<Objects<T>, Problem>>,
}

pub(crate) struct Update<T> {
    /// `None` if the folder could not be listed.
    pub(crate) changes: Option<Changes<ObjectKey, T>>,
    pub(crate) problems: BTreeMap<PathBuf, Problem>,
}

impl<T: Object> Reader<T> {
    pub(crate) fn new(path: PathBuf, wanted: Wanted<T>) -> Self {
        let (hasher, files, published) = Default::default();
        Self { path, wanted, hasher, listing: None, waits: 0, files, is_current: false, published }
    }

    /// `None` if nothing has changed, or the folder has yet to come to rest.
    pub(crate) fn look(&mut self) -> Option<Update<T>> {
        let listing = list(&self.path);
        let has_moved = self.listing.replace(listing.clone()).is_some_and(|last| last != listing);
        if has_moved && self.waits_once_more() {
            return None;
        }
        let listing = match listing {
            Ok(listing) => listing,
            Err(problem) => {
                (self.waits, self.is_current) = (0, false);
                return Some(Update {
                    changes: None,
                    problems: [(self.path.clone(), problem)].into(),
                });
            }
        };
        let readings = Vec::from_iter(
            listing.iter().filter_map(|(path, stamp)| Some((path, self.read(path, stamp)?))),
        );
        // Otherwise some files could be from before a swap and some from after it.
        let has_news = readings.iter().any(|(_, reading)| reading.outcome.is_some());
        if has_news && list(&self.path).as_ref() != Ok(&listing) && self.waits_once_more() {
            return None;
        }
        self.waits = 0;

        let before = self.files.len();
        self.files.retain(|path, _| listing.contains_key(path));
        self.is_current &= self.files.len() == before;
        readings.into_iter().for_each(|(path, reading)| self.take(path, reading));
        (!std::mem::replace(&mut self.is_current, true)).then(|| self.publish())
    }

    fn waits_once_more(&mut self) -> bool {
        self.waits += 1;
        self.waits <= MAX_WAITS
    }

    /// `None` if the stamp shows that there is no need.
    fn read(&self, path: &Path, stamp: &Result<Stamp, Problem>) -> Option<Reading<T>> {
        let known = self.files.get(path);
        if known.and_then(|file| file.stamp).is_some_and(|old| stamp.as_ref() == Ok(&old)) {
            return None;
        }
        let reliable = stamp.as_ref().ok().copied().filter(Stamp::is_reliable);
        Some(match stamp.clone().and_then(|_| Text::read(path)) {
            Ok(text) => {
                let digest = Some(self.hasher.hash_one(&text));
                let is_new = known.is_none_or(|file| file.digest != digest);
                let outcome = is_new.then(|| self.wanted.objects(path, &text, &self.hasher));
                Reading { stamp: reliable, digest, outcome }
            }
            // The text's own fault lasts as long as the text. Any other may pass unannounced.
            Err(problem) => {
                let stamp = reliable.filter(|_| problem.line().is_some());
                let is_new = known.is_none_or(|file| file.problem.as_ref() != Some(&problem));
                Reading { stamp, digest: None, outcome: is_new.then_some(Err(problem)) }
            }
        })
    }

    fn take(&mut self, path: &Path, Reading { stamp, digest, outcome }: Reading<T>) {
        let new = || File { stamp, digest, objects: Objects::new(), problem: None };
        let file = self.files.entry(path.into()).or_insert_with(new);
        (file.stamp, file.digest) = (stamp, digest);
        self.is_current &= outcome.is_none();
        match outcome {
            Some(Ok(objects)) => (file.objects, file.problem) = (objects, None),
            Some(Err(problem)) => file.problem = Some(problem),
            None => {}
        }
    }

    /// Of several files that define one key, the first by name wins.
    fn publish(&mut self) -> Update<T> {
        let (mut winners, mut problems) = (HashMap::new(), BTreeMap::new());
        let mut changes = Changes::new();
        for (path, file) in &self.files {
            problems.extend(file.problem.clone().map(|problem| (path.clone(), problem)));
            for (key, found) in &file.objects {
                let (first, digest) = *winners.entry(key).or_insert((path, found.digest));
                if first == path && self.published.insert(key.clone(), digest) != Some(digest) {
                    changes.insert(key.clone(), Entry::clone(&found.entry));
                } else if digest != found.digest {
                    problems.entry(path.clone()).or_insert_with(|| {
                        let cause =
                            format!("{key} is ignored, because {} defines it", first.display());
                        Problem::new(path, cause).at(found.line)
                    });
                }
            }
        }
        let gone = self.published.extract_if(|key, _| !winners.contains_key(key));
        gone.for_each(|(key, _)| changes.remove(key));
        Update { changes: Some(changes), problems }
    }
}
