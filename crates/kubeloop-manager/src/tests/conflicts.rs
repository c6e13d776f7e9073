use super::*;
use kubeloop_reconcile::is_conflict;

use crate::requests::RequestLayer;

#[tokio::test]
async fn conflicts_are_recognised_from_either_client() {
    for (code, reason, expected) in
        [(409, "Conflict", true), (409, "AlreadyExists", false), (500, "InternalError", false)]
    {
        let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason});
        let service = tower::service_fn(move |_| {
            let body = Body::from(status.to_string().into_bytes());
            std::future::ready(Response::builder().status(code).body(body))
        });
        let kube = RequestLayer::default().wrap(kube_client::Client::new(service, "default"));
        let request = || Request::put("/").body(Vec::new()).unwrap();

        let from_kube = kube.request_text(request()).await.unwrap_err();
        let from_ours = kubeloop_wire::send(&kube, request(), secs(60)).await.unwrap_err();
        let from_ours = kubeloop_client::Error::from(from_ours);
        assert_eq!([is_conflict(&from_kube), is_conflict(&from_ours)], [expected; 2], "{reason}");
    }
}
