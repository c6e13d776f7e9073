use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};

use crate::error::{Context, Result};

/// The certificate authority that servers and users of one control plane trust.
pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    saved: Saved,
}

/// What another process needs to be the same authority.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Saved {
    pem: String,
    der: Vec<u8>,
    key: String,
}

/// A certificate and its key, as PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Authority {
    pub(crate) fn new() -> Result<Self> {
        let key = KeyPair::generate().step("generate a key")?;
        let own = Self::params().self_signed(&key).step("create a certificate authority")?;
        Self::restore(Saved { pem: own.pem(), der: own.der().to_vec(), key: key.serialize_pem() })
    }

    pub(crate) fn restore(saved: Saved) -> Result<Self> {
        let key = KeyPair::from_pem(&saved.key).step("read the certificate authority's key")?;
        Ok(Self { issuer: Issuer::new(Self::params(), key), saved })
    }

    pub(crate) fn saved(&self) -> Saved {
        self.saved.clone()
    }

    fn params() -> CertificateParams {
        let mut params = named("envtest authority", CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        params
    }

    pub(crate) fn pem(&self) -> String {
        self.saved.pem.clone()
    }

    pub(crate) fn der(&self) -> Vec<u8> {
        self.saved.der.clone()
    }

    pub(crate) fn server(&self) -> Result<Identity> {
        let hosts = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()]);
        let params = named("envtest server", hosts.step("name the server")?);
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub(crate) fn user(&self, name: &str) -> Result<Identity> {
        self.issue(named(name, CertificateParams::default()), ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<Identity> {
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().step("generate a key")?;
        let certificate = params.signed_by(&key, &self.issuer).step("sign a certificate")?;
        Ok(Identity { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

/// A private and a public key, as PEM, for service account tokens.
pub(crate) fn signing_keys() -> Result<(String, String)> {
    let key = KeyPair::generate().step("generate a key")?;
    Ok((key.serialize_pem(), key.public_key_pem()))
}

fn named(name: &str, mut params: CertificateParams) -> CertificateParams {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
