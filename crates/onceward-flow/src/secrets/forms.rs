//! The texts in which a secret can be echoed, and the reference for each. Labels are stored, so they never change.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::{Url, form_urlencoded};

use super::escapes::apply_pattern;
use super::{Destination, MARKER, MIN_SUBSTRING_BYTES, sounds_secret};
use crate::json::{is_json_number, write_string};
use crate::template::URL_DATA;

/// What is percent-encoded in the names inside a reference.
const NAME_DATA: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// A segment of a URL's path that is this long can be a token by itself.
const MIN_SEGMENT_BYTES: usize = 16;
/// The label of an encoding that is a [pattern](super::escapes) starts with this.
const PATTERN_PREFIX: &str = "escaped:";

/// Which parts of a value are secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sensitivity {
    /// All of it.
    Secret,
    /// If it is a URL, its credentials, its query and a path longer than `/api/v1`. All of it is masked in errors.
    Address,
    /// If it is a URL, its credentials.
    Inherited,
}

/// A named value that an action gives to a service or a program.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Secret {
    /// What tells it from others of its `name`, such as an MCP server's name. Empty for an environment variable.
    pub namespace: String,
    pub name: String,
    pub value: String,
    pub sensitivity: Sensitivity,
}

/// One part of a secret, in one encoding.
#[derive(Clone)]
pub(super) struct Form {
    pub text: String,
    /// [`MARKER`] and `NAMESPACE#FINGERPRINT${NAME|PART|ENCODING|…}`. The whole value has no `PART`.
    pub reference: String,
    /// The whole value, which the fingerprint is computed from.
    pub value: Arc<str>,
    /// `${NAME}`.
    pub display: String,
    /// Whether it is masked in outputs, and not only in errors.
    pub is_secret: bool,
    /// Whether it is a whole JSON number, rather than text inside a string.
    pub is_number: bool,
}

impl Form {
    /// A form that stands for itself, so that encoding keeps `reference`.
    pub fn from_unresolved(reference: &str) -> Self {
        let name = reference.split(['{', '|', '}']).nth(1).unwrap_or_default();
        let (text, display) = (reference.to_owned(), format!("${{{name}}}"));
        Self {
            reference: text.clone(),
            value: Arc::default(),
            text,
            display,
            is_secret: true,
            is_number: false,
        }
    }

    pub fn is_unresolved(&self) -> bool {
        self.text == self.reference
    }

    /// It in each further encoding that a request or a filter can give it.
    pub fn list_encoded(&self) -> impl Iterator<Item = Self> {
        list_encodings(&self.text).map(|(label, text)| self.derive_form(label, text))
    }

    /// It in the encoding that a reference calls `label`.
    pub fn apply_encoding(&self, label: &str) -> Option<Self> {
        let text = match label.strip_prefix(PATTERN_PREFIX) {
            Some(pattern) => apply_pattern(&self.text, pattern)?,
            None => list_encodings(&self.text).find(|(known, _)| *known == label)?.1,
        };
        Some(self.derive_form(label, text))
    }

    /// It as `text`, which is how `pattern` spells it.
    pub fn derive_escaped(&self, pattern: &str, text: &str) -> Self {
        self.derive_form(&format!("{PATTERN_PREFIX}{pattern}"), text.into())
    }

    fn derive_form(&self, label: &str, text: String) -> Self {
        Self {
            text,
            reference: format!("{}|{label}}}", self.reference.trim_end_matches('}')),
            value: self.value.clone(),
            display: self.display.clone(),
            is_secret: self.is_secret,
            is_number: false,
        }
    }

    pub fn with_fingerprint(mut self, fingerprint: &str) -> Self {
        let (namespace, _, labels) = split_reference(&self.reference);
        self.reference = format!("{namespace}#{fingerprint}${labels}");
        self
    }

    pub fn get_replacement(&self, destination: Destination) -> &str {
        if destination == Destination::Storage { &self.reference } else { &self.display }
    }
}

/// The marker and namespace of `reference`, its fingerprint, and its labels in their braces.
pub(super) fn split_reference(reference: &str) -> (&str, &str, &str) {
    let (prefix, labels) = reference.split_once('$').unwrap_or((reference, ""));
    let (namespace, fingerprint) = prefix.split_once('#').unwrap_or((prefix, ""));
    (namespace, fingerprint, labels)
}

/// The reference that `text` starts with.
pub(super) fn parse_reference(text: &str) -> Option<&str> {
    let body = text.strip_prefix(MARKER)?;
    let end = body.find([MARKER, '}'])?;
    (body[end..].starts_with('}') && body[..end].contains("${")).then(|| &text[..=MARKER.len_utf8() + end])
}

impl Secret {
    /// The environment variable `name`. It is all secret if its name says so, and else as `sensitivity` says.
    pub fn from_variable(name: &str, value: &str, sensitivity: Sensitivity) -> Self {
        let sensitivity = if sounds_secret(name) { Sensitivity::Secret } else { sensitivity };
        Self { namespace: String::new(), name: name.into(), value: value.into(), sensitivity }
    }

    /// Whether any part of it is masked in outputs.
    pub fn has_secret_part(&self) -> bool {
        self.sensitivity == Sensitivity::Secret || !self.list_url_parts().is_empty()
    }

