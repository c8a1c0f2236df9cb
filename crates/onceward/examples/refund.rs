//! A payout that times out is reconciled, or else handed to a person. One approval pays at most once.
#![allow(clippy::print_stdout)]

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use onceward::{Action, ActionError, Decision, Error, Flow, Report, Retry, Runtime};
use serde_json::json;
use tokio::sync::Mutex;

/// The payments that the bank has made: key and amount.
pub type Ledger = Arc<Mutex<Vec<(String, u64)>>>;

/// This bank ignores keys and pays whenever asked. From 100 up it never answers; from 1,000 up its look-up is down too.
pub fn flow(ledger: &Ledger) -> Flow<u64, String> {
    let (pays, looks_up) = (ledger.clone(), ledger.clone());
    let pay_out = Action::new("pay_out", async move |call, amount: u64| {
        pays.lock().await.push((call.key().to_string(), amount));
        if amount >= 100 { pending().await } else { Ok(format!("payment of {amount}")) }
    })
    .timeout(Duration::from_millis(500))
    .retry(Retry::new(3, Duration::from_millis(50)))
    .check(Duration::from_secs(2), async move |call, amount| {
        if amount >= 1000 {
            return Err(ActionError::transient("look-ups are down"));
        }
        let is_paid = looks_up.lock().await.iter().any(|(key, _)| *key == call.key().to_string());
        Ok(is_paid.then(|| format!("payment of {amount}")))
    });
    Flow::new("refund", pay_out, async |mut cx, pay_out, amount| cx.call(&pay_out, amount).await)
        .plan(["pay_out"])
}

/// Makes two refunds, and gives the reports along the way with the amounts that the bank has paid.
pub async fn story(store: &std::path::Path) -> Result<(Vec<Report>, Vec<u64>), Error> {
    let ledger = Ledger::default();
    let refund = flow(&ledger);
    let runtime = Runtime::builder().flow(&refund).open(store).await?;
    let mut reports = Vec::new();

    for amount in [250, 5000] {
        let task = runtime.start(&refund, amount).await?;
        for answer in [
            Decision::Approve.by("support"),
            Decision::Applied.by("finance").output(json!("payment on the statement")),
        ] {
            if let Some(case) = task.settled().await?.cases.first() {
                runtime.decide(case.id, answer).await?;
                reports.push(task.settled().await?);
            }
        }
    }

    runtime.shutdown().await?;
    let paid = ledger.lock().await.iter().map(|&(_, amount)| amount).collect();
    Ok((reports, paid))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (reports, paid) = story(tempfile::tempdir()?.path()).await?;
    reports.iter().for_each(|report| println!("{report}\n"));
    println!("the bank has paid {paid:?}");
    Ok(())
}
