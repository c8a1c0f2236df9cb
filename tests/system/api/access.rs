//! Which tasks an agent's token can change.

use serde_json::json;

use super::AGENT;
use super::process::ServerProcess;
use crate::support::scene::Scene;

const TOOLS_FLOW: &str = "{name: tools, open: true, actions: {send: {timeout: 1h}}}";
const PROPOSAL: &str = r#"{"id": "c", "action": "send"}"#;

async fn propose_as_agent(server: &ServerProcess, task: &str) -> u16 {
    server.send_request(AGENT, &format!("/v1/tasks/{task}/calls"), PROPOSAL).await.0
}

#[tokio::test]
async fn agent_cannot_change_a_task_with_an_installed_name_and_another_definition() {
    let (scene, other_flow) = (Scene::new(&[]), TOOLS_FLOW.replace("1h", "2h"));
    scene.write("flows/tools.yaml", TOOLS_FLOW);
    scene.write("private/tools.yaml", &other_flow);
    scene.text("run private/tools.yaml --id from-file --grant send");
    let server = ServerProcess::spawn(&scene, "", "serve --flows flows");
    let start = json!({ "definition": other_flow, "id": "from-request", "grants": [{ "action": "send" }] });
    server.fetch_text("/v1/tasks", &start.to_string()).await;
    for task in ["from-file", "from-request"] {
        server.fetch_text(&format!("/v1/tasks/{task}/calls"), PROPOSAL).await;
        // An operator's start by name must not make the other definition count as installed.
        server.fetch_text("/v1/tasks", &json!({ "flow": "tools", "id": task }).to_string()).await;
        let log_path = format!("/v1/tasks/{task}/log");
        let expected_log = server.fetch_text(&log_path, "").await;
        for (path, body) in [
            (format!("/v1/tasks/{task}/calls"), json!({ "id": "d", "action": "send" })),
            (format!("/v1/tasks/{task}/calls/c/outcome"), json!({ "attempt": 1, "outcome": "transient" })),
            (format!("/v1/tasks/{task}/complete"), json!({})),
            ("/v1/tasks".into(), json!({ "flow": "tools", "id": task, "autonomy": "answer" })),
        ] {
            assert_eq!(server.send_request(AGENT, &path, &body.to_string()).await.0, 403, "{path}");
        }
        assert_eq!(server.fetch_text(&log_path, "").await, expected_log);
    }
}

#[tokio::test]
async fn agent_reaches_a_task_started_by_the_cli_after_its_file_is_edited() {
    let scene = Scene::new(&[]);
    scene.write("flows/tools.yaml", TOOLS_FLOW);
    scene.text("run ./flows/tools.yaml --id original");
    let edited_flow = TOOLS_FLOW.replace("1h", "2h");
    scene.write("flows/tools.yaml", &edited_flow);
    scene.write("copy.yaml", &edited_flow);
    scene.text("run copy.yaml --id copy");
    let server = ServerProcess::spawn(&scene, "", "serve --flows flows");
    assert_eq!(
        [propose_as_agent(&server, "original").await, propose_as_agent(&server, "copy").await],
        [200, 200]
    );
}

#[tokio::test]
async fn agent_reaches_its_task_after_the_file_is_edited_and_moved() {
    let (scene, start) = (Scene::new(&[]), r#"{"flow": "tools", "id": "t"}"#);
    scene.write("release-1/tools.yaml", TOOLS_FLOW);
    scene.write("release-2/tools.yaml", TOOLS_FLOW.replace("1h", "2h"));
    let old_server = ServerProcess::spawn(&scene, "", "serve --flows release-1");
    assert_eq!(old_server.send_request(AGENT, "/v1/tasks", start).await.0, 200);
    drop(old_server);
    let server = ServerProcess::spawn(&scene, "", "serve --flows release-2");
    assert_eq!(
        [server.send_request(AGENT, "/v1/tasks", start).await.0, propose_as_agent(&server, "t").await],
        [200, 200]
    );
}
