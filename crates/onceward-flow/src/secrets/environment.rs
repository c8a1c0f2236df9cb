//! The environment that commands and MCP servers inherit, and which variables are secret.

use std::collections::BTreeSet;
use std::process::Command;

use super::{Secret, Sensitivity};

/// The fingerprints of a gateway's accounts depend on this list.
const SECRET_WORDS: [&str; 8] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL", "HOOK", "COOKIE"];

/// Keeps `command` from inheriting the runtime's key, tokens, webhook and store: each `ONCEWARD_` variable, and
/// `PGPASSWORD`. A variable that is set on `command` afterwards is passed.
pub fn remove_runtime_credentials(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"ONCEWARD_") || name == "PGPASSWORD" {
            command.env_remove(name);
        }
    }
}

/// Whether the name of a variable, header or option says that its value is a secret.
pub(crate) fn sounds_secret(name: &str) -> bool {
    let name = name.to_uppercase();
    name.split(['_', '-']).any(|part| {
        part != "AUTHOR" && SECRET_WORDS.iter().any(|word| part.starts_with(word) || part.ends_with(word))
    })
}

/// The secrets among the variables that a child process inherits, and `overrides`, unless they are `plain`.
pub(crate) fn list_inherited_secrets(
    overrides: impl IntoIterator<Item = (String, String)>,
    plain: &BTreeSet<String>,
) -> Vec<Secret> {
    // A value that is not UTF-8 cannot occur in JSON.
    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let variables: crate::template::Variables = inherited.chain(overrides).collect();
    let secrets = variables.iter().filter(|(name, _)| !plain.contains(*name));
    secrets
        .map(|(name, value)| Secret::from_variable(name, value, Sensitivity::Inherited))
        .filter(Secret::has_secret_part)
        .collect()
}

/// Whether a variable between the texts `before` and `after` of a URL gives its start, its host or its port.
pub(crate) fn is_in_origin(before: &str, after: &str) -> bool {
    let delimiters = ['/', '?', '#'];
    let authority_before = before.split_once("://").map_or(before, |(_, rest)| rest);
    let authority_after = after.split(delimiters).next().unwrap_or_default();
    let follows_variable = before.ends_with('}');
    !authority_before.contains(delimiters) && !authority_after.contains('@') && !follows_variable
}
