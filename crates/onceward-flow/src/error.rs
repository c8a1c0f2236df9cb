//! What is wrong with a file, and where.

use std::fmt;

use onceward::Plain;

/// A file that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct FileError {
    /// The file.
    pub file: String,
    /// The line, counted from 1, if the problem has one.
    pub line: Option<u64>,
    /// The cause.
    pub problem: String,
}

impl FileError {
    /// A problem at a line of a file.
    pub fn new(file: impl Into<String>, line: u64, problem: impl Into<String>) -> Self {
        Self { file: file.into(), line: Some(line.max(1)), problem: problem.into() }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", Plain(&self.file), Plain(&self.problem))
    }
}

/// A problem at a line of the file that is being read or run.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub line: u64,
    pub cause: String,
    /// Whether the cause can pass without a change to the file, as a lack of descriptors or memory does.
    pub is_transient: bool,
}

impl Problem {
    pub fn new(line: u64, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into(), is_transient: false }
    }

    /// Names the field whose value has the problem, unless `field` is empty.
    pub fn in_field(self, field: &str) -> Self {
        if field.is_empty() {
            self
        } else {
            Self { cause: format!("{}, in the field `{field}`", self.cause), ..self }
        }
    }

    pub fn in_file(self, file: &str) -> FileError {
        FileError::new(file, self.line, self.cause)
    }
}

/// The end of a sentence about an unknown name: the nearest known one, or else all of them.
pub(crate) fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let distance = |other: &str| {
        if name.len() > 200 { usize::MAX } else { strsim::damerau_levenshtein(&name.to_lowercase(), other) }
    };
    match known.iter().min_by_key(|other| distance(other)) {
        Some(near) if distance(near) <= 1 + name.len() / 4 => format!("; did you mean `{near}`?"),
        Some(_) => format!("; expected one of {}", known[..known.len().min(30)].join(", ")),
        None => String::new(),
    }
}
