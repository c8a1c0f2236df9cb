//! The way from the user's code to its task's actor.
//!
//! A message in a mailbox is two allocations, which one thread makes and another frees. Each step sends two, so they come this way instead.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{self, Poll};

use actix::{ActorContext, ActorFuture, Context, Handler};
use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use onceward_core::driver::Input;

use super::queue::Queue;
use super::{News, TaskActor};
use crate::flow::Said;
use crate::lock;

/// After this many, the mailbox and other actors have their turn.
const LETTERS_PER_TURN: usize = 16;
const LINE_BYTES: usize = 64;

pub(in crate::actors) enum Letter {
    /// From an action.
    Input(Input),
    /// From this run of the flow.
    Said(u32, Said),
    /// From the timer for records that are held back.
    Lingered,
}

#[derive(Default)]
pub(in crate::actors) struct Letterbox {
    letters: Mutex<Queue<Letter>>,
    actor: AtomicWaker,
}

impl Letterbox {
    fn next(&self, cx: &task::Context<'_>) -> Option<Letter> {
        let mut letters = lock(&self.letters);
        if letters.is_empty() {
            self.actor.register(cx.waker());
        }
        letters.pop()
    }

    pub fn post(&self, letter: Letter) {
        lock(&self.letters).push(letter);
        self.actor.wake();
    }
}

/// Has the processor fetch a value into its cache.
fn warm<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for at in (0..size_of::<T>() + LINE_BYTES - 1).step_by(LINE_BYTES) {
        branches::prefetch_read_data::<_, 0>(start.wrapping_add(at));
    }
}

/// Gives an actor its letters, and the end of each of its appends, for as long as it lives.
pub(super) struct Delivery;

impl ActorFuture<TaskActor> for Delivery {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut TaskActor,
        ctx: &mut Context<TaskActor>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        // A busy host's task is out of the cache by now, and its parts come faster together than one by one.
        warm(actor);
        warm(&*actor.letterbox);
        actor.driver.iter().for_each(|driver| warm(&**driver));
        for _ in 0..LETTERS_PER_TURN {
            if ctx.state().stopping() {
                return Poll::Pending;
            }
            if let Some(Poll::Ready(stored)) =
                actor.journal.appending.as_mut().map(|(append, _)| append.poll_unpin(cx))
            {
                actor.appended(stored, ctx);
                continue;
            }
            match actor.letterbox.next(cx) {
                Some(Letter::Input(input)) => actor.handle(News(Some(input)), ctx),
                Some(Letter::Said(run, said)) => {
                    let input = Input::Flow(run, actor.flow.hear(said));
                    actor.handle(News(Some(input)), ctx);
                }
                Some(Letter::Lingered) => actor.end_lingering(ctx),
                None => return Poll::Pending,
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
