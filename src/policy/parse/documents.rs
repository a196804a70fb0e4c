//! Any YAML or JSON as plain data, read as kubectl reads it and within the policy parser's bounds.

use serde_json::{Number, Value as Json};
use serde_saphyr::granit_parser::ScalarStyle;

use super::fault::Fault;
use super::tree::{self, Node, Value};

/// A document, or an item of a `List`.
#[derive(Debug)]
pub struct Document {
    /// Where it starts.
    pub line: usize,
    pub value: Json,
}

/// The documents of a text that are not empty, with each `List` replaced by its items.
pub fn documents(text: &str) -> Result<Vec<Document>, Fault> {
    let mut found = Vec::new();
    match tree::documents(text) {
        Ok(roots) => {
            for root in &roots {
                unpack(Document { line: root.at.line, value: json(root) }, Some(root), &mut found);
            }
        }
        Err(fault) => {
            for document in json_stream(text).ok_or(fault)? {
                unpack(document, None, &mut found);
            }
        }
    }
    Ok(found)
}

/// JSON objects one after another, as jq prints them, which is not YAML.
fn json_stream(text: &str) -> Option<Vec<Document>> {
    let (mut rest, mut line, mut documents) = (text, 1, Vec::new());
    while !rest.trim_start().is_empty() {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let value = values.next()?.ok().filter(Json::is_object)?;
        let (read, unread) = rest.split_at_checked(values.byte_offset())?;
        let (gap, _) = read.split_once('{')?;
        documents.push(Document { line: line + gap.matches('\n').count(), value });
        (rest, line) = (unread, line + read.matches('\n').count());
    }
    Some(documents)
}

fn unpack(mut document: Document, node: Option<&Node>, found: &mut Vec<Document>) {
    let kind = document.value.get("kind").and_then(Json::as_str).unwrap_or_default();
    let item_kind = kind.strip_suffix("List").map(str::to_owned);
    let items = match (&item_kind, document.value.get_mut("items")) {
        (Some(_), Some(Json::Array(items))) => std::mem::take(items),
        (Some(_), Some(Json::Null)) => Vec::new(),
        _ => return found.push(document),
    };
    let item_kind = item_kind.filter(|kind| !kind.is_empty());
    let nodes = node.and_then(|list| list.get("items")).map_or(&[][..], Node::items);
    for (index, mut value) in items.into_iter().enumerate() {
        // The items of a `NodeList`, as the API serves it, do not say what they are.
        if let (Some(kind), Some(fields)) = (&item_kind, value.as_object_mut()) {
            let version = document.value.get("apiVersion").cloned().unwrap_or_default();
            fields.entry("kind").or_insert_with(|| kind.as_str().into());
            fields.entry("apiVersion").or_insert(version);
        }
        let node = nodes.get(index);
        unpack(Document { line: node.map_or(document.line, |it| it.at.line), value }, node, found);
    }
}

/// Of a repeated key, the last counts.
fn json(node: &Node) -> Json {
    match &node.value {
        Value::Null => Json::Null,
        Value::Scalar(text, ScalarStyle::Plain) => plain(text),
        Value::Scalar(text, _) => (**text).into(),
        Value::List(items) => items.iter().map(json).collect(),
        Value::Map(entries) => entries.iter().map(|it| (&*it.key, json(&it.value))).collect(),
    }
}

/// kubectl reads YAML 1.1, in which `yes` is true and `0644` is octal.
fn plain(text: &str) -> Json {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        _ => number(text).map_or_else(|| text.into(), Json::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    let text = Some(text).filter(|it| it.starts_with(|c| matches!(c, '0'..='9' | '+' | '-' | '.')));
    let text = text?.replace('_', "");
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let radixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let integer = radixes.into_iter().find_map(|(prefix, radix)| {
        let digits = unsigned.strip_prefix(prefix).filter(|it| !it.starts_with(['+', '-']))?;
        i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()
    });
    integer.map(Number::from).or_else(|| {
        // Go writes a whole float without a fraction, so `30.0` is a fine integer.
        let float: f64 = text.parse().ok()?;
        float.to_string().parse().ok()
    })
}
