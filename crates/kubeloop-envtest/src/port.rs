use std::{
    io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
};

use crate::error::{Context, Result};

/// A loopback TCP port that stays ours while its server is down.
///
/// It lies below the range from which the kernel picks ports, so nobody is given it by chance, and
/// holding the UDP port of the same number keeps other test processes from choosing it.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    /// Finds a free one, as for an address to give to your operator.
    pub fn reserve() -> Result<Self> {
        let attempt = || -> io::Result<Self> {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(15_000..30_000)));
            let claim = UdpSocket::bind(address)?;
            // Bound but not listening: a process forked just now briefly inherits the socket, and a
            // listener would be in the server's way.
            let probe = tokio::net::TcpSocket::new_v4()?;
            probe.set_reuseaddr(true)?;
            probe.bind(address)?;
            Ok(Self { address, _claim: claim })
        };
        (0..100).find_map(|_| attempt().ok()).map_or_else(attempt, Ok).step("find a free port")
    }

    /// The address, which nothing listens on yet.
    pub fn addr(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.address)
    }
}
