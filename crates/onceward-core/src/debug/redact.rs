//! A log without its content, for sharing.

use std::collections::HashMap;

use serde_json::Value;
use uuid::Uuid;

use crate::{Content, Event, Json, Record};

/// Numbers values in the order of their first occurrence.
#[derive(Default)]
struct Placeholders(HashMap<Vec<u8>, usize>);

impl Placeholders {
    fn get_number(&mut self, value: &Json) -> usize {
        let next = self.0.len() + 1;
        *self.0.entry(value.to_canonical()).or_insert(next)
    }

    fn replace_text(&mut self, text: &mut String) {
        *text = format!("redacted-{}", self.get_number(&Value::from(text.as_str()).into()));
    }

    fn replace_value(&mut self, value: &mut Json) {
        if *value != Json::null() {
            *value = Value::from(format!("redacted-{}", self.get_number(value))).into();
        }
    }

    /// A pool's name and what it has spent stay, since the audit reads them. Other keys and their values hold digests.
    fn replace_shared<'a>(&mut self, key: &mut String, values: impl IntoIterator<Item = &'a mut String>) {
        let kind = key.split('/').next().unwrap_or_default().to_owned();
        if kind != "pool" {
            self.replace_text(key);
            *key = format!("{kind}/{key}");
            values.into_iter().for_each(|value| self.replace_text(value));
        }
    }

    /// Replaces what is derived from content, and so could confirm a guess at it.
    fn replace_digests(&mut self, event: &mut Event) {
        match event {
            Event::SharedRead { values, identity } => {
                values.iter_mut().for_each(|(key, value)| self.replace_shared(key, value));
                identity.iter_mut().for_each(|key| self.replace_shared(key, []));
            }
            Event::SharedChanged { key, old, value } => self.replace_shared(key, old.iter_mut().chain(value)),
            Event::ArgumentsDigested { digest } => {
                *digest = Uuid::from_u128(self.get_number(&Value::from(digest.to_string()).into()) as u128);
            }
            Event::CallGuarded(guard) => {
                let former = guard.formerly.iter_mut().flat_map(|(tool, account)| [tool, account]);
                let current = [&mut guard.tool, &mut guard.account, &mut guard.settings];
                former.chain(current).for_each(|text| self.replace_text(text));
            }
            _ => {}
        }
    }
}

/// Replaces each value, text, digest and name of a person with a numbered stand-in, and the task's id with the nil UUID.
///
/// Equal values get the same stand-in, so the log still folds and audits as it did.
/// What is left is its shape: the names of flows, actions, steps, agents and context keys, times and idempotency keys.
pub fn redact(log: &mut [Record]) {
    let mut placeholders = Placeholders::default();
    for record in log {
        match &mut record.event {
            Event::TaskStarted(start) => start.task = Uuid::nil().into(),
            // No limit on arguments could be held against their stand-ins.
            Event::GrantIssued(grant) => (grant.conditions, grant.budget) = (Vec::new(), None),
            event => placeholders.replace_digests(event),
        }
        record.event.visit_content(&mut |content| match content {
            Content::Text(text) => placeholders.replace_text(text),
            Content::Value(value) => placeholders.replace_value(value),
        });
    }
}
