//! What the commands that write share: consent, progress, and opening gates on many nodes.

pub mod nodes;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::SignedDuration;

use super::output::{WARN, styled};
use crate::cluster::{self, Cluster, Loaded};
use crate::model::{Brief, Printable};
use crate::policy::Policy;
use crate::rules::Settings;
use crate::rules::state::State;

#[derive(clap::Args)]
pub struct Consent {
    /// Show what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Shows the plan and asks, unless `--yes` has answered. Anything but a yes is an error.
    pub fn ask(&self, plan: &str, question: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(
            io::stdin().is_terminal(),
            "there is no terminal to ask on; pass --yes to go ahead, or --dry-run to look first"
        );
        write!(anstream::stderr(), "{}\n\n{question} [y/N] ", plan.trim_end())?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer")?;
        let is_yes = ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes));
        ensure!(is_yes, "cancelled; nothing was changed");
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct PolicyName {
    /// The ConfigMap that holds the policy
    #[arg(long, env = "TAINTWARDEN_POLICY_CONFIGMAP", value_name = "NAME")]
    #[arg(default_value = cluster::POLICY_CONFIG_MAP)]
    pub policy_configmap: String,
}

impl PolicyName {
    /// What is in force, with a warning where that is not what the operator may think.
    pub async fn load(&self, cluster: &Cluster) -> anyhow::Result<Settings> {
        let loaded = cluster::snapshot::settings(cluster, &self.policy_configmap).await?;
        if loaded.fault.is_some() {
            warn("the policy is invalid; going by the last good one, if there was one");
        } else if loaded.policy_object.is_none() && loaded.stored.is_none() {
            let namespace = &cluster.namespace;
            warn(format_args!("no policy in the namespace {namespace}; going by the default"));
        }
        Ok(loaded.settings.clone().unwrap_or_else(|| without_policy(&loaded)))
    }
}

/// With no good policy, the state still tells which taints are ours.
fn without_policy(loaded: &Loaded) -> Settings {
    let nothing =
        Policy { gates: Vec::new(), critical_daemon_sets: Vec::new(), ..Policy::default() };
    let state = loaded.stored.as_ref().map(|stored| Arc::new(State::read(&stored.data).0));
    Settings { policy: Arc::new(nothing), state }
}

/// A line of progress. A closed standard error must not stop the work half way.
pub fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", Printable(line));
}

pub fn warn(line: impl Display) {
    let _ = writeln!(anstream::stderr(), "{} {}", styled(WARN, "warning:"), Printable(line));
}

/// A bar that shows only on a terminal, and leaves nothing behind.
pub fn progress(length: usize, message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("  [{bar:24}] {pos}/{len} {wide_msg}");
    ProgressBar::new(length as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear)
}

/// The command's outcome. A failure counts even if nobody read the report.
pub fn conclude(printed: anyhow::Result<()>, failure: Option<&str>) -> anyhow::Result<ExitCode> {
    match failure {
        Some(failure) => Err(anyhow::anyhow!("{failure}")),
        None => printed.map(|()| ExitCode::SUCCESS),
    }
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Reads a flag such as `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|it| it.try_into().ok());
    duration.ok_or("give a duration such as 30s or 5m")
}

pub fn brief(duration: Duration) -> Brief {
    Brief(duration.try_into().unwrap_or(SignedDuration::MAX))
}
