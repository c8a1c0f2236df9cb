//! Running the user's futures on the host's runtime, for only as long as their actor wants them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use tokio::sync::{Notify, watch};

use super::Host;

/// What the futures of one [`UserCode`] hang from.
struct Leash {
    is_cut: AtomicBool,
    cutting: Notify,
    _running: watch::Receiver<()>,
}

impl Leash {
    /// The future is made here, so that the task which runs it holds it only once.
    async fn hold<F: Future<Output = ()>>(self: Arc<Self>, make: impl FnOnce() -> F) {
        let (mut cutting, mut work) = (pin!(self.cutting.notified()), pin!(make()));
        let poll = poll_fn(|cx| {
            if self.is_cut.load(Ordering::SeqCst) || work.as_mut().poll(cx).is_ready() {
                Poll::Ready(())
            } else {
                cutting.as_mut().poll(cx)
            }
        });
        poll.await;
    }
}

/// Some of the user's futures. Once this is dropped, they are not polled again.
#[derive(Default)]
pub(super) struct UserCode(Option<Arc<Leash>>);

impl UserCode {
    pub fn spawn<F>(&mut self, host: &Arc<Host>, make: impl FnOnce() -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let leash = self.0.get_or_insert_with(|| {
            Arc::new(Leash { is_cut: false.into(), cutting: Notify::new(), _running: host.stay_busy() })
        });
        let leash = leash.clone();
        host.spawn(move || leash.hold(make));
    }
}

impl Drop for UserCode {
    fn drop(&mut self) {
        if let Some(leash) = &self.0 {
            leash.is_cut.store(true, Ordering::SeqCst);
            leash.cutting.notify_waiters();
        }
    }
}
