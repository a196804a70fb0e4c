//! The command line: one file a command.

mod check;
mod input;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Keeps workloads off a new Kubernetes node until the daemons it needs are ready
#[derive(Parser)]
#[command(name = "taintwarden", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Validate a policy, or a ConfigMap that holds one
    Check(check::Args),
}

/// Runs the program with this process's arguments.
///
/// The exit code is 0 when all is fine, 1 for findings, a denial or a failure, and 2 for wrong
/// usage.
#[must_use]
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Check(args) => check::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
