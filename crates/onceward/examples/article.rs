//! An article whose rewrite is cut off by a crash goes on inside `auto_rewrite`, and is still reviewed again.
#![allow(clippy::print_stdout)]

use std::future::pending;
use std::time::Duration;

use onceward::{Action, Decision, Error, Flow, OnFailure, Report, Runtime};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// What the agents have been asked.
pub type Ledger = watch::Sender<Vec<String>>;

#[derive(Serialize, Deserialize)]
struct Brief {
    topic: String,
    /// Left out, it is the sub-flow's.
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
}

/// This writer is florid when hot, and hangs on its first try when cool. The reviewer sends florid drafts back.
pub fn flow(ledger: &Ledger) -> Flow<String, String> {
    let (writer, reviewer, reviser) = (ledger.clone(), ledger.clone(), ledger.clone());
    let draft = Action::new("draft", async move |call, Brief { topic, temperature }| {
        let temperature = temperature.unwrap_or(1.0);
        writer.send_modify(|asked| asked.push(format!("draft at {temperature}")));
        match (temperature > 0.5, call.attempt()) {
            (true, _) => Ok(format!("Behold the wonders of {topic}!")),
            (false, 1) => pending().await,
            (false, _) => Ok(format!("A plain account of {topic}.")),
        }
    });
    let review = Action::new("review", async move |_call, text: String| {
        reviewer.send_modify(|asked| asked.push("review".into()));
        Ok(if text.ends_with('!') { "rewrite" } else { "pass" }.to_owned())
    });
    let revise = Action::new("revise", async move |_call, text: String| {
        reviser.send_modify(|asked| asked.push("revise".into()));
        Ok(format!("{text} Revised."))
    });
    let actions =
        (draft.read().agent("writer"), review.read().agent("reviewer"), revise.read().agent("writer"));

    Flow::new("article", actions, async |mut cx, (draft, review, revise), topic: String| {
        let mut text = cx.call(&draft, Brief { topic: topic.clone(), temperature: Some(0.9) }).await?;
        cx.pause("writer_done").await?;
        if cx.call(&review, text.clone()).await? == "rewrite" {
            let rewrite = cx.subflow("auto_rewrite").timeout(Duration::from_secs(5)).with("temperature", 0.2);
            let brief = Brief { topic, temperature: None };
            text = rewrite
                .on_failure(OnFailure::Escalate)
                .run(async |mut cx| cx.call(&draft, brief).await)
                .await?;
            cx.call(&review, text.clone()).await?;
        }
        let text = cx.call(&revise, text).await?;
        cx.mark("revision_done").await?;
        Ok(text)
    })
    .plan(["draft", "review", "revise"])
}

/// Writes an article across a crash, and gives the reports from before and after with what the agents were asked.
pub async fn story(store: &std::path::Path) -> Result<([Report; 2], Vec<String>), Error> {
    let ledger = Ledger::default();
    let article = flow(&ledger);

    let runtime = Runtime::builder().flow(&article).open(store).await?;
    let task = runtime.start(&article, "tides".into()).id("tides").await?;
    for pause in task.settled().await?.cases {
        runtime.decide(pause.id, Decision::Approve.by("editor")).await?;
    }
    let _ = ledger.subscribe().wait_for(|asked| asked.len() == 3).await.is_ok();
    let before = task.report().await?;
    runtime.shutdown_within(Duration::ZERO).await?;

    let runtime = Runtime::builder().flow(&article).open(store).await?;
    let after = runtime.task("tides")?.settled().await?;
    runtime.shutdown().await?;
    let asked = ledger.borrow().clone();
    Ok(([before, after], asked))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ([before, after], asked) = story(tempfile::tempdir()?.path()).await?;
    println!("{before}\n\n(the host dies, and starts again)\n\n{after}\n\nthe agents were asked: {asked:?}");
    Ok(())
}
