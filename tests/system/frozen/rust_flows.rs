//! The Rust flows of the frozen tasks. A change to their steps makes the frozen logs mismatch.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use onceward::{Action, Approval, Flow, Grant};
use serde_json::{Value, json};

pub const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);

/// A write that appends `{"key": …, "args": …}` to the file `ledger`.
fn build_write(name: &str, ledger: &Path) -> Action<Value, Value> {
    let ledger = ledger.to_owned();
    Action::new(name, async move |call, args: Value| {
        let line = format!("{}\n", json!({ "key": call.key().to_string(), "args": args }));
        File::options().create(true).append(true).open(&ledger)?.write_all(line.as_bytes())?;
        if args == "never returns" {
            std::future::pending::<()>().await;
        }
        Ok(args)
    })
}

/// Runs two children in turn. Each waits for the signal `go`, then pays under one use of the parent's grant.
pub fn build_parent_flow(ledger: &Path) -> Flow<(), ()> {
    let child = Flow::new("child", build_write("pay", ledger), async |mut cx, pay, name: String| {
        cx.wait_for::<()>("go").await?;
        cx.call(&pay, json!(name)).await
    });
    let parent = Flow::new("parent", child.resume_within(CENTURY), async |mut cx, child, ()| {
        for name in ["first child", "second child"] {
            cx.child(&child, name.to_owned()).share(&Grant::new("pay")).await?;
        }
        Ok(())
    });
    parent.resume_within(CENTURY)
}

/// One write, whose business identity is the task's whole input.
pub fn build_shipping_flow(ledger: &Path) -> Flow<Value, Value> {
    let ship = build_write("ship", ledger).approval(Approval::None).identity(|args| args);
    Flow::new("shipping", ship, async |mut cx, ship, args: Value| cx.call(&ship, args).await)
        .resume_within(CENTURY)
}

/// The identities that `shipping` has applied: one of each JSON type whose digest could change.
pub fn list_identities() -> Vec<Value> {
    vec![
        json!("order-7"),
        json!("naïve \"quoted\"\n😀"),
        json!(-7),
        json!(u64::MAX),
        json!(2.5),
        json!(100.0),
        json!(1e21),
        json!([1, null, true]),
        json!({ "shop": "north", "order": { "year": 2026, "number": 7 } }),
    ]
}
