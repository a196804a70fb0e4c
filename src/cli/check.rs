//! `taintwarden check`.

use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The policy
    file: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    crate::policy::parse(&std::fs::read_to_string(&args.file)?)?;
    Ok(ExitCode::SUCCESS)
}
