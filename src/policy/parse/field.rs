//! Typed reading of the tree.
//!
//! A reader that meets a fault logs it and gives `None`, and its caller goes on with a default.
//! So one pass finds every fault, and what was built beside a fault is thrown away.

use std::collections::HashSet;
use std::fmt::Display;
use std::str::FromStr;

use serde_saphyr::granit_parser::ScalarStyle;
use strum::VariantNames;

use super::fault::{Fault, Log, Position, quoted};
use super::malformed::{false_space, is_false_space};
use super::shapes::{self, Shape};
use super::tree::{Node, Value};

/// A value, and the way to it.
#[derive(Clone)]
pub struct Field<'a> {
    node: &'a Node,
    at: Position,
    path: String,
    log: &'a Log,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node, log: &'a Log) -> Self {
        Self { node, at: node.at, path: String::new(), log }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn fault(&self, message: impl Into<String>) {
        self.log.push(Fault { at: self.at, field: self.path.clone(), message: message.into() });
    }

    /// Logs a fault that reads on from the value: `"x" is not ...`.
    pub fn refuse<T>(&self, why: impl Display) -> Option<T> {
        let value = match &self.node.value {
            Value::Null => "an empty value".into(),
            Value::Scalar(text, _) => quoted(text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a mapping".into(),
        };
        self.fault(format!("{value} {why}"));
        None
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    /// The value as typed, if it is a single one. Logs nothing.
    pub fn scalar(&self) -> Option<&'a str> {
        self.node.text().or(self.node.is_null().then_some(""))
    }

    pub fn text(&self) -> Option<&'a str> {
        self.scalar().or_else(|| self.refuse("is not allowed here; write a single value"))
    }

    /// The text, if it passes a check of its syntax.
    pub fn checked<E: Display>(&self, check: impl Fn(&str) -> Result<(), E>) -> Option<String> {
        let text = self.text()?;
        check(text).map_or_else(|why| self.refuse(why), |()| Some(text.to_owned()))
    }

    /// What YAML takes for a boolean, if this is one. Logs nothing.
    pub fn unquoted_boolean(&self) -> Option<bool> {
        let Value::Scalar(text, ScalarStyle::Plain) = &self.node.value else { return None };
        text.to_ascii_lowercase().parse().ok()
    }

    pub fn boolean(&self) -> Option<bool> {
        let boolean = self.unquoted_boolean().or_else(|| self.scalar()?.parse().ok());
        boolean.or_else(|| self.refuse("is not a boolean; write true or false"))
    }

    pub fn one_of(&self, choices: &[&'static str]) -> Option<&'static str> {
        let text = self.text()?;
        let found = choices.iter().copied().find(|choice| *choice == text);
        found.or_else(|| self.refuse(not_among(text, choices)))
    }

    pub fn variant<T: FromStr + VariantNames>(&self) -> Option<T> {
        self.one_of(T::VARIANTS)?.parse().ok()
    }

    /// The items of a list.
    pub fn items(&self) -> impl Iterator<Item = Self> {
        if !matches!(self.node.value, Value::List(_)) {
            self.refuse::<()>("is not a list; start each item with \"- \", or put it in [ ]");
        }
        let items = self.node.items().iter().enumerate().take_while(|_| !self.log.is_full());
        items.map(|(index, node)| {
            let path = format!("{}[{index}]", self.path);
            Self { node, at: node.at, path, log: self.log }
        })
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Option<T>) -> Vec<T> {
        self.items().filter_map(|item| read(&item)).collect()
    }

    pub fn item_count(&self) -> usize {
        self.node.items().len()
    }

    pub fn is_empty_list(&self) -> bool {
        matches!(&self.node.value, Value::List(items) if items.is_empty())
    }

    /// The entries of a mapping whose keys are the user's to choose.
    pub fn pairs(&self) -> Option<Vec<Pair<'a>>> {
        if !self.is_map() && !self.node.is_null() {
            return self
                .refuse("is not a mapping; write field: value, with a space after the colon");
        }
        let (mut seen, mut pairs) = (HashSet::new(), Vec::new());
        for entry in self.node.entries().iter().take_while(|_| !self.log.is_full()) {
            let (node, path) = (&entry.value, self.path_to(&entry.key));
            let key = Self { node, at: entry.at, path, log: self.log };
            if seen.insert(&entry.key) {
                let at = if node.is_null() { entry.at } else { node.at };
                pairs.push(Pair { name: &entry.key, value: Self { at, ..key.clone() }, key });
            } else {
                key.fault("is given twice; keep one");
            }
        }
        Some(pairs)
    }

    /// The fields of a mapping of a known shape.
    pub fn fields(&self, shape: &Shape) -> Option<Fields<'a>> {
        let (known, unknown): (Vec<_>, Vec<_>) =
            self.pairs()?.into_iter().partition(|pair| shape.fields.contains(&pair.name));
        for Pair { name, key, .. } in &unknown {
            key.fault(unknown_field(name, shape));
        }
        Some(Fields { whole: self.clone(), known, has_unknown: !unknown.is_empty() })
    }

    fn path_to(&self, key: &str) -> String {
        let is_plain = (1..=64).contains(&key.len())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        match (is_plain, self.path.as_str()) {
            (true, "") => key.to_owned(),
            (true, path) => format!("{path}.{key}"),
            (false, path) => format!("{path}[{}]", quoted(key)),
        }
    }
}

