//! Keeping the values of environment variables out of the log, even where a service or a program echoes them.
//!
//! A stored value has a *reference* in place of each echo: [`MARKER`] and `${NAME}`. A marker that is part of the data
//! is stored twice. Values are encoded last before they are stored and decoded first after they are read, so no data
//! and no expression can produce a reference.
//!
//! A reference has a *fingerprint* of the value that was echoed. Only an action can compute one, since it is keyed
//! with the store's salt. So the interpreter passes fingerprints on, and the action verifies them before it sends.

mod environment;
mod escapes;
mod forms;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use minijinja::Value;
use minijinja::value::ValueKind;
use onceward::{Call, Json};
use onceward_core::TokenKind;

pub use self::environment::remove_runtime_credentials;
pub(crate) use self::environment::{is_in_origin, list_inherited_secrets, sounds_secret};
use self::escapes::{find_escaped, may_contain_escaped};
use self::forms::{Form, split_reference};
pub(crate) use self::forms::{Secret, Sensitivity};
use crate::expr::create_error;
use crate::json::{create_view, write_string};

/// A Unicode noncharacter, which is reserved for uses such as this.
const MARKER: char = '\u{fdd0}';
/// A shorter value is not masked: it occurs in unrelated data, and is too short to be a credential.
const MIN_MASKED_BYTES: usize = 4;
/// In an output, a shorter value is masked only where it is not part of a longer word.
pub(crate) const MIN_SUBSTRING_BYTES: usize = 8;
/// How many encodings one reference may apply. Each step that passes a secret on can add one.
const MAX_NESTED_ENCODINGS: usize = 32;

/// The member of stored arguments that lists the references which an expression computed the others from. No data
/// is stored under this key, since its marker is single.
pub(crate) const SOURCES_KEY: &str = "\u{fdd0}sources";

/// The texts to mask, each with its reference.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<Form>);

/// Where masked text goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Destination {
    /// A value that is decoded again.
    Storage,
    /// A value that is only shown.
    Display,
    Error,
}

impl FromIterator<Secret> for Secrets {
    fn from_iter<I: IntoIterator<Item = Secret>>(secrets: I) -> Self {
        Self(secrets.into_iter().flat_map(|secret| secret.list_forms()).collect())
    }
}

/// Whether `json` has to be [decoded](Secrets::decode).
pub(crate) fn has_marker(json: &Json) -> bool {
    json.as_str().contains(MARKER)
}

fn compute_fingerprint(call: &Call, value: &str) -> String {
    format!("{:08x}", call.compute_digest(value).as_fields().0)
}

