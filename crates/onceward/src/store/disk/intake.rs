//! Where synced writes gather until their move into sled.
//!
//! A task that a move cuts in two costs sled many times what a whole one does. So when a move is nearly due, the tasks
//! that it does not have yet are kept for the next, and those that it has get time to end.

use super::commit_log::Position;
use super::recent::{Entry, Recent};
use crate::store::codec::Block;

/// A move is due at this many bytes.
pub(super) const MOVE_BYTES: usize = if cfg!(test) { 64 << 10 } else { 4 << 20 };
const NEARLY_DUE_BYTES: usize = MOVE_BYTES / 3 * 2;

/// No task is in both parts.
#[derive(Debug, Default)]
pub(super) struct Intake {
    next: Recent,
    later: Recent,
}

impl Intake {
    pub fn new(next: Recent) -> Self {
        Self { next, later: Recent::default() }
    }

    pub fn bytes(&self) -> usize {
        self.next.bytes + self.later.bytes
    }

    /// Oldest first.
    pub fn parts(&self) -> [&Recent; 2] {
        [&self.next, &self.later]
    }

    /// Takes the group that ends at `end`.
    pub fn add<'a>(&mut self, entries: impl IntoIterator<Item = Entry<'a>>, end: Position) {
        let is_nearly_due = self.next.bytes >= NEARLY_DUE_BYTES;
        for mut entry in entries {
            if !is_nearly_due {
                self.next.push(entry);
            } else if entry.task.as_ref().is_some_and(|(task, ..)| self.next.runs.contains_key(task)) {
                // Its keys go with the later ones, which may have changed them before.
                let keys = std::mem::take(&mut entry.keys);
                if !keys.is_empty() {
                    self.later.push(Entry { task: None, keys, records: Block(&[]) });
                }
                self.next.push(entry);
            } else {
                self.later.push(entry);
            }
        }
        (self.next.end, self.later.end, self.later.whole_to) = (end, end, end);
        if self.later.bytes == 0 {
            self.next.whole_to = end;
        }
    }

    /// Gives what is to move now. `spare` is empty room.
    pub fn hand_over(&mut self, spare: Recent) -> Recent {
        std::mem::replace(&mut self.next, std::mem::replace(&mut self.later, spare))
    }
}
