//! An agent host: a model on any OpenAI-compatible API picks the tools, and Onceward makes that safe.
//!
//! ```sh
//! OPENAI_API=https://api.openai.com/v1 OPENAI_KEY=… MODEL=… cargo run --example agent -- chat-1 "Refund order 7"
//! ```
//!
//! Kill it at any point and run the same command again. The model's answers are logged calls like
//! the tools', so the conversation is rebuilt from the log and goes on where it was. The shop's
//! payments go to `payments.txt`, and `onceward cases` works while the host runs.
#![allow(clippy::print_stdout)]

use std::io::Write;
use std::time::Duration;

use onceward::{Action, ActionError, CallResult, Error, Flow, Grant, Runtime};
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_TURNS: usize = 20;

#[derive(Deserialize)]
struct Refund {
    order: u64,
    amount: u64,
}

fn tool_list() -> Value {
    let tool = |name: &str, description: &str, fields: &[&str]| {
        let properties: Value = fields.iter().map(|&field| (field, json!({ "type": "integer" }))).collect();
        let parameters = json!({ "type": "object", "properties": properties, "required": fields });
        json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
    };
    json!([
        tool("look_up_order", "Gives an order's total.", &["order"]),
        tool("refund", "Pays an amount back.", &["order", "amount"])
    ])
}

async fn ask_model(messages: Value) -> Result<Value, ActionError> {
    let variable = |name| std::env::var(name).map_err(|_| ActionError::halt(format!("{name} is not set")));
    let body = json!({ "model": variable("MODEL")?, "messages": messages, "tools": tool_list() });
    let request =
        reqwest::Client::builder().build()?.post(format!("{}/chat/completions", variable("OPENAI_API")?));
    let response = request
        .bearer_auth(variable("OPENAI_KEY")?)
        .header("content-type", "application/json")
        .body(body.to_string())
        .send()
        .await?;
    let answer: Value = serde_json::from_slice(&response.error_for_status()?.bytes().await?)?;
    answer
        .pointer("/choices/0/message")
        .cloned()
        .ok_or_else(|| ActionError::transient("the answer has no message"))
}

fn tools() -> Flow<String, ()> {
    let model = Action::new("model", async |_, messages| ask_model(messages).await).read().agent("assistant");
    let look_up = Action::new("look_up_order", async |_, asked: Value| {
        Ok(json!({ "order": asked["order"], "total": 120 }))
    })
    .read();
    let refund = Action::new("refund", async |call, Refund { order, amount }| {
        let mut payments = std::fs::File::options().create(true).append(true).open("payments.txt")?;
        payments.write_all(format!("{order} {amount} {}\n", call.key()).as_bytes())?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(json!({ "refunded": amount }))
    });
    Flow::open("support", (model, look_up, refund.identity(|refund| refund.order)))
}

/// Holds one conversation, and gives the model's last words.
pub async fn converse(id: &str, request: &str) -> Result<String, Box<dyn std::error::Error>> {
    let tools = tools();
    let builder = Runtime::builder().flow(&tools).context("model", std::env::var("MODEL")?);
    let runtime = builder.control_socket().open(".onceward").await?;
    let grant = Grant::new("refund").uses(10).at_most("amount", 200.0).budget("amount", 500.0);
    let task = runtime.start(&tools, request.to_owned()).id(id).grant(grant).await?;

    let (mut messages, mut words) =
        (vec![json!({ "role": "user", "content": request })], "The model did not finish.".to_owned());
    for turn in 1..=MAX_TURNS {
        let message: Value = match task.call(&tools, &format!("turn-{turn}"), "model", &messages).await {
            Ok(CallResult::Done(message)) => message.decode()?,
            // A person has since settled a call that the model was told of, so it is asked anew with what is known now.
            Err(Error::Refused(_)) => continue,
            other => {
                words = other?.to_string();
                break;
            }
        };
        let calls = message["tool_calls"].as_array().cloned().unwrap_or_default();
        if calls.is_empty() {
            words = message["content"].as_str().unwrap_or_default().into();
            break;
        }
        messages.push(message);
        for (number, call) in calls.iter().enumerate() {
            let (name, args) =
                (&call["function"]["name"], call["function"]["arguments"].as_str().unwrap_or_default());
            let args: Value = serde_json::from_str(args).unwrap_or_default();
            let told = match task
                .call(
                    &tools,
                    &format!("turn-{turn}-{number}"),
                    name.as_str().filter(|&name| name != "model").unwrap_or_default(),
                    args,
                )
                .await
            {
                Ok(result) => result.to_string(),
                Err(mistake @ (Error::NoSuchAction { .. } | Error::Value { .. })) => mistake.to_string(),
                Err(error) => return Err(error.into()),
            };
            messages.push(json!({ "role": "tool", "tool_call_id": call["id"], "content": told }));
        }
    }
    let report = task.settled().await?;
    runtime.shutdown().await?;
    Ok(format!("{words}\n\n{report}"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, id, request] =
        <[String; 3]>::try_from(Vec::from_iter(std::env::args())).map_err(|_| "usage: agent ID REQUEST")?;
    println!("{}", converse(&id, &request).await?);
    Ok(())
}
