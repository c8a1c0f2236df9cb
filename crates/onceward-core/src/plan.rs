//! The steps that a flow says it will take.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// One action step of a flow's declared plan. Reports use the plan to list what has not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Planned {
    /// The step's name, after those of its sub-flows: `auto_rewrite/draft`.
    pub path: String,
    /// Whether the step is a write.
    pub write: bool,
    /// For a step that may be passed over: it was, once a step at any of these places in the plan is reached.
    pub unless: Vec<Range<usize>>,
}
