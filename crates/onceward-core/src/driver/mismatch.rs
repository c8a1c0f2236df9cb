//! Describing how a flow differs from its log, without the values of a task that has secret fields.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Brief, Intent, Json, Task};

impl Task {
    pub(super) fn describe_intent_change(&self, logged: &Intent, asked: &Intent) -> String {
        let describe = |intent: &Intent| match intent {
            Intent::Call { terms, args, .. } => {
                format!("a call of {} with {}", terms.action, self.show_value(args))
            }
            Intent::Parallel { branches } => format!("{branches} branches"),
            other => format!("a {}", other.kind()),
        };
        let fields =
            logged.args().zip(asked.args()).filter(|_| self.has_secrets()).and_then(list_changed_fields);
        let fields =
            fields.map(|fields| format!(", which differs in {}", Brief(&fields))).unwrap_or_default();
        format!("was {}, and is now {}{fields}", describe(logged), describe(asked))
    }

    /// A value that was never logged may hold a secret that the journal has not seen, and so cannot mask.
    pub(super) fn show_value(&self, value: &Json) -> String {
        if self.has_secrets() {
            "[a value that may be secret]".into()
        } else {
            Brief(value.as_str()).to_string()
        }
    }
}

/// The names of the top-level fields that differ, if both values are objects and any does.
fn list_changed_fields((before, after): (&Json, &Json)) -> Option<String> {
    let [before, after]: [BTreeMap<String, Json>; 2] = [before.decode().ok()?, after.decode().ok()?];
    let names = before.keys().chain(after.keys()).filter(|&name| before.get(name) != after.get(name));
    let names: BTreeSet<String> = names.map(|name| format!("`{name}`")).collect();
    (!names.is_empty()).then(|| Vec::from_iter(names).join(", "))
}
