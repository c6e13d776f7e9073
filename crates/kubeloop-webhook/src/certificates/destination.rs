//! Tells whether a `clientConfig` leads to this installation. Two that convert one kind share its CRD.

use std::{collections::BTreeSet, net::IpAddr};

use http::Uri;
use serde_json::Value;

/// The Services and URLs that lead to this installation's server.
pub(super) struct Destinations {
    own: Option<Destination>,
    /// All that the certificate is for.
    hosts: BTreeSet<String>,
}

struct Destination {
    host: String,
    /// That of a URL, since local runs differ in nothing else.
    port: Option<u16>,
}

impl Destinations {
    /// `own` is a `clientConfig` as this installation prints it.
    pub(super) fn new(own: &Value, hosts: BTreeSet<String>) -> Self {
        Self { own: Destination::of(own), hosts }
    }

    pub(super) fn contains(&self, config: &Value) -> bool {
        Destination::of(config).is_some_and(|found| match &self.own {
            Some(own) if own.host == found.host => {
                own.port.zip(found.port).is_none_or(|(own, found)| own == found)
            }
            _ => self.hosts.contains(&found.host),
        })
    }
}

impl Destination {
    fn of(config: &Value) -> Option<Self> {
        let Some(url) = config["url"].as_str() else {
            let part = |name| config["service"][name].as_str();
            let host = format!("{}.{}.svc", part("name")?, part("namespace")?);
            return Some(Self { host, port: None });
        };
        let url = url.parse::<Uri>().ok()?;
        let host = url.host()?.trim_matches(['[', ']']).to_lowercase();
        let host = host.parse::<IpAddr>().map_or(host, |address| address.to_string());
        Some(Self { host, port: Some(url.port_u16().unwrap_or(443)) })
    }
}
