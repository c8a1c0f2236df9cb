//! What each command does and prints.

use std::io::{Read, Write};

use serde_json::json;

use crate::support::scene::{Scene, binary};
use crate::support::{assert_has, checkout};

const FLOW: &str = r#"
name: shop
actions:
  book: { command: [sh, -c, 'echo book >> ledger'], undo: { command: [sh, -c, 'echo unbook >> ledger'] } }
  pay: { command: [sh, -c, 'cat >> ledger'] }
steps:
  - do: book
  - wait_for: price
  - do: pay
    with: { cents: "{{ steps.price }}" }
    show: "\e[31mred"
"#;

#[test]
fn a_report_reads_at_a_glance_and_its_commands_can_be_pasted() {
    let scene = Scene::with_flow(FLOW, &[]);
    scene.text("--store 'my store' run flow.yaml --id 'order 7'").exits(3);
    let out = scene.text("signal 'order 7' price --data 30 --store 'my store'").exits(3).out.clone();
    assert_has(
        &out,
        &[
            "task order 7 (shop): waiting\n  done     book\n  not run  pay\n",
            "(approval)",
            r#"args     {"cents":30}"#,
        ],
    );
    assert!(!out.contains('\u{1b}'));
    let cancel = out.lines().last().unwrap().trim().strip_prefix("onceward ").unwrap();
    assert_has(&scene.text(cancel).exits(1).out, &["cancelled", "undone   book"]);
}

#[test]
fn no_drive_only_records_and_an_existing_id_is_granted_nothing_more() {
    let scene = Scene::with_flow(FLOW, &[]);
    assert_eq!(scene.run("--no-drive").exits(3).value()["state"], "not_started");
    scene.json("signal t price --data 30 --no-drive").exits(3);
    assert_eq!(scene.read("ledger"), "");
    scene.write("flow.yaml", FLOW.replace("cents", "changed"));
    let approval = scene.run("--grant pay").asks("approval");
    scene.run("--input '{\"a\": 1}'").refused(&["exists with another input"]);
    scene
        .json(&format!(r#"decide {approval} approve --args '{{"cents": 25}}' --by finance --note cheaper"#))
        .ended("completed");
    assert_eq!(scene.read("ledger"), "book\n{\"cents\":25}\n");
    assert_has(scene.text("log t").out, &["finance answered `approve`", "cheaper", r#"{"cents":30}"#]);
}

#[test]
fn grants_context_lists_and_resuming_all_work_together() {
    let scene = Scene::with_flow(FLOW, &[]);
    for id in ["one", "two"] {
        scene.json(&format!("run flow.yaml --id {id} --context account=a")).exits(3);
        scene.json(&format!("signal {id} price --data 1")).asks("approval");
        scene.json(&format!("grant {id} pay --uses 2 --ttl 1h")).exits(0);
    }
    scene.json("revoke two pay").exits(0);
    scene.json("resume one --context account=b").asks("resume");
    let all = scene.json("resume --context account=a").exits(3).value();
    assert_eq!([&all[0]["state"], &all[1]["cases"][0]["kind"]], ["completed", "approval"]);
    let (log, cases) = (scene.json("log two").out, scene.json("cases").value());
    assert_eq!(
        json!([cases[0]["task"], cases[0]["done"][0]["step"], cases[1]]),
        json!(["two", "book", null])
    );
    assert_has(scene.text("list").out, &["one   shop  completed", "two   shop  waiting"]);
    assert_eq!(scene.json("status two").exits(0).steps("done"), ["book"]);
    assert_eq!(scene.json("log two").out, log);
}

#[test]
fn a_case_can_be_answered_at_a_terminal() {
    let scene = Scene::with_flow(FLOW, &[]);
    scene.run("").exits(3);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let side = || std::process::Stdio::from(terminal.slave.try_clone().unwrap());
    let mut child = scene
        .command(binary())
        .args(["signal", "t", "price"])
        .stdin(side())
        .stdout(side())
        .stderr(side())
        .spawn()
        .unwrap();
    let (mut screen, mut shown) = (std::fs::File::from(terminal.master), Vec::new());
    for answer in ["yes\n", "approve\n"] {
        shown.clear();
        while !shown.ends_with(b"leave it open? ") {
            let mut byte = [0];
            screen.read_exact(&mut byte).unwrap();
            shown.extend(byte);
        }
        screen.write_all(answer.as_bytes()).unwrap();
    }
    assert!(child.wait().unwrap().success());
    assert_eq!(scene.read("ledger"), "book\n{\"cents\":null}\n");
}

#[test]
fn logs_are_replayed_compared_and_held_against_a_flow_without_their_store() {
    let scene = Scene::with_flow(FLOW, &[]);
    scene.run("").exits(3);
    scene.write("before.jsonl", scene.json("log t").out);
    scene.write("new.yaml", FLOW.replace("- do: book", "- {do: book, as: renamed}"));
    assert_has(
        &scene.text("replay --unfinished --flow new.yaml").exits(1).out,
        &["task t diverges at event 2"],
    );
    let live = scene.json("cancel t").ended("cancelled");
    scene.write("after.jsonl", scene.json("log t").out);
    let mut scene = scene;
    scene.set("ONCEWARD_STORE", "nowhere");

    let replayed = scene.json("replay after.jsonl").exits(0).value();
    assert_eq!([&replayed["undone"], &replayed["breach"]], [&live["undone"], &json!(null)]);
    assert_eq!(scene.json("replay after.jsonl --at 5").steps("done"), ["book"]);
    assert_has(
        scene.text("replay after.jsonl").out,
        &["rule 7: every effect that stands has an undo", "keeps the rules"],
    );
    assert_has(
        &scene.text("diff before.jsonl after.jsonl").exits(1).out,
        &["(the log has ended)", "cancelled"],
    );
    assert!(!scene.json("log after.jsonl --redact").exits(0).out.contains("tester"));
    scene.text("replay after.jsonl --flow flow.yaml").exits(0);
    assert_eq!(scene.read("ledger"), "book\nunbook\n");
}

#[test]
fn review_and_explore_touch_nothing() {
    let scene = Scene::with_flow(FLOW, &[]);
    let review = scene.json("review flow.yaml").exits(0).value();
    assert_eq!(
        json!([review["autonomy"], review["steps"][0]["can_undo"], review["steps"][1]["state_known"]]),
        json!(["prepare", true, false])
    );
    let found = scene.json("explore flow.yaml --depth 1").exits(0).value();
    let mut states: Vec<&str> =
        found["endings"].as_array().unwrap().iter().map(|ending| ending["state"].as_str().unwrap()).collect();
    states.sort_unstable();
    states.dedup();
    assert_eq!(
        (states, &found["violations"]),
        (vec!["cancelled", "completed", "failed", "partially_completed", "waiting"], &json!([]))
    );
    assert_eq!(scene.folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn the_flow_in_the_reference_is_valid() {
    let page = std::fs::read_to_string(checkout("docs/flow-files.md")).unwrap();
    Scene::with_flow(page.split("```").nth(1).unwrap().trim_start_matches("yaml"), &[])
        .text("review flow.yaml")
        .exits(0);
}

#[test]
fn slice_reads_the_step_that_it_is_taken_from() {
    let flow = "name: f\nactions: {a: {effect: read, command: [echo, abcdef]}}\nsteps: [do: a]\noutput: '{{ steps.a[1:][:3] }}'";
    assert_eq!(Scene::with_flow(flow, &[]).run("").ended("completed")["output"], "bcd");
}
