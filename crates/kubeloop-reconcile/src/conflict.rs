use std::error::Error;

/// Whether the error is a lost race. A field that another manager owns is a 409 too, but it stays so.
// Hidden: the manager classifies the errors of its other controllers alike.
#[doc(hidden)]
pub fn is_conflict(error: &(dyn Error + 'static)) -> bool {
    let status = match (error.downcast_ref::<kubeloop_client::Error>(), error.downcast_ref()) {
        (Some(error), _) if error.is_conflict() => error.status(),
        (_, Some(kube_client::Error::Api(status))) if status.is_conflict() => Some(&**status),
        _ => return false,
    };
    let mut causes = status.iter().flat_map(|it| &it.details).flat_map(|details| &details.causes);
    !causes.any(|cause| cause.reason == "FieldManagerConflict")
}
