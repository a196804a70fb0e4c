//! How commands print: as kubectl does, and never with a panic on a closed pipe.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use comfy_table::{Table, presets};
use serde::Serialize;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

impl Format {
    /// Prints a report as data, or as the text that `text` makes of it.
    pub fn print(
        self,
        report: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        let rendered = match self {
            Self::Text => text(),
            Self::Json => serde_json::to_string_pretty(report)?,
            Self::Yaml => serde_saphyr::to_string(report)?,
        };
        Ok(print(&rendered)?)
    }
}

/// Prints lines to standard output. Styles are dropped unless it is a terminal without `NO_COLOR`,
/// so text from outside must have gone through [`crate::model::Printable`].
pub fn print(text: &str) -> io::Result<()> {
    writeln!(anstream::stdout(), "{}", text.trim_end())
}

pub fn styled(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Aligned columns, three spaces apart. A header is just the first row.
pub fn table<R: IntoIterator<Item = String>>(rows: impl IntoIterator<Item = R>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.into_iter().collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// The columns and rows of standard output, if it is a terminal.
pub fn screen() -> Option<(usize, usize)> {
    let (columns, rows) = terminal_size::terminal_size_of(io::stdout())?;
    Some((columns.0.into(), rows.0.into()))
}

/// How wide a report may be. Longer lines are hard to read even where they fit.
pub fn width() -> usize {
    screen().map_or(80, |(columns, _)| columns.clamp(40, 120))
}

/// Text from anywhere, escaped, and broken between words. Later lines line up behind `lead`.
pub fn paragraph(lead: &str, text: impl std::fmt::Display, width: usize) -> String {
    let hanging = " ".repeat(textwrap::core::display_width(lead));
    // A name or an image stays in one piece, to be copied.
    let options = textwrap::Options::new(width)
        .initial_indent(lead)
        .subsequent_indent(&hanging)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&crate::model::Printable(text).to_string(), options)
}
