//! Values in requests and responses are exact or refused, and secret ones stay masked.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::process::ServerProcess;
use super::{AGENT, OPERATOR, Site};
use crate::support::scene::Scene;
use crate::support::server::Server;
use crate::support::{assert_has, wait_until};

const NUMBERS: &str = "[25000000000000000001,0.1000000000000000000001,3.10]";
const EDITED_NUMBERS: &str = "[25000000000000000002,0.1000000000000000000002,3.10]";
const WEBHOOK_SECRET: &str = "the-webhooks-signing-key";
const TOOLS_FLOW: &str = "{name: tools, open: true, input: {data: any}, actions: {send: {timeout: 1h}}}";

fn spawn_server_with_webhook(flow: &str) -> (Scene, Server, ServerProcess) {
    let (receiver, key) = (Server::scripted([]), BASE64_STANDARD.encode([7; 32]));
    let scene = Scene::new(&[("ONCEWARD_WEBHOOK_SECRET", WEBHOOK_SECRET), ("ONCEWARD_SECRET_KEY", &key)]);
    scene.write("flows/flow.yaml", flow);
    let arguments = format!("serve --verbose --flows flows --webhook {}", receiver.url);
    let server = ServerProcess::spawn(&scene, "", &arguments);
    (scene, receiver, server)
}

async fn read_events_until(server: &ServerProcess, marker: &str) -> String {
    let mut stream = server.build_request(OPERATOR, "/v1/events?cursor=start", "").send().await.unwrap();
    let mut text = String::new();
    while !(text.contains(marker) && text.ends_with("\n\n")) {
        text += std::str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
    }
    text
}

