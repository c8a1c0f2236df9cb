//! What tasks and steps are called.

use std::fmt::{self, NumBuffer};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smallstr::SmallString;
use smol_str::{SmolStr, SmolStrBuilder};

use crate::Brief;

const MAX_NAME_BYTES: usize = 200;

/// A name that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` cannot be used as a name: {why}", Brief(name))]
pub struct NameError {
    name: String,
    why: &'static str,
}

fn check(name: &str, reserved: &[char]) -> Result<(), NameError> {
    let why = if name.is_empty() || name.len() > MAX_NAME_BYTES {
        "a name takes 1 to 200 bytes"
    } else if name.contains(char::is_control) {
        "it has a control character"
    } else if name.starts_with('-') {
        "it starts with `-`, like an option"
    } else if name.contains(reserved) {
        "`/`, `#`, `[` and `]` are kept for step paths"
    } else {
        return Ok(());
    };
    Err(NameError { name: name.to_owned(), why })
}

/// Checks the name of a flow, an action, a step, a sub-flow or a signal.
///
/// # Errors
/// If it is empty or over 200 bytes, starts with `-`, or has a control character, `/`, `#`, `[` or `]`.
pub fn check_name(name: &str) -> Result<(), NameError> {
    check(name, &['/', '#', '[', ']'])
}

/// A task's id: 1 to 200 bytes, with no control character and no leading `-`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TaskId(SmallString<[u8; uuid::fmt::Hyphenated::LENGTH]>);

impl TaskId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Clone for TaskId {
    // A derived one would copy byte by byte.
    fn clone(&self) -> Self {
        Self(self.as_str().into())
    }
}

impl FromStr for TaskId {
    type Err = NameError;

    fn from_str(id: &str) -> Result<Self, NameError> {
        check(id, &[]).map(|()| Self(id.into()))
    }
}

impl TryFrom<String> for TaskId {
    type Error = NameError;

    fn try_from(id: String) -> Result<Self, NameError> {
        id.parse()
    }
}

impl From<uuid::Uuid> for TaskId {
    fn from(id: uuid::Uuid) -> Self {
        Self((&*id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())).into())
    }
}

impl AsRef<str> for TaskId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Where a step stands in its flow: sub-flows, branches, name and occurrence.
///
/// `auto_rewrite/draft#2` is the second `draft` in the sub-flow `auto_rewrite`.
/// `[parallel]/[2]/book` is in the second branch of a parallel step, and `book[undo]` undoes `book`.
/// The empty path is the flow itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepPath(SmolStr);

impl StepPath {
    /// The path as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The step's own name.
    pub fn name(&self) -> &str {
        bare(self.0.rsplit('/').next().unwrap_or_default())
    }

    /// The names of the sub-flows around the step, outermost first.
    pub fn subflows(&self) -> impl Iterator<Item = &str> {
        let around = self.parent().split('/');
        around.filter(|segment| !segment.is_empty() && !segment.starts_with('[')).map(bare)
    }

    /// The name of the innermost sub-flow around the step.
    pub fn subflow(&self) -> Option<&str> {
        self.subflows().last()
    }

    /// The scope of one branch, counted from 1, of this parallel step.
    #[must_use]
    pub fn branch(&self, number: usize) -> Self {
        self.child(&format!("[{number}]"))
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        if self.0.is_empty() { Self(name.into()) } else { self.with("/", name) }
    }

    pub(crate) fn occurrence(&self, number: u32) -> Self {
        if number == 1 { self.clone() } else { self.with("#", number.format_into(&mut NumBuffer::new())) }
    }

    pub(crate) fn undo(&self) -> Self {
        self.with("", "[undo]")
    }

    fn with(&self, gap: &str, end: &str) -> Self {
        let mut path = SmolStrBuilder::new();
        [self.as_str(), gap, end].into_iter().for_each(|part| path.push_str(part));
        Self(path.finish())
    }

    /// In an open task, the id of the step's call.
    pub(crate) fn call(&self) -> Option<&str> {
        self.0.split_once('#').map(|(_, call)| call)
    }

    /// The path of the step that this one undoes.
    pub(crate) fn undoes(&self) -> Option<&str> {
        self.0.strip_suffix("[undo]")
    }

    pub(crate) fn parent(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(parent, _)| parent)
    }

    /// The sub-flows, parallel steps and branches around the step, outermost first.
    pub(crate) fn scopes(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('/').filter_map(|(at, _)| self.0.get(..at))
    }

    pub(crate) fn is_within(&self, scope: &str) -> bool {
        scope.is_empty() || self.0.strip_prefix(scope).is_some_and(|rest| rest.starts_with('/'))
    }

    /// Whether the two lie in different branches of one parallel step, so that neither follows the other.
    pub(crate) fn runs_beside(&self, other: &Self) -> bool {
        let is_branch =
            |segment: &str| segment.strip_prefix('[').is_some_and(|s| s.starts_with(char::is_numeric));
        let mut pairs = self.0.split('/').zip(other.0.split('/'));
        pairs.find(|(a, b)| a != b).is_some_and(|(a, b)| is_branch(a) && is_branch(b))
    }
}

fn bare(segment: &str) -> &str {
    let segment = segment.trim_start_matches('[');
    segment.split(['#', '[', ']']).next().unwrap_or(segment)
}

impl std::borrow::Borrow<str> for StepPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for StepPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
