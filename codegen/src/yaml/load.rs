//! Builds the tree in one pass. This is the only module that knows `serde_yaml`.
//!
//! That library keeps no spans, but shows a scalar's place in two ways. Most
//! strings arrive as slices of the input, whose address gives the offset. For
//! any other scalar the visitor sets the value aside and fails: the library
//! adds the place to the error, which is caught before it can end the parse.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor};

use super::screen::{screen, syntax_error};
use super::{Data, Node, Text};
use crate::diagnostics::Problem;
use crate::limits::MAX_NAME_BYTES;
use crate::source::{FileId, LINE_BREAKS, SourceFile, Span};

/// Parses a file into one node for each of its documents.
pub(crate) fn load(file: &SourceFile, id: FileId) -> Result<Vec<Node>, Problem> {
    screen(file, id)?;
    let mut loader = Loader {
        file,
        id,
        last: Span::new(id, 0..0),
        set_aside: None,
        refusal: None,
        budget: NODE_COST * (file.text.len() + (1 << 20)),
    };
    let documents = serde_yaml::Deserializer::from_str(&file.text);
    let nodes: Result<_, _> = documents.map(|document| loader.deserialize(document)).collect();
    nodes.map_err(|error| loader.explain(&error))
}

/// What a node counts for in [`Loader::budget`], beside its text.
const NODE_COST: usize = 8;

struct Loader<'a> {
    file: &'a SourceFile,
    id: FileId,
    /// The latest scalar, which stands in for the place of an empty list or map.
    last: Span,
    /// The scalar that the error now in flight was raised to locate.
    set_aside: Option<Scalar>,
    /// Why the error now in flight really ends the parse.
    refusal: Option<String>,
    /// How much more the tree may grow. Only aliases can use this up.
    budget: usize,
}

enum Scalar {
    Text(String),
    Other(Data),
}

impl Loader<'_> {
    fn refuse<E: de::Error>(&mut self, why: impl Into<String>) -> E {
        self.refusal = Some(why.into());
        E::custom("refused")
    }

    fn locate<E: de::Error>(&mut self, scalar: Scalar) -> Result<Node, E> {
        self.set_aside = Some(scalar);
        Err(E::custom("located"))
    }

    /// Makes a node of a scalar, given the text of the error that located it.
    fn located(&self, scalar: Scalar, error: &str) -> Node {
        let place = error.rsplit_once(" at line ").and_then(|(_, at)| at.split_once(" column "));
        let offset = place.and_then(|(l, c)| self.file.offset(l.parse().ok()?, c.parse().ok()?));
        let source = self.file.text.as_str();
        let rest = skip_properties(&source[offset.unwrap_or(self.last.start)..]);
        let start = source.len() - rest.len();
        match scalar {
            Scalar::Text(value) => text_node(Text::aligned(&value, self.id, source, start)),
            Scalar::Other(data) => {
                let len = rest.find(|c: char| c.is_whitespace() || ",:]}".contains(c));
                Node { span: Span::new(self.id, start..start + len.unwrap_or(rest.len())), data }
            }
        }
    }

    fn key<E: de::Error>(&mut self, key: Node) -> Result<Text, E> {
        match key.data {
            Data::Text(text) if text.value.len() <= MAX_NAME_BYTES => Ok(text),
            _ => {
                Err(self.refuse(format!("a key must be a name of at most {MAX_NAME_BYTES} bytes")))
            }
        }
    }

    /// Adds the entries of the maps under `<<` whose keys are not there yet.
    fn merge<E: de::Error>(
        &mut self,
        entries: &mut Vec<(Text, Node)>,
        from: Node,
    ) -> Result<(), E> {
        let mut taken: HashSet<_> = entries.iter().map(|(key, _)| key.value.clone()).collect();
        let maps = match from.data {
            Data::List(maps) => maps,
            _ => vec![from],
        };
        for map in maps {
            let Data::Map(mut inherited) = map.data else {
                return Err(self.refuse("`<<` takes a map or a list of maps"));
            };
            inherited.retain(|(key, _)| !taken.contains(&key.value));
            taken.extend(inherited.iter().map(|(key, _)| key.value.clone()));
            entries.append(&mut inherited);
        }
        Ok(())
    }

    fn explain(&mut self, error: &serde_yaml::Error) -> Problem {
        if let Some(why) = self.refusal.take() {
            return Problem::new(self.last, why);
        }
        let text = error.to_string();
        // A character that YAML forbids has a position, and no line.
        let (what, offset) = match text.split_once(" at position ") {
            Some((what, position)) => (what, position.parse().ok()),
            None => (text.as_str(), error.location().map(|location| location.index())),
        };
        let offset = self.file.text.floor_char_boundary(offset.unwrap_or(self.last.start));
        let span = Span::new(self.id, offset..self.file.text.ceil_char_boundary(offset + 1));
        syntax_error(self.file, span, what)
    }
}

