//! A host's long life: many tasks that wait, one with a long history, and retention under steady load.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use onceward::store::Query;
use onceward::{Flow, Runtime, State};
use serde_json::json;

use super::load::*;
use crate::Ended;

/// Calls this many times, and then waits for a signal.
fn waits_after(steps: u64) -> Flow<Payload, ()> {
    Flow::new("waits", no_op(), async move |mut cx, action, mut value| {
        for _ in 0..steps {
            value = cx.call(&action, value).await?;
        }
        cx.wait_for("go").await
    })
}

/// Fills a store with waiting tasks, says so, and stays until it is killed.
pub async fn fill(folder: &str) -> Ended {
    let (flow, tasks, began) = (waits_after(1), setting("TASKS", 1_000_000), Instant::now());
    let runtime = Runtime::builder().flow(&flow).open(folder).await?;
    lanes(times(tasks), async || {
        expect(&runtime.start(&flow, payload()).await?.settled().await?, State::Waiting)
    })
    .await?;
    println!("{}", json!({ "waiting": tasks, "fill_ms": ms_since(began), "peak_mb": memory_mb("VmHWM") }));
    std::future::pending().await
}

pub async fn waiting() -> Ended {
    let (folder, flow) = (folder()?, waits_after(1));
    let mut command = Command::new(std::env::current_exe()?);
    let mut host = command.args(["bench", "fill"]).arg(folder.path()).stdout(Stdio::piped()).spawn()?;
    let filled = BufReader::new(host.stdout.take().ok_or("no output")?).lines().next();
    host.kill()?;
    host.wait()?;
    println!("{}", filled.ok_or("the store was not filled")??);

    let began = Instant::now();
    let runtime = Runtime::builder().flow(&flow).open(&folder).await?;
    let (id, _) = runtime.list(&Query { limit: 1, ..Query::default() }).await?.pop().ok_or("no task")?;
    let task = runtime.task(&id)?;
    task.signal("go", ()).await?;
    expect(&task.settled().await?, State::Completed)?;
    let (reopen_ms, peak_mb) = (ms_since(began), memory_mb("VmHWM"));
    runtime.shutdown().await?;

    let status = async || {
        let runtime = Runtime::builder().resume_on_open(false).open(&folder).await?;
        expect(&runtime.task(&id)?.report().await?, State::Completed)?;
        Ok(runtime.shutdown().await?)
    };
    let (status_ms, disk_mb) = (ms(status()).await?, disk_bytes(folder.path()) >> 20);
    println!(
        "{}",
        json!({ "reopen_ms": reopen_ms, "peak_mb": peak_mb, "status_ms": status_ms, "disk_mb": disk_mb })
    );
    Ok(())
}

pub async fn history() -> Ended {
    for steps in [10_000, 100_000] {
        let flow = waits_after(steps);
        let (folder, runtime) = open(Runtime::builder().flow(&flow)).await?;
        expect(&runtime.start(&flow, payload()).id("long").await?.settled().await?, State::Waiting)?;
        runtime.shutdown().await?;
        let began = Instant::now();
        let runtime = Runtime::builder().flow(&flow).open(&folder).await?;
        let task = runtime.task("long")?;
        task.signal("go", ()).await?;
        expect(&task.settled().await?, State::Completed)?;
        println!("{}", json!({ "history_steps": steps, "resume_ms": ms_since(began) }));
        runtime.shutdown().await?;
    }
    Ok(())
}

/// About 256 tasks a second, each kept for half a minute.
pub async fn soak() -> Ended {
    let flow = sequence(no_op(), STEPS);
    let (folder, runtime) = open(Runtime::builder().flow(&flow).retention(Duration::from_secs(30))).await?;
    for minute in 1..=setting("MINUTES", 20) {
        let task = async || {
            tokio::join!(complete(&runtime, &flow, payload()), tokio::time::sleep(Duration::from_secs(1))).0
        };
        let (tasks, disk_mb) = (lanes(for_seconds(60), task).await?, disk_bytes(folder.path()) >> 20);
        println!(
            "{}",
            json!({ "minute": minute, "tasks": tasks, "memory_mb": memory_mb("VmRSS"), "disk_mb": disk_mb })
        );
    }
    Ok(runtime.shutdown().await?)
}
