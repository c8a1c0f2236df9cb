//! The HTTP API, mounted in a host of its own.

mod access;
mod connections;
mod health;
mod process;
mod values;

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hmac::{Hmac, KeyInit, Mac};
use onceward::{Action, Flow, Grant, Runtime};
use onceward_flow::{FlowFiles, GATEWAY_FLOW};
use onceward_server::{Server, Webhook};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::assert_has;
use crate::support::postgres::{new_store, new_store_or};
use crate::support::server::{self, reply};

const OPERATOR: &str = "the-operators-token";
const AGENT: &str = "the-agents-token";
const FLOW: &str =
    "{name: wait, actions: {say: {effect: read, command: [echo, hi]}}, steps: [wait_for: go, do: say]}";

struct Site {
    url: String,
    client: Client,
    runtime: Runtime,
    paid: Arc<Mutex<Vec<u64>>>,
    _folder: tempfile::TempDir,
}

impl Site {
    async fn new() -> Self {
        Self::open(Runtime::builder()).await
    }

    async fn open(builder: onceward::Builder) -> Self {
        let (paid, folder, files) =
            (Arc::<Mutex<Vec<u64>>>::default(), tempfile::tempdir().unwrap(), FlowFiles::new());
        let bank = paid.clone();
        let pay = Action::new("pay", async move |_, cents: u64| {
            Ok(bank.lock().map(|mut paid| paid.push(cents)).is_ok())
        });
        let tools = Flow::<Value, ()>::open("tools", (pay.clone(), Action::<Value, Value>::external("send")));
        let refund = Flow::new("refund", pay, async |mut cx, pay, cents: u64| cx.call(&pay, cents).await);
        let builder = builder.flow(&refund).flow(&tools).loader(files.loader());
        let runtime = onceward_postgres::open(builder, &new_store_or(&folder)).await.unwrap();
        let server = Server::new(runtime.clone()).flow(&refund).flow(&tools).flow_files(files);
        let server =
            server.flow(&Flow::<Value, ()>::open(GATEWAY_FLOW, Action::<Value, Value>::external("send")));
        let router =
            server.operator("on-call", OPERATOR.parse().unwrap()).agent(AGENT.parse().unwrap()).router();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mounted", listener.local_addr().unwrap());
        tokio::spawn(onceward_server::serve(listener, axum::Router::new().nest_service("/mounted", router)));
        Self { url, client: Client::builder().no_proxy().build().unwrap(), runtime, paid, _folder: folder }
    }

    /// With a null body it is a GET.
    fn request(&self, token: &str, path: &str, body: Value) -> RequestBuilder {
        let request = self
            .client
            .request(if body.is_null() { Method::GET } else { Method::POST }, format!("{}{path}", self.url));
        request.bearer_auth(token).body(if body.is_null() { String::new() } else { body.to_string() })
    }

    async fn answer(&self, token: &str, path: &str, body: Value) -> (u16, Value) {
        let response = self.request(token, path, body).send().await.unwrap();
        let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
        (status, serde_json::from_str(&text).unwrap_or(text.into()))
    }

    async fn ok(&self, token: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.answer(token, path, body).await;
        assert_eq!(status, 200, "{path}: {answer}");
        answer
    }

    async fn get(&self, path: &str) -> Value {
        self.ok(OPERATOR, path, Value::Null).await
    }

    /// Starts a refund as an agent, and gives the case that it opens.
    async fn refund(&self, id: &str) -> String {
        let report =
            self.ok(AGENT, "/v1/tasks?wait=30s", json!({ "flow": "refund", "id": id, "input": 5 })).await;
        report["cases"][0]["id"].as_str().unwrap().into()
    }
}

