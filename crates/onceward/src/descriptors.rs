//! Dividing the process's file descriptor limit, so that no consumer can starve the store or another consumer.

use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Descriptors reserved for the store, the async runtimes and the standard streams.
const RESERVED_DESCRIPTORS: usize = 48;
/// A higher limit counts as this one, which keeps every share within a semaphore's capacity.
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// How many file descriptors each consumer may hold at once. Work beyond a share waits in a queue.
///
/// The store's descriptors and an eighth of the limit, for the host's own use, are not in any share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DescriptorBudget {
    /// For running actions. See [`Action::descriptors`](crate::Action::descriptors).
    pub attempts: usize,
    /// For inbound HTTP connections.
    pub http_connections: usize,
    /// For connections to the control socket.
    pub control_connections: usize,
}

impl DescriptorBudget {
    /// Divides the process's current soft `RLIMIT_NOFILE`.
    pub fn from_process_limit() -> Self {
        let soft_limit =
            getrlimit(Resource::RLIMIT_NOFILE).map_or(MAX_DESCRIPTORS, |(soft_limit, _)| soft_limit);
        Self::from_limit(soft_limit.min(MAX_DESCRIPTORS) as usize)
    }

    fn from_limit(limit: usize) -> Self {
        let eighth = ((limit - limit / 8).saturating_sub(RESERVED_DESCRIPTORS) / 8).max(1);
        Self { attempts: 5 * eighth, http_connections: 2 * eighth, control_connections: eighth }
    }
}

/// Descriptors that are taken from a [`DescriptorPool`] until this is dropped.
pub(crate) type DescriptorPermit = OwnedSemaphorePermit;

/// The descriptors that one runtime's running actions share, first come first served.
#[derive(Clone)]
pub(crate) struct DescriptorPool {
    free: Arc<Semaphore>,
    total: u32,
}

impl DescriptorPool {
    pub fn new() -> Self {
        let total = DescriptorBudget::from_process_limit().attempts;
        Self { free: Arc::new(Semaphore::new(total)), total: u32::try_from(total).unwrap_or(u32::MAX) }
    }

    /// How many invocations of `count` descriptors each could start now.
    pub fn count_free_slots(&self, count: u32) -> usize {
        self.free.available_permits().checked_div(count.min(self.total) as usize).unwrap_or(usize::MAX)
    }

    pub fn try_acquire(&self, count: u32) -> Option<DescriptorPermit> {
        self.free.clone().try_acquire_many_owned(count.min(self.total)).ok()
    }

    /// The semaphore is never closed, so this gives a permit.
    pub async fn acquire(&self, count: u32) -> Option<DescriptorPermit> {
        self.free.clone().acquire_many_owned(count.min(self.total)).await.ok()
    }
}
