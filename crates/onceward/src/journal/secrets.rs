//! Finding a task's secrets in its events, and masking them.

use std::collections::BTreeSet;
use std::ops::Range;

use onceward_core::{Condition, Content, Event, Json, Plain, Token, TokenKind};
use serde_json::Value;

use super::value_set::{TRUNCATION_MARK, ValueSet};

const MASK: &str = "[secret]";

/// The names of a task's secret fields, and the values that those have had. The empty name stands for the whole input.
#[derive(Default)]
pub(super) struct Secrets {
    names: BTreeSet<String>,
    /// Each value as it is, and as error messages escape it. A very short one is masked in its own field only.
    values: ValueSet,
}

fn read_token(token: Token<'_>) -> String {
    String::from_utf8_lossy(&token.to_bytes()).into_owned()
}

impl Secrets {
    pub fn are_declared(&self) -> bool {
        !self.names.is_empty()
    }

    pub fn declare(&mut self, names: &[String]) {
        self.names.extend(names.iter().cloned());
    }

    pub fn has_all(&self, names: &[String]) -> bool {
        names.iter().all(|name| self.names.contains(name))
    }

    /// A secret stays one wherever it is copied to.
    pub fn learn(&mut self, event: &mut Event) {
        match event {
            Event::TaskStarted(start) => {
                self.declare(&start.secrets);
                if self.names.contains("") {
                    self.collect(&start.input, true);
                }
            }
            Event::GrantIssued(grant) if self.are_declared() => {
                for condition in &grant.conditions {
                    if let Condition::OneOf(path, values) = condition
                        && path.split('.').any(|name| self.names.contains(name))
                    {
                        values.iter().for_each(|value| self.collect(value, true));
                    }
                }
            }
            _ => {}
        }
        if self.are_declared() {
            event.visit_content(&mut |content| match content {
                Content::Value(json) => self.collect(json, false),
                Content::Text(text) => self.collect_quoted(text),
            });
        }
    }

    /// Each token, with whether it is part of the value of a secret field.
    fn classify_tokens<'a>(&self, json: &'a str) -> impl Iterator<Item = (Token<'a>, bool)> {
        // The nesting depth within a secret value, from its field's name until the value has ended.
        let mut secret_depth: Option<usize> = None;
        Token::scan(json).map(move |token| {
            let is_secret = secret_depth.is_some();
            secret_depth = match (secret_depth, token.kind) {
                (None, TokenKind::Key) => self.names.contains(&read_token(token)).then_some(0),
                (None, _) => None,
                (Some(depth), TokenKind::Open) => Some(depth + 1),
                (Some(depth), TokenKind::Close) => Some(depth.saturating_sub(1)).filter(|&depth| depth > 0),
                (Some(depth), _) => Some(depth).filter(|&depth| depth > 0),
            };
            (token, is_secret)
        })
    }

    fn collect(&mut self, json: &Json, is_all_secret: bool) {
        let is_relevant = |(token, is_secret): &(Token<'_>, bool)| match token.kind {
            TokenKind::String => is_all_secret || *is_secret || token.text.contains('\\'),
            kind => kind == TokenKind::Number && (is_all_secret || *is_secret),
        };
        let tokens: Vec<_> = self.classify_tokens(json.as_str()).filter(is_relevant).collect();
        for (token, is_secret) in tokens {
            let value = read_token(token);
            if is_all_secret || is_secret { self.insert_value(&value) } else { self.collect_quoted(&value) }
        }
    }

    fn collect_quoted(&mut self, text: &str) {
        self.find_quoted_values(text).into_iter().for_each(|range| self.insert_value(&text[range]));
    }

    fn insert_value(&mut self, value: &str) {
        if value != MASK && self.values.insert(value) {
            let escaped =
                [Value::from(value).to_string(), format!("{value:?}"), format!("\"{}\"", Plain(value))];
            for form in escaped.iter().filter_map(|quoted| quoted.strip_circumfix('"', '"')) {
                self.values.insert(form);
            }
        }
    }

    /// The strings and numbers of the secret fields in JSON that a text quotes, such as a reply in an error.
    fn find_quoted_values(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        for name in self.names.iter().filter(|name| !name.is_empty() && text.contains(*name)) {
            let mut scanned_to = 0;
            for (start, _) in text.match_indices(&format!("\"{name}\"")) {
                if start >= scanned_to {
                    scanned_to = self.scan_quoted_field(text, start, &mut ranges);
                }
            }
        }
        ranges
    }

    /// Adds the ranges of the field whose name is at `start`, and returns where it ends.
    fn scan_quoted_field(&self, text: &str, start: usize, ranges: &mut Vec<Range<usize>>) -> usize {
        let mut end = start;
        for (index, (token, is_secret)) in self.classify_tokens(&text[start..]).enumerate() {
            if !is_secret && (index > 0 || token.kind != TokenKind::Key) {
                return end;
            }
            end = start + token.get_end();
            match token.kind {
                TokenKind::String => ranges.push(start + token.offset + 1..end - 1),
                TokenKind::Number => ranges.push(start + token.offset..end),
                _ => {}
            }
        }
        // What is left has no token, so a quote in it opens a string that was truncated.
        let truncated = text[end..].find('"').zip(text[end..].rfind(TRUNCATION_MARK));
        ranges.extend(
            truncated.map(|(quote, mark)| end + quote + 1..end + mark).filter(|range| !range.is_empty()),
        );
        text.len()
    }

    /// The content with its secrets masked, if it has any.
    pub fn mask(&self, content: &Content<'_>) -> Option<String> {
        match content {
            _ if !self.are_declared() => None,
            Content::Text(text) => self.mask_text(text),
            Content::Value(json) => self.mask_value(json),
        }
    }

    pub fn mask_text(&self, text: &str) -> Option<String> {
        let mut ranges = self.values.find_ranges(text);
        ranges.extend(self.find_quoted_values(text));
        ranges.sort_by_key(|range| range.start);
        let (mut masked, mut copied_to) = (String::new(), 0);
        for range in ranges {
            // Secrets that overlap get one mask.
            if range.start >= copied_to {
                masked.extend([&text[copied_to..range.start], MASK]);
            }
            copied_to = copied_to.max(range.end);
        }
        (copied_to > 0).then(|| masked + &text[copied_to..]).filter(|masked| masked != text)
    }

    /// All that is not masked keeps its text.
    fn mask_value(&self, json: &Json) -> Option<String> {
        let (text, mut masked, mut copied_to, mut was_secret) = (json.as_str(), String::new(), 0, false);
        for (token, is_secret) in self.classify_tokens(text) {
            let replacement = match (token.kind, is_secret, std::mem::replace(&mut was_secret, is_secret)) {
                (_, true, true) => {
                    copied_to = token.get_end();
                    continue;
                }
                (_, true, false) if token.text != "null" => Some(MASK.to_owned()),
                (TokenKind::Key | TokenKind::String | TokenKind::Number, false, _) => {
                    self.mask_text(&read_token(token))
                }
                _ => None,
            };
            if let Some(replacement) = replacement {
                masked.extend([&text[copied_to..token.offset], &Value::from(replacement).to_string()]);
                copied_to = token.get_end();
            }
        }
        (copied_to > 0).then(|| masked + &text[copied_to..]).filter(|masked| masked != text)
    }
}
