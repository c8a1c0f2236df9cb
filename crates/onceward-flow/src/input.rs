//! What a task's input must be like.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::Value;
use onceward::{Brief, Json};

use crate::error::suggest;
use crate::json::{check_decodable, create_view, decode_members, is_json_number};

/// Takes the JSON text of a value.
type Test = fn(&str) -> bool;

pub(crate) const TYPES: [(&str, Test); 8] = [
    ("string", |text| text.starts_with('"')),
    ("number", is_json_number),
    ("integer", |text| is_json_number(text) && !text.contains(['.', 'e', 'E'])),
    ("boolean", |text| matches!(text, "true" | "false")),
    ("object", |text| text.starts_with('{')),
    ("array", |text| text.starts_with('[')),
    ("list", |text| text.starts_with('[')),
    ("any", |_| true),
];

fn get_type_name(text: &str) -> &'static str {
    TYPES.iter().find(|(name, is)| *name != "any" && is(text)).map_or("null", |(name, _)| name)
}

#[derive(Debug)]
pub(crate) struct Field {
    pub kind: (&'static str, Test),
    pub optional: bool,
}

#[derive(Debug, Default)]
pub(crate) struct InputRules {
    /// The `input` key, if the file has one.
    pub declared: Option<BTreeMap<String, Field>>,
    /// The paths below `input` that the flow reads whatever happens.
    pub used: BTreeSet<String>,
}

impl InputRules {
    /// If the flow `has_secrets`, an error has the type of a value and never the value.
    pub fn check(&self, input: &Json, has_secrets: bool) -> Result<(), String> {
        check_decodable(input)?;
        if let Some(declared) = &self.declared {
            let given = decode_members(input.as_str()).map_err(|_| "it must be a JSON object")?;
            if let Some(unknown) = given.keys().find(|key| !declared.contains_key(*key)) {
                return Err(format!(
                    "the flow takes no `{}`{}",
                    Brief(unknown),
                    suggest(unknown, declared.keys().map(String::as_str))
                ));
            }
            for (name, Field { kind: (kind, is), optional }) in declared {
                match given.get(name).map(|value| value.get()) {
                    None | Some("null") if *optional => {}
                    None => return Err(format!("`{name}` ({kind}) is missing")),
                    Some(value) if !is(value) => {
                        let actual = if has_secrets {
                            format!("of type {}", get_type_name(value))
                        } else {
                            Brief(value).to_string()
                        };
                        return Err(format!("`{name}` must be of type {kind}, and is {actual}"));
                    }
                    Some(_) => {}
                }
            }
        }
        let view = create_view(input);
        let is_missing = |path: &&String| {
            let value = path.split('.').try_fold(view.clone(), |value, key| value.get_attr(key));
            value.as_ref().map_or(true, Value::is_undefined)
        };
        let missing: Vec<String> =
            self.used.iter().filter(is_missing).map(|path| format!("`input.{path}`")).collect();
        if missing.is_empty() {
            Ok(())
        } else {
            Err(format!("the flow reads {}, which is not given", missing.join(", ")))
        }
    }
}
