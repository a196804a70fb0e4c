//! `taintwarden explain`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: &Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("explain is not built yet")
}
