//! client-go's `rest_client_requests_total`.

use http::Request;
use kube_client::{Client, client::Body};
use metrics::{counter, describe_counter};

const REQUESTS: &str = "rest_client_requests_total";

/// The same client, counting each request once its answer begins. Bodies and errors pass unchanged.
pub(crate) fn counting(kube: Client) -> Client {
    let (namespace, valid_until) = (kube.default_namespace().to_owned(), *kube.valid_until());
    let service = tower::service_fn(move |request: Request<Body>| {
        let (kube, method) = (kube.clone(), request.method().to_string());
        async move {
            let response = kube.send(request).await;
            let code =
                response.as_ref().map_or("<error>".into(), |it| it.status().as_str().to_owned());
            describe_counter!(REQUESTS, "Requests to the API server, by status code and method");
            counter!(REQUESTS, "code" => code, "method" => method).increment(1);
            response
        }
    });
    Client::new(service, namespace).with_valid_until(valid_until)
}
