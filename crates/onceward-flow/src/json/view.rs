//! Lazy MiniJinja values over JSON text. An array costs 4 bytes for each element, and only once it is read.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};
use onceward::Json;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{LONE_SURROGATE, check_depth, parse_number};
use crate::expr::create_error;

/// A child of this size is converted once, so that a loop does not index or copy it in each pass.
const MIN_CACHED_BYTES: usize = 1024;

/// An array or object inside `document`.
pub(super) struct View {
    document: Json,
    range: Range<usize>,
    index: OnceLock<Result<Index, String>>,
    /// By offset in `document`.
    large_children: OnceLock<Box<Mutex<HashMap<usize, Value>>>>,
}

enum Index {
    /// The offset of each element in the array's text.
    Array(Vec<u32>),
    /// Each member's name and its value's range in the object's text, sorted by name.
    Object(Vec<(String, Range<usize>)>),
}

/// `json` as expressions see it. Reading a part that cannot be decoded is an error.
pub(crate) fn create_view(json: &Json) -> Value {
    let text = json.as_str();
    match check_depth(json) {
        Ok(()) => create_value(json, get_range(text, text.trim())),
        Err(cause) => create_error(cause).into(),
    }
}

/// The members of the object `text`. Of two with one name, the last counts.
pub(crate) fn decode_members(text: &str) -> Result<BTreeMap<String, &RawValue>, serde_json::Error> {
    serde_json::from_str(text)
}

fn get_range(text: &str, substring: &str) -> Range<usize> {
    let start = substring.as_ptr().addr() - text.as_ptr().addr();
    start..start + substring.len()
}

fn create_value(document: &Json, range: Range<usize>) -> Value {
    match &document.as_str()[range.clone()] {
        "null" => ().into(),
        "true" => true.into(),
        "false" => false.into(),
        text if text.starts_with(['[', '{']) => Value::from_object(View {
            document: document.clone(),
            range,
            index: OnceLock::new(),
            large_children: OnceLock::new(),
        }),
        text if text.starts_with('"') => serde_json::from_str::<String>(text)
            .map_or_else(|_| create_error(LONE_SURROGATE).into(), Value::from),
        text => parse_number(text),
    }
}

/// Collects the offsets of the elements of the array that is its text.
struct OffsetVisitor<'a>(&'a str);

impl<'a> Visitor<'a> for OffsetVisitor<'a> {
    type Value = Vec<u32>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut elements: A) -> Result<Vec<u32>, A::Error> {
        let mut offsets = Vec::new();
        while let Some(element) = elements.next_element::<&RawValue>()? {
            let offset = get_range(self.0, element.get()).start;
            offsets.push(u32::try_from(offset).map_err(serde::de::Error::custom)?);
        }
        Ok(offsets)
    }
}

impl View {
    fn get_text(&self) -> &str {
        &self.document.as_str()[self.range.clone()]
    }

    pub fn to_json(&self) -> Json {
        let is_document = self.range.len() == self.document.as_str().len();
        if is_document { self.document.clone() } else { Json::from_text(self.get_text()) }
    }

    fn is_array(&self) -> bool {
        self.get_text().starts_with('[')
    }

    fn get_index(&self) -> &Result<Index, String> {
        self.index.get_or_init(|| {
            let text = self.get_text();
            let index = if self.is_array() {
                serde_json::Deserializer::from_str(text)
                    .deserialize_seq(OffsetVisitor(text))
                    .map(Index::Array)
            } else {
                let locate = |(name, value): (String, &RawValue)| (name, get_range(text, value.get()));
                decode_members(text).map(|members| Index::Object(members.into_iter().map(locate).collect()))
            };
            index.map_err(|error| format!("the JSON cannot be decoded: {error}"))
        })
    }

    fn get_child(&self, range: &Range<usize>) -> Value {
        let range = self.range.start + range.start..self.range.start + range.end;
        if range.len() < MIN_CACHED_BYTES {
            return create_value(&self.document, range);
        }
        let children = self.large_children.get_or_init(Box::default);
        let mut children = children.lock().unwrap_or_else(PoisonError::into_inner);
        children.entry(range.start).or_insert_with(|| create_value(&self.document, range)).clone()
    }
}

impl Object for View {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.is_array() { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match self.get_index() {
            Ok(Index::Array(offsets)) => {
                let index = key.as_usize()?;
                let start = *offsets.get(index)? as usize;
                let end = offsets.get(index + 1).map_or(self.range.len() - 1, |&next| next as usize);
                let element = self.get_text()[start..end].trim_end_matches([',', ' ', '\t', '\r', '\n']);
                Some(self.get_child(&(start..start + element.len())))
            }
            Ok(Index::Object(members)) => {
                let key = key.as_str()?;
                let index = members.binary_search_by(|(name, _)| name.as_str().cmp(key)).ok()?;
                Some(self.get_child(&members[index].1))
            }
            Err(cause) => Some(create_error(cause).into()),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.get_index() {
            Ok(Index::Array(offsets)) => Enumerator::Seq(offsets.len()),
            Ok(Index::Object(members)) => {
                Enumerator::Values(members.iter().map(|(name, _)| name.as_str().into()).collect())
            }
            Err(cause) => Enumerator::Values(vec![create_error(cause).into()]),
        }
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        match self.get_index() {
            Ok(Index::Array(offsets)) => Some(offsets.len()),
            Ok(Index::Object(members)) => Some(members.len()),
            Err(_) => None,
        }
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get_text())
    }
}
