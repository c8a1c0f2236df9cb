//! What a store adds so that several hosts can use it at once.

use onceward_core::{TaskId, Timestamp};

use super::Stored;

/// One lease of one host. A host whose lease has run out comes back under another.
pub type Epoch = u64;

/// The tasks that a host has the code for.
#[derive(Clone, Debug, Default)]
pub struct Repertoire {
    /// The flows that are compiled in.
    pub flows: Vec<String>,
    /// Whether it can run a flow from the definition in a task's log.
    pub definitions: bool,
}

/// What came of a letter to another host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Its answer.
    Answered(Vec<u8>),
    /// The host has gone, and never saw it.
    Unread,
    /// It may or may not have been acted on.
    Lost,
}

/// Ownership of tasks, locks and letters. All that a host holds ends with its lease.
///
/// An append is a conflict while another host owns the task. Otherwise it makes this host the owner, unless the
/// task has ended. Claims, releases, locks and writes take effect in the order in which they are called.
pub trait Sharing: Send + Sync {
    /// Makes this host a task's owner, or else names the one that is.
    fn claim(&self, task: &TaskId) -> Stored<Option<Epoch>>;

    /// Claims up to `limit` tasks that have no owner and whose `wake` has come. One that was claimed so, and has
    /// not moved since, is left out for a while.
    fn claim_due(&self, repertoire: &Repertoire, now: Timestamp, limit: usize) -> Stored<Vec<TaskId>>;

    /// Gives a task up, if this host owns it.
    fn release(&self, task: &TaskId);

    /// The other host that owns a task, if one does.
    fn owner(&self, task: &TaskId) -> Stored<Option<Epoch>>;

    /// How many other hosts there are.
    fn other_hosts(&self) -> Stored<usize>;

    /// Waits until this host has the lock with this number.
    fn lock(&self, number: u32) -> Stored<()>;

    /// Lets go of a lock, or of the wait for it.
    fn unlock(&self, number: u32);

    /// Sends a letter, and waits for its answer.
    fn send(&self, to: Epoch, letter: Vec<u8>) -> Stored<Delivery>;

    /// The letters that have come since this was last asked, each with its number.
    fn receive(&self) -> Stored<Vec<(u64, Vec<u8>)>>;

    /// Answers a letter.
    fn answer(&self, number: u64, answer: Vec<u8>) -> Stored<()>;
}
