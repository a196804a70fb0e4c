//! YAML as a small tree that knows where each value stood, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag, options};

use super::fault::{Fault, Position, quoted};
use super::malformed::{MAX_DEPTH, explain, too_deep};

/// How much text aliases may stand for, in all.
const ALIAS_BUDGET: usize = 1 << 20;
/// What a value costs of that budget, on top of its text.
const VALUE_COST: usize = 16;

#[derive(Clone, Debug)]
pub struct Node {
    pub at: Position,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// The text as typed: only the field that reads it knows whether `1.10` is a number.
    Scalar(Rc<str>, ScalarStyle),
    List(Rc<[Node]>),
    /// Repeated keys are kept, for the reader to report.
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Rc<str>,
    pub at: Position,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar(text, _) = &self.value { Some(text) } else { None }
    }

    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn entries(&self) -> &[Entry] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| &*entry.key == key).map(|entry| &entry.value)
    }
}

/// The documents of a text, without the empty ones.
pub fn documents(text: &str) -> Result<Vec<Node>, Fault> {
    let text = text.trim_start_matches('\u{feff}');
    let mut builder = Builder {
        text,
        // As events, a long run of comments would overflow the parser's buffer.
        events: Parser::new_from_str_with_options(text, options! { emit_comments: false }),
        anchors: HashMap::new(),
        alias_budget: ALIAS_BUDGET,
    };
    let mut documents = Vec::new();
    loop {
        match builder.event()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::DocumentStart(..), _) => {
                documents.extend(builder.node(0)?.filter(|root| !root.is_null()));
            }
            _ => {}
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    alias_budget: usize,
}

impl<'a> Builder<'a> {
    fn event(&mut self) -> Result<(Event<'a>, Position), Fault> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, span.start.into())),
            Some(Err(error)) => Err(explain(&error, self.text)),
            None => Ok((Event::StreamEnd, Position::START)),
        }
    }

    /// The next value, or `None` at the end of a list or a mapping.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        let (event, at) = self.event()?;
        if depth > MAX_DEPTH {
            return Err(too_deep(at));
        }
        if let Some(tag) = event.tag().filter(|tag| tag.is_custom()) {
            let tag = quoted(&tag.original());
            return Err(Fault::at(
                at,
                format!("the YAML tag {tag} has no meaning here; remove it"),
            ));
        }
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar(text, style, _, tag) => scalar(&text, style, tag.as_deref()),
            Event::SequenceStart(..) => self.list(depth + 1)?,
            Event::MappingStart(..) => self.map(depth + 1)?,
            Event::Alias(anchor) => self.alias(anchor, at, depth)?,
            Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
            _ => return self.node(depth + 1),
        };
        let node = Node { at, value };
        self.anchors.extend(anchor.map(|anchor| (anchor, node.clone())));
        Ok(Some(node))
    }

    fn list(&mut self, depth: usize) -> Result<Value, Fault> {
        let items = std::iter::from_fn(|| self.node(depth).transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn map(&mut self, depth: usize) -> Result<Value, Fault> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some(Node { at, value: key }) = self.node(depth)? {
            let value = self.node(depth)?.unwrap_or(Node { at, value: Value::Null });
            match key {
                Value::Scalar(key, ScalarStyle::Plain) if &*key == "<<" => {
                    merged.extend(entries_to_merge(&value)?);
                }
                Value::Scalar(key, _) => entries.push(Entry { key, at, value }),
                Value::Null => entries.push(Entry { key: "".into(), at, value }),
                Value::List(_) | Value::Map(_) => {
                    let message = "a list or a mapping stands where a field's name belongs; if \
                                   this is a {{ template }}, render it first";
                    return Err(Fault::at(at, message));
                }
            }
        }
        if !merged.is_empty() {
            let mut taken: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
            entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        }
        Ok(Value::Map(entries.into()))
    }

    fn alias(&mut self, anchor: usize, at: Position, depth: usize) -> Result<Value, Fault> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return Err(Fault::at(at, "this alias is inside its own anchor; write the value out"));
        };
        self.charge(&node, at, depth)?;
        Ok(node.value)
    }

    /// An alias shares its value, but whoever reads the tree meets it in full each time.
    fn charge(&mut self, node: &Node, at: Position, depth: usize) -> Result<(), Fault> {
        if depth > MAX_DEPTH {
            return Err(too_deep(at));
        }
        let keys: usize = node.entries().iter().map(|entry| entry.key.len()).sum();
        let cost = VALUE_COST + keys + node.text().map_or(0, str::len);
        self.alias_budget = self.alias_budget.checked_sub(cost).ok_or_else(|| {
            Fault::at(at, "aliases expand to more than 1 MiB; use fewer, and do not nest them")
        })?;
        let values = node.entries().iter().map(|entry| &entry.value);
        node.items().iter().chain(values).try_for_each(|child| self.charge(child, at, depth + 1))
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let is_string = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
    match (style, text) {
        (ScalarStyle::Plain, _) if is_string => {
            Value::Scalar(text.into(), ScalarStyle::SingleQuoted)
        }
        (ScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
        _ => Value::Scalar(text.into(), style),
    }
}

/// The entries that `<<` brings in. Of two with one key, the earlier counts.
fn entries_to_merge(value: &Node) -> Result<Vec<Entry>, Fault> {
    let sources = match &value.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(value),
    };
    match sources.iter().find(|source| !matches!(source.value, Value::Map(_))) {
        Some(odd) => Err(Fault::at(odd.at, "\"<<\" merges only mappings; write <<: *anchor")),
        None => Ok(sources.iter().flat_map(Node::entries).cloned().collect()),
    }
}
