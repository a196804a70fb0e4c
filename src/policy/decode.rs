//! From a file's bytes to text.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("line {line} is not UTF-8; save the file as UTF-8")]
    NotUtf8 { line: usize },
    #[error("it starts as UTF-16 but is cut short or damaged; save the file as UTF-8")]
    NotUtf16,
    #[error("it has NUL bytes, so it is not text that can be read; save the file as UTF-8")]
    NotText,
}

/// Reads UTF-8, or the UTF-16 that PowerShell's `>` writes. A byte-order mark is dropped.
pub fn decode(bytes: &[u8]) -> Result<String, DecodeError> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // Without a mark, YAML tells UTF-16 by the zero half of its first character.
        [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => utf8(rest),
    }?;
    if text.contains('\0') { Err(DecodeError::NotText) } else { Ok(text) }
}

fn utf8(bytes: &[u8]) -> Result<String, DecodeError> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let (valid, _) = bytes.split_at(error.valid_up_to());
        DecodeError::NotUtf8 { line: valid.split(|&byte| byte == b'\n').count() }
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, DecodeError> {
    let (pairs, []) = bytes.as_chunks() else { return Err(DecodeError::NotUtf16) };
    let characters = char::decode_utf16(pairs.iter().copied().map(unit));
    characters.collect::<Result<_, _>>().map_err(|_| DecodeError::NotUtf16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf8_and_utf16_read_alike_with_or_without_a_mark() {
        let text = "mode: Audit # é 🚧\n";
        for given in [text.to_owned(), format!("\u{feff}{text}")] {
            let little = given.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = given.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [given.into_bytes(), little, big] {
                assert_eq!(decode(&bytes).as_deref(), Ok(text), "{bytes:?}");
            }
        }
    }

    #[test]
    fn other_bytes_are_refused_with_the_cause() {
        for (bytes, error) in [
            (&b"mode: Audit\n# caf\xe9\n"[..], DecodeError::NotUtf8 { line: 2 }),
            (b"\xff\xfem\0o", DecodeError::NotUtf16),
            (b"\xff\xfe\x00\xd8", DecodeError::NotUtf16),
            (b"\xff\xfe\0\0m\0\0\0", DecodeError::NotText),
            (b"mode: Audit\n\0", DecodeError::NotText),
        ] {
            assert_eq!(decode(bytes), Err(error), "{bytes:?}");
        }
    }
}
