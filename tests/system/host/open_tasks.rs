//! Open tasks: a host, or a model, proposes the calls.

use std::time::Duration;

use onceward::CallResult::{Begun, Done, Failed, Held, Unknown, Waiting};
use onceward::{Action, ActionError, Decision, Flow, Grant, Runtime, State};
use serde_json::{Value, json};

use super::{Bank, in_virtual_time};
use crate::support::scene::{Ran, Scene};
use crate::support::server::{Server, reply};
use crate::support::sim::{HOUR, write};
use crate::support::{assert_has, wait_until};

#[test]
fn an_id_gives_its_recorded_result_even_after_a_restart_and_is_refused_for_another_call() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let tools = Flow::open("agent", (bank.pay(), Action::new("count", async |_, n: u8| Ok(n)).read()));
        for _ in 0..2 {
            let runtime = site.open(Runtime::builder().flow(&tools)).await;
            let task = runtime.start(&tools, ()).id("t").grant(Grant::new("pay").uses(9)).await.unwrap();
            assert_eq!(
                task.call(&tools, "c1", "pay", json!({ "n": 1 })).await.unwrap(),
                Done(json!({ "n": 1 }).into())
            );
            assert_eq!(
                task.call(&tools, "c2", "pay", json!({ "then": "reject" })).await.unwrap(),
                Failed("declined".into())
            );
            let refusal = async |id, action, args: Value| {
                task.call(&tools, id, action, args).await.unwrap_err().to_string()
            };
            assert_has(
                refusal("c1", "pay", json!({ "n": 2 })).await + &refusal("c1", "count", json!(1)).await,
                &["c1 was used for another call"],
            );
            assert_has(
                refusal("c3", "pya", json!({})).await + &refusal("c3", "count", json!("x")).await,
                &["no action `pya`", "bad arguments"],
            );
            runtime.shutdown().await.unwrap();
            tokio::time::sleep(100 * HOUR).await;
        }
        assert_eq!(bank.paid().len(), 1);
    });
}

#[test]
fn a_task_keeps_its_actor_between_calls_and_no_timer_brings_it_back_for_nothing() {
    in_virtual_time(async |site| {
        let tools = Flow::open("agent", Action::new("count", async |_, n: u8| Ok(n)).read());
        let runtime = site.open(Runtime::builder().flow(&tools)).await;
        let loads_after_a_pause = async || {
            tokio::time::sleep(HOUR).await;
            site.store.loads()
        };
        let (ends, pauses) =
            (runtime.start(&tools, ()).await.unwrap(), runtime.start(&tools, ()).await.unwrap());
        for task in [&ends, &pauses] {
            assert!(matches!(task.begin(&tools, "c1", "count", 1).await, Ok(Begun { .. })));
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert!(matches!(task.finish("c1", 1, Ok(1)).await, Ok(Done(_))));
        }
        ends.complete(()).await.unwrap();
        assert_eq!(loads_after_a_pause().await, 0);

        // The other has lost its actor by now.
        pauses.complete(()).await.unwrap();
        assert_eq!(loads_after_a_pause().await, 1);
    });
}

#[test]
fn a_new_decision_cannot_pass_as_a_retry_and_a_held_call_is_never_made() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let tools = Flow::open("agent", (bank.pay(), write("note")));
        let runtime = site.open(Runtime::builder().flow(&tools)).await;
        let task = runtime.start(&tools, ()).grant(Grant::new("pay").uses(9)).await.unwrap();
        let (first, during) = tokio::join!(
            task.call(&tools, "c1", "pay", json!({ "then": "hang" })),
            task.call(&tools, "c2", "pay", json!({}))
        );
        let (Unknown(Some(case)), Held(_)) = (first.unwrap(), during.unwrap()) else {
            panic!("{}", task.report().await.unwrap())
        };
        assert_has(
            task.call(&tools, "c3", "pay", json!({ "please": 1 })).await.unwrap().to_string(),
            &["pay#c1", "Do not try again"],
        );
        assert!(
            matches!(task.call(&tools, "c4", "note", json!({})).await, Ok(Done(_)))
                && task.complete(()).await.is_err()
        );

        runtime.decide(case, Decision::Applied).await.unwrap();
        assert!(
            matches!(task.call(&tools, "c3", "pay", json!({ "please": 1 })).await, Ok(Held(_)))
                && bank.paid().len() == 1
        );
        assert!(matches!(task.call(&tools, "c5", "pay", json!({})).await, Ok(Done(_))));
        task.complete("bye").await.unwrap();
        assert_eq!(
            (task.settled().await.unwrap().state, onceward::debug::first_breach(&task.log().await.unwrap())),
            (State::Completed, None)
        );
    });
}

