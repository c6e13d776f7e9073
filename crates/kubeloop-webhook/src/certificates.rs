mod destination;
mod files;
mod inject;
mod keeper;
mod keys;
mod managed;
mod pki;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, fmt, future::pending, path::PathBuf, sync::Arc, time::SystemTime};

use kubeloop_core::Declaration;
use kubeloop_serve::Certificate;
use tokio::sync::{Mutex, watch};

use self::keeper::Keeper;
pub use self::managed::SelfManaged;
use crate::{BoxError, Error, metrics};

/// A serving certificate, and where its renewals come from. Clones share it, so several servers can.
#[derive(Clone)]
pub struct Certificates(Arc<Shared>);

struct Shared {
    served: Served,
    declarations: Vec<Declaration>,
    /// Locked by whoever keeps it current.
    origin: Mutex<Origin>,
}

enum Origin {
    Fixed,
    Folder(PathBuf),
    Secret(Box<Keeper>),
}

#[derive(Default)]
struct Served {
    certificate: Certificate,
    /// `None` until there is one.
    expiry: watch::Sender<Option<SystemTime>>,
}

impl Certificates {
    /// The files `tls.crt` and `tls.key` in a folder, such as a mounted Secret from cert-manager.
    ///
    /// They are read every 10 s, and may have 1 MiB each. While they are missing, damaged, expired
    /// or do not match, that is logged and counted, and the last good pair is served.
    pub fn from_folder(folder: impl Into<PathBuf>) -> Self {
        Self::new(Origin::Folder(folder.into()))
    }

    /// A chain and its key that never change.
    ///
    /// # Errors
    /// If either is not PEM, they do not match, or the certificate has expired.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let fixed = Self::new(Origin::Fixed);
        fixed.0.served.load(chain, key).map_err(Error::Certificate)?;
        Ok(fixed)
    }

    fn new(origin: Origin) -> Self {
        let declarations = match &origin {
            Origin::Secret(it) => {
                it.targets.iter().chain([&it.secret]).map(|it| it.declaration()).collect()
            }
            Origin::Fixed | Origin::Folder(_) => Vec::new(),
        };
        Self(Arc::new(Shared {
            served: Served::default(),
            declarations,
            origin: Mutex::new(origin),
        }))
    }

    /// What keeping them current does in the cluster, for generated roles.
    pub fn declarations(&self) -> &[Declaration] {
        &self.0.declarations
    }

    /// Whether there is a certificate that has not expired.
    pub fn is_usable(&self) -> bool {
        self.0.served.expiry.borrow().is_some_and(|expiry| expiry > SystemTime::now())
    }

    /// The certificate, for a listener of your own. It follows each renewal.
    pub fn certificate(&self) -> Certificate {
        self.0.served.certificate.clone()
    }

    /// Loads and renews the certificate, until it is dropped. A [`WebhookServer`](crate::WebhookServer)
    /// calls this itself. Of several calls one does the work, and another takes over when it ends.
    pub async fn keep_current(&self) -> Infallible {
        let served = &self.0.served;
        match &mut *self.0.origin.lock().await {
            Origin::Fixed => {
                // The recorder may have been installed since.
                served.expiry.borrow().inspect(|&at| metrics::certificate_expires(at));
                pending().await
            }
            Origin::Folder(folder) => files::follow(folder, served).await,
            Origin::Secret(keeper) => keeper.run(served).await,
        }
    }

    pub(crate) async fn loaded(&self) {
        _ = self.0.served.expiry.subscribe().wait_for(Option::is_some).await;
    }
}

impl Served {
    /// Serves this pair from now on, unless it is no good.
    fn load(&self, chain: &[u8], key: &[u8]) -> Result<(), BoxError> {
        let leaf = pki::Cert::all(chain).into_iter().next();
        let expiry = leaf.ok_or("the chain has no certificate in PEM")?.not_after;
        if expiry <= SystemTime::now() {
            return Err("the certificate has expired".into());
        }
        self.certificate.replace(chain, key)?;
        metrics::certificate_expires(expiry);
        if self.expiry.send_replace(Some(expiry)) != Some(expiry) {
            let days =
                expiry.duration_since(SystemTime::now()).unwrap_or_default().as_secs() / 86_400;
            tracing::info!(days_left = days, "serving a new certificate");
        }
        Ok(())
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificates").field("is_usable", &self.is_usable()).finish_non_exhaustive()
    }
}
