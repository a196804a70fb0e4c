//! The webhook alone, with a policy file and no cluster.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use hyper::body::Bytes;
use test_cluster::{Port, Process, Sandbox, eventually_ok};

use super::binary;
use super::https::{self, Protocol};

/// The files and ports of a server, which may be spoilt before it is started.
pub struct Standalone {
    pub sandbox: Sandbox,
    pub webhook: Port,
    pub health: Port,
}

impl Standalone {
    pub fn new(policy: &str) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        sandbox.write("policy.yaml", policy)?;
        let certs =
            sandbox.command(binary()).arg("certs").arg(sandbox.path().join("tls")).output()?;
        ensure!(certs.status.success(), "{}", String::from_utf8_lossy(&certs.stderr));
        Ok(Self { sandbox, webhook: Port::reserve()?, health: Port::reserve()? })
    }

    pub fn tls_dir(&self) -> PathBuf {
        self.sandbox.path().join("tls")
    }

    pub fn command(&self) -> Command {
        let mut command = self.sandbox.command(binary());
        command.args(["serve", "--components", "webhook", "--tls-dir"]).arg(self.tls_dir());
        command.arg("--policy").arg(self.sandbox.path().join("policy.yaml"));
        command.env("TAINTWARDEN_WEBHOOK_ADDRESS", self.webhook.to_string());
        command.env("TAINTWARDEN_BIND_ADDRESS", self.health.to_string());
        command
    }

    /// Runs the server until the result is dropped.
    pub async fn start(&self) -> Result<Process> {
        let process = self.sandbox.spawn("taintwarden", &mut self.command())?;
        eventually_ok("the webhook to answer", || async {
            process.ensure_running()?;
            self.post(Protocol::Http1, "/mutate", "").await
        })
        .await?;
        Ok(process)
    }

    pub async fn post(
        &self,
        protocol: Protocol,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<(u16, String)> {
        https::post(self.webhook.address(), &self.tls_dir(), protocol, path, body).await
    }
}
