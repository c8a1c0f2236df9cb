//! Debugging a recovery from its log alone.

mod compare;
mod explain;
mod redact;
mod story;

pub use self::compare::{Difference, first_difference};
pub use self::explain::{Audit, Breach, Explanation, audit, first_breach};
pub use self::redact::redact;
pub use self::story::{Moment, StepState, Story, StoryStep, story};
