//! A list, read item by item.

use crate::{
    Error, RawObject,
    error::Action,
    query::{Parameters, Reader},
    steps::Steps,
};
use kubeloop_core::{ObjectKey, ResourceVersion};
use std::fmt;

/// One response to a list request: the whole list, or one page of it.
pub struct List {
    steps: Steps<Step>,
    last_key: Option<ObjectKey>,
    end: Option<ListEnd>,
}

pub(crate) enum Step {
    Item(RawObject),
    /// The response has been read to its last byte.
    End(ListEnd),
}

#[derive(Default)]
pub(crate) struct ListEnd {
    pub(crate) resource_version: Option<ResourceVersion>,
    pub(crate) continue_token: Option<String>,
}

impl ListEnd {
    pub(crate) fn new(resource_version: &str, continue_token: &str) -> Self {
        Self {
            resource_version: (!resource_version.is_empty())
                .then(|| ResourceVersion::new(resource_version)),
            continue_token: (!continue_token.is_empty()).then(|| continue_token.to_owned()),
        }
    }
}

impl List {
    pub(crate) fn new(reader: Reader, action: Action) -> Self {
        let steps = match reader {
            Reader::Json(reader) => Steps::new(reader.into_list(), action),
            Reader::Protobuf(reader) => Steps::new(reader.into_list(), action),
        };
        Self { steps, last_key: None, end: None }
    }

    /// The next object, or `None` once the response is known to be complete. Cancel-safe.
    ///
    /// # Errors
    ///
    /// The response broke off, stalled or is malformed. Later calls return the same error.
    pub async fn next(&mut self) -> Result<Option<RawObject>, Error> {
        if self.end.is_none() {
            match self.steps.next().await? {
                Step::Item(object) => {
                    self.last_key = Some(object.summary().key().clone());
                    return Ok(Some(object));
                }
                Step::End(end) => self.end = Some(end),
            }
        }
        Ok(None)
    }

    /// The version to watch from, once [`Self::next`] has returned `None`.
    ///
    /// Resources that cannot be watched may have none.
    pub fn resource_version(&self) -> Option<&ResourceVersion> {
        self.end.as_ref()?.resource_version.as_ref()
    }

    /// The token for the next page, if there is one, once [`Self::next`] has returned `None`.
    pub fn continue_token(&self) -> Option<&str> {
        self.end.as_ref()?.continue_token.as_deref()
    }

    pub(crate) fn last_key(&self) -> Option<&ObjectKey> {
        self.last_key.as_ref()
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("List").field("ended", &self.end.is_some()).finish_non_exhaustive()
    }
}

/// How recent a list must be, and which page of it to get. The default is all of the current state.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ListOptions {
    not_older_than: Option<ResourceVersion>,
    limit: u32,
    continue_token: String,
}

impl ListOptions {
    /// Accepts any state at least as recent as `version`. The version `0` accepts any state at all,
    /// and lets the server ignore the limit.
    pub fn not_older_than(mut self, version: &ResourceVersion) -> Self {
        self.not_older_than = Some(version.clone());
        self
    }

    /// Asks for a page of at most `limit` objects; 0 means no limit.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = limit;
        self
    }

    /// Asks for the page after the one that gave `token`. The token fixes the version, so
    /// [`Self::not_older_than`] is then ignored.
    pub fn continue_from(mut self, token: &str) -> Self {
        token.clone_into(&mut self.continue_token);
        self
    }

    pub(crate) fn parameters(self) -> Parameters {
        let mut parameters = Vec::new();
        if self.limit > 0 {
            parameters.push(("limit", self.limit.to_string()));
        }
        if !self.continue_token.is_empty() {
            parameters.push(("continue", self.continue_token));
        } else if let Some(version) = self.not_older_than.filter(|v| !v.is_empty()) {
            parameters.push(("resourceVersion", version.to_string()));
            // Without this, a version together with a limit means exactly that version.
            parameters.push(("resourceVersionMatch", "NotOlderThan".into()));
        }
        parameters
    }
}
