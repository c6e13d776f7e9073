use std::{error::Error as StdError, fmt, sync::Arc};

use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{Accept, TlsAcceptor};

/// A server's certificate chain and private key. Clones share them.
#[derive(Clone)]
pub struct Certificate(Arc<RwLock<TlsAcceptor>>);

/// A certificate or a key that cannot be served.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct InvalidCertificate {
    problem: &'static str,
    /// Absent for a fault in PEM, whose errors quote the text.
    source: Option<Box<dyn StdError + Send + Sync>>,
}

impl Certificate {
    /// Reads the chain, with the server's own certificate first, and its key.
    ///
    /// # Errors
    /// If either is not PEM, or the key is not the certificate's.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, InvalidCertificate> {
        Ok(Self(Arc::new(RwLock::new(acceptor(chain, key)?))))
    }

    /// Serves another chain and key to the connections that are accepted from now on.
    ///
    /// # Errors
    /// As for [`from_pem`](Self::from_pem). The old ones are then still served.
    pub fn replace(&self, chain: &[u8], key: &[u8]) -> Result<(), InvalidCertificate> {
        *self.0.write() = acceptor(chain, key)?;
        Ok(())
    }

    pub(crate) fn accept(&self, stream: TcpStream) -> Accept<TcpStream> {
        self.0.read().accept(stream)
    }
}

#[allow(deprecated, reason = "ring has no post-quantum algorithms, but it is kube's default too")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn acceptor(chain: &[u8], key: &[u8]) -> Result<TlsAcceptor, InvalidCertificate> {
    let not_pem = |problem| InvalidCertificate { problem, source: None };
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or(not_pem("the chain is not one or more certificates in PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(key);
    let key = key.map_err(|_| not_pem("the key is not an unencrypted private key in PEM"))?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| InvalidCertificate {
            problem: "the certificate cannot be served with this key",
            source: Some(error.into()),
        })?;
    Ok(Arc::new(config).into())
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate").finish_non_exhaustive()
    }
}
