//! The commands that change a task, and then drive it until it ends or needs someone.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use onceward::store::Query;
use onceward::{Error, Grant, Plain, Runtime, Task, TaskId};

use crate::args::{Decide, DecideAll, Driving, Global, Migrate, Run};
use crate::exit::{Ended, Exit};
use crate::progress::Progress;
use crate::session::{Host, IfMissing, with_store};
use crate::{print, prompt};

/// How many tasks one command drives at once.
const AT_ONCE: usize = 1024;

/// Gives a command to a task, drives that, and prints its report.
pub async fn drive(
    global: &Global,
    missing: IfMissing,
    (driving, by): (&Driving, &str),
    command: impl AsyncFn(&Runtime) -> Result<Task, Error>,
) -> Ended {
    let mut driven = None;
    let ended = with_store(global, missing, driving, async |runtime| {
        let mut progress = Progress::new(global, &runtime).await?;
        let (task, is_driven) = match command(&runtime).await {
            Err(Error::NoCode(flow)) => {
                let task = command(&runtime.record_only()).await?;
                print::remark(format_args!("note: the flow {flow} is Rust code, so the task goes on when its own host next opens the store"));
                (task, false)
            }
            task => (task?, !driving.no_drive),
        };
        driven = Some(task.id().clone());
loop {
            let report = progress.during(Some(task.id()), task.settled()).await?;
            global.report(&report)?;
            let asked = report.cases.first().filter(|_| is_driven && !global.json && prompt::is_possible());
            let Some(case) = asked else { return Ok(Exit::of(&report)) };
            let Some(verdict) = prompt::verdict(case, by).await else { return Ok(Exit::of(&report)) };
            if let Err(error) = runtime.decide(case.id, verdict).await {
                print::error(error);
            }
        }
    })
    .await;
    if let (Ok(Exit::Interrupted), Some(task)) = (&ended, driven) {
        print::remark(format_args!("to go on: {}", global.command(&["resume", task.as_str()])));
    }
    ended
}

/// Gives a command to a task that exists.
pub async fn tell(
    global: &Global,
    task: &TaskId,
    how: (&Driving, &str),
    command: impl AsyncFn(&Task) -> Result<(), Error>,
) -> Ended {
    drive(global, IfMissing::Refuse, how, async |runtime| {
        let task = runtime.task(task)?;
        command(&task).await.map(|()| task)
    })
    .await
}

pub async fn run(global: &Global, run: &Run) -> Ended {
    let file = Host::default().files.read(&run.flow)?;
    drive(global, IfMissing::Create, (&run.driving, &run.by.by), async |runtime| {
        let mut task = runtime
            .start(&file.flow().untyped(), run.input.clone())
            .autonomy(run.autonomy.unwrap_or_default());
        for (action, uses) in &run.grant {
            task = task.grant(Grant::new(action).uses(*uses).ttl(run.grant_ttl).by(&run.by.by));
        }
        run.id.iter().fold(task, |task, id| task.id(id.as_str())).await
    })
    .await
}

pub async fn decide(global: &Global, decide: &Decide) -> Ended {
    let mut verdict = decide.decision.by(&decide.by.by);
    (verdict.output, verdict.args) = (decide.output.clone(), decide.args.clone());
    verdict.note.clone_from(&decide.note);
    drive(global, IfMissing::Refuse, (&decide.driving, &decide.by.by), async |runtime| {
        runtime.decide(decide.case, verdict.clone()).await
    })
    .await
}

/// Drives these tasks and prints their reports. One that cannot be taken up holds up no other.
async fn settle_all(global: &Global, mut progress: Progress, tasks: Vec<Task>, mut exit: Exit) -> Ended {
    let settle = async |task: Task| {
        (task.id().clone(), async { task.resume().await.map(|()| task.settled())?.await }.await)
    };
    let mut reports = Vec::new();
    for (task, report) in
        progress.during(None, stream::iter(tasks).map(settle).buffered(AT_ONCE).collect::<Vec<_>>()).await
    {
        exit = exit.max(report.as_ref().map_or(Exit::Refused, Exit::of));
        match report {
            Ok(report) => reports.push(report),
            Err(error) => print::error(format_args!("task {task}: {error}")),
        }
    }
    global.reports(&reports)?;
    Ok(exit)
}

pub async fn resume_all(global: &Global, driving: &Driving) -> Ended {
    with_store(global, IfMissing::Empty, driving, async |runtime| {
        let unfinished =
            runtime.list(&Query { unfinished: true, limit: usize::MAX, ..Query::default() }).await?;
        if unfinished.is_empty() && !global.json {
            print::text("no unfinished tasks")?;
        }
        let tasks = unfinished.iter().map(|(task, _)| runtime.task(task)).collect::<Result<_, _>>()?;
        settle_all(global, Progress::new(global, &runtime).await?, tasks, Exit::Done).await
    })
    .await
}

pub async fn decide_all(global: &Global, all: &DecideAll) -> Ended {
    with_store(global, IfMissing::Refuse, &all.driving, async |runtime| {
        let mut cases = runtime
            .cases(&Query {
                case: Some(all.kind),
                flow: all.flow.clone(),
                limit: usize::MAX,
                ..Query::default()
            })
            .await?;
        cases.retain(|open| {
            all.step.is_none() || open.case.place.as_ref().map(|place| &*place.step) == all.step.as_deref()
        });
        if all.dry_run || cases.is_empty() {
            return Ok(global.cases(&cases).map(|()| Exit::Done)?);
        }
        let (progress, mut verdict) = (Progress::new(global, &runtime).await?, all.decision.by(&all.by.by));
        verdict.note.clone_from(&all.note);
        let (mut tasks, mut exit) = (BTreeMap::new(), Exit::Done);
        for (case, decided) in runtime.decide_all(cases.iter().map(|open| open.case.id), &verdict).await {
            match decided {
                Ok(task) => drop(tasks.insert(task.id().clone(), task)),
                Err(error) => {
                    print::error(format_args!("case {case}: {error}"));
                    exit = Exit::Refused;
                }
            }
        }
        settle_all(global, progress, tasks.into_values().collect(), exit).await
    })
    .await
}

pub async fn migrate(global: &Global, migrate: &Migrate) -> Ended {
    let file = Host::default().files.read(&migrate.flow)?;
    if !migrate.dry_run {
        return tell(global, &migrate.task, (&migrate.driving, &migrate.by.by), async |task| {
            task.migrate(&migrate.by.by, file.flow()).await
        })
        .await;
    }
    with_store(global, IfMissing::Refuse, &migrate.driving, async |runtime| {
        let divergence = runtime.task(&migrate.task)?.plan_migration(file.flow()).await?;
        match &divergence {
            _ if global.json => print::json(&serde_json::json!({ "divergence": divergence })),
            Some(divergence) => print::text(Plain(&divergence.to_string())),
            None => print::text(
                "the task can move: the flow asks for each write that has, or may have, taken effect",
            ),
        }?;
        Ok(if divergence.is_some() { Exit::Refused } else { Exit::Done })
    })
    .await
}

/// Changes a task's authority, runs nothing, and prints its report.
pub async fn authorise(
    global: &Global,
    task: &TaskId,
    change: impl AsyncFnOnce(&Task) -> Result<(), Error>,
) -> Ended {
    with_store(
        global,
        IfMissing::Refuse,
        &Driving { no_drive: true, ..Driving::default() },
        async |runtime| {
            let task = runtime.task(task)?;
            change(&task).await?;
            global.report(&task.report().await?)?;
            Ok(Exit::Done)
        },
    )
    .await
}