fn text_node(text: Text) -> Node {
    Node { span: text.span(), data: Data::Text(text) }
}

/// Skips the anchor, tag and comments that may stand before a scalar.
fn skip_properties(mut source: &str) -> &str {
    loop {
        let rest = match source.chars().next() {
            Some('&' | '!') => source.trim_start_matches(|c: char| !c.is_whitespace() && c != ','),
            Some('#') => source.trim_start_matches(|c| !LINE_BREAKS.contains(&c)),
            _ => return source,
        };
        source = rest.trim_start();
    }
}

impl<'de> DeserializeSeed<'de> for &mut Loader<'de> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        let node = match (deserializer.deserialize_any(&mut *self), self.set_aside.take()) {
            (Err(error), Some(scalar)) => self.located(scalar, &error.to_string()),
            (result, _) => result?,
        };
        self.last = node.span;
        let text_len = if let Data::Text(text) = &node.data { text.value.len() } else { 0 };
        self.budget = (self.budget.checked_sub(NODE_COST + text_len))
            .ok_or_else(|| self.refuse("aliases make the file too large"))?;
        Ok(node)
    }
}

impl<'de> Visitor<'de> for &mut Loader<'de> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node { span: self.last, data: Data::Null })
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.locate(Scalar::Other(Data::Null))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node, E> {
        self.locate(Scalar::Other(Data::Bool(value)))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node, E> {
        self.visit_i128(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node, E> {
        self.visit_i128(value.into())
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Node, E> {
        self.locate(Scalar::Other(Data::Int(value)))
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Node, E> {
        // Either number is out of range for every type that a spec has.
        self.visit_i128(value.try_into().unwrap_or(i128::MAX))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        self.locate(Scalar::Other(Data::Float(value)))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Node, E> {
        self.locate(Scalar::Text(value.into()))
    }

    fn visit_borrowed_str<E: de::Error>(self, value: &'de str) -> Result<Node, E> {
        let source = self.file.text.as_str();
        match value.as_ptr().addr().checked_sub(source.as_ptr().addr()) {
            Some(start) if source.is_char_boundary(start) => {
                Ok(text_node(Text::verbatim(value, self.id, source, start)))
            }
            _ => self.visit_str(value),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node, A::Error> {
        let mut items: Vec<Node> = Vec::new();
        while let Some(item) = seq.next_element_seed(&mut *self)? {
            items.push(item);
        }
        let span = items.first().map_or(self.last, |first| first.span);
        Ok(Node { span, data: Data::List(items) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        let mut inherited = None;
        while let Some(key) = map.next_key_seed(&mut *self)? {
            let key = self.key(key)?;
            if key.value != "<<" {
                entries.push((key, map.next_value_seed(&mut *self)?));
            } else if inherited.is_none() {
                inherited = Some(map.next_value_seed(&mut *self)?);
            } else {
                return Err(self.refuse("`<<` is repeated; give it a list of maps instead"));
            }
        }
        if let Some(inherited) = inherited {
            self.merge(&mut entries, inherited)?;
        }
        let span = entries.first().map_or(self.last, |(key, _)| key.span());
        Ok(Node { span, data: Data::Map(entries) })
    }

    fn visit_enum<A: EnumAccess<'de>>(self, _: A) -> Result<Node, A::Error> {
        Err(self
            .refuse("a YAML tag follows, which a spec cannot use; quote text that starts with `!`"))
    }
}
