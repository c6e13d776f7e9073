use std::{
    collections::VecDeque,
    fmt, io,
    net::{SocketAddr, TcpListener},
    num::NonZeroUsize,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use tokio::{
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

#[cfg(feature = "tls")]
use crate::tls::{Certificate, ClientCa};
use crate::{activity::Activity, connection::Site, routes::Routes};

/// Unless they are kept alive.
pub(crate) const MAX_CONNECTIONS: usize = 128;
/// How long a connection that is kept alive may wait for its client before another takes its place.
const MIN_IDLE: Duration = Duration::from_secs(1);
/// At a stop, how long an open connection has to send its request's headers.
const LAST_CALL: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A bound port. Connections wait in its backlog until it is served.
#[must_use = "nothing is answered until `serve` is awaited"]
pub struct Listener {
    addr: SocketAddr,
    listener: TcpListener,
    name: Option<&'static str>,
    /// How many connections may be open, if they are kept alive.
    keep_alive: Option<NonZeroUsize>,
    #[cfg(feature = "tls")]
    tls: Option<tokio_rustls::TlsAcceptor>,
}

impl Listener {
    /// Binds the address. Port 0 picks a free one.
    ///
    /// # Errors
    /// If the port is in use, or the address is not this machine's.
    pub fn bind(addr: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(addr)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            addr: listener.local_addr()?,
            listener,
            name: None,
            keep_alive: None,
            #[cfg(feature = "tls")]
            tls: None,
        })
    }

    /// Says in the log which server this is.
    // Hidden: for the servers of the other crates.
    #[doc(hidden)]
    pub fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Serves HTTPS instead of HTTP.
    #[cfg(feature = "tls")]
    pub fn tls(self, certificate: Certificate) -> Self {
        Self { tls: Some(certificate.acceptor(None)), ..self }
    }

    /// Serves HTTPS, and only to clients with a certificate from `clients`.
    #[cfg(feature = "tls")]
    pub fn mutual_tls(self, certificate: Certificate, clients: ClientCa) -> Self {
        Self { tls: Some(certificate.acceptor(Some(clients))), ..self }
    }

    /// Lets a connection carry any number of requests, and has up to `max_connections` open.
    ///
    /// A handshake then has 10 s and a body 32 s, and a connection is closed after waiting 120 s for
    /// its client. A handler has no time limit, and is dropped when its client hangs up. One
    /// connection too many closes the one that has waited longest, once that is over 1 s.
    pub fn keep_alive(self, max_connections: NonZeroUsize) -> Self {
        Self { keep_alive: Some(max_connections), ..self }
    }

    /// The address, with the port that was bound.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Serves until `stop` completes. It then closes the port, gives the open connections 1 s to
    /// begin a request, and waits for those that have. Dropping the future closes all at once.
    ///
    /// # Errors
    /// If the runtime cannot take the port. A failure to accept a connection is logged and retried.
    pub async fn serve(self, routes: Routes, stop: impl Future<Output = ()>) -> io::Result<()> {
        let (addr, listener) = (self.addr, tokio::net::TcpListener::from_std(self.listener)?);
        tracing::info!(server = self.name, %addr, "serving");
        let site = Arc::new(Site {
            routes,
            keeps_alive: self.keep_alive.is_some(),
            #[cfg(feature = "tls")]
            tls: self.tls,
            buffered: Default::default(),
            stop: Default::default(),
        });
        let mut open = Open { tasks: JoinSet::new(), by_age: VecDeque::new() };
        let accept = async {
            loop {
                let stream = match listener.accept().await {
                    Ok((stream, _)) => stream,
                    Err(error) => {
                        tracing::warn!(%addr, %error, "could not accept a connection");
                        sleep(ACCEPT_RETRY).await;
                        continue;
                    }
                };
                while !open.make_room(self.keep_alive) {
                    sleep(ACCEPT_RETRY).await;
                }
                let activity = Arc::new(Activity::new());
                let task = open.tasks.spawn(site.clone().serve(stream, activity.clone()));
                open.by_age.push_back((task, activity));
                // Lets a request that has already arrived be answered before a burst can push it out.
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            biased;
            () = stop => {}
            () = accept => {}
        }
        drop(listener);
        let mut finished = pin!(async { while open.tasks.join_next().await.is_some() {} });
        if timeout(LAST_CALL, &mut finished).await.is_err() {
            site.stop.cancel();
            finished.await;
        }
        Ok(())
    }
}

struct Open {
    tasks: JoinSet<()>,
    by_age: VecDeque<(AbortHandle, Arc<Activity>)>,
}

impl Open {
    /// Whether there is room for one more, after closing another if need be.
    fn make_room(&mut self, keep_alive: Option<NonZeroUsize>) -> bool {
        while self.tasks.try_join_next().is_some() {}
        self.by_age.retain(|(task, _)| !task.is_finished());
        if self.by_age.len() < keep_alive.map_or(MAX_CONNECTIONS, NonZeroUsize::get) {
            return true;
        }
        let waits = self.by_age.iter().zip(0..).filter_map(|((_, activity), place)| {
            Some((activity.waiting_since().filter(|it| it.elapsed() > MIN_IDLE)?, place))
        });
        let place = if keep_alive.is_some() { waits.min().map(|it| it.1) } else { Some(0) };
        place.and_then(|place| self.by_age.remove(place)).inspect(|it| it.0.abort()).is_some()
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("addr", &self.addr).finish_non_exhaustive()
    }
}
