//! Which page of a list to ask for next.

use crate::{Error, List, ListOptions};
use kubeloop_core::{ObjectKey, ResourceVersion};
use std::collections::HashSet;

/// How many pages in a row may be empty. A server that filters after paging sends some.
const MAX_EMPTY_PAGES: u32 = 1000;

/// Leads through the pages of one list, and sees that they end. It sends nothing itself.
///
/// If a continue token expires, or the pages lead nowhere, it starts again, once, without a limit.
/// Pages lead nowhere if a token or a page's last object comes twice, or 1,000 in a row are empty.
///
/// ```no_run
/// # use kubeloop_wire::{Error, ListOptions, Pager, Paging, Query, RawObject};
/// # async fn all(query: Query, client: kube::Client) -> Result<Option<Vec<RawObject>>, Error> {
/// let mut pager = Pager::new(ListOptions::default().limit(500));
/// let mut objects = Vec::new();
/// loop {
///     let page = async {
///         let mut page = query.list(&client, pager.options()).await?;
///         while let Some(object) = page.next().await? {
///             objects.push(object);
///         }
///         Ok(page)
///     };
///     let page = page.await;
///     match pager.advance(page)? {
///         Paging::More => {}
///         Paging::Restart => objects.clear(),
///         Paging::Complete(_) => return Ok(Some(objects)),
///         Paging::Endless => return Ok(None),
///     }
/// }
/// # }
/// ```
// Hidden: so that the informer and the client page alike.
#[doc(hidden)]
#[derive(Debug)]
pub struct Pager {
    first: ListOptions,
    may_restart: bool,
    progress: Progress,
}

#[derive(Debug, Default)]
struct Progress {
    /// Empty before the first page.
    token: String,
    version: Option<ResourceVersion>,
    tokens: HashSet<String>,
    last_keys: HashSet<ObjectKey>,
    empty_pages: u32,
}

/// What to do after a page. Each case calls for something else, so the enum is exhaustive.
// Hidden: part of `Pager`.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Paging {
    /// Ask for the next page.
    More,
    /// Forget the objects so far, and ask for the next page, which is a first one.
    Restart,
    /// That was all. The list has this version, if it has any.
    Complete(Option<ResourceVersion>),
    /// Give up: the pages lead nowhere, even without a limit.
    Endless,
}

impl Pager {
    /// `first` are the options of the first page. Its limit holds for every page.
    pub fn new(first: ListOptions) -> Self {
        Self { first, may_restart: true, progress: Progress::default() }
    }

    /// The options for the page that is due.
    pub fn options(&self) -> ListOptions {
        match self.progress.token.as_str() {
            "" => self.first.clone(),
            token => self.first.clone().continue_from(token),
        }
    }

    /// Takes in that page, read to its end, or the failure to read it.
    ///
    /// # Errors
    ///
    /// That failure, unless starting again gets round it. The same page is then still due.
    pub fn advance(&mut self, page: Result<List, Error>) -> Result<Paging, Error> {
        let progress = &mut self.progress;
        let page = match page {
            Ok(page) => page,
            // Paging outlasted the server's history, and would again.
            Err(error) if error.is_expired() && !progress.token.is_empty() => {
                return self.restart().ok_or(error);
            }
            Err(error) => return Err(error),
        };
        progress.version = progress.version.take().or_else(|| page.resource_version().cloned());
        let Some(token) = page.continue_token() else {
            return Ok(Paging::Complete(progress.version.clone()));
        };
        let last = page.last_key();
        progress.empty_pages = if last.is_some() { 0 } else { progress.empty_pages + 1 };
        if progress.empty_pages == MAX_EMPTY_PAGES
            || !progress.tokens.insert(token.to_owned())
            || last.is_some_and(|key| !progress.last_keys.insert(key.clone()))
        {
            return Ok(self.restart().unwrap_or(Paging::Endless));
        }
        token.clone_into(&mut progress.token);
        Ok(Paging::More)
    }

    fn restart(&mut self) -> Option<Paging> {
        std::mem::take(&mut self.may_restart).then(|| {
            self.first = self.first.clone().limit(0).continue_from("");
            self.progress = Progress::default();
            Paging::Restart
        })
    }
}
