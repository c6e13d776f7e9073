use std::{error::Error as StdError, fmt, sync::Arc};

use parking_lot::RwLock;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

/// A server's certificate chain and private key. Clones share them. The default has none yet, and
/// fails every handshake.
#[derive(Clone, Default)]
pub struct Certificate(Arc<Current>);

#[derive(Default)]
struct Current(RwLock<Option<Arc<CertifiedKey>>>);

/// The authorities whose clients a listener accepts.
#[derive(Clone, Debug)]
pub struct ClientCa(Arc<dyn ClientCertVerifier>);

/// A certificate or a key that cannot be used.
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
        let certificate = Self::default();
        certificate.replace(chain, key).map(|()| certificate)
    }

    /// Serves another chain and key to the connections that are accepted from now on.
    ///
    /// # Errors
    /// As for [`from_pem`](Self::from_pem). The old ones are then still served.
    pub fn replace(&self, chain: &[u8], key: &[u8]) -> Result<(), InvalidCertificate> {
        let chain = certificates(chain, "the chain is not one or more certificates in PEM")?;
        let key = PrivateKeyDer::from_pem_slice(key);
        let key = key.map_err(|_| not_pem("the key is not an unencrypted private key in PEM"))?;
        let pair = CertifiedKey::from_der(chain, key, &provider());
        let pair = pair.map_err(because("the certificate cannot be served with this key"))?;
        *self.0.0.write() = Some(Arc::new(pair));
        Ok(())
    }

    pub(crate) fn acceptor(self, clients: Option<ClientCa>) -> TlsAcceptor {
        let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |it| it.0);
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has cipher suites for the default versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(self.0);
        Arc::new(config).into()
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

impl ClientCa {
    /// Reads one or more CA certificates.
    ///
    /// # Errors
    /// If they are not certificates in PEM.
    pub fn from_pem(bundle: &[u8]) -> Result<Self, InvalidCertificate> {
        const PROBLEM: &str = "the client CA is not one or more certificates in PEM";
        let mut roots = RootCertStore::empty();
        for root in certificates(bundle, PROBLEM)? {
            roots.add(root).map_err(because(PROBLEM))?;
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        verifier.build().map(Self).map_err(because(PROBLEM))
    }
}

#[allow(deprecated, reason = "ring has no post-quantum algorithms, but it is kube's default too")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(
    pem: &[u8],
    problem: &'static str,
) -> Result<Vec<CertificateDer<'static>>, InvalidCertificate> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or(not_pem(problem))
}

fn not_pem(problem: &'static str) -> InvalidCertificate {
    InvalidCertificate { problem, source: None }
}

fn because<E: StdError + Send + Sync + 'static>(
    problem: &'static str,
) -> impl Fn(E) -> InvalidCertificate {
    move |error| InvalidCertificate { problem, source: Some(error.into()) }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Current {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate").finish_non_exhaustive()
    }
}
