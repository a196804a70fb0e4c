//! Text from outside, made safe to show.

use std::fmt::{self, Write};

/// Shows a value with its control characters escaped, so that it cannot forge a log line,
/// drive a terminal or reorder what a reader sees.
#[derive(Clone, Copy, Debug)]
pub struct Printable<T>(pub T);

impl<T: fmt::Display> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in self.0.to_string().chars() {
            let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders {
                write!(f, "{}", character.escape_default())?;
            } else {
                f.write_char(character)?;
            }
        }
        Ok(())
    }
}

/// At most `limit` bytes of the text, ending in `...` where some was cut.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let (kept, _) = text.split_at(text.floor_char_boundary(limit.saturating_sub(3)));
    format!("{kept}...")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_letters_are_not() {
        let shown = Printable("é\n\u{1b}[2J\u{202e}").to_string();
        assert_eq!(shown, r"é\n\u{1b}[2J\u{202e}");
    }

    #[test]
    fn clipping_never_splits_a_character() {
        assert_eq!(clip("ééééé", 8), "éé...");
        assert_eq!(clip("éééé", 8), "éééé");
    }
}