#[tokio::test]
async fn numbers_keep_their_digits_in_requests_responses_and_webhooks() {
    let (_scene, receiver, server) = spawn_server_with_webhook(TOOLS_FLOW);
    let (input, args) = (format!(r#""input":{{"data":{NUMBERS}}}"#), format!(r#""args":{NUMBERS}"#));
    let (edited_args, output) = (format!(r#""args":{EDITED_NUMBERS}"#), format!(r#""output":{NUMBERS}"#));
    let start = format!(r#"{{"flow":"tools","id":"t",{input}}}"#);
    assert_has(server.fetch_text("/v1/tasks", &start).await, &[&input]);
    let proposal = format!(r#"{{"id":"c","action":"send",{args}}}"#);
    server.fetch_text("/v1/tasks/t/calls", &proposal).await;
    wait_until("the webhook has sent the case", || !receiver.seen().is_empty());
    assert_has(&receiver.seen()[0].body, &[&input, &args]);
    assert_has(server.fetch_text("/v1/cases", "").await, &[&input, &args]);
    assert_has(read_events_until(&server, "event: case").await, &[&input, &args]);

    let decide_path = format!("/v1/cases/{}/decide", server.get_first_case_id().await);
    server.fetch_text(&decide_path, &format!(r#"{{"decision":"approve",{edited_args}}}"#)).await;
    assert_has(server.fetch_text("/v1/tasks/t/calls", &proposal).await, &["begun", &edited_args]);
    let outcome = format!(r#"{{"attempt":1,"outcome":"applied",{output}}}"#);
    assert_has(server.fetch_text("/v1/tasks/t/calls/c/outcome", &outcome).await, &[&output]);
    server.fetch_text("/v1/tasks/t/complete", &format!("{{{output}}}")).await;
    let export = json!({ "log": server.fetch_text("/v1/tasks/t/log", "").await }).to_string();
    for (path, body) in [
        ("/v1/tasks/t", ""),
        ("/v1/tasks/t/log", ""),
        ("/v1/tasks/t/story", ""),
        ("/v1/tasks/t/replay", ""),
        ("/v1/story", &export),
    ] {
        assert_has(server.fetch_text(path, body).await, &[&input, &edited_args, &output]);
    }
}

#[tokio::test]
async fn signal_data_keeps_its_digits() {
    let (_scene, _, server) = spawn_server_with_webhook(super::FLOW);
    server.fetch_text("/v1/tasks", r#"{"flow":"wait","id":"t"}"#).await;
    server.fetch_text("/v1/tasks/t/signal", &format!(r#"{{"name":"go","data":{NUMBERS}}}"#)).await;
    assert_has(server.fetch_text("/v1/tasks/t/log", "").await, &[NUMBERS]);
}

#[tokio::test]
async fn grant_conditions_are_stored_exactly_or_refused() {
    let (_scene, _, server) = spawn_server_with_webhook(TOOLS_FLOW);
    server.fetch_text("/v1/tasks", r#"{"flow":"tools","id":"t","input":{"data":1}}"#).await;
    let send_grant = async |fields: String| {
        server
            .send_request(OPERATOR, "/v1/tasks/t/grant", &format!(r#"{{"action":"send",{fields}}}"#))
            .await
            .0
    };
    assert_eq!(send_grant(format!(r#""args":{{"id":{NUMBERS}}}"#)).await, 200);
    assert_has(server.fetch_text("/v1/tasks/t/log", "").await, &[NUMBERS]);
    for (amount, millionths) in [
        ("999999999999.000001", "999999999999000001"),
        ("1.50e2", "150000000"),
        ("100E-8", "1"),
        ("0.25", "250000"),
        ("-0.0", "0"),
    ] {
        let fields = format!(r#""at_most":{{"n":{amount}}},"budget":{{"field":"n","total":{amount}}}"#);
        assert_eq!(send_grant(fields).await, 200, "{amount}");
        let expected = [format!(r#"["n",{millionths}]"#), format!(r#""millionths":{millionths}}}"#)];
        assert_has(server.fetch_text("/v1/tasks/t/log", "").await, &[&expected[0], &expected[1]]);
    }
    for amount in ["0.0000001", "9.9999999", "-1", "1e12", "1e400", "1e-99999999999999999999"] {
        assert_eq!(send_grant(format!(r#""at_most":{{"n":{amount}}}"#)).await, 422, "{amount}");
    }
}

#[tokio::test]
async fn invalid_edits_never_approve_the_original_arguments() {
    let site = Site::new().await;
    let path = format!("/v1/cases/{}/decide?wait=30s", site.refund("t").await);
    for (fields, expected_status, cause) in [
        (r#""args": null"#, 422, "`args` is null"),
        (r#""output": null"#, 422, "`output` is null"),
        (r#""args": "#, 400, "expected value"),
        (r#""args": null, "args": 4"#, 400, "duplicate field"),
        (r#""arguments": 4"#, 400, "unknown field"),
    ] {
        let body = format!(r#"{{"decision": "approve", {fields}}}"#);
        let response = site.request(OPERATOR, &path, json!({})).body(body).send().await.unwrap();
        assert_eq!(response.status(), expected_status, "{fields}");
        assert_has(response.text().await.unwrap(), &[cause]);
    }
    site.ok(OPERATOR, &path, json!({ "decision": "approve", "args": 4 })).await;
    assert_eq!(*site.paid.lock().unwrap(), [4]);
}

#[tokio::test]
async fn undecodable_requests_are_refused_with_their_cause() {
    let site = Site::new().await;
    let build_start = |input: &[u8]| {
        site.request(AGENT, "/v1/tasks", json!({}))
            .body([br#"{"flow":"tools","input":""#, input, br#""}"#].concat())
    };
    let latin_1 = "application/json; charset=ISO-8859-1";
    for (request, expected_status, cause) in [
        (build_start(b"a").header("content-encoding", "identity, gzip"), 415, "`gzip` is not supported"),
        (build_start("é".as_bytes()).header("content-type", latin_1), 415, "`iso-8859-1` is not supported"),
        (build_start(b"\xe9"), 400, "not valid UTF-8 at byte 25"),
        (site.request(OPERATOR, "/v1/tasks?flow=%FF", Value::Null), 400, "not valid UTF-8"),
        (
            site.request(OPERATOR, "/v1/events", Value::Null).header("last-event-id", &b"\xff"[..]),
            422,
            "not ASCII",
        ),
    ] {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), expected_status, "{cause}");
        assert_has(response.text().await.unwrap(), &[cause]);
    }
    assert_eq!(site.get("/v1/tasks").await["tasks"], json!([]));
    assert_eq!(build_start(b"a").header("content-type", latin_1).send().await.unwrap().status(), 200);
}

#[test]
fn token_variable_that_is_not_utf8_is_refused() {
    let value: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"a-token-with-\xff");
    for variable in ["ONCEWARD_TOKEN", "ONCEWARD_OPERATORS", "ONCEWARD_AGENT_TOKEN"] {
        let scene = Scene::new(&[]);
        let mut command = scene.command(crate::support::scene::binary());
        let child = command.args(["serve", "--listen", "127.0.0.1:0"]).env(variable, value).spawn().unwrap();
        crate::support::scene::Ran::from(child).refused(&[variable, "not valid UTF-8"]);
    }
}

#[tokio::test]
async fn no_response_webhook_metric_or_trace_contains_a_secret() {
    const CARD: &str = "4000-0000-0000-0077";
    let flow = "{name: pay, secrets: [card], input: {card: string}, actions: {pay: {command: [cat]}}, \
        steps: [{do: pay, with: {card: '{{ input.card }}', note: 'for {{ input.card }}'}}]}";
    let (_scene, receiver, server) = spawn_server_with_webhook(flow);
    let start = json!({ "flow": "pay", "id": "t", "input": { "card": CARD } }).to_string();
    let mut outputs = vec![server.fetch_text("/v1/tasks?wait=30s", &start).await];
    wait_until("the webhook has sent the case", || !receiver.seen().is_empty());
    outputs.extend([format!("{:?}", receiver.seen()), read_events_until(&server, "event: case").await]);
    let case_path = format!("/v1/cases/{}", server.get_first_case_id().await);
    let (decide_path, other_start) =
        (format!("{case_path}/decide?wait=30s"), start.replace("0077", "0077-1"));
    let (token_in_query, wrong_token) = (format!("/v1/me?token={OPERATOR}"), format!("{OPERATOR}-2"));
    let explore = json!({ "definition": flow, "input": { "card": CARD }, "depth": 1 }).to_string();
    for (token, path, body) in [
        (OPERATOR, "/v1/cases", ""),
        (OPERATOR, &case_path, ""),
        (OPERATOR, &decide_path, r#"{"decision": "approve"}"#),
        (OPERATOR, &case_path, ""),
        (AGENT, "/v1/tasks", &other_start),
        (AGENT, "/v1/tasks/t", ""),
        (OPERATOR, "/v1/tasks/t/log", ""),
        (OPERATOR, "/v1/tasks/t/story", ""),
        (OPERATOR, "/v1/tasks/t/replay", ""),
        (OPERATOR, "/v1/explore", &explore),
        (OPERATOR, &token_in_query, ""),
        (&wrong_token, "/v1/me", ""),
        (AGENT, "/metrics", ""),
    ] {
        outputs.push(server.send_request(token, path, body).await.1);
    }
    outputs.push(server.read_log());
    assert_has(outputs.concat(), &["[secret]", r#""state":"completed""#]);
    for output in outputs {
        for secret in [CARD, OPERATOR, AGENT, WEBHOOK_SECRET] {
            assert!(!output.contains(secret), "{secret} is in {output}");
        }
    }
}