/// The references in the stored `text`.
pub(crate) fn list_references(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            rest = &rest[rest.find(MARKER)?..];
            if let Some(reference) = forms::parse_reference(rest) {
                rest = &rest[reference.len()..];
                return Some(reference);
            }
            let after = &rest[MARKER.len_utf8()..];
            rest = after.strip_prefix(MARKER).unwrap_or(after);
        }
    })
}

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives each reference the fingerprint of its current value.
    pub fn add_fingerprints(self, call: &Call) -> Self {
        let mut forms = Vec::new();
        for group in self.0.chunk_by(|left, right| left.value == right.value) {
            let fingerprint = compute_fingerprint(call, &group[0].value);
            let resolved = group.iter().filter(|form| !form.is_unresolved());
            forms.extend(resolved.map(|form| form.clone().with_fingerprint(&fingerprint)));
        }
        Self(forms)
    }

    /// Adds the forms of `other` that it lacks.
    pub fn merge(&mut self, other: &Self) {
        let get_key = |form: &Form| (form.reference.clone(), form.is_secret);
        let known: HashSet<_> = self.0.iter().take_while(|_| !other.0.is_empty()).map(get_key).collect();
        self.0.extend(other.0.iter().filter(|form| !known.contains(&get_key(form))).cloned());
    }

    /// Those that stand for a reference which was not resolved.
    pub fn retain_unresolved(mut self) -> Self {
        self.0.retain(Form::is_unresolved);
        self
    }

    /// The text of an error, with `${NAME}` in place of each value.
    pub fn mask_error(&self, text: &str) -> String {
        let forms = self.select_forms(Destination::Error, |form| {
            text.contains(&form.text) || may_contain_escaped(text, &form.text)
        });
        replace_forms(text, &forms, Destination::Error)
    }

    /// The normalized `json` as it is stored, with a reference in place of each secret.
    pub fn encode(&self, json: Json) -> Json {
        self.mask_json(json, Destination::Storage)
    }

    /// The normalized `json` with `${NAME}` in place of each secret, for a value that no action reads.
    pub fn mask(&self, json: Json) -> Json {
        self.mask_json(json, Destination::Display)
    }

    /// The distinct forms that are masked in `destination` and that `occurs` accepts.
    fn select_forms(&self, destination: Destination, occurs: impl Fn(&Form) -> bool) -> Vec<&Form> {
        let mut seen = HashSet::new();
        let is_masked = |form: &&Form| {
            form.text.len() >= MIN_MASKED_BYTES && (form.is_secret || destination == Destination::Error)
        };
        let distinct =
            self.0.iter().filter(is_masked).filter(|form| seen.insert((&form.text, form.is_number)));
        distinct.filter(|form| occurs(form)).collect()
    }

    fn mask_json(&self, json: Json, destination: Destination) -> Json {
        let forms = self.select_forms(destination, |form| {
            let mut quoted = String::new();
            write_string(&form.text, &mut quoted);
            json.as_str().contains(&quoted[1..quoted.len() - 1])
                || may_contain_escaped(json.as_str(), &form.text)
        });
        if forms.is_empty() && !(destination == Destination::Storage && has_marker(&json)) {
            return json;
        }
        replace_scalars(&json, |kind, text| match kind {
            TokenKind::Number => {
                let form = forms.iter().find(|form| form.is_number && form.text == text)?;
                Some(Scalar::String(form.get_replacement(destination).into()))
            }
            _ => Some(Scalar::String(replace_forms(text, &forms, destination))),
        })
    }

    /// The form that `reference` names: a known one, in at most `max_encodings` further encodings.
    fn resolve_reference(&self, reference: &str, max_encodings: usize) -> Option<Form> {
        let (namespace, fingerprint, labels) = split_reference(reference);
        let unkeyed = format!("{namespace}#${labels}");
        let known = self.0.iter().find(|form| form.reference == unkeyed);
        known.map(|form| form.clone().with_fingerprint(fingerprint)).or_else(|| {
            let (inner, label) = reference.strip_suffix('}')?.rsplit_once('|')?;
            self.resolve_reference(&format!("{inner}}}"), max_encodings.checked_sub(1)?)?
                .apply_encoding(label)
        })
    }

    /// The inverse of [`encode`](Self::encode), with the current values of the variables, whatever their fingerprints.
    pub fn decode(&self, json: &Json) -> Decoded {
        self.decode_verified(json, None)
    }

    /// As [`decode`](Self::decode), but with a `call`, a reference whose variable has changed stays unresolved.
    pub fn decode_verified(&self, json: &Json, call: Option<&Call>) -> Decoded {
        // A reply that a gateway has received itself has no fingerprint. Its task's context has the server's settings.
        let is_current = |form: &Form| match (call, split_reference(&form.reference).1) {
            (None, _) | (_, "") => true,
            (Some(call), fingerprint) => fingerprint == compute_fingerprint(call, &form.value),
        };
        let mut used = BTreeMap::<String, Form>::new();
        let mut resolve = |reference: &str| {
            let form = used.entry(reference.into()).or_insert_with(|| {
                self.resolve_reference(reference, MAX_NESTED_ENCODINGS)
                    .filter(is_current)
                    .unwrap_or_else(|| Form::from_unresolved(reference))
            });
            form.clone()
        };
        let json = replace_scalars(json, |kind, text| {
            let (mut output, mut rest) = (String::new(), Some(text).filter(|text| text.contains(MARKER))?);
            while let Some((before, after)) = rest.split_once(MARKER) {
                output.push_str(before);
                let Some(reference) = forms::parse_reference(&rest[before.len()..]) else {
                    output.push(MARKER);
                    rest = after.strip_prefix(MARKER).unwrap_or(after);
                    continue;
                };
                let form = resolve(reference);
                if form.is_number && kind == TokenKind::String && reference == text {
                    return Some(Scalar::Number(form.text));
                }
                output.push_str(&form.text);
                rest = &rest[before.len() + reference.len()..];
            }
            Some(Scalar::String(output + rest))
        });
        let (unresolved, resolved): (Vec<_>, Vec<_>) = used.into_values().partition(Form::is_unresolved);
        let unresolved_names =
            unresolved.iter().map(|form| (form.reference.clone(), form.display.clone())).collect();
        // An expression can cut any other form out of these, or encode them again.
        let fingerprints = BTreeMap::from_iter(
            resolved.iter().map(|form| (&form.display, split_reference(&form.reference).1)),
        );
        let related = self
            .0
            .iter()
            .filter_map(|form| Some(form.clone().with_fingerprint(fingerprints.get(&form.display)?)));
        let mut secrets = Self(related.chain(unresolved).collect());
        let encoded = resolved.iter().flat_map(|form| [form.clone()].into_iter().chain(form.list_encoded()));
        secrets.merge(&Self(encoded.collect()));
        Decoded { json, secrets, unresolved_names }
    }
}

/// A stored value with its references resolved.
pub(crate) struct Decoded {
    pub json: Json,
    /// The secrets that are in `json`. They encode it again.
    pub secrets: Secrets,
    /// Each reference whose variable has changed or is not set, with its `${NAME}`. It stays in `json`.
    unresolved_names: BTreeMap<String, String>,
}

