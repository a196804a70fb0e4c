//! The benchmarks: the built binary, and any peer, against a real control plane.
//!
//! `rows` holds the measurements, `rig` what they are made with, and `report` how they are shown.
//! `docs/performance.md` has the method.

mod options;
mod report;
mod rig;
mod rows;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::options::Options;
use crate::report::Report;
use crate::rig::Contender;

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    if !options.bench {
        eprintln!("This is a benchmark; run it with `cargo bench --bench cluster`.");
        return Ok(());
    }
    let contenders = Contender::all(options.peers.as_deref())?;
    let mut report = Report::new(&options).await?;
    let failed = rows::run(&options, &contenders, &mut report).await;
    println!("{report}");
    if let Some(path) = &options.chart {
        std::fs::write(path, report.chart())
            .with_context(|| format!("cannot write --chart {}", path.display()))?;
    }
    ensure!(failed.is_empty(), "not measured, for the reasons above: {}", failed.join(", "));
    Ok(())
}
