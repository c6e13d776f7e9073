//! Stands in for the Service in front of the replicas' webhook servers, and for the kubelet's probe.

use std::{convert::Infallible, io, net::Ipv4Addr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::journal::Ports;

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Service(TcpListener);

impl Service {
    pub(crate) async fn bind() -> io::Result<Self> {
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map(Self)
    }

    pub(crate) fn url(&self) -> io::Result<String> {
        Ok(format!("https://{}", self.0.local_addr()?))
    }

    /// Sends connections to one replica. Dropping it closes them, so the next call needs a new
    /// handshake, and tests the certificate of that moment.
    pub(crate) async fn forward(&self, ports: Ports) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            let Ok((mut caller, _)) = self.0.accept().await else {
                sleep(Duration::from_millis(20)).await;
                continue;
            };
            connections.spawn(async move {
                let mut replica = TcpStream::connect((Ipv4Addr::LOCALHOST, ports.webhooks)).await?;
                caller.set_nodelay(true).and(replica.set_nodelay(true))?;
                copy_bidirectional(&mut caller, &mut replica).await
            });
        }
    }
}

pub(crate) async fn is_ready(ports: Ports) -> bool {
    let probe = async {
        let mut replica = TcpStream::connect((Ipv4Addr::LOCALHOST, ports.probes)).await?;
        replica
            .write_all(b"GET /readyz HTTP/1.1\r\nHost: replica\r\nConnection: close\r\n\r\n")
            .await?;
        let mut answer = Vec::new();
        replica.read_to_end(&mut answer).await?;
        io::Result::Ok(answer.starts_with(b"HTTP/1.1 200"))
    };
    matches!(timeout(PROBE_TIMEOUT, probe).await, Ok(Ok(true)))
}