impl Decoded {
    /// `json`, whose references are data.
    pub fn from_data(json: Json) -> Self {
        Self { json, secrets: Secrets::default(), unresolved_names: BTreeMap::new() }
    }

    /// Why `text`, a part of `json`, must not be sent, if it has an unresolved reference in it.
    pub fn describe_unresolved(&self, text: &str) -> Option<String> {
        let find_name = |(start, _)| self.unresolved_names.get(forms::parse_reference(&text[start..])?);
        let name = text.match_indices(MARKER).find_map(find_name)?;
        Some(format!(
            "a stored value refers to {name}, which has changed or is not set; restore its earlier value, and retry"
        ))
    }

    /// `json` as expressions see it. A string with an unresolved reference is an error for those that read it.
    pub fn create_view(&self) -> Value {
        let view = create_view(&self.json);
        if self.unresolved_names.is_empty() {
            view
        } else {
            self.invalidate_unresolved(&view).unwrap_or(view)
        }
    }

    /// `None` if `value` has no unresolved reference in it.
    fn invalidate_unresolved(&self, value: &Value) -> Option<Value> {
        let invalidate_text =
            |text: &Value| Some(create_error(self.describe_unresolved(text.as_str()?)?).into());
        if !matches!(value.kind(), ValueKind::Map | ValueKind::Seq) {
            return invalidate_text(value);
        }
        let (mut members, mut is_changed) = (Vec::new(), false);
        for (key, member) in value.as_object()?.try_iter_pairs()? {
            let invalid = invalidate_text(&key).or_else(|| self.invalidate_unresolved(&member));
            is_changed |= invalid.is_some();
            members.push((key, invalid.unwrap_or(member)));
        }
        is_changed.then(|| match value.kind() {
            ValueKind::Map => Value::from_pairs(members),
            _ => Value::from(Vec::from_iter(members.into_iter().map(|(_, member)| member))),
        })
    }
}

enum Scalar {
    String(String),
    Number(String),
}

/// `json` with each key, string and number replaced by what `replace` returns for its content, if that differs.
fn replace_scalars(json: &Json, mut replace: impl FnMut(TokenKind, &str) -> Option<Scalar>) -> Json {
    let (source, mut output, mut copied_len) = (json.as_str(), String::new(), 0);
    let is_scalar = |kind| matches!(kind, TokenKind::Key | TokenKind::String | TokenKind::Number);
    for token in json.iter_tokens().filter(|token| is_scalar(token.kind)) {
        let bytes = token.to_bytes();
        let content = String::from_utf8_lossy(&bytes);
        let replacement = match replace(token.kind, &content) {
            Some(Scalar::String(text)) if text == content => continue,
            Some(replacement) => replacement,
            None => continue,
        };
        output.push_str(&source[copied_len..token.offset]);
        copied_len = token.get_end();
        match replacement {
            Scalar::String(text) => write_string(&text, &mut output),
            Scalar::Number(text) => output.push_str(&text),
        }
    }
    Json::from_text(&(output + &source[copied_len..]))
}

/// Replaces `forms` in one pass, so that a replacement is never searched. Of two that overlap, the earlier and then
/// the longer is replaced.
fn replace_forms(text: &str, forms: &[&Form], destination: Destination) -> String {
    let is_word_boundary = |neighbor: Option<char>| neighbor.is_none_or(|c| !c.is_alphanumeric());
    let mut matches = Vec::new();
    for form in forms.iter().filter(|form| !form.is_number) {
        let ranges = text.match_indices(&form.text).map(|(start, _)| start..start + form.text.len());
        matches.extend(ranges.map(|range| (range, Cow::Borrowed(*form))));
    }
    for form in forms.iter().filter(|form| !form.is_number && !form.is_unresolved()) {
        for (range, pattern) in find_escaped(text, &form.text) {
            matches.push((range.clone(), Cow::Owned(form.derive_escaped(&pattern, &text[range]))));
        }
    }
    matches.retain(|(range, _)| {
        destination == Destination::Error
            || range.len() >= MIN_SUBSTRING_BYTES
            || (is_word_boundary(text[..range.start].chars().next_back())
                && is_word_boundary(text[range.end..].chars().next()))
    });
    matches.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
    let copy_data = |data: &str, output: &mut String| {
        for part in data.split_inclusive(MARKER) {
            output.push_str(part);
            output.extend((destination == Destination::Storage && part.ends_with(MARKER)).then_some(MARKER));
        }
    };
    let (mut output, mut copied_len) = (String::new(), 0);
    for (range, form) in matches {
        if range.start >= copied_len {
            copy_data(&text[copied_len..range.start], &mut output);
            output.push_str(form.get_replacement(destination));
            copied_len = range.end;
        }
    }
    copy_data(&text[copied_len..], &mut output);
    output
}
