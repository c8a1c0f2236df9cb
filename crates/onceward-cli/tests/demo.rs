//! The demo. Having a test here also makes cargo build the binary that the whole-system tests run.

#[test]
fn the_demo_kills_a_payment_and_the_bank_has_paid_once() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = std::process::Command::new(env!("CARGO_BIN_EXE_onceward"));
    let output = demo.args(["demo", "--json"]).current_dir(&folder).output().unwrap();
    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), result["report"]["state"].as_str()), (Some(0), Some("completed")));
    assert_eq!(result["ledger"].as_array().unwrap().len(), 1);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
