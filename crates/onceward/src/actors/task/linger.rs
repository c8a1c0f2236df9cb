//! One timer for all the actors of a thread that hold records back. Most have ended before it is due.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::{Letter, Letterbox};
use crate::lock;

/// An actor is reminded after this long, or up to twice that.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(in crate::actors) struct Lingerers(Mutex<Option<Vec<Weak<Letterbox>>>>);

impl Lingerers {
    /// Has [`Letter::Lingered`] posted once.
    pub fn remind(self: &Arc<Self>, letterbox: &Arc<Letterbox>) {
        let mut waiting = lock(&self.0);
        if waiting.is_none() {
            tokio::task::spawn_local(self.clone().tick());
        }
        waiting.get_or_insert_default().push(Arc::downgrade(letterbox));
    }

    async fn tick(self: Arc<Self>) {
        loop {
            let due = {
                let mut waiting = lock(&self.0);
                waiting.take_if(|waiting| waiting.is_empty());
                let Some(waiting) = &mut *waiting else { return };
                std::mem::take(waiting)
            };
            tokio::time::sleep(TICK).await;
            due.iter().filter_map(Weak::upgrade).for_each(|letterbox| letterbox.post(Letter::Lingered));
        }
    }
}
