use std::{fmt, path::PathBuf, time::Duration};

use kubeloop_core::{KindOf, Object, ObjectKey, TypedObject};
use kubeloop_store::Store;

use crate::{Problem, follow::Follower, objects::Wanted, reader::Reader};

/// The objects of one kind in a folder's `.yaml`, `.yml` and `.json` files. Cheap to clone.
///
/// It follows the folder for as long as anyone holds it, one of its stores or a subscription.
pub struct Folder<T> {
    path: PathBuf,
    store: Store<ObjectKey, T>,
    problems: Store<PathBuf, Problem>,
}

/// Configures a [`Folder`].
#[must_use = "finish with `start`"]
pub struct Builder<T> {
    path: PathBuf,
    wanted: Wanted<T>,
    interval: Duration,
}

impl<T: Object> Folder<T> {
    /// Configures one for the kind that `T` names. `path` can also be a single file.
    pub fn builder(path: impl Into<PathBuf>) -> Builder<T>
    where
        T: TypedObject,
    {
        Self::builder_for(path, KindOf::new())
    }

    /// Configures one for a kind chosen at run time.
    pub fn builder_for(path: impl Into<PathBuf>, kind: KindOf<T>) -> Builder<T> {
        let wanted = Wanted { kind, skips_other_kinds: false, allows_unknown_fields: false };
        Builder { path: path.into(), wanted, interval: Duration::from_millis(250) }
    }

    /// The objects. It syncs once the folder has been read, even if some files are bad.
    pub fn store(&self) -> Store<ObjectKey, T> {
        self.store.clone()
    }

    /// What is wrong now, under the path of each file or of the folder. It changes just after the objects.
    pub fn problems(&self) -> Store<PathBuf, Problem> {
        self.problems.clone()
    }

    /// Waits for the first attempt to read the folder, for a program that should not start without all of it.
    ///
    /// # Errors
    /// The first of the [`problems`](Self::problems) by name, if there are any. It keeps trying.
    pub async fn wait_synced(&self) -> Result<(), Problem> {
        self.problems.synced().await.map_err(|ended| Problem::new(&self.path, ended))?;
        let first = self.problems.entries().into_iter().min_by(|a, b| a.0.cmp(&b.0));
        match first {
            Some((_, problem)) => Err(Problem::clone(&problem.value())),
            None => Ok(()),
        }
    }
}

impl<T: Object> Builder<T> {
    /// Ignores objects of other kinds. By default they make their file bad, so that a misspelt `kind`
    /// does not delete an object.
    pub fn skip_other_kinds(mut self) -> Self {
        self.wanted.skips_other_kinds = true;
        self
    }

    /// Drops fields that the Rust type lacks. By default they make their file bad, so that a misspelt
    /// field does not go live as a missing one.
    pub fn allow_unknown_fields(mut self) -> Self {
        self.wanted.allows_unknown_fields = true;
        self
    }

    /// Sets how long it waits between two looks at the folder: 250 ms by default, and at least 1 ms.
    /// A change is taken at the second look that shows it.
    pub fn poll_interval(self, interval: Duration) -> Self {
        Self { interval: interval.max(Duration::from_millis(1)), ..self }
    }

    /// Starts to follow the folder, and returns at once. The folder need not exist yet.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Folder<T> {
        let Self { path, wanted, interval } = self;
        let (kind, folder) = (wanted.kind.to_string(), path.display().to_string());
        let (object_writer, store) = Store::new(&format!("{kind} in {folder}"));
        let (problem_writer, problems) = Store::new(&format!("problems of {kind} in {folder}"));
        let follower = Follower {
            objects: object_writer,
            problems: problem_writer,
            labels: [("kind", kind), ("folder", folder)],
        };
        tokio::spawn(follower.run(Reader::new(path.clone(), wanted), interval));
        Folder { path, store, problems }
    }
}

impl<T> Clone for Folder<T> {
    fn clone(&self) -> Self {
        Self { path: self.path.clone(), store: self.store.clone(), problems: self.problems.clone() }
    }
}

impl<T> fmt::Debug for Folder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Folder").field("store", &self.store).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Builder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Builder");
        debug.field("path", &self.path).field("kind", &self.wanted.kind).finish_non_exhaustive()
    }
}
