//! Looking at a log with no runtime.

use std::fmt;

use onceward_core::debug::{self, Audit};
use onceward_core::{Plain, Record, Report, Seq, View};
use serde::Serialize;

use crate::Error;

/// Folds a log into its report as of event `at`, or of its end. It runs nothing, and needs none of the flow's code.
///
/// # Errors
/// If the log does not fold, or has no such event.
pub fn replay(log: &[Record], at: Option<Seq>) -> Result<Report, Error> {
    let seq = log.len() as Seq;
    let at = at.unwrap_or(seq);
    if at == 0 || at > seq {
        return Err(crate::Refusal::NoSuchView { at, seq }.into());
    }
    let task = onceward_core::Task::fold(log.iter().take_while(|record| record.seq <= at))?;
    Ok(task.report(if at < seq { View::Past } else { View::Stored }))
}

/// A log's report as of some event, with its recovery decisions up to there. It displays as text.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Replayed {
    /// The report.
    #[serde(flatten)]
    pub report: Report,
    /// The decisions, and the first event that breaks a rule.
    #[serde(flatten)]
    pub audit: Audit,
}

impl Replayed {
    /// [Replays](replay) and audits a log.
    ///
    /// # Errors
    /// If the log does not fold, or has no such event.
    pub fn of(log: &[Record], at: Option<Seq>) -> Result<Self, Error> {
        Ok(Self { report: replay(log, at)?, audit: debug::audit(log, at) })
    }
}

impl fmt::Display for Replayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.audit.decisions.iter().try_for_each(|decision| writeln!(f, "{decision}"))?;
        let gap = if self.audit.decisions.is_empty() { "" } else { "\n" };
        write!(
            f,
            "{gap}as of event {}, {}\n{}\n\naudit: ",
            self.report.seq, self.report.updated, self.report
        )?;
        match &self.audit.breach {
            Some(breach) => Plain(&breach.to_string()).fmt(f),
            None => f.write_str("every event keeps the rules"),
        }
    }
}
