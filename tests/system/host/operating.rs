//! An operator at the command line: repair, bulk decisions, backups, and a store that another process holds.

use std::os::unix::fs::PermissionsExt;

use onceward::{Action, Flow, Runtime};
use serde_json::json;

use crate::support::scene::{Ran, Scene};
use crate::support::{assert_has, wait_until};

const FLOW: &str = r#"
name: shop
actions:
  book: { command: [sh, -c, 'echo book >> ledger'], approval: none }
  pay: { command: [sh, -c, 'echo $ONCEWARD_KEY >> keys; exit 77'], approval: none, identity: "{{ args.order }}" }
steps:
  - { do: book, with: { n: 1 } }
  - { do: pay, with: { order: "{{ input.order | default(1) }}" } }
"#;

#[test]
fn a_task_moves_to_a_corrected_flow_and_keeps_its_effects_and_keys() {
    let scene = Scene::with_flow(FLOW, &[]);
    scene.run("").asks("failure");
    scene.write("changed.yaml", FLOW.replace("n: 1", "n: 2"));
    scene.write("fixed.yaml", FLOW.replace("; exit 77", "") + "  - { do: book, as: new }");
    let log = scene.json("log t").out;
    assert_has(&scene.text("migrate t --flow changed.yaml --dry-run").exits(2).out, &["book"]);
    scene.json("migrate t --flow changed.yaml").refused(&["diverges", "book"]);
    scene.json("migrate t --flow fixed.yaml --dry-run").exits(0);
    assert_eq!(scene.json("log t").out, log);
    let case = scene.json("migrate t --flow fixed.yaml").asks("failure");
    assert_eq!(scene.json(&format!("decide {case} retry")).steps("done"), ["book", "pay", "new"]);
    let keys = scene.read("keys");
    assert!(scene.read("ledger") == "book\nbook\n" && keys[..37] == keys[37..]);
    assert_has(scene.json("run fixed.yaml").out, &["already applied"]);
}

#[test]
fn a_migration_mends_an_expression_that_halted_the_flow() {
    let fixed = FLOW.replace("; exit 77", "");
    let scene = Scene::with_flow(&fixed.replace("input.order | default(1)", "steps.book.nope"), &[]);
    scene.run("").asks("failure");
    scene.write("fixed.yaml", fixed);
    scene.json("migrate t --flow fixed.yaml").ended("completed");
    assert_eq!(scene.read("ledger"), "book\n");
}

