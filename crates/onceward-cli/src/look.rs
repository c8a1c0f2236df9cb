//! The commands that look, and change nothing.

use std::path::Path;

use onceward::store::Query;
use onceward::{Plain, Runtime, Summary, TaskId, TaskLine};
use onceward_flow::FlowFiles;

use crate::args::{Driving, Global, Page};
use crate::exit::{Ended, Exit, Failure};
use crate::print;
use crate::session::{IfMissing, with_store};

pub async fn look(
    global: &Global,
    missing: IfMissing,
    look: impl AsyncFnOnce(Runtime) -> Result<(), Failure>,
) -> Ended {
    with_store(global, missing, &Driving::default(), async |runtime| look(runtime).await.map(|()| Exit::Done))
        .await
}

pub async fn status(global: &Global, task: &TaskId) -> Ended {
    look(global, IfMissing::Refuse, async |runtime| Ok(global.report(&runtime.task(task)?.report().await?)?))
        .await
}

impl Page {
    fn query(&self) -> Query {
        let (flow, after, limit) = (self.flow.clone(), self.after.clone(), self.limit);
        let query = Query { flow, after, limit, state: self.state, case: self.case, ..Query::default() };
        self.older_than.into_iter().fold(query, Query::older_than)
    }

    fn note_more(&self, page: &[(TaskId, Summary)]) {
        if let Some((last, _)) = page.last().filter(|_| page.len() == self.limit) {
            print::remark(format_args!(
                "note: there may be more; for the next page add --after {}",
                print::quote(last.as_str())
            ));
        }
    }
}

pub async fn list(global: &Global, page: &Page, unfinished: bool) -> Ended {
    look(global, IfMissing::Empty, async |runtime| {
        let found = runtime.list(&Query { unfinished, ..page.query() }).await?;
        page.note_more(&found);
        let rows: Vec<TaskLine> = found.into_iter().map(TaskLine::from).collect();
        if global.json {
            return Ok(print::json(&rows)?);
        }
        let cells = |row: &TaskLine| {
            let (task, flow) = (Plain(row.task.as_str()).to_string(), Plain(&row.flow).to_string());
            [
                task,
                flow,
                row.state.to_string(),
                row.updated.to_string(),
                row.cases.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(", "),
            ]
        };
        let table: Vec<_> = [["TASK", "FLOW", "STATE", "UPDATED", "CASES"].map(str::to_owned)]
            .into_iter()
            .chain(rows.iter().map(cells))
            .collect();
        let [a, b, c] = [0, 1, 2]
            .map(|column| table.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
        Ok(print::out(|out| {
            table.iter().try_for_each(|[task, flow, state, updated, cases]| {
                writeln!(out, "{task:a$}  {flow:b$}  {state:c$}  {updated:24}  {cases}")
            })
        })?)
    })
    .await
}

pub async fn cases(global: &Global, page: &Page) -> Ended {
    look(global, IfMissing::Empty, async |runtime| {
        let query = Query { has_case: true, ..page.query() };
        page.note_more(&runtime.list(&query).await?);
        Ok(global.cases(&runtime.cases(&query).await?)?)
    })
    .await
}

pub fn review(global: &Global, flow: &Path) -> Ended {
    let review = FlowFiles::new().read(flow)?.review();
    global.show(&review)?;
    Ok(Exit::Done)
}
