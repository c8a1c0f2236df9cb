//! The task of five writes: against the disk's limit, through each interface, and folded.

use std::time::Instant;

use onceward::{Action, ActionError, Approval, CallResult, Flow, Grant, Runtime, State};
use onceward_flow::FlowFiles;
use onceward_postgres::PostgresStore;
use serde_json::json;

use super::load::*;
use super::{limit, service};
use crate::Ended;

pub async fn steps() -> Ended {
    let (seconds, flow) = (setting("LOAD_S", 60), sequence(no_op(), STEPS));
    let (raw_steps_per_s, raw_task_p50_ms) = limit::measure(seconds.min(10)).await?;
    let (_alone, runtime) = open(Runtime::builder().flow(&flow)).await?;
    let task_p50_ms = p50_ms(async || complete(&runtime, &flow, payload()).await).await?;
    runtime.shutdown().await?;

    let (folder, runtime) = open(Runtime::builder().flow(&flow)).await?;
    let (rate, tasks) =
        steps_per_s(&runtime, seconds, async || complete(&runtime, &flow, payload()).await).await?;
    let figures = json!({
        "steps_per_s": rate, "task_p50_ms": task_p50_ms,
        "raw_steps_per_s": raw_steps_per_s, "raw_task_p50_ms": raw_task_p50_ms,
        "seconds": seconds, "tasks": tasks, "peak_mb": memory_mb("VmHWM"),
        "bytes_per_task": disk_bytes(folder.path()) / tasks as u64,
        "log_bytes_per_task": disk_bytes(&folder.path().join("commits")) / tasks as u64,
    });
    println!("{figures}");
    Ok(())
}

/// On the store at `ONCEWARD_STORE`, which keeps the tasks.
pub async fn postgres() -> Ended {
    let url =
        std::env::var("ONCEWARD_STORE").map_err(|_| "set ONCEWARD_STORE to the URL of a store to fill")?;
    let (seconds, flow) = (setting("LOAD_S", 60), sequence(no_op(), STEPS));
    let runtime = Runtime::builder().flow(&flow).open_store(PostgresStore::open(&url).await?).await?;
    let task = async || complete(&runtime, &flow, payload()).await;
    let task_p50_ms = p50_ms(task).await?;
    let (rate, tasks) = steps_per_s(&runtime, seconds, task).await?;
    println!(
        "{}",
        json!({ "steps_per_s": rate, "task_p50_ms": task_p50_ms, "seconds": seconds, "tasks": tasks })
    );
    Ok(())
}

async fn rate<I, O>(flow: &Flow<I, O>, task: impl AsyncFn(&Runtime) -> Ended) -> Ended<u64> {
    let (_folder, runtime) = open(Runtime::builder().flow(flow).loader(FlowFiles::new().loader())).await?;
    Ok(steps_per_s(&runtime, setting("LOAD_S", 5), async || task(&runtime).await).await?.0)
}

pub async fn interfaces() -> Ended {
    let flow = sequence(no_op(), STEPS);
    let rust = rate(&flow, async |runtime| complete(runtime, &flow, payload()).await).await?;

    let flow = sequence(no_op().approval(Approval::Required), STEPS);
    let granted = rate(&flow, async |runtime| {
        let task = runtime.start(&flow, payload()).grant(Grant::new("step").uses(STEPS as u32)).await?;
        expect(&task.settled().await?, State::Completed)
    });
    let granted = granted.await?;

    let tools = Flow::open("bench", no_op());
    let open_task = rate(&tools, async |runtime| {
        let task = runtime.start(&tools, ()).await?;
        for id in 0..STEPS {
            match task.call(&tools, &id.to_string(), "step", payload()).await? {
                CallResult::Done(_) => {}
                other => return Err(format!("{other:?}").into()),
            }
        }
        Ok(task.complete(()).await?)
    });
    println!("{}", json!({ "rust_steps_per_s": rust, "with_grant": granted, "open_task": open_task.await? }));

    let (url, client) = (service::start().await?, reqwest::Client::builder().no_proxy().build()?);
    let mut text =
        format!("name: bench\nactions:\n  step: {{ http: {{ url: '{url}' }}, approval: none }}\nsteps:\n");
    for step in 0..STEPS {
        let from = if step == 0 { "input".into() } else { format!("steps.s{}", step - 1) };
        text += &format!("  - {{ do: step, as: s{step}, with: {{ data: '{{{{ {from}.data }}}}' }} }}\n");
    }
    let file = FlowFiles::new().parse("bench.yaml", &text)?;
    let from_file =
        rate(file.flow(), async |runtime| complete(runtime, file.flow(), json!(payload())).await).await?;
    let post = Action::new("step", async move |_, value: Payload| -> Result<Payload, ActionError> {
        let response = client.post(&url).body(serde_json::to_vec(&value)?).send().await?;
        Ok(serde_json::from_slice(&response.bytes().await?)?)
    });
    let flow = sequence(post.approval(Approval::None), STEPS);
    let rust = rate(&flow, async |runtime| complete(runtime, &flow, payload()).await).await?;
    println!("{}", json!({ "rust_http_steps_per_s": rust, "flow_file_http": from_file }));
    Ok(())
}

pub async fn fold() -> Ended {
    for steps in [STEPS, 1000, 10_000] {
        let flow = sequence(no_op(), steps);
        let runtime =
            Runtime::builder().flow(&flow).open_store(onceward::store::MemoryStore::default()).await?;
        let task = runtime.start(&flow, payload()).await?;
        task.settled().await?;
        let (log, began) = (task.log().await?, Instant::now());
        let rounds = 3_000_000 / log.len();
        for _ in 0..rounds {
            std::hint::black_box(onceward_core::Task::fold(&log)?);
        }
        let rate = (rounds * log.len()) as f64 / began.elapsed().as_secs_f64();
        println!("{}", json!({ "fold_steps": steps, "events_per_s": rate as u64 }));
        runtime.shutdown().await?;
    }
    Ok(())
}
