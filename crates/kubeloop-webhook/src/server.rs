use std::{net::SocketAddr, num::NonZeroUsize, pin::pin, time::Duration};

use futures::FutureExt;
use kubeloop_serve::{ClientCa, Listener};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{BoxError, Certificates, Error, Webhooks, error::require, metrics};

/// Serves [`Webhooks`] over HTTPS, and keeps its [`Certificates`] current meanwhile.
///
/// It speaks HTTP/1.1, which is all that the API server needs.
#[derive(Debug)]
#[must_use = "nothing is answered until it is run"]
pub struct WebhookServer {
    listener: Listener,
    webhooks: Webhooks,
    certificates: Certificates,
    client_ca: Option<ClientCa>,
    max_connections: NonZeroUsize,
    drain: Duration,
    listening: CancellationToken,
    draining: CancellationToken,
}

impl WebhookServer {
    /// Binds the address. Port 0 picks a free one, and 9443 is the custom.
    ///
    /// # Errors
    /// If the port is in use, or the address is not this machine's.
    pub fn bind(
        addr: SocketAddr,
        webhooks: &Webhooks,
        certificates: Certificates,
    ) -> Result<Self, Error> {
        let listener = Listener::bind(addr).map_err(|source| Error::Listen { addr, source })?;
        Ok(Self::from_listener(listener, webhooks, certificates))
    }

    /// Serves on a port that is already bound, as when the webhooks' URL had to be known first.
    pub fn from_listener(
        listener: Listener,
        webhooks: &Webhooks,
        certificates: Certificates,
    ) -> Self {
        Self {
            listener,
            webhooks: webhooks.clone(),
            certificates,
            client_ca: None,
            max_connections: const { NonZeroUsize::new(512).unwrap() },
            drain: Duration::from_secs(15),
            listening: CancellationToken::new(),
            draining: CancellationToken::new(),
        }
    }

    /// How long it keeps serving after a stop has begun; 15 s by default. A Service can route to a
    /// Pod for 10 s after that is no longer ready. Tests can set zero.
    pub fn drain(self, drain: Duration) -> Self {
        Self { drain, ..self }
    }

    /// Accepts only clients with a certificate from this CA. The API server sends none unless its
    /// admission configuration gives it one.
    ///
    /// # Errors
    /// If the webhooks have a conversion, for which the API server never sends one.
    pub fn client_ca(self, client_ca: ClientCa) -> Result<Self, Error> {
        let problem = "would refuse every conversion; serve those from another `WebhookServer`";
        require(self.webhooks.crds().is_empty(), "`client_ca`", problem)?;
        Ok(Self { client_ca: Some(client_ca), ..self })
    }

    /// How many connections may be open, and so how many requests run at once; 512 by default.
    /// Further ones take the place of idle ones, or wait.
    pub fn max_connections(self, max_connections: NonZeroUsize) -> Self {
        Self { max_connections, ..self }
    }

    /// The address, with the port that was bound.
    pub fn addr(&self) -> SocketAddr {
        self.listener.addr()
    }

    /// A check for a readiness probe. It passes while the server is listening with a usable
    /// certificate and no stop has begun, and otherwise says why not.
    pub fn readiness(&self) -> impl Fn() -> Result<(), BoxError> + Send + Sync + use<> {
        let (listening, draining) = (self.listening.clone(), self.draining.clone());
        let certificates = self.certificates.clone();
        move || match () {
            () if draining.is_cancelled() => Err("the webhook server is stopping".into()),
            () if !certificates.is_usable() => {
                Err("the webhook server has no usable certificate".into())
            }
            () if !listening.is_cancelled() => Err("the webhook server has not started".into()),
            () => Ok(()),
        }
    }

    /// Serves from when it has a certificate. Once `stop` completes it fails its readiness check, and
    /// serves on for the [drain](Self::drain) time while closing each connection after its answer.
    /// It then closes the port, and finishes the requests that are running.
    ///
    /// # Errors
    /// If the runtime cannot take the port.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (draining, drain) = (self.draining.clone(), self.drain);
        self.run_in_stages(stop, draining.cancelled().then(|()| sleep(drain))).await
    }

    /// A function that gives each path with how many requests it accepted, denied and failed.
    // Hidden: for a manager's snapshot.
    #[doc(hidden)]
    pub fn tallies(&self) -> impl Fn() -> Vec<(String, [u64; 3])> + Send + Sync + use<> {
        let webhooks = self.webhooks.clone();
        move || webhooks.tallies()
    }

    /// What was given to `drain`.
    // Hidden: for a manager, which keeps the time itself.
    #[doc(hidden)]
    pub fn drain_time(&self) -> Duration {
        self.drain
    }

    /// Like `run_until`, but the draining ends when `close` completes.
    // Hidden: for a manager, whose servers outlive its other work.
    #[doc(hidden)]
    pub async fn run_in_stages(
        self,
        stop: impl Future<Output = ()>,
        close: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let Self { listener, webhooks, certificates, listening, draining, drain, .. } = self;
        let _draining = draining.clone().drop_guard();
        metrics::start(webhooks.0.settings.paths());
        let (addr, listener) = (listener.addr(), listener.keep_alive(self.max_connections));
        let listener = match self.client_ca {
            Some(clients) => listener.mutual_tls(certificates.certificate(), clients),
            None => listener.tls(certificates.certificate()),
        };
        let mut serve = pin!(async {
            if draining.run_until_cancelled(certificates.loaded()).await.is_none() {
                return Ok(());
            }
            listening.cancel();
            listener.named("webhooks").serve(webhooks.routes(&draining), close).await
        });
        let stages = async {
            tokio::select! {
                result = &mut serve => return result,
                () = stop => draining.cancel(),
            }
            if listening.is_cancelled() && !drain.is_zero() {
                tracing::info!(?drain, "the webhook server is draining, and will then stop");
            }
            serve.await
        };
        tokio::select! {
            result = stages => result.map_err(|source| Error::Listen { addr, source }),
            never = certificates.keep_current() => match never {},
        }
    }
}
