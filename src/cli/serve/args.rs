//! The flags of `taintwarden serve`.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::{fmt, io};

use anyhow::Context;
use tokio::net::TcpListener;
use tracing::level_filters::LevelFilter;

use crate::cli::connection::Connection;
use crate::telemetry::logs;

#[derive(clap::Args)]
pub struct Args {
    /// Take the policy from this file, and reload it when it changes
    #[arg(
        long,
        env = "TAINTWARDEN_POLICY",
        value_name = "FILE",
        conflicts_with = "policy_configmap"
    )]
    pub policy: Option<PathBuf>,
    /// Take the policy from this ConfigMap, and reload it when it changes
    #[arg(long, env = "TAINTWARDEN_POLICY_CONFIGMAP", value_name = "NAME")]
    #[arg(default_value = "taintwarden-policy")]
    pub policy_configmap: String,
    /// Where to serve /mutate and /validate, over TLS
    #[arg(long, env = "TAINTWARDEN_WEBHOOK_ADDRESS", default_value = ":9443")]
    #[arg(value_name = "[HOST]:PORT")]
    pub webhook_address: Address,
    /// Where to serve /healthz, /readyz and /metrics, over plain HTTP
    #[arg(long, env = "TAINTWARDEN_BIND_ADDRESS", default_value = ":9797")]
    #[arg(value_name = "[HOST]:PORT")]
    pub bind_address: Address,
    /// Serve tls.crt and tls.key from this folder
    #[arg(long, env = "TAINTWARDEN_TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
    /// What to run. The webhook alone, with --policy and --tls-dir, needs no cluster
    #[arg(long, env = "TAINTWARDEN_COMPONENTS", value_delimiter = ',')]
    #[arg(default_value = "webhook,controller")]
    pub components: Vec<Component>,
    /// error, warn, info, debug or trace
    #[arg(long, env = "TAINTWARDEN_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: LevelFilter,
    /// How to write the log, which goes to standard error
    #[arg(long, env = "TAINTWARDEN_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: logs::Format,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Component {
    Webhook,
    Controller,
}

impl Args {
    pub fn runs(&self, component: Component) -> bool {
        self.components.contains(&component)
    }

    pub fn needs_cluster(&self) -> bool {
        self.runs(Component::Controller) || self.policy.is_none() || self.tls_dir.is_none()
    }
}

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
