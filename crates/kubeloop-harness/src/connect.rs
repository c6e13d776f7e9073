//! Clients for the server that `KUBECONFIG` names.

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, header};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use kube_client::{
    Client, Config,
    client::{Body, ClientBuilder, DynBody},
    config::Kubeconfig,
};
use tokio_util::sync::CancellationToken;
use tower::util::{MapRequestLayer, MapResponseLayer};

use crate::protobuf::{self, field};

/// A plain client.
pub async fn client() -> Result<Client> {
    Ok(config().await?.try_into()?)
}

/// A client whose open watches end with 410 Gone when `expire` is cancelled.
pub async fn expiring(expire: CancellationToken) -> Result<Client> {
    let layer = MapResponseLayer::new(move |response: Response<Box<DynBody>>| {
        let content_type = response.headers().get(header::CONTENT_TYPE);
        let gone = gone(content_type.is_some_and(|it| it.as_bytes().ends_with(b"stream=watch")));
        let expire = if expire.is_cancelled() { CancellationToken::new() } else { expire.clone() };
        response.map(|body| {
            let frames = BodyStream::new(body).take_until(expire.clone().cancelled_owned());
            let last = std::iter::once(gone).filter(move |_| expire.is_cancelled());
            StreamBody::new(frames.chain(stream::iter(last).map(Frame::data).map(Ok)))
        })
    });
    Ok(ClientBuilder::try_from(config().await?)?.with_layer(&layer).build())
}

/// A client that calls `count` for each request.
pub async fn counting(count: fn()) -> Result<Client> {
    let layer = MapRequestLayer::new(move |request: Request<Body>| {
        count();
        request
    });
    Ok(ClientBuilder::try_from(config().await?)?.with_layer(&layer).build())
}

/// Makes a replay server send `count` modifications.
pub async fn ask_for_updates(client: &Client, count: usize) -> Result<()> {
    client.request_text(Request::get(format!("/updates/{count}")).body(Vec::new())?).await?;
    Ok(())
}

async fn config() -> Result<Config> {
    let path =
        std::env::var_os("KUBECONFIG").context("set KUBECONFIG to one that `serve` prints")?;
    Ok(Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &Default::default()).await?)
}

fn gone(is_protobuf: bool) -> Bytes {
    if !is_protobuf {
        let status = r#"{"status":"Failure","message":"","reason":"Expired","code":410}"#;
        return format!("{{\"type\":\"ERROR\",\"object\":{status}}}\n").into();
    }
    let code = vec![6 << 3, 0x9a, 0x03];
    let status = [field(2, b"Failure"), field(4, b"Expired"), code].concat();
    let kind = [field(1, b"v1"), field(2, b"Status")].concat();
    protobuf::frame("ERROR", &[field(1, &kind), field(2, &status)].concat()).into()
}
