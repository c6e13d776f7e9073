//! Asks discovery about one resource, in the newest form that the server has.

use http::{Request, StatusCode, header};

use super::{items, text};
use crate::{api::Api, error::BoxError};

/// Aggregated discovery is `v2` from Kubernetes 1.30, was `v2beta1` before, and can be turned off.
const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,\
    application/json";

/// The versions in which `/apis` leads a client to a resource.
pub(super) async fn versions(
    api: &Api,
    group: &str,
    plural: &str,
) -> Result<Vec<String>, BoxError> {
    let root =
        api.send(Request::get("/apis").header(header::ACCEPT, ACCEPT), None).await?.success()?;
    if root["kind"] == "APIGroupDiscoveryList" {
        return Ok(items(&root["items"])
            .filter(|found| found["metadata"]["name"] == group)
            .flat_map(|found| items(&found["versions"]))
            .filter(|version| items(&version["resources"]).any(|r| r["resource"] == plural))
            .map(|version| text(&version["version"]).to_owned())
            .collect());
    }

    let mut versions = Vec::new();
    let listed = items(&root["groups"]).find(|found| found["name"] == group);
    for version in listed.and_then(|found| found["versions"].as_array()).into_iter().flatten() {
        let version = text(&version["version"]);
        let list = api.get(&format!("/apis/{group}/{version}")).await?;
        // `/apis` names a removed version for a moment longer, and clients trip over it until then.
        if list.status == StatusCode::NOT_FOUND
            || items(&list.body["resources"]).any(|r| r["name"] == plural)
        {
            versions.push(version.to_owned());
        }
    }
    Ok(versions)
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, time::Duration};

    use bytes::Bytes;
    use http::Response;
    use http_body_util::Full;
    use hyper::{body::Incoming, server::conn::http1, service::service_fn};
    use hyper_util::rt::TokioIo;
    use serde_json::{Value, json};
    use tokio::net::TcpListener;

    use super::*;

    /// A server that has these forms of aggregated discovery, and widgets in `v1` but not in `v2`.
    /// Its legacy `/apis` still names a `v3`.
    async fn server(forms: &'static [&str]) -> Api {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let service = service_fn(move |request: Request<Incoming>| async move {
            let (status, body) = answer(forms, &request);
            let mut response = Response::new(Full::<Bytes>::from(body.to_string()));
            *response.status_mut() = status;
            Ok::<_, Infallible>(response)
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Api::new(crate::api::plain(&url).unwrap(), Duration::from_secs(120)).unwrap()
    }

    fn answer(forms: &[&str], request: &Request<Incoming>) -> (StatusCode, Value) {
        let accepts = |text: &str| {
            let accept = request.headers()[header::ACCEPT].to_str().unwrap();
            accept.split(',').any(|form| form.ends_with(text))
        };
        let aggregated = |form| accepts(&format!(";v={form};as=APIGroupDiscoveryList"));
        let body = match request.uri().path() {
            "/apis" if forms.iter().any(aggregated) => json!({
                "kind": "APIGroupDiscoveryList",
                "items": [{ "metadata": { "name": "a.b" }, "versions": [
                    { "version": "v1", "resources": [{ "resource": "widgets" }] },
                    { "version": "v2", "resources": [{ "resource": "gadgets" }] },
                ] }],
            }),
            "/apis" if accepts("application/json") => json!({
                "kind": "APIGroupList",
                "groups": [{ "name": "a.b", "versions": [
                    { "version": "v1" }, { "version": "v2" }, { "version": "v3" },
                ] }],
            }),
            "/apis" => return (StatusCode::NOT_ACCEPTABLE, json!({})),
            "/apis/a.b/v1" => json!({ "resources": [{ "name": "widgets" }] }),
            "/apis/a.b/v2" => json!({ "resources": [{ "name": "gadgets" }] }),
            _ => return (StatusCode::NOT_FOUND, json!({})),
        };
        (StatusCode::OK, body)
    }

    #[tokio::test]
    async fn servers_of_every_age_are_understood() {
        let cases: [(&[_], &[_]); 3] =
            [(&["v2"], &["v1"]), (&["v2beta1"], &["v1"]), (&[], &["v1", "v3"])];
        for (forms, expected) in cases {
            let api = server(forms).await;
            assert_eq!(versions(&api, "a.b", "widgets").await.unwrap(), expected, "{forms:?}");
            assert_eq!(versions(&api, "c.d", "widgets").await.unwrap(), [""; 0], "{forms:?}");
        }
    }
}
