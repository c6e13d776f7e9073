use std::{
    collections::VecDeque,
    io,
    net::{SocketAddr, TcpListener},
    pin::pin,
    time::Duration,
};

use tokio::{
    net::TcpStream,
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{connection::converse, routes::Routes};

/// From accepting a connection to closing it.
pub(crate) const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const MAX_CONNECTIONS: usize = 128;
/// At a stop, how long an open connection has to send its request's headers.
const LAST_CALL: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A bound port. Connections wait in its backlog until it is served.
#[derive(Debug)]
#[must_use = "nothing is answered until `serve` is awaited"]
pub struct Listener {
    addr: SocketAddr,
    listener: TcpListener,
    transport: Transport,
}

#[derive(Clone, Debug)]
enum Transport {
    Plain,
    #[cfg(feature = "tls")]
    Tls(crate::tls::Certificate),
}

impl Listener {
    /// Binds the address. Port 0 picks a free one.
    ///
    /// # Errors
    /// If the port is in use, or the address is not this machine's.
    pub fn bind(addr: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(addr)?;
        listener.set_nonblocking(true)?;
        Ok(Self { addr: listener.local_addr()?, listener, transport: Transport::Plain })
    }

    /// Serves HTTPS instead of HTTP.
    #[cfg(feature = "tls")]
    pub fn tls(self, certificate: crate::tls::Certificate) -> Self {
        Self { transport: Transport::Tls(certificate), ..self }
    }

    /// The address, with the port that was bound.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Serves until `stop` completes. It then closes the port, gives the open connections 1 s to
    /// begin a request, and waits for those that have, which is at most 10 s. Dropping the future closes all at once.
    ///
    /// # Errors
    /// If the runtime cannot take the port. A failure to accept a connection is logged and retried.
    pub async fn serve(self, routes: Routes, stop: impl Future<Output = ()>) -> io::Result<()> {
        let Self { addr, listener, transport } = self;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tracing::info!(%addr, "serving");
        let (mut stop, stopping) = (pin!(stop), CancellationToken::new());
        let (mut connections, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        loop {
            let accepted = tokio::select! {
                biased;
                () = &mut stop => break,
                accepted = listener.accept() => accepted,
            };
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%addr, %error, "could not accept a connection");
                    sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            while connections.try_join_next().is_some() {}
            open.retain(|connection| !connection.is_finished());
            if open.len() == MAX_CONNECTIONS {
                open.pop_front().inspect(AbortHandle::abort);
            }
            let connection = transport.clone().converse(stream, routes.clone(), stopping.clone());
            open.push_back(connections.spawn(timeout(CONNECTION_TIMEOUT, connection)));
            // Lets a request that has already arrived be answered before a burst can push it out.
            tokio::task::yield_now().await;
        }
        drop(listener);
        let mut finished = pin!(async { while connections.join_next().await.is_some() {} });
        if timeout(LAST_CALL, &mut finished).await.is_err() {
            stopping.cancel();
            finished.await;
        }
        Ok(())
    }
}

impl Transport {
    async fn converse(self, stream: TcpStream, routes: Routes, stop: CancellationToken) {
        match self {
            Self::Plain => converse(stream, &routes, &stop).await,
            #[cfg(feature = "tls")]
            Self::Tls(certificate) => {
                match stop.run_until_cancelled(certificate.accept(stream)).await {
                    Some(Ok(stream)) => converse(stream, &routes, &stop).await,
                    Some(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
                    None => {}
                }
            }
        }
    }
}