#[tokio::test]
async fn an_agent_can_never_grant_decide_or_supply_a_flow() {
    let site = Site::new().await;
    let case = site.refund("t").await;
    let agents = [
        "get /v1/me",
        "get /v1/flows",
        "post /v1/tasks",
        "get /v1/tasks/t",
        "get /metrics",
        "post /v1/tasks/t/calls",
        "post /v1/tasks/t/calls/c/outcome",
        "post /v1/tasks/t/complete",
    ];
    for (path, methods) in site.get("/openapi.json").await["paths"].as_object().unwrap() {
        let path = path.replace("{task}", "t").replace("{case}", &case).replace("{call}", "c");
        for method in methods.as_object().unwrap().keys() {
            let body = if method == "get" { Value::Null } else { json!({}) };
            assert_eq!(site.answer("another-token", &path, body.clone()).await.0, 401, "{path}");
            let is_refused = site.answer(AGENT, &path, body).await.0 == 403;
            assert_eq!(is_refused, !agents.contains(&format!("{method} {path}").as_str()), "{method} {path}");
        }
    }
    for body in [
        json!({ "flow": "refund", "input": 1, "grants": [{ "action": "pay" }] }),
        json!({ "definition": FLOW }),
    ] {
        assert_eq!(site.answer(AGENT, "/v1/tasks", body).await.0, 403);
    }
    let (path, approve) =
        (format!("/v1/cases/{case}/decide?wait=30s"), json!({ "decision": "approve", "args": 4 }));
    let foreign = site.request(OPERATOR, &path, approve.clone()).header("origin", "https://example.com");
    assert_eq!((foreign.send().await.unwrap().status().as_u16(), site.paid.lock().unwrap().len()), (403, 0));

    assert_eq!(site.ok(OPERATOR, &path, approve.clone()).await["state"], "completed");
    assert_eq!(site.answer(OPERATOR, &path, approve).await.1["code"], "case_closed");
    assert_has(
        site.get(&format!("/v1/cases/{case}")).await["closed"].to_string(),
        &["on-call answered `approve`"],
    );
    assert_eq!(*site.paid.lock().unwrap(), [4]);
}

#[tokio::test]
async fn no_get_takes_a_task_up() {
    // On PostgreSQL a host would otherwise take the task up by itself.
    let site = Site::open(Runtime::builder().resume_on_open(false)).await;
    let file = FlowFiles::new().parse("flow", FLOW).unwrap();
    let task = site.runtime.record_only().start(file.flow(), json!({})).id("t").await.unwrap();
    for (path, methods) in site.get("/openapi.json").await["paths"].as_object().unwrap() {
        if methods.get("get").is_some() {
            let wait = if path.ends_with("{task}") { "?wait=1s" } else { "" };
            site.request(OPERATOR, &(path.replace("{task}", "t") + wait), Value::Null).send().await.unwrap();
        }
    }
    assert_eq!(task.log().await.unwrap().len(), 1);
}

#[tokio::test]
async fn bad_requests_are_refused_with_their_cause() {
    let site = Site::new().await;
    for (path, body, status, cause) in [
        ("/v1/tasks", json!([]), 400, "a JSON object"),
        ("/v1/tasks", json!({ "flwo": 1 }), 400, "unknown field `flwo`"),
        ("/v1/tasks", json!({ "flow": "refnd" }), 404, "refund, tools"),
        ("/v1/tasks", json!({ "flow": "refund", "input": "five" }), 422, "bad input"),
        ("/v1/tasks", json!({ "definition": "name: [" }), 422, "definition:1"),
        ("/v1/tasks?wait=soon", json!({ "flow": "refund", "input": 1 }), 400, "is no duration"),
        ("/v1/tasks?limit=0", Value::Null, 400, "from 1 to 1000"),
        ("/v1/tasks?stat=failed", Value::Null, 400, "unknown field `stat`"),
        ("/v1/tasks/none", Value::Null, 404, "no task none"),
        ("/v1/events?cursor=99-0-0", Value::Null, 422, "the cursor"),
        ("/v1/brake", Value::Null, 405, "another method"),
    ] {
        let (given, problem) = site.answer(OPERATOR, path, body).await;
        assert_eq!(given, status, "{path}: {problem}");
        assert_has(problem["error"].as_str().unwrap(), &[cause]);
    }
    assert_eq!(site.get("/v1/tasks").await["tasks"], json!([]));
    let address = site.url.split('/').nth(2).unwrap().to_owned();
    let oversized = move || {
        let (mut stream, mut start) = (std::net::TcpStream::connect(address).unwrap(), [0; 12]);
        write!(stream, "POST /mounted/v1/tasks HTTP/1.1\r\nauthorization: Bearer {AGENT}\r\ncontent-length: 99000000\r\n\r\n").unwrap();
        stream.read_exact(&mut start).map(|()| start).unwrap()
    };
    assert_eq!(&tokio::task::spawn_blocking(oversized).await.unwrap(), b"HTTP/1.1 413");
}

