//! The findings, as data and as text.

use serde::Serialize;

use crate::cli::intervention::count;
use crate::cli::output::{BAD, FAINT, GOOD, STRONG, WARN, styled};
use crate::model::Printable;
use crate::rules::checkup::{Facts, Finding, Severity};

/// Prose is wrapped to fit the narrowest terminal. What is to be pasted is never wrapped.
const WIDTH: usize = 79;

#[derive(Serialize)]
pub struct Report {
    /// There is no error and no warning.
    pub healthy: bool,
    installed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<String>,
    findings: Vec<Finding>,
    #[serde(skip)]
    heading: String,
}

impl Report {
    pub fn new(facts: &Facts, findings: Vec<Finding>) -> Self {
        let (installed, namespace) = (facts.installation.is_some(), &facts.shell.namespace);
        let examined = match (facts.shell.policy_file.as_deref(), installed) {
            (Some(file), true) => {
                format!("Examined {file} against the installation in {namespace}")
            }
            (Some(file), false) => format!("Found no installation in {namespace}. Examined {file}"),
            (None, true) => format!("Examined the installation in {namespace}"),
            (None, false) => {
                format!("Found no installation in {namespace}. Examined the default policy")
            }
        };
        let policy = facts.settings.as_ref().map_or_else(String::new, |settings| {
            format!(" (mode {}, {})", settings.mode(), count(settings.policy.gates.len(), "gate"))
        });
        Self {
            healthy: findings.iter().all(|finding| finding.severity == Severity::Info),
            installed,
            mode: facts.settings.as_ref().map(|settings| settings.mode().to_string()),
            findings,
            heading: format!("{}{policy}.", Printable(examined)),
        }
    }

    pub fn text(&self) -> String {
        let findings = self.findings.iter().map(paragraph);
        let parts = [wrap("", &self.heading)].into_iter().chain(findings).chain([self.tally()]);
        parts.collect::<Vec<_>>().join("\n\n")
    }

    fn tally(&self) -> String {
        let nouns =
            [(Severity::Error, "error"), (Severity::Warning, "warning"), (Severity::Info, "note")];
        let counts = nouns.into_iter().filter_map(|(severity, noun)| {
            let number = self.findings.iter().filter(|it| it.severity == severity).count();
            (number > 0).then(|| count(number, noun))
        });
        match counts.collect::<Vec<_>>().join(", ") {
            counts if counts.is_empty() => styled(GOOD, "No findings."),
            counts => styled(STRONG, format_args!("{counts}.")),
        }
    }
}

fn paragraph(Finding { id, severity, subject, message, details, fix }: &Finding) -> String {
    let style = match severity {
        Severity::Error => BAD.bold(),
        Severity::Warning => WARN.bold(),
        Severity::Info => STRONG,
    };
    let fits = format!("{severity}[{id}]: {subject}").chars().count() <= WIDTH;
    let gap = if fits { " " } else { "\n  " };
    let label = styled(style, format_args!("{severity}[{id}]:"));
    let mut lines = vec![format!("{label}{gap}{}", styled(STRONG, subject)), wrap("  ", message)];
    lines.extend(details.iter().map(|line| wrap("    ", line)));
    lines.push(wrap("  ", &format!("Fix: {}", fix.advice)).replacen(
        "Fix:",
        &styled(GOOD, "Fix:"),
        1,
    ));
    lines.extend(fix.policy.iter().map(|line| format!("    {line}")));
    if !fix.policy.is_empty() && !fix.commands.is_empty() {
        lines.push(format!("  {}", styled(FAINT, "Run:")));
    }
    lines.extend(fix.commands.iter().map(|command| format!("    {command}")));
    lines.join("\n")
}

/// A word that is longer than a line, such as a taint's key, stays whole.
fn wrap(indent: &str, text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < WIDTH => {
                line.extend([" ", word]);
            }
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n")
}
