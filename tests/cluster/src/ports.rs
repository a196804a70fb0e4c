//! Loopback ports that stay ours while a server restarts.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ephemeral range of Linux (from 32768) and macOS, so no outgoing connection takes one.
const RANGE: Range<u16> = 12_000..30_000;

/// A free TCP port on loopback, reserved until dropped. Displays as `127.0.0.1:PORT`.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is a lock that every process sees, and that dies with us.
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        std::iter::repeat_with(|| fastrand::u16(RANGE))
            .take(1000)
            .find_map(Self::try_reserve)
            .with_context(|| format!("found no free loopback port in {RANGE:?}"))
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reservation = UdpSocket::bind(address).ok()?;
        TcpListener::bind(address).ok()?;
        Some(Self { address, _reservation: reservation })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_not_handed_out_again() {
        let port = Port::reserve().unwrap();
        assert!(Port::try_reserve(port.address().port()).is_none());
    }

    #[test]
    fn a_port_with_a_listener_is_not_handed_out() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(Port::try_reserve(listener.local_addr().unwrap().port()).is_none());
    }
}