#[test]
fn an_approved_call_runs_once_by_itself_and_a_cancel_undoes_what_the_agent_did() {
    in_virtual_time(async |site| {
        let (bank, refunds) = (Bank::default(), Bank::default());
        let undone = refunds.clone();
        let pay = bank
            .pay()
            .undo(async move |_, args, _| {
                let _: () = undone.0.lock().unwrap().push(args);
                Ok(())
            })
            .approval(onceward::Approval::Required);
        let tools = Flow::open("agent", pay);
        let runtime = site.open(Runtime::builder().flow(&tools)).await;
        let task = runtime.start(&tools, ()).await.unwrap();
        let Waiting { case: Some(case), .. } = task.call(&tools, "c1", "pay", json!({})).await.unwrap()
        else {
            panic!()
        };
        runtime.decide(case, Decision::Approve).await.unwrap().settled().await.unwrap();
        assert!(
            bank.paid().len() == 1 && matches!(task.call(&tools, "c1", "pay", json!({})).await, Ok(Done(_)))
        );
        task.cancel("p", None).await.unwrap();
        assert_eq!(
            (task.settled().await.unwrap().state, bank.paid().len(), refunds.paid().len()),
            (State::Cancelled, 1, 1)
        );
    });
}

#[test]
fn a_host_that_carries_out_an_effect_gets_the_key_once_and_its_silence_is_an_unknown_outcome() {
    in_virtual_time(async |site| {
        let tools = Flow::open("agent", Action::<Value, u8>::external("send"));
        let mut runtime = site.open(Runtime::builder().flow(&tools)).await;
        let task = runtime.start(&tools, ()).id("t").grant(Grant::new("send").uses(2)).await.unwrap();
        let (one, other) =
            tokio::join!(task.begin(&tools, "c1", "send", 1), task.begin(&tools, "c1", "send", 1));
        let (Ok(Begun { key, attempt: 1, .. }), Ok(onceward::CallResult::Running)) = (one, other) else {
            panic!()
        };
        let failed = task.finish::<u8>("c1", 1, Err(ActionError::transient("busy"))).await;
        assert_eq!(failed.unwrap(), onceward::CallResult::Again);
        assert!(
            matches!(task.begin(&tools, "c1", "send", 1).await, Ok(Begun { key: same, attempt: 2, .. }) if same == key)
        );

        runtime.shutdown().await.unwrap();
        runtime = site.open(Runtime::builder().flow(&tools)).await;
        let task = runtime.task("t").unwrap();
        assert_eq!(task.finish("c1", 2, Ok(7)).await.unwrap(), Done(json!(7).into()));

        assert!(matches!(task.begin(&tools, "c2", "send", 2).await, Ok(Begun { .. })));
        tokio::time::sleep(Duration::from_secs(61)).await;
        assert_eq!(task.report().await.unwrap().cases[0].kind, onceward::CaseKind::UnknownOutcome);
        assert!(matches!(task.begin(&tools, "c3", "send", 2).await, Ok(Held(_))));
        assert_eq!(task.finish("c2", 1, Ok(8)).await.unwrap(), Done(json!(8).into()));
    });
}

#[test]
fn the_example_agent_is_killed_during_a_refund_and_its_model_cannot_talk_it_into_another() {
    let model = Server::new(|request| {
        let messages = request.json()["messages"].as_array().unwrap().clone();
        let last = messages.last().unwrap()["content"].as_str().unwrap().to_owned();
        let call = |name: &str, args: Value| json!({ "role": "assistant", "tool_calls": [{ "id": "call_1", "function": { "name": name, "arguments": args.to_string() } }] });
        let message = match messages.len() {
            1 => call("look_up_order", json!({ "order": 7 })),
            3 => call("refund", json!({ "order": 7, "amount": 120 })),
            _ if last.starts_with("Outcome unknown") => call("refund", json!({ "order": 8, "amount": 119 })),
            _ => json!({ "role": "assistant", "content": format!("I was told: {last}") }),
        };
        reply(200, json!({ "choices": [{ "message": message }] }))
    });
    let scene =
        Scene::new(&[("OPENAI_API", &model.url), ("OPENAI_KEY", "key"), ("MODEL", "scripted")]).on_disk();
    let start = || {
        scene.command(env!("CARGO_BIN_EXE_rig")).args(["agent", "chat", "Refund order 7"]).spawn().unwrap()
    };
    let mut agent = start();
    wait_until("the refund is paid", || !scene.read("payments.txt").is_empty());
    agent.kill().and_then(|()| agent.wait()).unwrap();
    assert_has(&Ran::from(start()).exits(0).out, &["I was told: Not run", "unknown  refund#turn-2-0"]);
    assert_eq!(model.seen().len(), 4);

    let case = scene.json("cases").value()[0]["id"].as_str().unwrap().to_owned();
    scene.json(&format!(r#"decide {case} applied --output '{{"refunded": 120}}'"#)).exits(3);
    assert_has(&Ran::from(start()).exits(0).out, &[r#"I was told: {"refunded":120}"#]);
    assert_eq!(scene.read("payments.txt").lines().count(), 1);
}
