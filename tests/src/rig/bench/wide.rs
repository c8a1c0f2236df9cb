//! Each feature at a usual size and at ten times that. Time that grows with the job gives a ratio near 10.

use std::time::Duration;

use onceward::store::Query;
use onceward::{Action, ActionError, Approval, Decision, Flow, Retry, Runtime, State};
use onceward_flow::FlowFiles;
use serde_json::json;

use super::load::*;
use super::service;
use crate::Ended;

async fn compare(name: &str, usual: usize, time: impl AsyncFn(usize) -> Ended<f64>) -> Ended {
    let (ms, ms_at_ten_times) = (time(usual).await?, time(usual * 10).await?);
    let ratio = (ms_at_ten_times / ms * 10.0).round() / 10.0;
    println!(
        "{}",
        json!({ "bench": name, "size": usual, "ms": ms, "ms_at_ten_times": ms_at_ten_times, "ratio": ratio })
    );
    Ok(())
}

/// The time of one task, in which each case is approved.
async fn one_task<I: serde::Serialize, O>(flow: Flow<I, O>, input: I, ends: State) -> Ended<f64> {
    let (_folder, runtime) = open(Runtime::builder().flow(&flow).loader(FlowFiles::new().loader())).await?;
    let time = ms(async {
        let task = runtime.start(&flow, input).await?;
        loop {
            let report = task.settled().await?;
            let Some(case) = report.cases.first() else { return expect(&report, ends) };
            runtime.decide(case.id, Decision::Approve).await?;
        }
    });
    let time = time.await?;
    runtime.shutdown().await?;
    Ok(time)
}

pub async fn run() -> Ended {
    let completes = async |flow| one_task(flow, payload(), State::Completed).await;
    compare("steps", 200, async |steps| completes(sequence(no_op(), steps)).await).await?;
    let flaky =
        Action::new(
            "step",
            async |call, value| {
                if call.attempt() < 3 { Err(ActionError::transient("busy")) } else { Ok(value) }
            },
        );
    let flaky = flaky.approval(Approval::None).retry(Retry::new(3, Duration::ZERO));
    compare("steps retried twice", 100, async |steps| completes(sequence(flaky.clone(), steps)).await)
        .await?;
    compare("approvals", 20, async |steps| {
        completes(sequence(no_op().approval(Approval::Required), steps)).await
    })
    .await?;
    compare("steps rolled back", 100, async |steps| {
        let flow = Flow::new(
            "bench",
            no_op().undo(async |_, _, _| Ok(())),
            async move |mut cx, action, mut value| {
                for _ in 0..steps {
                    value = cx.call(&action, value).await?;
                }
                cx.fail("on purpose").await
            },
        );
        one_task(flow, payload(), State::Failed).await
    })
    .await?;
    compare("timers of 1 ms", 100, async |timers| {
        let flow = Flow::new("bench", no_op(), async move |mut cx, _, _| {
            for _ in 0..timers {
                cx.sleep(Duration::from_millis(1)).await?;
            }
            Ok(())
        });
        completes(flow).await
    })
    .await?;
    compare("parallel branches", 1000, async |branches| {
        let flow = Flow::new("bench", no_op(), async move |mut cx, action, value: Payload| {
            let (action, value) = (&action, &value);
            let branch = |_| async move |mut cx: onceward::Context| cx.call(action, value.clone()).await;
            cx.parallel((0..branches).map(branch)).await.map(drop)
        });
        completes(flow).await
    })
    .await?;
    compare("values of 1 MB", 5, async |steps| {
        let echo = Action::new("step", async |_, value: String| Ok(value)).approval(Approval::None);
        let values: Vec<String> = (0..steps).map(|_| text(1_000_000)).collect();
        let flow = Flow::new("bench", echo, async move |mut cx, echo, ()| {
            for value in &values {
                cx.call(&echo, value.clone()).await?;
            }
            Ok(())
        });
        one_task(flow, (), State::Completed).await
    })
    .await?;
    compare("HTTP actions of a flow file", 100, http_actions).await?;
    compare("steps exported", 1000, export).await?;
    compare("tasks listed", 10_000, list).await
}

async fn http_actions(steps: usize) -> Ended<f64> {
    let action = json!({ "http": { "url": service::start().await? }, "approval": "none" });
    let steps = vec![json!({ "do": "step", "with": { "data": "{{ input.data }}" } }); steps];
    let text = json!({ "name": "bench", "actions": { "step": action }, "steps": steps });
    let file = FlowFiles::new().parse("bench.yaml", &text.to_string())?;
    one_task(file.flow().clone(), json!(payload()), State::Completed).await
}

async fn export(steps: usize) -> Ended<f64> {
    let flow = sequence(no_op(), steps);
    let (_folder, runtime) = open(Runtime::builder().flow(&flow)).await?;
    let task = runtime.start(&flow, payload()).await?;
    task.settled().await?;
    let time = ms(async { Ok(onceward::export::write(&task.log().await?, Vec::new())?) }).await;
    runtime.shutdown().await?;
    time
}

async fn list(tasks: usize) -> Ended<f64> {
    let flow = sequence(no_op(), 1);
    let (_folder, runtime) = open(Runtime::builder().flow(&flow)).await?;
    lanes(times(tasks as u64), async || complete(&runtime, &flow, payload()).await).await?;
    let time = ms(async {
        let mut query = Query { limit: 1000, ..Query::default() };
        while let Some((last, _)) = runtime.list(&query).await?.pop() {
            query.after = Some(last);
        }
        Ok(())
    });
    let time = time.await;
    runtime.shutdown().await?;
    time
}
