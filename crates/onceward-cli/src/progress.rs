//! What a task is doing, on standard error, while a command drives it.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use onceward::{Error, Event, Events, Page, Plain, Record, Runtime, TaskId};

use crate::args::Global;
use crate::print;

pub struct Progress {
    events: Option<Events>,
    /// On a terminal: the last thing that happened, and how long ago.
    spinner: Option<ProgressBar>,
}

impl Progress {
    /// Begins following events, which has to come before the command that causes them.
    pub async fn new(global: &Global, runtime: &Runtime) -> Result<Self, Error> {
        Ok(Self {
            events: if global.quiet { None } else { Some(runtime.events(None).await?) },
            spinner: None,
        })
    }

    /// Shows the progress of one task, or of all, until `work` is done.
    pub async fn during<T>(&mut self, only: Option<&TaskId>, work: impl Future<Output = T>) -> T {
        let Some(mut events) = self.events.take() else { return work.await };
        let mut show = |page: Page| {
            let wanted = page.events.iter().filter(|(task, _)| only.is_none_or(|only| only == task));
            wanted.for_each(|(task, record)| self.show(task, record, only.is_none()));
        };
        let follow = async {
            while let Ok(page) = events.next().await {
                show(page);
            }
            std::future::pending().await
        };
        let result = tokio::select! {
            result = work => result,
            never = follow => never,
        };
        events.try_next().await.into_iter().flatten().for_each(show);
        (self.events, self.spinner) = (Some(events), None);
        result
    }

    fn show(&mut self, task: &TaskId, record: &Record, names_task: bool) {
        let step = record.step.as_ref().map(|path| Plain(path.as_str()).to_string()).unwrap_or_default();
        let (line, lasts) = match &record.event {
            Event::TaskStarted(_) => (format!("task {} started", Plain(task.as_str())), true),
            Event::ActionAttempted { attempt, .. } => (format!("{step}: attempt {attempt}"), false),
            Event::ActionApplied { flaw: None, .. } => (format!("{step}: done"), true),
            Event::StepReached { ask, .. }
                if matches!(ask.intent.kind(), "sleep" | "signal" | "mark" | "sub-flow") =>
            {
                (record.to_string(), true)
            }
            Event::ActionApplied { .. }
            | Event::ActionRefused { .. }
            | Event::OutcomeUnknown { .. }
            | Event::CheckAnswered { .. }
            | Event::FailureRouted(_)
            | Event::Compensated { .. } => (record.to_string(), true),
            _ => return,
        };
        let line = if names_task { format!("[{}] {line}", Plain(task.as_str())) } else { line };
        if !std::io::stderr().is_terminal() {
            return print::remark(line);
        }
        let spinner = self.spinner.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner());
            let spinner = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
            spinner.enable_steady_tick(Duration::from_millis(120));
            spinner
        });
        if lasts {
            spinner.suspend(|| print::remark(&line));
        }
        spinner.reset_elapsed();
        spinner.set_message(if lasts { "waiting".into() } else { line });
    }
}
