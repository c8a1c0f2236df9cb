//! A host that keeps many tasks in flight until it is killed. Its world is two files in the current
//! folder: `ledger` has each effect, and `acknowledged` each task whose start it was told of. Its store is
//! `ONCEWARD_STORE`, which other such hosts may share. `payments-PID` gets a `(` when an attempt starts and a `)`
//! when it ends.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use onceward::store::Query;
use onceward::{Action, Decision, Error, Flow, Grant, Retry, Runtime, State, Task};

use crate::Ended;

const IN_FLIGHT: usize = 32;

fn append_to(name: &str) -> std::io::Result<Arc<File>> {
    File::options().create(true).append(true).open(name).map(Arc::new)
}

/// A write that a check has ruled out needs authority anew, which this person always gives.
async fn see_through(runtime: &Runtime, task: Task) -> Ended {
    loop {
        let Some(report) = unless_overtaken(task.settled().await)? else { continue };
        match report.cases.first() {
            Some(case) => drop(unless_overtaken(runtime.decide(case.id, Decision::Approve).await)?),
            None if report.state == State::Completed => return Ok(()),
            None => return Err(report.to_string().into()),
        }
    }
}

/// Another host may have taken the task over, or answered first.
fn unless_overtaken<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_passing() || matches!(error, Error::Refused(_)) => Ok(None),
        result => result.map(Some),
    }
}

pub async fn run(is_busy: bool) -> Ended {
    let (ledger, acknowledged) = (append_to("ledger")?, append_to("acknowledged")?);
    let payments = append_to(&format!("payments-{}", std::process::id()))?;
    let store = std::env::var("ONCEWARD_STORE")?;
    let pay = Action::new("pay", async move |call, (): ()| {
        (&*payments).write_all(b"(")?;
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..3))).await;
        (&*ledger).write_all(format!("{} {}\n", call.task(), call.path()).as_bytes())?;
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..3))).await;
        Ok((&*payments).write_all(b")")?)
    });
    let pay = pay.retry(Retry::new(1000, Duration::ZERO));
    // A host that is frozen in the middle of a payment makes it when it wakes, and `settle` has to cover that.
    let (timeout, settle) = if onceward_postgres::is_url(&store) { (1, 6) } else { (60, 0) };
    let pay =
        pay.timeout(Duration::from_secs(timeout)).check(Duration::from_secs(settle), async |call, ()| {
            let effect = format!("{} {}\n", call.task(), call.path());
            Ok(std::fs::read_to_string("ledger")?.contains(&effect).then_some(()))
        });
    let flow = Flow::new("payments", pay, async |mut cx, pay, ()| {
        for _ in 0..3 {
            cx.call(&pay, ()).await?;
        }
        Ok(())
    });
    let runtime = onceward_postgres::open(Runtime::builder().flow(&flow), &store).await?;
    File::create(format!("started-{}", std::process::id()))?;
    let unfinished = runtime.list(&Query { unfinished: true, limit: usize::MAX, ..Query::default() }).await?;
    let old =
        try_join_all(unfinished.iter().map(async |(id, _)| see_through(&runtime, runtime.task(id)?).await));
    let new = try_join_all((0..IN_FLIGHT).filter(|_| is_busy).map(async |_| -> Ended {
        loop {
            let started = runtime.start(&flow, ()).grant(Grant::new("pay").uses(3)).await;
            let Some(task) = unless_overtaken(started)? else { continue };
            (&*acknowledged).write_all(format!("{}\n", task.id()).as_bytes())?;
            see_through(&runtime, task).await?;
        }
    }));
    tokio::try_join!(old, new)?;
    Ok(runtime.shutdown().await?)
}
