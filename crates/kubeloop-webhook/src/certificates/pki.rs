//! Reads and issues certificates.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use x509_parser::{
    certificate::X509Certificate, extensions::GeneralName, pem::Pem, time::ASN1Time,
};

/// A certificate is valid from this long before it is made, for clocks that are behind.
const BACKDATING: Duration = Duration::from_secs(3600);

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Cert {
    der: Vec<u8>,
    not_before: SystemTime,
    pub(super) not_after: SystemTime,
}

/// A CA that can sign.
pub(super) struct Authority {
    pub(super) cert: Cert,
    issuer: Issuer<'static, KeyPair>,
}

impl Cert {
    /// The certificates that can be read, up to any damage.
    pub(super) fn all(pem: &[u8]) -> Vec<Self> {
        Pem::iter_from_buffer(pem)
            .map_while(Result::ok)
            .filter_map(|it| Self::new(it.contents))
            .collect()
    }

    fn new(der: Vec<u8>) -> Option<Self> {
        let time =
            |it: ASN1Time| UNIX_EPOCH + Duration::from_secs(it.timestamp().try_into().unwrap_or(0));
        let validity = x509_parser::parse_x509_certificate(&der).ok()?.1.validity().clone();
        Some(Self {
            not_before: time(validity.not_before),
            not_after: time(validity.not_after),
            der,
        })
    }

    fn parsed(&self) -> X509Certificate<'_> {
        x509_parser::parse_x509_certificate(&self.der).expect("it was parsed before").1
    }

    pub(super) fn pem(&self) -> String {
        // 48 bytes make a line of 64 characters.
        let lines =
            String::from_iter(self.der.chunks(48).map(|it| BASE64_STANDARD.encode(it) + "\n"));
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    }

    /// When a third of its life is left.
    pub(super) fn renewal(&self) -> SystemTime {
        let life = self.not_after.duration_since(self.not_before + BACKDATING).unwrap_or_default();
        self.not_after - life / 3
    }

    pub(super) fn is_signed_by(&self, ca: &Self) -> bool {
        self.parsed().verify_signature(Some(ca.parsed().public_key())).is_ok()
    }

    pub(super) fn hosts(&self) -> BTreeSet<String> {
        let parsed = self.parsed();
        let names = parsed.subject_alternative_name().ok().flatten();
        let host = |name: &GeneralName| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()).filter(|it| it.is_ascii()),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|it| it.to_string())
            }
            _ => None,
        };
        names.iter().flat_map(|it| &it.value.general_names).filter_map(host).collect()
    }
}

impl Authority {
    pub(super) fn generate(now: SystemTime, life: Duration) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        // Two CAs in one bundle are told apart by their names.
        let tag = String::from_iter(
            key.public_key_raw().iter().skip(1).take(8).map(|it| format!("{it:02x}")),
        );
        let mut params = params(&format!("kubeloop CA {tag}"), [], now, life)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let cert = issued(&params.self_signed(&key)?)?;
        Ok(Self { cert, issuer: Issuer::new(params, key) })
    }

    /// The CA of the bundle that has this key.
    pub(super) fn find(bundle: &[Cert], key: &[u8]) -> Option<Self> {
        let key = KeyPair::from_pem(str::from_utf8(key).ok()?).ok()?;
        let cert = bundle.iter().find(|cert| {
            let cert = cert.parsed();
            cert.is_ca() && *cert.public_key().subject_public_key.data == *key.public_key_raw()
        })?;
        Some(Self { issuer: Issuer::from_ca_cert_pem(&cert.pem(), key).ok()?, cert: cert.clone() })
    }

    pub(super) fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// A server's certificate, and its key in PEM.
    pub(super) fn issue(
        &self,
        hosts: BTreeSet<String>,
        now: SystemTime,
        life: Duration,
    ) -> Result<(Cert, String), rcgen::Error> {
        let (key, mut params) =
            (KeyPair::generate()?, params("kubeloop server", hosts, now, life)?);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok((issued(&params.signed_by(&key, &self.issuer)?)?, key.serialize_pem()))
    }
}

fn params(
    name: &str,
    hosts: impl IntoIterator<Item = String>,
    now: SystemTime,
    life: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(Vec::from_iter(hosts))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((now - BACKDATING).into(), (now + life).into());
    Ok(params)
}

fn issued(certificate: &rcgen::Certificate) -> Result<Cert, rcgen::Error> {
    Cert::new(certificate.der().to_vec()).ok_or(rcgen::Error::CouldNotParseCertificate)
}