    fn list_url_parts(&self) -> Vec<(String, String)> {
        let is_url = self.value.contains("://");
        let Some(Ok(url)) = is_url.then(|| Url::parse(self.value.trim())) else { return Vec::new() };
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decode(url.username()), url.password().map(decode));
        let mut parts = Vec::new();
        if !user.is_empty() || password.is_some() {
            parts.push(("userinfo".into(), format!("{user}:{}", password.as_deref().unwrap_or_default())));
            parts.push(("password".into(), password.unwrap_or(user)));
        }
        if self.sensitivity == Sensitivity::Inherited {
            return parts;
        }
        let path = Some(url.path().trim_end_matches('/')).filter(|path| path.len() >= MIN_SUBSTRING_BYTES);
        parts.extend(path.map(|path| ("path".into(), path.into())));
        let segments = url.path().split('/').enumerate().filter(|(_, text)| text.len() >= MIN_SEGMENT_BYTES);
        parts.extend(segments.map(|(index, text)| (format!("path{index}"), decode(text))));
        for (index, (name, value)) in url.query_pairs().enumerate() {
            let value = if value.is_empty() { name.clone() } else { value };
            if value.len() >= MIN_SUBSTRING_BYTES || sounds_secret(&name) {
                parts.push((format!("query{index}"), value.into_owned()));
            }
        }
        parts
    }

    pub(super) fn list_forms(&self) -> Vec<Form> {
        let [namespace, name] =
            [&self.namespace, &self.name].map(|text| utf8_percent_encode(text, NAME_DATA).to_string());
        let value = Arc::<str>::from(self.value.as_str());
        let create_form = |part: &str, encoding: &str, text: String| {
            let labels = [&name, part, encoding].into_iter().filter(|label| !label.is_empty());
            Form {
                text,
                reference: format!("{MARKER}{namespace}#${{{}}}", Vec::from_iter(labels).join("|")),
                value: value.clone(),
                display: format!("${{{}}}", self.name),
                is_secret: true,
                is_number: encoding == "number",
            }
        };
        let mut parts = self.list_url_parts();
        match self.sensitivity {
            Sensitivity::Inherited if parts.is_empty() => return Vec::new(),
            Sensitivity::Address if parts.is_empty() => {
                return vec![Form { is_secret: false, ..create_form("", "", self.value.clone()) }];
            }
            _ => parts.insert(0, (String::new(), self.value.clone())),
        }
        // A header drops white space, and a service echoes a token without its scheme.
        let trimmed = self.value.trim();
        let is_scheme = |word: &str| ["bearer", "basic", "token"].contains(&word.to_lowercase().as_str());
        let token =
            trimmed.split_once(' ').filter(|(word, _)| is_scheme(word)).map_or(trimmed, |(_, rest)| rest);
        parts.extend((token != self.value).then(|| ("token".into(), token.into())));
        // A short text after a colon is more likely a port or a tag than a password.
        let password = token.split_once(':').filter(|_| !token.contains("://")).map(|(_, password)| password);
        let password = password.filter(|text| text.len() >= MIN_SUBSTRING_BYTES || sounds_secret(&self.name));
        parts.extend(password.map(|password| ("password".into(), password.into())));

        let mut forms = Vec::new();
        for (part, text) in &parts {
            let form = create_form(part, "", text.clone());
            forms.extend([form.clone()].into_iter().chain(form.list_encoded()));
            // A short number is more likely an amount or a count than an echo.
            if is_json_number(text) && (text.len() >= MIN_SUBSTRING_BYTES || sounds_secret(&self.name)) {
                forms.push(create_form(part, "number", text.clone()));
            }
        }
        forms
    }
}

fn list_encodings(text: &str) -> impl Iterator<Item = (&'static str, String)> + use<> {
    let mut quoted = String::new();
    write_string(text, &mut quoted);
    let encode_in_url = |separator: char| match Url::parse(&format!("http://host{separator}{text}")) {
        Ok(url) if !text.contains(['#', '\\']) && !text.contains("./") => {
            url[url::Position::BeforePath..].split_once(separator).map_or(text, |(_, rest)| rest).to_owned()
        }
        _ => text.to_owned(),
    };
    // Inside longer data, a secret starts at one of three offsets within a group of base 64.
    let encode_at_offset = |offset: usize| {
        let aligned = text.as_bytes().get(offset..).unwrap_or_default();
        BASE64_STANDARD.encode(&aligned[..aligned.len() / 3 * 3])
    };
    [
        ("json", quoted[1..quoted.len() - 1].to_owned()),
        ("percent", utf8_percent_encode(text, URL_DATA).to_string()),
        ("form", form_urlencoded::byte_serialize(text.as_bytes()).collect()),
        ("in-path", encode_in_url('/')),
        ("in-query", encode_in_url('?')),
        ("lower", text.to_lowercase()),
        ("upper", text.to_uppercase()),
        ("base64", BASE64_STANDARD.encode(text)),
        ("base64+0", encode_at_offset(0)),
        ("base64+1", encode_at_offset(1)),
        ("base64+2", encode_at_offset(2)),
    ]
    .into_iter()
}