#[tokio::test]
async fn an_agent_is_told_to_carry_a_call_out_once_and_is_held_behind_its_doubt() {
    let site = Site::new().await;
    let grants = json!([{ "action": "send", "uses": 5.0 }, { "action": "pay", "at_most": { "": 10 } }]);
    site.ok(OPERATOR, "/v1/tasks", json!({ "flow": "tools", "id": "t", "grants": grants })).await;
    let call = async |id: &str, action: &str, args: u64| {
        site.ok(AGENT, "/v1/tasks/t/calls", json!({ "id": id, "action": action, "args": args })).await
    };
    let end = async |id: &str, outcome: &str| {
        site.ok(
            AGENT,
            &format!("/v1/tasks/t/calls/{id}/outcome"),
            json!({ "attempt": 1, "outcome": outcome, "output": 7 }),
        )
        .await
    };
    assert_eq!(
        [&call("a", "send", 1).await["state"], &call("a", "send", 1).await["state"]],
        ["begun", "running"]
    );
    assert_eq!(
        [end("a", "applied").await, call("a", "send", 1).await],
        [(); 2].map(|()| json!({ "state": "done", "output": 7 }))
    );
    call("b", "send", 2).await;
    assert_eq!(
        [&end("b", "unknown").await["state"], &call("c", "send", 3).await["state"]],
        ["unknown", "held"]
    );
    assert_eq!(
        [&call("d", "pay", 9).await["state"], &call("e", "pay", 11).await["state"]],
        ["done", "waiting"]
    );
    assert_eq!(*site.paid.lock().unwrap(), [9]);
}

