//! What the Secret holds, and what it should hold next. It does no I/O.
//!
//! A new CA comes in three writes, so that every leaf that any replica serves is always trusted:
//! the bundle gains the new CA, then the leaf is replaced, then the bundle loses the old CA. The
//! phase follows from the certificates themselves, so any replica can go on from any write.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kubeloop_serve::Certificate;
use serde_json::{Value, json};

use super::pki::{Authority, Cert};

const ANNOTATION: &str = "kubeloop/certificates";
const FORMAT: u64 = 1;

/// The Secret's four entries, in PEM. Any may be empty or damaged.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Keys {
    /// Every CA that is to be trusted.
    pub(super) bundle: Vec<u8>,
    /// That of the newest CA.
    pub(super) ca_key: Vec<u8>,
    pub(super) chain: Vec<u8>,
    pub(super) key: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Steady,
    /// The bundle has a new CA, and the leaf is still from an old one.
    Publishing,
    /// The leaf is from the new CA, and the bundle still has an old one.
    Retiring,
}

pub(super) struct Policy {
    pub(super) hosts: BTreeSet<String>,
    pub(super) ca_life: Duration,
    pub(super) leaf_life: Duration,
}

/// The parts of [`Keys`] that are good at some time.
struct Usable {
    bundle: Vec<Cert>,
    authority: Option<Authority>,
    leaf: Option<Cert>,
}

impl Keys {
    pub(super) fn of(secret: &Value) -> Self {
        let entry = |name: &str| {
            let text = secret["data"][name].as_str().unwrap_or_default();
            BASE64_STANDARD.decode(text).unwrap_or_default()
        };
        let (bundle, ca_key) = (entry("ca.crt"), entry("ca.key"));
        Self { bundle, ca_key, chain: entry("tls.crt"), key: entry("tls.key") }
    }

    /// The part of a Secret that holds them. The phase is there for people to read.
    pub(super) fn to_secret(&self, now: SystemTime) -> Value {
        let phase = match self.phase(now) {
            Phase::Steady => "steady",
            Phase::Publishing => "publishing",
            Phase::Retiring => "retiring",
        };
        let note = format!(r#"{{"v":{FORMAT},"phase":"{phase}"}}"#);
        let text = |bytes| BASE64_STANDARD.encode(bytes);
        json!({
            "metadata": { "annotations": { ANNOTATION: note } },
            "data": {
                "ca.crt": text(&self.bundle),
                "ca.key": text(&self.ca_key),
                "tls.crt": text(&self.chain),
                "tls.key": text(&self.key),
            },
        })
    }

    pub(super) fn phase(&self, now: SystemTime) -> Phase {
        match self.usable(now) {
            Usable { authority: Some(ca), leaf: Some(leaf), .. }
                if !leaf.is_signed_by(&ca.cert) =>
            {
                Phase::Publishing
            }
            _ if Cert::all(&self.bundle).len() > 1 => Phase::Retiring,
            _ => Phase::Steady,
        }
    }

    /// Whether its bundle trusts the leaf of `other`.
    pub(super) fn trusts(&self, other: &Self, now: SystemTime) -> bool {
        Self { bundle: self.bundle.clone(), ..other.clone() }.usable(now).leaf.is_some()
    }

    /// When the leaf or the CA is next to be renewed.
    pub(super) fn renewal(&self, now: SystemTime) -> Option<SystemTime> {
        let Usable { authority, leaf, .. } = self.usable(now);
        let certs = authority.map(|it| it.cert).into_iter().chain(leaf);
        certs.map(|cert| cert.renewal()).filter(|&at| at > now).min()
    }

    /// What to write, if anything. `served` is what this replica last had from the Secret, or else
    /// just the bundle that it found injected. `has_waited` says that the present phase has lasted long enough.
    pub(super) fn next(
        &self,
        served: &Self,
        policy: &Policy,
        now: SystemTime,
        has_waited: bool,
    ) -> Result<Option<Self>, rcgen::Error> {
        let Usable { mut bundle, authority, mut leaf } = self.usable(now);
        let mut next = self.clone();
        // The replicas still serve what was lost, so it is replaced as carefully as any other.
        if leaf.is_none()
            && let Usable { bundle: mut earlier, leaf: Some(last), .. } = served.usable(now)
            && authority.as_ref().is_none_or(|it| !last.is_signed_by(&it.cert))
        {
            earlier.retain(|cert| !bundle.contains(cert));
            bundle.splice(..0, earlier);
            (leaf, next.chain, next.key) = (Some(last), served.chain.clone(), served.key.clone());
        }

        let (authority, is_new) = match authority.filter(|it| now < it.cert.renewal()) {
            Some(authority) => (authority, false),
            None => (Authority::generate(now, policy.ca_life)?, true),
        };
        if is_new {
            if leaf.is_none() {
                let mut earlier = served.usable(now).bundle;
                earlier.retain(|cert| !bundle.contains(cert));
                bundle.splice(..0, earlier);
            }
            // Bounded, even if the Secret is deleted again and again.
            let recent = bundle.split_off(bundle.len().saturating_sub(2));
            bundle.retain(|ca| leaf.as_ref().is_some_and(|leaf| leaf.is_signed_by(ca)));
            bundle.extend(recent.into_iter().chain([authority.cert.clone()]));
            next.ca_key = authority.key_pem().into();
        }

        let has_waited = has_waited && !is_new;
        let needs_leaf = match &leaf {
            None => true,
            Some(leaf) if !leaf.is_signed_by(&authority.cert) => has_waited,
            Some(leaf) => {
                if has_waited {
                    bundle = vec![authority.cert.clone()];
                }
                now >= leaf.renewal() || !policy.hosts.is_subset(&leaf.hosts())
            }
        };
        if needs_leaf {
            // With the old hosts too, or replicas with different settings would undo each other.
            let hosts = &leaf.map(|it| it.hosts()).unwrap_or_default() | &policy.hosts;
            let (cert, key) = authority.issue(hosts, now, policy.leaf_life)?;
            (next.chain, next.key) = (cert.pem().into(), key.into());
        }
        next.bundle = String::from_iter(bundle.iter().map(Cert::pem)).into();
        Ok(Some(next).filter(|next| next != self))
    }

    fn usable(&self, now: SystemTime) -> Usable {
        let mut bundle = Cert::all(&self.bundle);
        bundle.retain(|ca| now < ca.not_after);
        let leaf = Cert::all(&self.chain).into_iter().next().filter(|leaf| {
            now < leaf.not_after
                && bundle.iter().any(|ca| leaf.is_signed_by(ca))
                && Certificate::from_pem(&self.chain, &self.key).is_ok()
        });
        Usable { authority: Authority::find(&bundle, &self.ca_key), leaf, bundle }
    }
}

/// Why the Secret must not be written, if it is someone else's.
pub(super) fn foreign(secret: &Value) -> Option<&'static str> {
    let annotations = &secret["metadata"]["annotations"];
    let note = annotations[ANNOTATION].as_str().and_then(|it| it.parse::<Value>().ok());
    if note.is_some_and(|note| note["v"].as_u64() > Some(FORMAT)) {
        Some("a later release of kubeloop wrote it")
    } else if annotations["cert-manager.io/certificate-name"].is_string() {
        Some("cert-manager writes it; mount it, and use `Certificates::from_folder`")
    } else {
        None
    }
}
