//! Takes one request through a hook's handlers.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use kubeloop_core::describe_kind;
use serde_json::Value;

use crate::{
    Hook, Operation, Rejection,
    error::clip,
    json::{member, members},
    metrics,
    patch::{self, Edit},
    review::Request,
};

impl Hook {
    /// The patch that admits the request.
    pub(crate) async fn run(&self, request: &Arc<Request>) -> Result<Vec<Edit>, Rejection> {
        // A derived type decodes any version of its kind without complaint.
        if let Some(kind) = self.kind().filter(|kind| **kind != request.kind) {
            let (kind, sent) = (describe_kind(kind), describe_kind(&request.kind));
            let problem = format!("it is for {kind}, and its rule sent it {:?}", clip(&sent));
            return Err(Rejection::failure(problem));
        }
        if !self.settings.reviews_finalizer_removal && only_removes_finalizers(request) {
            return Ok(Vec::new());
        }
        AssertUnwindSafe(self.run_steps(request)).catch_unwind().await.unwrap_or_else(|_| {
            metrics::admission_panicked();
            // Its message can quote the object.
            Err(Rejection::failure("the handler panicked"))
        })
    }

    async fn run_steps(&self, request: &Arc<Request>) -> Result<Vec<Edit>, Rejection> {
        let (mut object, mut edits, mut applied) = (request.object.clone(), Vec::new(), 0);
        for step in self.steps.iter().filter(|step| step.operations.contains(&request.operation)) {
            if applied < edits.len() {
                let patched = patch::apply(&edits[applied..], &object, request.max_decoded_bytes);
                object = patched.map_err(Rejection::failure)?.to_string().into();
                applied = edits.len();
            }
            edits.extend((step.run)(request.clone(), object.clone()).await?);
        }
        Ok(edits)
    }
}

/// Whether it takes finalizers off an object that is being deleted, and changes nothing else.
fn only_removes_finalizers(request: &Request) -> bool {
    let check = || {
        let old = request.old.as_ref().filter(|_| request.operation == Operation::Update)?;
        // Most objects are ruled out without being parsed.
        let text =
            str::from_utf8(old).ok().filter(|text| text.contains("\"deletionTimestamp\""))?;
        member(&members(member(&members(text)?, "metadata")?.get())?, "deletionTimestamp")?;

        let split = |raw: &[u8]| {
            let mut object: Value =
                kubeloop_wire::decode_json(raw, request.max_decoded_bytes).ok()?;
            let metadata = object.get_mut("metadata")?.as_object_mut()?;
            metadata.remove("managedFields");
            metadata.remove("resourceVersion");
            let finalizers = metadata.remove("finalizers").and_then(|it| it.as_array().cloned());
            Some((object, finalizers.unwrap_or_default()))
        };
        let ((old, before), (new, after)) = (split(old)?, split(&request.object)?);
        let known = std::collections::HashSet::<_>::from_iter(&before);
        Some(after.len() < before.len() && after.iter().all(|it| known.contains(it)) && old == new)
    };
    check() == Some(true)
}
