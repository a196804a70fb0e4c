//! Kubernetes' syntax for names, keys and values.

/// Why a text is not valid. It reads as the end of a sentence that starts with the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("has no name; write a key such as example.com/name")]
    EmptyName,
    #[error("has a name of more than 63 characters; shorten it")]
    LongName,
    #[error("has a prefix of more than 253 characters; shorten it")]
    LongPrefix,
    #[error("has more than one \"/\"; write a key such as example.com/name")]
    ManySlashes,
    #[error("has a prefix that is not a DNS name; use lower-case letters, digits, \"-\" and \".\"")]
    Prefix,
    #[error("is longer than 63 characters; shorten it")]
    Long,
    #[error(
        "is not valid; use letters, digits, \"-\", \"_\" and \".\", and start and end with a \
         letter or digit"
    )]
    Characters,
    #[error(
        "is not a DNS label; use lower-case letters, digits and \"-\", and start and end with a \
         letter or digit"
    )]
    DnsLabel,
}

/// The key of a label, an annotation or a taint: `name` or `prefix/name`.
pub fn check_key(key: &str) -> Result<(), SyntaxError> {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(p, n)| (Some(p), n));
    match prefix {
        _ if name.contains('/') => Err(SyntaxError::ManySlashes),
        Some(prefix) if prefix.len() > 253 => Err(SyntaxError::LongPrefix),
        Some(prefix) if !is_dns_name(prefix) => Err(SyntaxError::Prefix),
        _ if name.is_empty() => Err(SyntaxError::EmptyName),
        _ if name.len() > 63 => Err(SyntaxError::LongName),
        _ => check_value(name),
    }
}

/// The value of a label or a taint, which may be empty.
pub fn check_value(value: &str) -> Result<(), SyntaxError> {
    if value.len() > 63 {
        Err(SyntaxError::Long)
    } else if value.is_empty() || is_word(value, u8::is_ascii_alphanumeric, b"-_.") {
        Ok(())
    } else {
        Err(SyntaxError::Characters)
    }
}

/// The name of a namespace or a gate.
pub fn check_dns_label(label: &str) -> Result<(), SyntaxError> {
    if label.len() > 63 {
        Err(SyntaxError::Long)
    } else if is_dns_part(label) {
        Ok(())
    } else {
        Err(SyntaxError::DnsLabel)
    }
}

/// Whether the text can name an object or an API group.
pub fn is_dns_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_part)
}

fn is_dns_part(part: &str) -> bool {
    is_word(part, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_word(word: &str, is_letter: fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = word.as_bytes();
    bytes.first().is_some_and(is_letter)
        && bytes.last().is_some_and(is_letter)
        && bytes.iter().all(|byte| is_letter(byte) || inside.contains(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_of_a_key_is_named() {
        let long_name = "n".repeat(64);
        let long_prefix = format!("{}/n", "p".repeat(254));
        for (key, verdict) in [
            ("example.com/A_b.c-d", Ok(())),
            ("dedicated", Ok(())),
            ("", Err(SyntaxError::EmptyName)),
            ("example.com/", Err(SyntaxError::EmptyName)),
            ("/name", Err(SyntaxError::Prefix)),
            ("Example.com/name", Err(SyntaxError::Prefix)),
            ("a/b/c", Err(SyntaxError::ManySlashes)),
            ("-name", Err(SyntaxError::Characters)),
            ("näme", Err(SyntaxError::Characters)),
            (&long_name, Err(SyntaxError::LongName)),
            (&long_prefix, Err(SyntaxError::LongPrefix)),
        ] {
            assert_eq!(check_key(key), verdict, "{key}");
        }
    }
}
