//! Finding cases.

use onceward_core::{CaseId, Event, Handover, TaskId, Timestamp};

use super::{Runtime, Task};
use crate::Error;
use crate::store::Query;

impl Runtime {
    /// The open cases, of the query's kind if it has one, in a page of the tasks that have any; oldest first.
    /// A task whose log cannot be read is left out, with an error in the traces.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn cases(&self, query: &Query) -> Result<Vec<Handover>, Error> {
        let mut cases = Vec::new();
        for (id, _) in self.list(&Query { has_case: true, ..query.clone() }).await? {
            cases.extend(self.cases_of(id, query).await?);
        }
        cases.sort_by_key(|handover| handover.case.opened);
        Ok(cases)
    }

    /// The oldest open cases of all tasks that match, as many as the query's limit, after the one with this time and id.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn oldest_cases(
        &self,
        query: &Query,
        after: Option<(Timestamp, CaseId)>,
    ) -> Result<Vec<Handover>, Error> {
        let place = |handover: &Handover| (handover.case.opened, handover.case.id);
        let mut tasks = self.list(&Query { has_case: true, limit: usize::MAX, ..query.clone() }).await?;
        // A case was opened between its task's start and its last event, so most logs need not be read.
        tasks.retain(|(_, summary)| after.is_none_or(|(opened, _)| summary.updated >= opened));
        tasks.sort_by_key(|(_, summary)| summary.started);
        let mut cases: Vec<Handover> = Vec::new();
        for (id, summary) in tasks {
            if cases.len() >= query.limit
                && cases.last().is_none_or(|last| last.case.opened < summary.started)
            {
                break;
            }
            cases
                .extend(self.cases_of(id, query).await?.into_iter().filter(|case| Some(place(case)) > after));
            cases.sort_by_key(place);
            cases.truncate(query.limit);
        }
        Ok(cases)
    }

    async fn cases_of(&self, id: TaskId, query: &Query) -> Result<Vec<Handover>, Error> {
        match Task::new(self.clone(), id.clone()).own_report().await {
            Ok(report) => {
                let wanted =
                    report.cases.iter().filter(|case| query.case.is_none_or(|kind| case.kind == kind));
                Ok(wanted.map(|case| report.handover(case)).collect())
            }
            Err(error @ (Error::Log(_) | Error::Packed { .. })) => {
                tracing::error!(task = %id, %error, "its cases cannot be read");
                Ok(Vec::new())
            }
            Err(error) => Err(error),
        }
    }

    /// One case if it is open, or else how it was closed.
    ///
    /// # Errors
    /// If there never was such a case.
    pub async fn case(&self, id: CaseId) -> Result<Result<Handover, String>, Error> {
        let task = self.task_of(id).await?;
        let report = task.own_report().await?;
        if let Some(open) = report.cases.iter().find(|open| open.id == id) {
            return Ok(Ok(report.handover(open)));
        }
        let closes = |event: &Event| matches!(event, Event::CaseDecided { case, .. } | Event::CaseWithdrawn { case, .. } if *case == id);
        let closing = task.log().await?.into_iter().find(|record| closes(&record.event));
        closing.map(|record| Err(record.event.to_string())).ok_or(Error::NoSuchCase(id))
    }
}
