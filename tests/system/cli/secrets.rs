//! Environment variables stay out of the log and out of child processes, and later steps still get their values.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::one_action;
use crate::support::scene::Scene;
use crate::support::server::{Server, reply};
use crate::support::{assert_has, files};

/// Its letters and digits are in each of its encodings but base 64.
const SECRET: &str = "8c1f2a77 \"d0/%+";

fn start_echo_server() -> Server {
    Server::new(|request| {
        let headers = ["x-value", "authorization"].map(|name| request.headers.get(name));
        reply(200, json!({ "target": request.target, "headers": headers, "body": request.body }))
    })
}

#[track_caller]
fn assert_never_stored(scene: &Scene, secrets: &[&str]) {
    let printed = ["log t", "status t"].map(|command| scene.json(command).out.into_bytes());
    let stored = files(&scene.path(".onceward")).into_iter().map(|file| std::fs::read(file).unwrap());
    for bytes in stored.chain(printed) {
        let text = String::from_utf8_lossy(&bytes).to_lowercase();
        assert_eq!(secrets.iter().find(|secret| text.contains(&secret.to_lowercase())), None);
    }
}

/// `echo` with these keys, whose output a later step and its own undo send to `/forward`.
fn create_forwarding_flow(echo_keys: &str) -> String {
    format!(
        "name: forward
actions:
  echo:
    {echo_keys}
    undo: {{http: {{url: '${{API}}/forward', json: '{{{{ output }}}}'}}}}
  forward: {{effect: read, http: {{url: '${{API}}/forward', json: '{{{{ args.value }}}}'}}, output: null}}
steps:
  - {{do: echo, with: {{user: me}}}}
  - pause: restart
  - {{do: forward, with: {{value: '{{{{ steps.echo }}}}', quoted: '{{{{ steps.echo | tojson }}}}'}}, show: '{{{{ steps.echo }}}}'}}
  - fail: '{{{{ steps.echo }}}}'"
    )
}

/// Runs that flow across a restart, and returns the bodies that reached `/forward`.
fn run_forwarding_flow(scene: &Scene, server: &Server) -> Vec<Value> {
    let pause = scene.run("").asks("pause");
    scene.json(&format!("decide {pause} approve")).ended("failed");
    server
        .seen()
        .iter()
        .filter(|request| request.path() == "/forward")
        .map(|request| request.json())
        .collect()
}

#[test]
fn an_echo_is_stored_as_a_reference_and_sent_on_as_the_real_value() {
    for keys in [
        "http: {url: '${API}/echo', query: {k: '${SK}'}}",
        "http: {url: '${API}/echo', form: {k: '${SK}'}}",
        "http: {url: '${API}/echo', json: {k: '${SK}'}}",
        "http: {url: '${API}/echo', headers: {x-value: '${SK}'}}",
        "http: {url: '${API}/echo/${SK}?k=${SK}'}",
        "http: {url: '${API}/echo/{{ ${SK} }}'}",
        "http: {url: '${API}/echo', headers: {x-value: \"{{ (args.user ~ ':${SK}') | b64encode }}\"}}",
        "http: {url: '${API}/echo', headers: {x-value: \"{{ '${SK}' | reverse }}\"}}",
    ] {
        let server = start_echo_server();
        let scene = Scene::with_flow(&create_forwarding_flow(keys), &[("API", &server.url), ("SK", SECRET)])
            .on_disk();
        let forwarded = run_forwarding_flow(&scene, &server);
        let request = &server.seen()[0];
        let echo = json!({ "target": request.target, "headers": [request.headers.get("x-value"), null], "body": request.body });
        assert_eq!(forwarded, [echo.clone(), echo], "{keys}");
        assert_never_stored(&scene, &["8c1f2a77", "77a2f1c8", &BASE64_STANDARD.encode("8c1f2a")]);
        assert_has(scene.json("log t").out, &["${SK"]);
    }
}

