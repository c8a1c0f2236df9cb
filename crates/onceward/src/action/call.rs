//! What an action is told about the call that it serves.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use onceward_core::driver::{Input, Ticket};
use onceward_core::{Json, StepPath, TaskId};
use uuid::Uuid;

use crate::actors::Client;

/// The attempt that an action makes, or that its check or cleanup is about.
#[derive(Clone)]
pub struct Call {
    pub(crate) path: StepPath,
    pub(crate) attempt: u32,
    pub(crate) key: Uuid,
    pub(crate) key_is_reused: bool,
    pub(crate) timeout: Duration,
    pub(crate) client: Arc<Client>,
    pub(crate) ticket: Ticket,
}

impl Call {
    /// A digest of `value` that is keyed with the store's salt, so that it can be logged in place of a secret.
    pub fn compute_digest(&self, value: &str) -> Uuid {
        Uuid::new_v5(&self.client.salt, value.as_bytes())
    }

    /// The idempotency key: the same for every attempt of this step, and for no other step. Send it to the service.
    pub fn key(&self) -> Uuid {
        self.key
    }

    /// Whether an earlier attempt was made under the same key.
    pub fn key_is_reused(&self) -> bool {
        self.key_is_reused
    }

    /// The task.
    pub fn task(&self) -> &TaskId {
        &self.client.task
    }

    /// The step.
    pub fn path(&self) -> &StepPath {
        &self.path
    }

    /// The attempt's number in its step, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How long this call may take, from its start.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Logs a note, such as a process id, for the action's [`cleanup`](crate::Action::cleanup) after a crash.
    pub fn note(&self, note: impl Into<Json>) {
        self.client.post(Input::Noted(self.ticket, note.into()));
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, attempt, key, .. } = self;
        f.debug_struct("Call")
            .field("task", self.task())
            .field("path", path)
            .field("attempt", attempt)
            .field("key", key)
            .finish()
    }
}
