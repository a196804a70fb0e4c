//! `taintwarden import`: one module a tool, each from its documents to a [`Draft`].

mod datadog;
mod draft;
mod nidhogg;
mod node_readiness;
pub mod nodetaint;
mod process;
mod selector;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::draft::Draft;
use super::{input, output};
use crate::model::{Printable, clip};

const COMMENT_WIDTH: usize = 76;

#[derive(clap::Args)]
#[command(after_help = "What could not be carried over is named in comments and on standard \
                        error. The exit code is 1 if a whole gate had to be left out.\n\n\
                        Example:\n  \
                        kubectl get nodereadinessrules -o yaml | taintwarden import node-readiness -")]
pub struct Args {
    /// The tool to come from
    tool: Tool,
    /// Its configuration, or the Deployment or ConfigMap that has it; - is standard input
    file: PathBuf,
    /// Write `mode: Audit`, to run beside the other tool first
    #[arg(long)]
    audit: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Tool {
    Nodetaint,
    Nidhogg,
    Datadog,
    NodeReadiness,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let documents: Vec<_> = input::documents(&args.file)?.into_iter().map(|it| it.value).collect();
    let read = match args.tool {
        Tool::Nodetaint => nodetaint::read,
        Tool::Nidhogg => nidhogg::read,
        Tool::Datadog => datadog::read,
        Tool::NodeReadiness => node_readiness::read,
    };
    let imported = read(&documents)
        .and_then(|draft| Draft { audit: draft.audit || args.audit, ..draft }.finish())
        .with_context(|| format!("cannot import {}", input::name(&args.file)))?;

    let mut text = format!("# Imported from {}.\n", args.tool);
    if !imported.notes.is_empty() {
        text.push_str("#\n# Not carried over:\n");
    }
    for note in &imported.notes {
        let note = Printable(note).to_string();
        let _ = writeln!(io::stderr(), "not carried over: {note}");
        text.push_str(&comment(&note));
    }
    output::verdict(output::print(&(text + &imported.text)).map_err(Into::into), imported.is_whole)
}

/// An item of a list in a YAML comment.
fn comment(note: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in note.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < COMMENT_WIDTH => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    format!("# - {}\n", lines.join("\n#   "))
}

/// Reads another tool's type. `what` names it in the error.
fn typed<T: DeserializeOwned>(value: &Value, what: &str) -> anyhow::Result<T> {
    T::deserialize(value)
        .map_err(|error| anyhow::anyhow!("{what} is malformed: {}", clip(&error.to_string(), 200)))
}

fn is_kind(object: &Value, kind: &str) -> bool {
    object.get("kind").is_some_and(|it| it == kind)
}
