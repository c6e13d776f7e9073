use k8s_openapi::api::core::v1::Pod;
use kube_core::{Resource, params::Preconditions};
use kubeloop_core::{AsObject, KindOf, ObjectKey, Summary};
use serde::de::IgnoredAny;
use serde_json::json;

use super::write::encode;
use crate::{Client, DeleteParams, Error};

/// What became of a Pod that was to be evicted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the eviction may have been refused"]
pub enum Evicted {
    /// It is being deleted, or has been.
    Accepted,
    /// It was gone already. Another Pod may have its name.
    Already,
    /// A PodDisruptionBudget, or a webhook that stands in for one, does not allow it now. Try again
    /// later.
    #[non_exhaustive]
    Refused {
        /// The server's explanation, which names the budget.
        reason: String,
    },
}

impl Client {
    /// Deletes a Pod if its disruption budgets allow. A budget's refusal returns at once.
    ///
    /// `pod` is a `Pod` from the server, its metadata, or a slim struct for one. Only that very Pod
    /// is evicted, never a later one of its name. It is looked up first, which needs `get` on Pods.
    ///
    /// # Errors
    /// If `pod` has no UID, or in the ways of any write.
    pub async fn evict<P: Resource<DynamicType = ()>>(
        &self,
        pod: &impl AsObject<P>,
    ) -> Result<Evicted, Error> {
        self.evict_with(pod, &DeleteParams::default()).await
    }

    /// Like [`evict`](Self::evict), with your own grace period or other options.
    ///
    /// # Errors
    /// As for `evict`.
    pub async fn evict_with<P: Resource<DynamicType = ()>>(
        &self,
        pod: &impl AsObject<P>,
        params: &DeleteParams,
    ) -> Result<Evicted, Error> {
        let pod = Summary::of(pod.as_object());
        let key: &ObjectKey = pod.key();
        if !P::group(&()).is_empty() || P::kind(&()) != "Pod" {
            return Err(Error::Usage(format!("only a Pod can be evicted, not a {}", P::kind(&()))));
        } else if pod.uid().is_empty() {
            let advice = "read it from the server first";
            return Err(Error::Usage(format!("the Pod {key:?} has no UID; {advice}")));
        }
        let pods = self.of(&KindOf::<kube_core::PartialObjectMeta<Pod>>::new());
        // The server looks at the UID last. By then it has charged a successor's budget.
        match pods.reread(&pod).await {
            Err(Error::Gone { .. }) => return Ok(Evicted::Already),
            outcome => outcome?,
        };
        let (pods, mut params) = pods.for_deletion(params);
        let preconditions = params.preconditions.get_or_insert_with(Preconditions::default);
        preconditions.uid.get_or_insert_with(|| pod.uid().into());
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": key.name() },
            "deleteOptions": encode(&params)?,
        });
        let error = match pods.subresource("eviction").create::<IgnoredAny>(key, &eviction).await {
            Ok(_) => return Ok(Evicted::Accepted),
            Err(error) => error,
        };
        let denial = error.status().filter(|status| status.code == 429 && error.is_denied());
        if let Some(reason) = error.budget_refusal().or(denial.map(|status| &*status.message)) {
            Ok(Evicted::Refused { reason: reason.into() })
        } else if error.misses("pods", key)
            || (error.is_conflict() && matches!(pods.reread(&pod).await, Err(Error::Gone { .. })))
        {
            Ok(Evicted::Already)
        } else {
            Err(error)
        }
    }
}