#[test]
fn a_commands_echo_of_an_argument_or_an_env_entry_is_stored_as_a_reference() {
    let keys = r#"command: [sh, -c, 'echo "[$1, \"$V\"]"', sh, '${ACCOUNT}']
    env: {V: 'pin ${PIN}, not ${PIN}0'}"#;
    let server = start_echo_server();
    let variables = [("API", server.url.as_str()), ("ACCOUNT", "918273645546"), ("PIN", "Zq7x")];
    let scene = Scene::with_flow(&create_forwarding_flow(keys), &variables).on_disk();
    let echo = json!([918273645546u64, "pin Zq7x, not Zq7x0"]);
    assert_eq!(run_forwarding_flow(&scene, &server), [echo.clone(), echo]);
    assert_never_stored(&scene, &["918273645546", "pin Zq7x"]);
}

#[test]
fn only_the_credentials_and_the_path_of_a_base_url_are_secret() {
    let server = start_echo_server();
    let url = server.url.replace("://", "://me:8c1f2a77@") + "/services/5d41402abc4b2a76";
    let flow = one_action("http: {url: '${HOST}', json: {origin: '{{ args.origin }}'}}");
    let scene = Scene::with_flow(&flow, &[("HOST", &url)]).on_disk();
    let output =
        scene.run(&format!("--input '{}'", json!({ "origin": server.url }))).ended("completed")["output"]
            .take();
    assert_eq!((&output["target"], &output["headers"][1]), (&json!("${HOST}"), &json!("Basic ${HOST}")));
    assert_has(output["body"].as_str().unwrap(), &[&server.url]);
    assert_never_stored(&scene, &["8c1f2a77", "5d41402a", &BASE64_STANDARD.encode("me:8c1f2a77")]);
}

#[test]
fn expressions_see_the_real_value_and_what_they_derive_is_not_stored() {
    let server = start_echo_server();
    let flow = "name: derive
actions:
  echo: {effect: read, http: {url: '${API}', headers: {x-value: '${SK}'}}, output: '{{ response.body.headers[0] }}'}
  forward: {effect: read, http: {url: '${API}'}, output: null}
steps:
  - do: echo
  - do: forward
    with: {length: '{{ steps.echo | length }}', encoded: '{{ steps.echo | b64encode }}', upper: '{{ steps.echo | upper }}'}";
    let scene = Scene::with_flow(flow, &[("API", &server.url), ("SK", "8c1f2a77d0")]).on_disk();
    scene.run("").ended("completed");
    assert_eq!(
        server.seen()[1].json(),
        json!({ "length": 10, "encoded": "OGMxZjJhNzdkMA==", "upper": "8C1F2A77D0" })
    );
    assert_never_stored(&scene, &["8c1f2a77", "OGMxZjJh"]);
}

#[test]
fn data_that_looks_like_a_reference_stays_data() {
    let flow = "name: forged
actions:
  fetch: {effect: read, http: {url: '${API}', headers: {x-value: '${SK}'}}}
  forward: {approval: none, http: {url: '${API}'}, output: null}
steps:
  - do: fetch
  - do: forward
    with: {input: '{{ input.text }}', fetched: '{{ steps.fetch }}', joined: '{{ steps.fetch[1] ~ steps.fetch[2] }}'}";
    let (reference, fetched) =
        ("\u{fdd0}${SK}", json!(["\u{fdd0}${SK}", "\u{fdd0}", "${SK}", "\u{fdd0}8c1f2a77d0"]));
    let server = Server::scripted([reply(200, &fetched)]);
    let scene = Scene::with_flow(flow, &[("API", &server.url), ("SK", "8c1f2a77d0")]);
    scene.run(&format!("--input '{}'", json!({ "text": reference }))).ended("completed");
    assert_eq!(
        server.seen()[1].json(),
        json!({ "input": reference, "fetched": fetched, "joined": reference })
    );
}

