//! `taintwarden completions`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(taintwarden completions bash)")]
pub struct Args {
    /// The shell to complete for
    shell: Shell,
}

pub fn run(args: &Args, mut program: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator panics where it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    let name = program.get_name().to_owned();
    clap_complete::generate(args.shell, &mut program, name, &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
