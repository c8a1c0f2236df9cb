//! `onceward demo`: a real crash in the middle of a payment.

pub mod console;
mod services;

use std::path::Path;
use std::process::Stdio;

use onceward::Plain;
use serde_json::{Value, json};
use tokio::process::Command;

use self::services::Effect;
use crate::args::{Global, STORE_VARIABLE};
use crate::exit::{Ended, Exit, Failure};
use crate::print;

const REFUND: &str = include_str!("../../examples/refund.yaml");
const TASK: &str = "refund-7";

/// This program again, in the demo's folder.
fn onceward(folder: &Path, api: &str, args: &[&str]) -> Result<Command, Failure> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(args).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    command.env("API", api).env("NO_PROXY", "127.0.0.1").env_remove(STORE_VARIABLE);
    Ok(command)
}

pub async fn crash_a_payment(global: &Global) -> Ended {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("refund.yaml"), REFUND)?;
    let (api, mut ledger) = services::start().await?;
    let tell = |text: &str| if global.json { Ok(()) } else { print::text(text) };
    let show = |args: &[&str]| {
        tell(&format!("   $ onceward {}\n", shlex::try_join(args.iter().copied()).unwrap_or_default()))?;
        let mut command = onceward(folder.path(), &api, args)?;
        command.args((global.json || global.quiet).then_some("--quiet"));
        command.stdout(if global.json { Stdio::null() } else { Stdio::inherit() });
        Ok::<_, Failure>(command)
    };

    tell(
        "1. Refund 250, with permission to pay once. This bank pays whenever it is asked, and is slow to say so.",
    )?;
    let input = r#"{"order":7,"amount":250}"#;
    let mut child =
        show(&["run", "refund.yaml", "--id", TASK, "--input", input, "--grant", "pay_out"])?.spawn()?;
    tokio::select! {
        _ = ledger.wait_for(|ledger| ledger.iter().any(|effect| effect.service == "bank")) => {}
        exit = child.wait() => return Err(Failure::Other(format!("the task ended before it reached the bank ({})", exit?))),
    }
    let pid = child.id().unwrap_or_default();
    child.kill().await?;
    tell(&format!("\n\n2. The money has left, and the reply has not come. kill -9 {pid}"))?;
    show(&["status", TASK])?.status().await?;

    tell("\n3. Running the step again would pay twice. Onceward asks the bank instead.")?;
    show(&["resume", TASK])?.status().await?;

    let report = onceward(folder.path(), &api, &["status", TASK, "--json"])?.output().await?.stdout;
    let report: Value = serde_json::from_slice(&report)
        .map_err(|error| Failure::Other(format!("the task has no report: {error}")))?;
    let payments: Vec<Effect> =
        ledger.borrow().iter().filter(|effect| effect.service == "bank").cloned().collect();
    if global.json {
        print::json(&json!({ "report": report, "ledger": payments }))?;
    } else {
        tell("\n4. The bank's own ledger")?;
        payments.iter().try_for_each(|payment| tell(&format!("   {}", line(payment))))?;
        tell(&format!(
            "\n   Payments made: {}. The task is {}.",
            payments.len(),
            report["state"].as_str().unwrap_or_default()
        ))?;
    }
    Ok(if payments.len() == 1 && report["state"] == "completed" { Exit::Done } else { Exit::NotCompleted })
}

fn line(effect: &Effect) -> String {
    Plain(&format!("{}  {}  key {}", effect.id, effect.what, effect.key)).to_string()
}

/// Runs until it is interrupted, and prints each effect.
pub async fn run_services() -> Ended {
    let (api, mut ledger) = services::start().await?;
    print::text(format_args!("export API={api}"))?;
    print::remark(
        "Paste that line into another terminal. Each effect is printed here; Ctrl-C ends the services.",
    );
    let mut shown = 0;
    while ledger.changed().await.is_ok() {
        let new = ledger.borrow_and_update()[shown..].to_vec();
        shown += new.len();
        new.iter().try_for_each(|effect| print::text(line(effect)))?;
    }
    Ok(Exit::Done)
}
