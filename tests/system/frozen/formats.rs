//! Frozen exports, key vectors and the OpenAPI document.

use std::collections::BTreeSet;

use onceward::Runtime;
use onceward::store::MemoryStore;
use onceward_core::{debug, export};
use onceward_server::Server;
use serde_json::Value;
use uuid::Uuid;

use super::{Fixture, get_fixture_path, parse_json_lines};
use crate::support::{checkout, files};

/// Each frozen export's task id and text.
fn read_exports() -> Vec<(String, String)> {
    let read = |path: std::path::PathBuf| {
        (path.file_stem().unwrap().to_str().unwrap().to_owned(), std::fs::read_to_string(&path).unwrap())
    };
    files(&get_fixture_path("exports")).into_iter().map(read).collect()
}

/// Asserts that the id in each `CaseOpened` or `ChildStarted` event follows from the task's nonce and the
/// event's `seq`. Returns the number of such events.
pub(super) fn assert_ids_are_derived(events: &[Value], event_name: &str) -> usize {
    let (field, prefix) = if event_name == "CaseOpened" { ("id", "\ncase") } else { ("child", "\nchild") };
    let nonce: Uuid = events[0]["nonce"].as_str().unwrap().parse().unwrap();
    let matching: Vec<&Value> = events.iter().filter(|event| event["event"] == event_name).collect();
    for event in &matching {
        let expected = Uuid::new_v5(&nonce, format!("{prefix} {}", event["seq"]).as_bytes());
        assert_eq!(event[field], expected.to_string(), "{event}");
    }
    matching.len()
}

#[test]
fn exports_read_pass_the_audit_and_equal_the_stored_logs() {
    let (fixture, exports) = (Fixture::copy_embedded_store(), read_exports());
    assert_eq!(fixture.scene.json("verify").exits(0).value()["tasks"], exports.len());
    for (task, text) in exports {
        let frozen_log = export::read(&text).unwrap();
        assert_eq!(debug::first_breach(&frozen_log), None, "{task}");
        let stored_log = export::read(&fixture.scene.json(&format!("log {task}")).exits(0).out).unwrap();
        assert_eq!(stored_log, frozen_log, "{task}");
    }
}

#[test]
fn frozen_case_and_child_ids_match_the_derivation() {
    let count_ids = |event_name| -> usize {
        read_exports()
            .iter()
            .map(|(_, text)| assert_ids_are_derived(&parse_json_lines(text), event_name))
            .sum()
    };
    assert_eq!((count_ids("CaseOpened"), count_ids("ChildStarted")), (6, 1));
}

#[test]
fn new_steps_and_undos_get_the_released_idempotency_keys_and_case_ids() {
    let scene = Fixture::copy_embedded_store().scene;
    scene.json("signal keys go").asks("pause");
    scene.json("cancel keys").ended("cancelled");
    let expected = std::fs::read_to_string(get_fixture_path("idempotency-keys.jsonl")).unwrap();
    let mut writes = parse_json_lines(&scene.read("ledger"));
    writes.sort_by_key(|write| write["key"].to_string());
    assert_eq!(writes, parse_json_lines(&expected));
    assert_eq!(assert_ids_are_derived(&parse_json_lines(&scene.json("log keys").out), "CaseOpened"), 1);
}

/// Collects the path of each name that a client of the OpenAPI document can depend on: routes, methods,
/// statuses, components, properties, parameters and enumeration values. Array indexes are omitted.
fn collect_names(value: &Value, path: &str, names: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                let is_annotation = matches!(&**name, "description" | "summary" | "examples");
                if !is_annotation || path.ends_with("/properties") {
                    names.insert(format!("{path}/{name}"));
                    collect_names(field, &format!("{path}/{name}"), names);
                }
            }
        }
        Value::Array(items) => items.iter().for_each(|item| collect_names(item, path, names)),
        _ if ["/name", "/operationId", "/const", "/enum"].iter().any(|suffix| path.ends_with(suffix)) => {
            names.insert(format!("{path}={value}"));
        }
        _ => {}
    }
}

#[tokio::test]
async fn openapi_document_keeps_every_released_name() {
    let runtime = Runtime::builder().open_store(MemoryStore::default()).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/openapi.json", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Server::new(runtime).router()).into_future());
    let response = reqwest::Client::builder().no_proxy().build().unwrap().get(url).send().await.unwrap();
    let frozen = std::fs::read_to_string(checkout("tests/frozen/format-1/openapi.json")).unwrap();
    let [released, current] = [frozen, response.text().await.unwrap()].map(|text| {
        let mut names = BTreeSet::new();
        collect_names(&serde_json::from_str(&text).unwrap(), "", &mut names);
        names
    });
    assert!(released.contains("/components/schemas/AttemptEnd/properties/retry_after"));
    assert_eq!(released.difference(&current).collect::<Vec<_>>(), [""; 0]);
}