#[test]
fn a_plain_variable_is_stored_and_a_secret_one_in_context_is_only_compared() {
    let server = start_echo_server();
    let flow = one_action("http: {url: '${API}', query: {k: '${SK}', r: '${REGION}'}}")
        .replace("steps: [", "steps: [pause: p, ")
        + "\nplain_variables: [REGION]\ncontext: {account: '${SK}', region: '${REGION}'}";
    let variables = [("API", server.url.as_str()), ("SK", "8c1f2a77d0"), ("REGION", "eu-west-1")];
    let mut scene = Scene::with_flow(&flow, &variables).on_disk();
    let pause = scene.run("").asks("pause");
    scene.set("SK", "5d41402abc");
    let resume = scene.json(&format!("decide {pause} approve")).asks("resume");
    let report = scene.json(&format!("decide {resume} approve")).ended("completed");
    assert_eq!(report["output"]["target"], "/?k=${SK}&r=eu-west-1");
    assert_has(scene.json("log t").out, &[r#""flow.region":"eu-west-1""#]);
    assert_never_stored(&scene, &["8c1f2a77", "5d41402a"]);
}

#[test]
fn a_command_gets_a_runtime_credential_only_through_an_env_entry() {
    let token = "t".repeat(32);
    let names = ["TOKEN", "AGENT_TOKEN", "MCP_TOKEN", "OPERATORS", "WEBHOOK_SECRET", "NEW_STORE"];
    let flow =
        one_action("command: [sh, -c, 'env > environment'], env: {ONCEWARD_TOKEN: '${ONCEWARD_TOKEN}'}");
    let mut scene = Scene::with_flow(&flow, &[("PGPASSWORD", &token), ("OTHER", "inherited")]).on_disk();
    names.iter().for_each(|name| scene.set(&format!("ONCEWARD_{name}"), &token));
    scene.set("ONCEWARD_SECRET_KEY", &BASE64_STANDARD.encode(&token));
    scene.run("").ended("completed");
    let environment = scene.read("environment");
    let mut passed = Vec::from_iter(environment.lines().filter_map(|line| line.split('=').next()));
    passed.retain(|name| name.starts_with("ONCEWARD_") || ["PGPASSWORD", "OTHER"].contains(name));
    passed.sort_unstable();
    assert_eq!(passed, ["ONCEWARD_KEY", "ONCEWARD_TOKEN", "OTHER"]);
}

/// A flow whose first step gets an id with `${BUCKET}` in it and a name without, and which then pauses before `steps`.
fn create_bucket_scene(undo_field: &str, steps: &str) -> (Scene, Server) {
    let server = Server::new(|_| reply(200, json!({ "id": "prod-eu-west-42", "name": "report" })));
    let flow = format!(
        "name: bucket
actions:
  create:
    approval: none
    http: {{url: '${{API}}/create', json: {{bucket: '${{BUCKET}}'}}}}
    undo: {{http: {{method: DELETE, url: '${{API}}/{{{{ output.{undo_field} }}}}'}}}}
  send: {{approval: none, http: {{url: '${{API}}/send'}}}}
  send_name: {{effect: read, http: {{url: '${{API}}/send', json: '{{{{ args.name }}}}'}}}}
steps: [do: create, pause: restart, {steps}]"
    );
    (Scene::with_flow(&flow, &[("API", &server.url), ("BUCKET", "prod-eu-west")]).on_disk(), server)
}

#[test]
fn an_undo_halts_until_the_variable_in_its_request_is_restored() {
    let (mut scene, server) = create_bucket_scene("id", "mark: end");
    scene.run("").asks("pause");
    scene.set("BUCKET", "staging-us");
    let halted = scene.json("cancel t");
    assert_has(&halted.out, &["${BUCKET}", "restore its earlier value, and retry"]);
    assert_eq!(server.seen().len(), 1);
    scene.set("BUCKET", "prod-eu-west");
    scene.json(&format!("decide {} retry", halted.value()["cases"][0]["id"].as_str().unwrap()));
    assert_eq!(server.seen()[1].path(), "/prod-eu-west-42");
}

#[test]
fn a_step_halts_if_it_would_send_what_a_changed_variable_gives() {
    for steps in [
        "{do: send, with: {id: '{{ steps.create.id }}'}}",
        "{do: send, with: {id: '{{ steps.create.id | b64encode }}'}}",
        "{do: send, with: {id: '{{ steps.create.id | reverse }}'}}",
        "{do: send_name, with: {name: '{{ steps.create }}'}}",
        "{for_each: '{{ [steps.create.id] }}', steps: [{do: send, with: {id: '{{ item }}'}}]}",
        "{for_each: '{{ [steps.create.id | reverse] }}', steps: [{do: send, with: {id: '{{ item }}'}}]}",
    ] {
        let (mut scene, server) = create_bucket_scene("name", steps);
        let pause = scene.run("").asks("pause");
        scene.set("BUCKET", "staging-us");
        assert_has(scene.json(&format!("decide {pause} approve")).out, &["${BUCKET}", "restore"]);
        assert_eq!(server.seen().len(), 1, "{steps}");
    }
}

#[test]
fn a_changed_variable_does_not_halt_a_step_or_an_undo_that_does_not_send_it() {
    let steps = "{do: send_name, with: '{{ steps.create }}'}, wait_for: end";
    let (mut scene, server) = create_bucket_scene("name", steps);
    let pause = scene.run("").asks("pause");
    scene.set("BUCKET", "staging-us");
    scene.json(&format!("decide {pause} approve"));
    scene.json("cancel t");
    let requests = server.seen();
    assert_eq!((requests[1].json(), requests[2].path()), (json!("report"), "/report"));
}

#[test]
fn an_escaped_echo_or_a_password_is_masked_and_sent_on_byte_for_byte() {
    let echoes = json!([
        "Zq8c1f2a77/e%2Bx%3DWv%2593",
        "Zq8c1f2a77%2fe%2bx%3dWv%2593",
        "<p>Zq8c1f2a77&#x2F;e&#43;x&equals;Wv%93</p>",
        r"Zq8c1f2a77\/e\u002bx=Wv%93",
        "bad password Zq8c1f2a77/e+x=Wv%93",
    ]);
    let error_body = echoes.clone();
    let server = Server::scripted([reply(200, &echoes)]);
    let flow = create_forwarding_flow("http: {url: '${API}/echo', headers: {x-value: '${SK}'}}");
    let secret = ("SK", "bob:Zq8c1f2a77/e+x=Wv%93");
    let scene = Scene::with_flow(&flow, &[("API", &server.url), secret]).on_disk();
    assert_eq!(run_forwarding_flow(&scene, &server), [echoes.clone(), echoes]);
    assert_never_stored(&scene, &["8c1f2a77"]);

    let server = Server::new(move |_| reply(400, &error_body));
    let scene = Scene::with_flow(&flow, &[("API", &server.url), secret]).on_disk();
    assert_has(scene.run("").out, &["<p>${SK}</p>"]);
    assert_never_stored(&scene, &["8c1f2a77"]);
}

#[test]
fn an_input_error_of_a_flow_with_secret_fields_has_the_type_and_not_the_value() {
    let flow = one_action("command: ['true']") + "\nsecrets: [card]\ninput: {card: integer}";
    let scene = Scene::with_flow(&flow, &[("ONCEWARD_SECRET_KEY", &BASE64_STANDARD.encode([7; 32]))]);
    let result = scene.run(r#"--input '{"card":"4000000000000077"}'"#);
    result.refused(&["must be of type integer, and is of type string"]);
    assert!(!(result.out + &result.err).contains("4000000000000077"));
}
