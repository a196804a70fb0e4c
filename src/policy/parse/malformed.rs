//! What to say of a text that is not YAML.

use serde_saphyr::granit_parser::{ErrorKind, Marker, ScanError};

use super::fault::{Fault, Position, quoted};
use crate::model::{Printable, clip};

pub const MAX_DEPTH: usize = 64;

impl From<Marker> for Position {
    fn from(marker: Marker) -> Self {
        Self { line: marker.line(), column: marker.col() + 1 }
    }
}

pub fn too_deep(at: Position) -> Fault {
    Fault::at(at, format!("nested over {MAX_DEPTH} levels deep; check brackets and indentation"))
}

/// The parser's complaint, with the likely cause and its fix.
pub fn explain(error: &ScanError, text: &str) -> Fault {
    let at = Position::from(*error.marker());
    let line = text.lines().nth(at.line.saturating_sub(1)).unwrap_or_default();
    let fix = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep(at),
        ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName => {
            "define the &anchor above its *alias, or quote a text that starts with * or &"
        }
        ErrorKind::UnclosedQuotedScalar => "close the quote",
        ErrorKind::UnclosedFlowCollection { .. }
        | ErrorKind::MismatchedFlowCollectionEnd { .. }
        | ErrorKind::ExpectedFlowMappingSeparator
        | ErrorKind::ExpectedFlowSequenceSeparator => {
            "check brackets and commas, and quote a text that has any of [ ] { } , in it"
        }
        _ if line.trim_start().starts_with("```") => "remove the Markdown fence",
        _ if text.lines().take(at.line).any(|line| line.trim_start().starts_with("//")) => {
            "remove the // comments, which neither YAML nor JSON has"
        }
        _ => match false_space_near(text, at.line) {
            Some(fault) => return fault,
            None => "check the indentation, and that a space follows each \":\" and \"-\"",
        },
    };
    Fault::at(at, format!("not valid YAML: {}; {fix}", Printable(clip(&error.info(), 200))))
}

/// A tab, or a space from a web page, looks like a space and is none. The parser may stumble a
/// line before it or a line after it.
fn false_space_near(text: &str, stumbled: usize) -> Option<Fault> {
    let lines = text.lines().zip(1..).filter_map(|(line, number)| {
        let code = line.split('#').next()?.trim_end();
        (!code.is_empty()).then_some((code, number))
    });
    let before = lines.clone().take_while(|&(_, number)| number < stumbled).last();
    let from = lines.skip_while(|&(_, number)| number < stumbled).take(2);
    before.into_iter().chain(from).find_map(|(code, line)| {
        let (blank, column) = code.chars().zip(1..).find(|&(it, _)| is_false_space(it))?;
        Some(Fault::at(Position { line, column }, false_space(blank)))
    })
}

pub fn is_false_space(character: char) -> bool {
    character.is_whitespace() && !matches!(character, ' ' | '\r' | '\n')
}

pub fn false_space(blank: char) -> String {
    let name = match blank {
        '\t' => "a tab".into(),
        '\u{a0}' => "a no-break space".into(),
        _ => quoted(&blank.to_string()),
    };
    format!("{name} is no space to YAML; replace it with plain spaces")
}
