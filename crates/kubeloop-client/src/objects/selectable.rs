//! Whether the server can select a custom resource by certain fields.

use std::{collections::HashMap, time::Duration};

use kubeloop_cache::Selection;
use kubeloop_core::{GroupVersionKind, Object, ResourceInfo};
use kubeloop_wire::ListOptions;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Objects;

/// How long an answer is used. A CRD's `selectableFields` can change.
const MAX_AGE: Duration = Duration::from_secs(60);

/// It grows with the fields in use, as a cache's indexes do.
#[derive(Default)]
pub(crate) struct Selectable(Mutex<HashMap<Question, (bool, Instant)>>);

type Question = (GroupVersionKind, Vec<String>);

impl<T: Object> Objects<T> {
    /// `None` if the server has never said. While it cannot be asked, its last answer stands.
    pub(super) async fn is_selectable(
        &self,
        resource: &ResourceInfo,
        selection: &Selection<T>,
    ) -> Option<bool> {
        let (shared, fields) = (self.shared(), selection.conditions().fields);
        let names = fields.equalities().chain(fields.inequalities()).map(|(name, _)| name.into());
        let question = (self.kind.gvk().clone(), names.collect());
        let known = shared.selectable.0.lock().get(&question).copied();
        if let Some((answer, _)) = known.filter(|(_, asked)| asked.elapsed() < MAX_AGE) {
            return Some(answer);
        }
        let query = self.query(resource, selection).metadata_only(true);
        let probe = query.list(self.client.kube(), ListOptions::default().limit(1));
        let answer = match timeout(shared.cache_wait, probe).await {
            Ok(Ok(_)) => true,
            Ok(Err(error)) if error.code() == Some(400) => false,
            _ => known?.0,
        };
        shared.selectable.0.lock().insert(question, (answer, Instant::now()));
        Some(answer)
    }
}
