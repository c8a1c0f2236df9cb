//! Running a task's flow on the host's runtime, and passing its requests and their answers.

use std::sync::Arc;

use foldhash::HashMap;
use onceward_core::driver::{Cue, FlowInput};
use tracing::Instrument;

use super::{Letter, TaskActor};
use crate::actors::{Host, UserCode};
use crate::flow::{AnswerTo, Line, Said};

#[derive(Default)]
pub(super) struct FlowRun {
    future: UserCode,
    requests: u64,
    waiting: HashMap<u64, AnswerTo>,
}

impl FlowRun {
    pub fn hear(&mut self, said: Said) -> FlowInput {
        self.requests += 1;
        said.into_input(self.requests, &mut self.waiting)
    }

    /// Gives the number of the run that is to start, if one is.
    pub fn take_cues(&mut self, cues: impl Iterator<Item = Cue>, host: &Arc<Host>) -> Option<u32> {
        let mut next = None;
        for cue in cues {
            if let Cue::Answer { request, path, answer } = cue {
                if let Some(to) = self.waiting.remove(&request) {
                    host.answer(to, path, answer);
                }
            } else {
                self.future = UserCode::default();
                self.waiting.clear();
                next = if let Cue::Run(run) = cue { Some(run) } else { None };
            }
        }
        next
    }
}

impl TaskActor {
    pub(super) fn run_flow(&mut self, run: u32) {
        let (Some(program), Ok(driver)) = (self.program.clone(), &self.driver) else { return };
        let (letterbox, input, span) =
            (self.letterbox.clone(), driver.task().start().input.clone(), self.span.clone());
        let line = Arc::new(Line {
            task: self.id.clone(),
            program,
            clock: self.shared.clock.clone(),
            recap: driver.recap().into(),
            say: Box::new(move |said| letterbox.post(Letter::Said(run, said))),
        });
        self.flow.future.spawn(&self.host, move || line.run(input).instrument(span));
    }
}