#[test]
fn cases_of_one_kind_are_listed_in_pages_and_decided_in_bulk() {
    let scene = Scene::with_flow(&FLOW.replace("exit 77", "test -e fixed || exit 77"), &[]);
    for order in 1..=3 {
        scene.json(&format!(r#"run flow.yaml --id t{order} --input '{{"order": {order}}}'"#)).asks("failure");
    }
    let ids = |more: &str| {
        scene
            .json(&format!("list {more}"))
            .value()
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["task"].as_str().unwrap().to_owned())
            .collect::<String>()
    };
    assert_eq!(
        ["--case failure --limit 2", "--after t2 --flow shop", "--older-than 1h", "--state completed"]
            .map(ids),
        ["t1t2", "t3", "", ""]
    );
    scene.write("fixed", "");
    assert_eq!(
        scene.json("decide-all failure retry --step pay --dry-run").value().as_array().unwrap().len(),
        3
    );
    scene.json("decide-all failure retry --step pay").exits(0);
    assert_eq!(ids("--state completed"), "t1t2t3");
}

#[test]
fn a_restored_backup_repeats_nothing_that_was_done_after_it_was_made() {
    let scene = Scene::with_flow(
        &FLOW.replace("  - { do: pay", "  - pause: p\n  - { do: pay").replace("; exit 77", ""),
        &[],
    )
    .on_disk();
    let pause = scene.run("").asks("pause");
    scene.json("backup copy").exits(0);
    scene.json("backup copy").refused(&["not empty"]);
    scene.json(&format!("decide {pause} approve")).ended("completed");
    scene.json("restore copy --store again").exits(0);
    scene.json(&format!("decide {pause} approve --store again")).refused(&["withdrawn"]);
    assert_has(&scene.text("resume t --store again").exits(3).out, &["restored from a backup"]);
    assert_eq!(scene.json("run flow.yaml --id u --store again").value()["braked"], true);
    assert_eq!(scene.json("status u --store again").value()["braked"], true);
    assert_eq!((scene.read("ledger").lines().count(), scene.read("keys").lines().count()), (1, 1));
}

#[test]
fn every_command_works_on_a_store_that_a_host_holds_and_the_host_does_the_work() {
    let scene = Scene::with_flow(&FLOW.replace("; exit 77", ""), &[]);
    let store = "x".repeat(120);
    let flow =
        Flow::new("rust", Action::new("pay", async |_, cents: u8| Ok(cents)), async |mut cx, pay, cents| {
            cx.call(&pay, cents).await
        });
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let builder = Runtime::builder().flow(&flow).loader(onceward_flow::FlowFiles::new().loader());
    let runtime = tokio.block_on(builder.control_socket().open(scene.path(&store))).unwrap();
    tokio.block_on(futures_util::future::join_all(
        ["a", "b"].map(|id| runtime.start(&flow, 30).id(id).into_future()),
    ));
    let on = |words: &str| scene.json(&format!("{words} --store {store}"));

    let case = on("resume a").asks("approval");
    assert_eq!(on("brake pay").value()["actions"], json!(["pay"]));
    assert_eq!(on(&format!("decide {case} approve")).value()["braked"], true);
    on("release pay").exits(0);
    assert_eq!(on("resume a").ended("completed")["output"], 30);
    on("decide-all approval skip").refused(&["not on offer"]);
    on("stop b").asks("stopped");
    for words in [
        "grant b pay --budget cents=5 --shared all",
        "revoke b pay",
        "revoke --shared all",
        "status b",
        "list",
        "cases",
        "log b",
        "replay b",
        "diff b b",
        "verify",
        "backup copy",
    ] {
        on(words).exits(0);
    }
    on("cancel b").ended("cancelled");
    on("run flow.yaml").ended("completed");
    assert_eq!(on("purge --older-than 0s").value()["removed"], 3);
    assert_eq!(scene.read("ledger"), "book\n");
    for private in [
        store.clone(),
        format!("{store}/control"),
        format!("{store}/sled"),
        format!("{store}/commits"),
        format!("{store}/mark"),
    ] {
        assert_eq!(scene.path(&private).metadata().unwrap().permissions().mode() & 0o077, 0, "{private}");
    }
}

#[test]
fn a_command_that_holds_the_store_finishes_what_another_handed_it() {
    let waits_for = |file: &str| {
        format!(
            "name: w\nactions: {{w: {{approval: none, command: [sh, -c, 'touch in-{file}; until [ -e {file} ]; do sleep 0.02; done']}}}}\nsteps: [do: w]"
        )
    };
    let scene = Scene::new(&[]).on_disk();
    let [holder, mut guest] = ["one", "two"].map(|name| {
        scene.write(&format!("{name}.yaml"), waits_for(name));
        let child = scene.start(&format!("run {name}.yaml --id {name} --json"));
        wait_until("its command runs", || scene.path(&format!("in-{name}")).exists());
        child
    });
    assert_eq!(scene.json("status one").steps("running"), ["w"]);
    guest.kill().and_then(|()| guest.wait()).unwrap();
    scene.write("one", "");
    wait_until("the holder's own task is done", || scene.json("status one").value()["ended"] == true);
    scene.write("two", "");
    Ran::from(holder).ended("completed");
    assert_eq!(scene.json("status two").value()["state"], "completed");
}

#[test]
fn commands_that_start_together_all_get_their_turn() {
    let scene = Scene::with_flow(&FLOW.replace("; exit 77", ""), &[]);
    let all: Vec<_> = (0..8)
        .map(|order| scene.start(&format!(r#"run flow.yaml --json --input '{{"order": {order}}}'"#)))
        .collect();
    all.into_iter().for_each(|child| drop(Ran::from(child).ended("completed")));
    assert_eq!(scene.read("keys").lines().count(), 8);
}
