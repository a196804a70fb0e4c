//! The value of a flag that says where to listen.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::{fmt, io};

use anyhow::Context;
use tokio::net::TcpListener;

/// An address to listen on. Without a host it is every address, IPv4 and IPv6.
#[derive(Clone)]
pub struct Address {
    host: String,
    port: u16,
}

impl std::str::FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = text.rsplit_once(':').ok_or("write HOST:PORT or :PORT")?;
        let port = port.parse().map_err(|_| "the port must be a number up to 65535")?;
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Address {
    /// `flag` is the one that gave the address.
    pub async fn listen(&self, flag: &str) -> anyhow::Result<TcpListener> {
        let listener =
            self.bind().await.with_context(|| format!("cannot listen on {flag} {self}"))?;
        tracing::info!(flag, address = %listener.local_addr()?, "listening");
        Ok(listener)
    }

    async fn bind(&self) -> io::Result<TcpListener> {
        if !self.host.is_empty() {
            return TcpListener::bind(self.to_string()).await;
        }
        match TcpListener::bind((Ipv6Addr::UNSPECIFIED, self.port)).await {
            // The machine has no IPv6.
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, self.port)).await
            }
            result => result,
        }
    }
}
