//! A policy on its way to text. It gets there only through the parser, so it is valid.

use anyhow::{anyhow, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::clip;
use crate::policy::{self, MAX_GATES, Mode, Policy};

/// Leaves room in a gate's name for a number that tells it from another.
const NAME_STEM: usize = 36;

#[derive(Default)]
pub struct Draft {
    pub audit: bool,
    pub gates: Vec<Gate>,
    /// Why each of the other tool's rules that has no gate here has none.
    pub left_out: Vec<String>,
    /// What else could not be carried over.
    pub notes: Vec<String>,
}

/// A gate as the policy writes it.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    pub name: String,
    pub taint: String,
    pub inject: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<Value>,
    pub wait_for: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settle: Option<String>,
    pub timeouts: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_timeout: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rearm: Option<&'static str>,
}

pub struct Imported {
    pub text: String,
    pub notes: Vec<String>,
    /// No gate had to be left out.
    pub is_whole: bool,
}

impl Gate {
    /// A gate that only removes its taint, and never times out.
    pub fn new(name: &str, taint: String, wait_for: Value) -> Self {
        let name = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let stem: String = name.trim_start_matches('-').chars().take(NAME_STEM).collect();
        let stem = Some(stem.trim_end_matches('-')).filter(|stem| !stem.is_empty());
        Self {
            name: stem.unwrap_or("gate").to_owned(),
            taint,
            inject: false,
            node_selector: None,
            wait_for,
            settle: None,
            timeouts: json!({"scheduling": "never", "readiness": "never"}),
            on_timeout: None,
            rearm: None,
        }
    }
}

impl Draft {
    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Names the fields of the other tool's that nothing here has read.
    pub fn note_unknown<'a>(&mut self, place: &str, fields: impl Iterator<Item = &'a String>) {
        let note =
            |field: &String| format!("{place}: the field {:?} is not known", clip(field, 80));
        self.notes.extend(fields.map(note));
    }

    /// Leaves out each gate that a policy cannot have, and says why.
    pub fn finish(self) -> anyhow::Result<Imported> {
        let Self { audit, gates: drafts, left_out: skipped, notes } = self;
        ensure!(drafts.len() <= MAX_GATES, "it needs more than the {MAX_GATES} gates of a policy");
        let mode = if audit { Mode::Audit } else { Mode::Enforce };
        let (mut gates, mut left_out) = (Vec::<Gate>::new(), Vec::new());
        for gate in drafts {
            let numbered = (2..=MAX_GATES).map(|number| format!("{}-{number}", gate.name));
            let mut names = std::iter::once(gate.name.clone()).chain(numbered);
            let name = names.find(|name| gates.iter().all(|other| other.name != *name));
            let name = name.unwrap_or_default();
            gates.push(Gate { name: name.clone(), ..gate });
            if let Err(why) = write(mode, &gates) {
                left_out.push(format!("the gate {name} is left out: {why}"));
                gates.pop();
            }
        }
        if let Some(only) = left_out.first().filter(|_| gates.is_empty()) {
            bail!("{only}");
        }
        left_out.extend(skipped);
        let (text, _) = write(mode, &gates)?;
        Ok(Imported { text, is_whole: left_out.is_empty(), notes: [left_out, notes].concat() })
    }
}

/// The text of a policy with these gates, and what it parses to.
pub fn write(mode: Mode, gates: &[Gate]) -> anyhow::Result<(String, Policy)> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Written<'a> {
        api_version: &'a str,
        kind: &'a str,
        mode: String,
        gates: &'a [Gate],
    }
    let mode = mode.to_string();
    let written = Written { api_version: "taintwarden.io/v1", kind: "Policy", mode, gates };
    let text = serde_saphyr::to_string(&written)?;
    let policy = policy::parse(&text).map_err(|faults| {
        anyhow!("{}", faults.iter().map(policy::Fault::message).collect::<Vec<_>>().join("; "))
    })?;
    Ok((text, policy))
}