#[tokio::test]
async fn pages_of_cases_are_oldest_first_and_pages_of_tasks_leave_none_out() {
    let (site, mut random) = (Site::new().await, fastrand::Rng::with_seed(3));
    let mut ids: Vec<String> = (0..23).map(|n| format!("t{n:02}")).collect();
    random.shuffle(&mut ids);
    for id in &ids {
        site.ok(AGENT, "/v1/tasks", json!({ "flow": "tools", "id": id })).await;
    }
    random.shuffle(&mut ids);
    for id in &ids {
        site.ok(AGENT, &format!("/v1/tasks/{id}/calls"), json!({ "id": "c", "action": "send" })).await;
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
    for list in ["cases", "tasks"] {
        let (mut seen, mut after) = (Vec::new(), Some(String::new()));
        while let Some(query) = after {
            let page = site.get(&format!("/v1/{list}?limit=5{query}")).await;
            seen.extend(
                page[list].as_array().unwrap().iter().map(|item| item["task"].as_str().unwrap().to_owned()),
            );
            after = page["next"].as_str().map(|next| format!("&after={next}"));
        }
        assert_eq!(seen, ids);
        ids.sort();
    }
}

#[tokio::test]
async fn the_stream_of_events_goes_on_from_its_last_id() {
    let site = Site::new().await;
    let until_a_case = async |request: RequestBuilder| {
        let (mut response, mut text) = (request.send().await.unwrap(), String::new());
        while !(text.contains("event: case") && text.ends_with("\n\n")) {
            text += std::str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
        text
    };
    site.refund("first").await;
    let text = until_a_case(site.request(OPERATOR, "/v1/events?cursor=start", Value::Null)).await;
    assert_has(&text, &[r#""event":"TaskStarted""#, r#""task":"first""#]);
    site.refund("second").await;
    let id = text.lines().rev().find_map(|line| line.strip_prefix("id: ")).unwrap();
    let text =
        until_a_case(site.request(OPERATOR, "/v1/events", Value::Null).header("last-event-id", id)).await;
    assert!(text.contains(r#""task":"second""#) && !text.contains(r#""task":"first""#), "{text}");
}

#[tokio::test]
async fn an_operator_can_do_what_the_command_line_does() {
    let (site, backup) = (Site::new().await, tempfile::tempdir().unwrap());
    let post = async |path: &str, body: Value| site.ok(OPERATOR, &format!("/v1/{path}"), body).await;
    assert_eq!(post("tasks?wait=9s", json!({ "definition": FLOW, "id": "t" })).await["state"], "waiting");
    let newer = json!({ "definition": FLOW.replace("hi", "hello").replace("steps:", "output: '{{ steps.say }}', steps:") });
    assert_eq!(
        [post("rehearse", newer.clone()).await, post("tasks/t/migrate", newer.clone()).await],
        [(); 2].map(|()| json!({ "divergences": [] }))
    );
    assert_eq!(post("review", newer.clone()).await["autonomy"], "autonomous");
    assert_eq!(post("explore", newer).await["violations"], json!([]));
    assert_eq!(post("brake", json!({})).await["all"], true);
    assert_eq!(post("tasks/t/signal?wait=9s", json!({ "name": "go" })).await["braked"], true);
    assert_has(site.get("/metrics").await.as_str().unwrap(), &["onceward_brakes_on 1"]);
    post("release", json!({})).await;
    assert_eq!(site.get("/v1/tasks/t?wait=9s").await["output"], "hello");

    let log = site.get("/v1/tasks/t/log").await;
    assert_eq!(post("replay", json!({ "log": log, "at": 2 })).await["state"], "waiting");
    assert_eq!(post("diff", json!({ "first": log, "second": log })).await["difference"], Value::Null);
    assert_eq!(
        post("story", json!({ "log": log })).await["moments"],
        site.get("/v1/tasks/t/story").await["moments"]
    );
    if new_store().is_none() {
        post("backup", json!({ "folder": backup.path() })).await;
        assert_eq!(onceward::store::SledStore::verify(&backup).unwrap().tasks, 1);
    }
    assert_eq!(
        [
            &post("verify", json!({})).await["tasks"],
            &post("purge", json!({ "older_than": "0s" })).await["removed"]
        ],
        [1, 1]
    );
    assert_has(site.get("").await.as_str().unwrap(), &["console/app.js"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_case_goes_out_signed_until_it_is_taken_and_then_no_more() {
    let (site, secret) = (Site::new().await, "sixteen bytes or more");
    let receiver = server::Server::scripted([reply(500, ""), reply(200, ""), reply(200, "")]);
    let start = || tokio::spawn(Webhook::new(&receiver.url, secret).unwrap().run(site.runtime.clone()));
    let earlier = site.refund("before it ran").await;
    let webhook = start();
    while site.runtime.note(&earlier).await.unwrap().is_none() {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    webhook.abort();
    let (_again, later) = (start(), site.refund("afterwards").await);
    crate::support::wait_until("the second case went out", || receiver.seen().len() == 3);

    for (request, case) in receiver.seen().iter().zip([&earlier, &earlier, &later]) {
        let signed = format!("{case}.{}.{}", request.headers["webhook-timestamp"], request.body);
        let signature = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes())
            .unwrap()
            .chain_update(signed)
            .finalize()
            .into_bytes();
        assert_eq!(request.headers["webhook-signature"], format!("v1,{}", BASE64_STANDARD.encode(signature)));
        assert_eq!((&request.headers["webhook-id"], &request.json()["data"]["args"]), (case, &json!(5)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn webhook_sends_every_case_that_was_open_before_it_started() {
    let (site, receiver) = (Site::new().await, server::Server::scripted([]));
    let mut expected_ids = std::collections::BTreeSet::new();
    for index in 0..70 {
        expected_ids.insert(site.refund(&format!("t{index}")).await);
    }
    tokio::spawn(Webhook::new(&receiver.url, "sixteen bytes or more").unwrap().run(site.runtime.clone()));
    crate::support::wait_until("the webhook has sent every case", || {
        receiver.seen().len() >= expected_ids.len()
    });
    assert_eq!(
        expected_ids,
        receiver.seen().iter().map(|request| request.headers["webhook-id"].clone()).collect()
    );
}

#[tokio::test]
async fn an_agent_has_no_say_in_a_gateways_task_or_one_whose_flow_is_not_installed() {
    has_no_say_in("other").await;
    has_no_say_in(GATEWAY_FLOW).await;
}

async fn has_no_say_in(flow: &str) {
    let (site, text) = (Site::new().await, json!({ "name": flow, "open": true, "actions": { "send": {} } }));
    let tools = FlowFiles::new().parse("other", &text.to_string()).unwrap();
    let task = site.runtime.start(tools.flow(), json!({})).id("t").grant(Grant::new("send")).await.unwrap();
    let proposal = json!({ "id": "c", "action": "send" });
    assert_eq!(site.ok(OPERATOR, "/v1/tasks/t/calls", proposal.clone()).await["state"], "begun");
    let before = task.log().await.unwrap();
    for (path, body) in [
        ("calls", proposal),
        ("calls/c/outcome", json!({ "attempt": 1, "outcome": "transient" })),
        ("complete", json!({})),
    ] {
        assert_eq!(site.answer(AGENT, &format!("/v1/tasks/t/{path}"), body).await.0, 403, "{path}");
    }
    let restart = json!({ "flow": GATEWAY_FLOW, "id": "t", "autonomy": "answer" });
    assert_eq!(site.answer(AGENT, "/v1/tasks", restart).await.0, 403);
    assert_eq!(task.log().await.unwrap(), before);
}