/// An entry of a mapping. Its two fields differ in where a fault points.
pub struct Pair<'a> {
    pub name: &'a str,
    pub key: Field<'a>,
    pub value: Field<'a>,
}

/// The fields of one mapping. One without a value counts as omitted.
pub struct Fields<'a> {
    whole: Field<'a>,
    known: Vec<Pair<'a>>,
    has_unknown: bool,
}

impl<'a> Fields<'a> {
    pub fn get(&self, name: &str) -> Option<&Field<'a>> {
        let pair = self.known.iter().find(|pair| pair.name == name)?;
        (!pair.value.node.is_null()).then_some(&pair.value)
    }

    pub fn read<T>(&self, name: &str, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        read(self.get(name)?)
    }

    pub fn list<T>(&self, name: &str, read: impl Fn(&Field<'a>) -> Option<T>) -> Option<Vec<T>> {
        Some(self.get(name)?.list(read))
    }

    pub fn require(&self, name: &str, example: &str) -> Option<&Field<'a>> {
        let field = self.get(name);
        if field.is_none() {
            self.lacks(format!("has no {name}; add one, such as {name}: {example}"));
        }
        field
    }

    /// Logs that something is missing, unless an unknown field may be that very thing, misspelt.
    pub fn lacks(&self, message: impl Into<String>) {
        if !self.has_unknown {
            self.whole.fault(message);
        }
    }
}

/// Why a text is none of the choices, as the end of a sentence that starts with it.
pub fn not_among(text: &str, choices: &[&str]) -> String {
    match (nearest(text, choices), choices) {
        (Some(near), _) if near.eq_ignore_ascii_case(text) => {
            format!("has the wrong letter case; write {near:?}")
        }
        (Some(only), _) | (None, &[only]) => format!("is not allowed here; write {only:?}"),
        (None, _) => format!("is not allowed here; write one of {}", choices.join(", ")),
    }
}

fn unknown_field(name: &str, shape: &Shape) -> String {
    if let Some(blank) = name.chars().find(|&it| is_false_space(it)) {
        return false_space(blank);
    }
    let homes = shapes::homes_of(name);
    let fields = shape.fields.join(", ");
    match nearest(name, shape.fields) {
        Some(near) if near.eq_ignore_ascii_case(name) => {
            format!("has the wrong letter case; write {near:?}")
        }
        Some(near) => format!("unknown field; write {near:?}"),
        None if name.contains(':') => "unknown field; put a space after the colon".into(),
        None if (1..=2).contains(&homes.len()) => {
            format!("is not a field of {}; move it into {}", shape.name, homes.join(" or "))
        }
        None => format!("unknown field; in {}, write one of {fields}", shape.name),
    }
}

/// The choice that the text is most likely a slip for.
pub fn nearest<'c>(text: &str, choices: &[&'c str]) -> Option<&'c str> {
    let text = text.to_lowercase();
    let distances = choices.iter().filter_map(|&choice| {
        let allowed = (choice.len() / 4).clamp(1, 3);
        let distance = (text.len().abs_diff(choice.len()) <= allowed)
            .then(|| strsim::osa_distance(&text, &choice.to_lowercase()))?;
        (distance <= allowed).then_some((distance, choice))
    });
    distances.min_by_key(|&(distance, _)| distance).map(|(_, choice)| choice)
}
