//! Single values with a syntax of their own: durations, names and keys.

use jiff::SignedDuration;

use super::field::Field;
use crate::model::{KeyPattern, syntax};

/// A year. No timer downstream need cope with more.
const LONGEST: SignedDuration = SignedDuration::from_hours(8760);

pub fn duration(field: &Field) -> Option<SignedDuration> {
    let text = field.text()?;
    match text.parse::<SignedDuration>() {
        Ok(duration) if duration.is_negative() => field.refuse("is negative; remove the sign"),
        Ok(duration) if duration > LONGEST => field.refuse("is over a year; write at most 8760h"),
        Ok(duration) => Some(duration),
        Err(_) if text.parse().is_ok_and(f64::is_finite) => {
            field.refuse("has no unit; add s, m or h, as in 30s or 5m")
        }
        Err(_) => field.refuse("is not a duration; write one such as 30s, 1m30s or 2h"),
    }
}

pub fn key(field: &Field) -> Option<String> {
    field.checked(syntax::check_key)
}

pub fn label_value(field: &Field) -> Option<String> {
    field.checked(syntax::check_value)
}

pub fn dns_label(field: &Field) -> Option<String> {
    field.checked(syntax::check_dns_label)
}

pub fn dns_name(field: &Field) -> Option<String> {
    field.checked(check_dns_name)
}

/// Unlike a label's, an annotation's prefix may have capitals.
pub fn annotation_key(field: &Field) -> Option<String> {
    field.checked(|key| syntax::check_key(&key.to_ascii_lowercase()))
}

/// So may the name of a CSI driver.
pub fn csi_driver(field: &Field) -> Option<String> {
    field.checked(|name| match name.len() {
        64.. => Err("is longer than 63 characters; write the name of the CSIDriver"),
        _ => check_dns_name(&name.to_ascii_lowercase()),
    })
}

pub fn key_pattern(field: &Field) -> Option<KeyPattern> {
    let check = |pattern: &str| match pattern.strip_suffix('*') {
        None if pattern.contains('*') => Err("has a * before its end; put it last".to_owned()),
        None => syntax::check_key(pattern).map_err(|why| why.to_string()),
        Some(start) if starts_a_key(start) => Ok(()),
        Some(_) => Err("can match no key; write a prefix such as example.com/*".to_owned()),
    };
    field.checked(check).map(KeyPattern)
}

fn starts_a_key(start: &str) -> bool {
    ["", "a", "a/a"].iter().any(|rest| syntax::check_key(&format!("{start}{rest}")).is_ok())
}

fn check_dns_name(name: &str) -> Result<(), &'static str> {
    syntax::is_dns_name(name).then_some(()).ok_or(
        "is not a DNS name; use at most 253 lower-case letters, digits, \"-\" and \".\", and start \
         and end with a letter or digit",
    )
}
