//! What goes through the gateway as it is.

use super::*;
use crate::support::assert_has;

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn unknown_fields_numbers_progress_and_pages_pass_in_every_pair_of_protocols() {
    for (client_is_current, server_is_current) in PROTOCOLS {
        let tools = json!({ "echo": { "effect": "read" }, "odd": { "approval": "none" } });
        let scene =
            scene_with(json!({ "mcpServers": { "bank": bank("bank", server_is_current) }, "tools": tools }));
        let mut client = connect_as(&scene, &[], client_is_current, json!({}));
        let first = client.request("tools/list", json!({}));
        assert_eq!(
            (names(&first["tools"]), &first["tools"][2]["x-own"]),
            (vec!["pay", "refund", "echo", "onceward_report"], &json!(1))
        );
        let second = client.request("tools/list", json!({ "cursor": first["nextCursor"] }));
        assert_eq!(
            (names(&second["tools"]), &second["nextCursor"]),
            (vec!["find", "odd", "change"], &Value::Null)
        );

        let echoed = client.request(
            "tools/call",
            json!({ "name": "echo", "x": [1], "_meta": { "progressToken": "mine", "y": 2 } }),
        );
        let params = serde_json::from_str::<Value>(&text(&echoed)).unwrap()["params"].take();
        assert_eq!((&params["x"], &params["_meta"]["y"]), (&json!([1]), &json!(2)));
        assert_eq!(params["_meta"]["io.modelcontextprotocol/protocolVersion"].is_string(), server_is_current);
        assert_eq!(client.heard[0]["params"], json!({ "progressToken": "mine", "progress": 1 }));
        client.call("odd", json!({}));
        assert_has(&client.line, &[r#""z":{"b":123456789012345678901234567890,"a":1.10}"#]);
    }
}

#[test]
fn clashing_names_get_a_prefix_and_a_dead_server_takes_no_other_down() {
    let servers = json!({
        "a": bank("a", false), "b": bank("b", true), "missing": { "command": "no-such-program" }, "quits": { "command": "true" },
        "unset": { "url": "${NO_SUCH_VARIABLE}" }, "off": { "command": "false", "disabled": true },
    });
    let scene = scene_with(
        json!({ "mcpServers": servers, "tools": { "b.echo": { "effect": "read" }, "a.pay": { "approval": "none" } } }),
    );
    let mut client = connect(&scene);
    assert_eq!(names(&client.request("prompts/list", json!({}))["prompts"]), ["a__greet", "b__greet"]);
    assert_eq!(
        client.request("prompts/get", json!({ "name": "b__greet" }))["description"],
        r#""greet" of b"#
    );
    assert_eq!(client.request("resources/read", json!({ "uri": "b://terms" }))["contents"][0]["text"], "b");
    assert_has(text(&client.call("pay", json!({}))), &["Unknown tool"]);
    assert_has(text(&client.call("a__pay", json!({ "then": "die" }))), &["Outcome unknown"]);
    assert_has(text(&client.call("b__echo", json!({}))), &[r#""by":"b""#]);
    assert_eq!(client.request("resources/read", json!({ "uri": "a://terms" }))["contents"][0]["text"], "a");
}

#[test]
fn a_bad_line_gets_an_error_and_spoils_no_other() {
    let scene = paying(json!({}));
    let mut client = connect(&scene);
    let too_long = "x".repeat(33 << 20);
    let lines = [
        ("{", -32700),
        ("[]", -32600),
        (r#"{"id":1}"#, -32600),
        (r#"{"id":1,"method":"ping","params":1}"#, -32600),
        (&too_long, -32600),
    ];
    for (line, code) in lines {
        client.write_line(line);
        assert_eq!(client.response()["code"], code);
    }
    assert_eq!(client.call("pay", json!([]))["code"], -32602);
    assert_eq!(client.request("tools/list", json!({ "cursor": "x" }))["code"], -32602);
    assert_eq!(client.request("ping", json!({})), json!({}));
}
