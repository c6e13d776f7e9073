use std::{fmt, sync::Arc, time::Duration};

use super::marker::Marker;
use crate::{
    api::Api,
    control_plane::Shared,
    error::{BoxError, Context, Result},
};

/// How long a drop waits for each deletion. The API server may have been stopped.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);

/// Webhook configurations that are in force. Dropping it deletes them, also when a test panics.
#[must_use = "the configurations are deleted when this is dropped"]
pub struct InstalledWebhooks {
    shared: Arc<Shared>,
    /// Each with its path at the API server.
    configurations: Vec<(String, Marker)>,
}

impl InstalledWebhooks {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, configurations: Vec::new() }
    }

    pub(super) fn push(&mut self, path: String, marker: Marker) {
        self.configurations.push((path, marker));
    }

    /// Deletes the configurations, and waits until the API server no longer calls their webhooks.
    pub async fn remove(mut self) -> Result<()> {
        let api = self.shared.api()?;
        while let Some((path, marker)) = self.configurations.last() {
            api.delete(path).await.step("delete a webhook configuration")?;
            let is_gone = || async { Ok(!marker.is_in_force(&api).await?) };
            api.until(is_gone).await.step("see a webhook configuration go")?;
            self.configurations.pop();
        }
        Ok(())
    }

    fn delete_blocking(&self) -> Result<(), BoxError> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let api = Api::new(self.shared.admin.config(), DROP_TIMEOUT)?;
            for (path, _) in &self.configurations {
                api.delete(path).await?;
            }
            Ok(())
        })
    }
}

impl Drop for InstalledWebhooks {
    fn drop(&mut self) {
        if self.configurations.is_empty() {
            return;
        }
        // On a thread of its own, because the test's runtime cannot be blocked on from inside.
        let deleted = std::thread::scope(|scope| scope.spawn(|| self.delete_blocking()).join());
        if let Ok(Err(error)) = deleted {
            tracing::warn!(%error, "could not delete a webhook configuration");
        }
    }
}

impl fmt::Debug for InstalledWebhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.configurations.iter().map(|(path, _)| path)).finish()
    }
}
