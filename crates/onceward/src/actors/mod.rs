//! The actors. They carry out what the core decides, and decide nothing about recovery themselves.
//!
//! ```text
//! handles ── keeper ── supervisor ── task actors ── store
//!                          ├── retry: timers and checks
//!                          ├── compensation: undos
//!                          └── escalation: cases
//! ```

mod compensation;
mod escalation;
mod host;
mod invoke;
mod keeper;
mod request;
mod retry;
mod shared;
mod supervisor;
mod task;
mod threads;
mod user_code;

use std::sync::Arc;

use actix::{Addr, Message};
use onceward_core::TaskId;
use onceward_core::driver::Input;
use tokio::runtime::Handle;

pub(crate) use self::host::Host;
pub(crate) use self::keeper::{Mail, keep};
pub(crate) use self::request::{AboutCall, Begin, Orders, Outset, Parent, Reply, Request, When};
pub(crate) use self::shared::{CaseListener, KeyLock, Loader, Shared};
pub(crate) use self::task::case_key;
use self::task::{Letter, Letterbox, TaskActor};
pub(crate) use self::threads::start_thread;
use self::user_code::UserCode;
use crate::Clock;
use crate::descriptors::DescriptorPool;
use crate::flow::Program;
use crate::testing::Interceptor;

/// An actor of the runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// The supervisor.
    Supervisor,
    /// The retry actor.
    Retry,
    /// The compensation actor.
    Compensation,
    /// The escalation actor.
    Escalation,
    /// The actor of this task.
    Task(TaskId),
}

/// Sends a notice when its actor is dropped, however that came about. `actix::Supervisor` does not
/// see panics, and `stopped` runs in the middle of one, so this is all that a dying actor does.
struct Obituary(Option<Box<dyn FnOnce()>>);

impl Obituary {
    fn new(notify: impl FnOnce() + 'static) -> Self {
        Self(Some(Box::new(notify)))
    }
}

impl Drop for Obituary {
    fn drop(&mut self) {
        if let Some(notify) = self.0.take() {
            notify();
        }
    }
}

/// The way back to a task, for all that works on its behalf.
pub(crate) struct Client {
    pub task: TaskId,
    actor: Addr<TaskActor>,
    letterbox: Arc<Letterbox>,
    program: Arc<Program>,
    span: tracing::Span,
    /// Whether its errors may quote a secret.
    has_secrets: bool,
    clock: Arc<dyn Clock>,
    descriptors: DescriptorPool,
    pub salt: uuid::Uuid,
    /// The supervisor's tokio runtime, whose timers outlast all of the user's futures.
    timers: Handle,
    interceptor: Option<Interceptor>,
}

impl Client {
    /// From an actor, in order with all else that actors send.
    fn tell(&self, input: Input) {
        self.actor.do_send(task::News(Some(input)));
    }

    /// From the user's code.
    pub fn post(&self, input: Input) {
        self.letterbox.post(Letter::Input(input));
    }
}

/// Declares messages that need no answer.
macro_rules! notices {
    ($($name:ty),+) => {
        $(impl actix::Message for $name {
            type Result = ();
        })+
    };
}
use notices;

/// Ends an actor: in order, or by a panic that a test has asked for.
#[derive(Clone, Copy)]
enum End {
    Stop,
    Panic,
}

impl Message for End {
    type Result = ();
}

/// Lets actors be ended.
macro_rules! mortal {
    ($($actor:ty),+) => {
        $(impl actix::Handler<End> for $actor {
            type Result = ();

            fn handle(&mut self, end: End, ctx: &mut Self::Context) {
                match end {
                    // Never `terminate`: actix then loops for ever if a future has just been cancelled.
                    End::Stop => actix::ActorContext::stop(ctx),
                    End::Panic => std::panic::resume_unwind(Box::new("an injected panic")),
                }
            }
        })+
    };
}
mortal!(
    TaskActor,
    supervisor::Supervisor,
    retry::RetryActor,
    compensation::CompensationActor,
    escalation::EscalationActor
);

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use actix::{Actor, AsyncContext, Context, Handler};

    use super::{End, Obituary, start_thread};

    struct Sleeper {
        _obituary: Obituary,
    }

    impl Actor for Sleeper {
        type Context = Context<Self>;

        fn started(&mut self, ctx: &mut Context<Self>) {
            ctx.spawn(actix::fut::wrap_future(std::future::pending()));
        }
    }

    struct Cancel;
    notices!(Cancel);
    mortal!(Sleeper);

    impl Handler<Cancel> for Sleeper {
        type Result = ();

        fn handle(&mut self, _: Cancel, ctx: &mut Context<Self>) {
            let sleep = ctx.spawn(actix::fut::wrap_future(std::future::pending()));
            ctx.cancel_future(sleep);
        }
    }

    #[test]
    fn an_actor_that_has_just_cancelled_a_future_can_be_stopped() {
        let (tell, told) = std::sync::mpsc::channel();
        let thread = start_thread(async move || {
            let (notify, gone) = tokio::sync::oneshot::channel::<()>();
            let sleeper = Sleeper { _obituary: Obituary::new(move || drop(notify)) }.start();
            sleeper.do_send(Cancel);
            sleeper.do_send(End::Stop);
            let _ = gone.await;
            let _ = tell.send(());
        });
        assert!(thread.is_ok() && told.recv_timeout(Duration::from_secs(10)).is_ok());
    }
}
