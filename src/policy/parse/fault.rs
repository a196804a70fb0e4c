//! What is wrong with a policy, and where.

use std::cell::RefCell;
use std::fmt;

use serde::Serialize;

use crate::model::clip;

/// More than this many faults are not shown.
const SHOWN: usize = 50;
/// Reading stops after this many, which bounds the work that a bad policy can cause.
const COLLECTED: usize = 1000;

/// A place in a text. Both count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.line, self.column)
    }
}

/// One thing that is wrong. Its text is one line, and safe to show.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    #[serde(flatten)]
    pub(super) at: Position,
    /// Empty where the fault is in no one field.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) field: String,
    pub(super) message: String,
}

impl Fault {
    pub(super) fn at(at: Position, message: impl Into<String>) -> Self {
        Self { at, field: String::new(), message: message.into() }
    }

    /// What is wrong, without the place: for a text that the reader has not seen.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.field.is_empty() { "" } else { ": " };
        write!(f, "{}: {}{colon}{}", self.at, self.field, self.message)
    }
}

/// All that is wrong with a policy, one fault a line, in the order of the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Faults(pub(super) Vec<Fault>);

impl Faults {
    pub fn iter(&self) -> impl Iterator<Item = &Fault> {
        self.0.iter()
    }
}

impl From<Fault> for Faults {
    fn from(fault: Fault) -> Self {
        Self(vec![fault])
    }
}

/// Collects faults while reading goes on, so that they come all at once.
#[derive(Default)]
pub struct Log(RefCell<Vec<Fault>>);

impl Log {
    pub fn push(&self, fault: Fault) {
        self.0.borrow_mut().push(fault);
    }

    pub fn is_full(&self) -> bool {
        self.0.borrow().len() >= COLLECTED
    }

    /// The value, unless reading it met a fault.
    pub fn finish<T>(self, value: T) -> Result<T, Faults> {
        let mut faults = self.0.into_inner();
        faults.sort_by_key(|fault| fault.at);
        if let Some(next) = faults.get(SHOWN).map(|fault| fault.at) {
            faults.truncate(SHOWN);
            faults.push(Fault::at(next, "more faults follow; mend those above, and check again"));
        }
        if faults.is_empty() { Ok(value) } else { Err(Faults(faults)) }
    }
}

/// A user's text as messages show it: clipped, escaped and in quotes.
pub fn quoted(text: &str) -> String {
    format!("{:?}", clip(text, 100))
}
