//! What really happened in a run, as the world saw it.

use onceward::testing::Target;
use onceward::{FaultKind, Json, Terms, Timestamp};

/// A write that took effect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Effect {
    /// Its step's path; an undo's is `step[undo]`.
    pub path: String,
    /// Its idempotency key.
    pub key: String,
    /// Its arguments.
    pub args: Json,
    /// What it answered, whether or not that arrived.
    pub output: Json,
    /// When.
    pub at: Timestamp,
    pub(crate) terms: Terms,
    pub(crate) target: Target,
    /// The world just before and just after.
    pub(crate) change: (Json, Json),
}

/// An attempt that left the runtime.
#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub path: String,
    pub key: String,
    pub args: Json,
    pub at: Timestamp,
    pub terms: Terms,
    pub target: Target,
    /// What the runtime was told, if that was a refusal.
    pub refused: Option<FaultKind>,
}

/// The world's own record of a run. It owes nothing to the task's log.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(crate) sent: Vec<Sent>,
    pub(crate) effects: Vec<Effect>,
}

impl Ledger {
    /// The writes that took effect, undos included, in order. A repeat that its key absorbed is not among them.
    pub fn effects(&self) -> &[Effect] {
        &self.effects
    }

    /// The path of each attempt that left the runtime, reads included, in order.
    pub fn calls(&self) -> Vec<&str> {
        self.sent.iter().map(|sent| sent.path.as_str()).collect()
    }

    /// The key and arguments of each attempt of a step.
    pub fn attempts(&self, step: &str) -> Vec<(&str, &Json)> {
        self.sent
            .iter()
            .filter(|sent| sent.path == step)
            .map(|sent| (sent.key.as_str(), &sent.args))
            .collect()
    }

    /// How often a step has taken effect.
    pub fn count(&self, step: &str) -> usize {
        self.effects.iter().filter(|effect| effect.path == step).count()
    }

    /// Whether a step has taken effect more often than its undo.
    pub fn stands(&self, step: &str) -> bool {
        self.count(step) > self.count(&format!("{step}[undo]"))
    }
}
