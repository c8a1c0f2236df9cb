//! What a test kit needs of the runtime. For tests of your own flows, `onceward-testkit` is built on this.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use onceward_core::driver::{Cue, Divergence, Driver, Input};
pub use onceward_core::driver::{Purpose, Target};
pub use onceward_core::{Fault, Outcome, Reading};
use onceward_core::{Json, Record, Terms};
use tokio::sync::mpsc;

use crate::action::Handler;
pub use crate::actors::Part;
use crate::flow::{AnswerTo, Line, Program};
use crate::journal::Packer;
use crate::{Call, Error, Flow, SystemClock};

pub(crate) type Interceptor = Arc<dyn Fn(Intercepted) -> BoxFuture<'static, Outcome> + Send + Sync>;

/// A run of the user's code that an [interceptor](crate::Builder::intercept) may let through, repeat or replace.
#[derive(Clone)]
#[non_exhaustive]
pub struct Intercepted {
    /// What the code would be told.
    pub call: Call,
    /// Which part of the action it is.
    pub purpose: Purpose,
    /// Whether the action is a step's, an undo or a notice.
    pub target: Target,
    /// What the step's action, or its undo, declares.
    pub terms: Terms,
    /// What the code would be given.
    pub args: Json,
    pub(crate) handler: Handler,
}

impl Intercepted {
    /// Runs the code.
    pub fn proceed(&self) -> BoxFuture<'static, Outcome> {
        (self.handler)(self.call.clone(), self.args.clone())
    }
}

impl fmt::Debug for Intercepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Intercepted")
            .field("call", &self.call)
            .field("purpose", &self.purpose)
            .finish_non_exhaustive()
    }
}

/// A flow that goes this far past its log without waiting for anything is taken to go on for ever.
const MAX_NEW_EVENTS: u64 = 100_000;

impl<I, O> Flow<I, O> {
    /// Runs this flow's code against a log's recorded outcomes, and says where they part. No action runs.
    ///
    /// For an unfinished task that is where it would park with a `mismatch`. For one that has ended,
    /// another end, or another route for one of its failures, counts too.
    ///
    /// # Errors
    /// If the log does not fold.
    pub async fn rehearse(&self, log: &[Record]) -> Result<Option<Divergence>, Error> {
        let mut task = onceward_core::Task::fold(log)?;
        task.declare_secrets(&self.program.secrets);
        let mut packer = Packer::default().with_secret_names(&task.start().secrets);
        if task.has_secrets() {
            log.iter().for_each(|record| packer.learn_secrets(&mut record.clone()));
        }
        self.program.rehearse(Driver::rehearse(task), &packer).await
    }
}

impl Program {
    /// `packer` has seen the task's secrets, and masks them in the result.
    pub(crate) async fn rehearse(
        self: &Arc<Self>,
        mut driver: Driver,
        packer: &Packer,
    ) -> Result<Option<Divergence>, Error> {
        let task = driver.task();
        let (now, last) = (task.updated(), task.seq() + MAX_NEW_EVENTS);
        let (say, mut said) = mpsc::unbounded_channel();
        let say = Box::new(move |what| drop(say.send(what)));
        let line = Line {
            task: task.id().clone(),
            program: self.clone(),
            clock: Arc::new(SystemClock::default()),
            recap: Default::default(),
            say,
        };
        let flow = Arc::new(line).run(task.start().input.clone());
        let (mut run, mut replies) = (0, HashMap::<u64, AnswerTo>::default());
        let answer = async {
            for request in 0.. {
                for cue in driver.advance(now)?.cues {
                    match cue {
                        Cue::Run(number) => run = number,
                        Cue::Answer { request, path, answer } => {
                            if let Some(to) = replies.remove(&request) {
                                drop(to.send((path, answer)));
                            }
                        }
                        Cue::Drop => {}
                    }
                }
                let goes_on = driver.flow_is_running() && driver.task().seq() < last;
                let Some(what) = (if goes_on { said.recv().await } else { None }) else { break };
                driver.input(now, Input::Flow(run, what.into_input(request, &mut replies)));
            }
            Ok::<(), Error>(())
        };
        tokio::select! {
            biased;
            result = answer => result?,
            never = async { flow.await; std::future::pending().await } => return never,
        }
        let mut divergence = driver.divergence();
        divergence
            .iter_mut()
            .for_each(|found| found.problem = packer.mask_message(std::mem::take(&mut found.problem)));
        Ok(divergence)
    }
}

/// Turns one task's records, as a store holds them, into what [`Task::log`](crate::Task::log) gives.
#[derive(Default)]
pub struct Unpacker(Packer);

impl Unpacker {
    /// Unpacks the task's next record.
    ///
    /// # Errors
    /// If it does not follow from those before it.
    pub fn unpack(&mut self, record: &mut Record) -> Result<(), Error> {
        self.0.unpack(record, crate::journal::Reading::Masked)
    }
}

impl fmt::Debug for Unpacker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unpacker").finish_non_exhaustive()
    }
}
