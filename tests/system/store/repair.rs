//! Salvaging damaged stores.

use std::path::Path;

use fastrand::Rng;
use onceward::store::{AffectedTask, Repair, SledStore};
use serde_json::json;

use super::fixtures::{
    Payments, StoreContent, clone_store, create_store, flip_byte, read_content, read_files,
};
use crate::support::scene::Scene;
use crate::support::{assert_has, files, size};

const FLOW: &str = "
name: f
input: {order: any}
actions: {pay: {approval: none, identity: '{{ args.order }}', command: [sh, -c, 'echo paid >> ledger']}}
steps: [{do: pay, with: {order: '{{ input.order }}'}}, wait_for: go]";

#[test]
fn repair_without_sled_reserves_the_lost_id_and_lets_other_tasks_continue() {
    let scene = Scene::with_flow(FLOW, &[]).on_disk();
    let run_task = |id: &str, order: u32, store: &str| {
        scene.json(&format!(r#"run flow.yaml --id {id} --input '{{"order": {order}}}' --store {store}"#))
    };
    for (id, order) in [("first", 1), ("second", 2), ("third", 3)] {
        run_task(id, order, ".onceward").exits(3);
    }
    let segment = files(&scene.path(".onceward/commits")).remove(0);
    flip_byte(
        &segment,
        std::fs::read(&segment).unwrap().windows(6).position(|id| id == b"second").unwrap() + 100,
    );
    std::fs::remove_dir_all(scene.path(".onceward/sled")).unwrap();
    scene.json("status first").refused(&["damaged", "onceward repair"]);

    let source_files = read_files(&scene.path(".onceward"));
    let repair = scene.json("repair --to new").exits(0).value();
    assert_eq!(repair["lost_tasks"], json!([{ "task": "second", "attempted_steps": ["pay"] }]));
    assert_eq!(repair["uncertain_tasks"], json!([{ "task": "first", "attempted_steps": [] }]));
    assert_has(
        &scene.text("repair --to text").out,
        &["second: attempted pay", "onceward release --store text"],
    );
    scene.json("repair --to new").refused(&["not empty"]);
    assert!(read_files(&scene.path(".onceward")) == source_files);

    scene.json("verify --store new").exits(0);
    assert_eq!(run_task("fourth", 4, "new").value()["braked"], true);
    scene.json("release --store new").exits(0);
    run_task("second", 2, "new").refused(&["cannot be used again"]);
    assert_has(&run_task("same-order", 2, "new").out, &["the same identity"]);
    let case = scene.json("signal third go --store new").asks("stopped");
    scene.json(&format!("decide {case} approve --store new")).ended("completed");
    assert_eq!(scene.read("ledger").lines().count(), 3);
}

#[test]
fn repair_recovers_a_corrupt_salt_so_that_identities_still_match() {
    let scene = Scene::with_flow(FLOW, &[]).on_disk();
    scene.run(r#"--input '{"order": 1}'"#).exits(3);
    let segment = files(&scene.path(".onceward/commits")).remove(0);
    flip_byte(
        &segment,
        std::fs::read(&segment).unwrap().windows(4).position(|key| key == b"salt").unwrap() + 10,
    );
    std::fs::remove_dir_all(scene.path(".onceward/sled")).unwrap();
    assert_has(scene.json("repair --to new").exits(0).value()["uncertain_keys"].to_string(), &["salt"]);
    scene.json("release --store new").exits(0);
    let other_task = scene.json(r#"run flow.yaml --id other --input '{"order": 1}' --store new"#);
    assert_has(&other_task.out, &["the same identity"]);
    assert_eq!(scene.read("ledger"), "paid\n");
}

/// Damages `path`. Returns whether that was one flipped byte.
fn damage_file(path: &Path, random: &mut Rng) -> bool {
    let mut bytes = std::fs::read(path).unwrap();
    let nonzero_offsets: Vec<usize> = (0..bytes.len()).filter(|&offset| bytes[offset] != 0).collect();
    let Some(&offset) = random.choice(&nonzero_offsets) else { return false };
    let kind = random.u8(..6);
    match kind {
        0 => return std::fs::remove_file(path).map(|()| false).unwrap(),
        1 => bytes.truncate(offset),
        2 => bytes.iter_mut().skip(offset).take(random.usize(1..2000)).for_each(|byte| *byte = 0),
        _ => bytes[offset] ^= random.u8(1..),
    }
    std::fs::write(path, bytes).unwrap();
    kind > 2
}

/// Asserts that `repair` reports each difference, and returns whether every task's id is known to the new store.
fn assert_losses_are_reported(repair: &Repair, expected: &StoreContent, actual: &StoreContent) -> bool {
    let lists = |tasks: &[AffectedTask], id: &str| tasks.iter().any(|affected| affected.task.as_str() == id);
    if repair.unrecovered_groups.is_empty() {
        assert!(actual == expected, "a loss is not reported: {repair:?}");
    }
    let mut knows_every_id = true;
    for (id, expected_log) in &expected.logs {
        if let Some(log) = actual.logs.get(id) {
            assert!(expected_log.starts_with(log), "{id} has other events");
            assert!(
                log == expected_log || lists(&repair.uncertain_tasks, id),
                "{id} is not listed: {repair:?}"
            );
        } else {
            let is_reserved = actual.remainder.removed.iter().any(|removed| removed.as_str() == id);
            assert_eq!(is_reserved, lists(&repair.lost_tasks, id), "{id}: {repair:?}");
            knows_every_id &= is_reserved;
        }
    }
    for key in expected.remainder.keys.iter().filter(|(key, _)| key.starts_with("pool/")) {
        let is_outdated = actual.remainder.keys.iter().any(|other| other.0 == key.0 && other.1 != key.1);
        assert!(!is_outdated || repair.uncertain_keys.contains(&key.0), "{key:?} is not listed: {repair:?}");
    }
    knows_every_id
}

#[tokio::test]
async fn random_damage_loses_nothing_or_is_reported_and_repeats_no_payment() {
    let (original, payments) = (tempfile::tempdir().unwrap(), Payments::new());
    let order_count = create_store(original.path(), 2).await;
    let expected = read_content(original.path()).await.unwrap();
    let (mut lossless_count, mut lossy_count) = (0, 0);
    for seed in 0..size("FUZZ_ROUNDS", 3000) / 100 {
        println!("seed {seed}");
        let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
        let [path, repaired_path] = ["store", "repaired"].map(|name| directory.path().join(name));
        clone_store(original.path(), &path);
        let segment = random.choice(files(&path.join("commits"))).unwrap();
        let is_plain_flip = damage_file(&segment, &mut random) && segment.extension().unwrap() == "log";
        match random.u8(..4) {
            0 => {}
            1 => drop(damage_file(&path.join(["mark", "sled/db"][random.usize(..2)]), &mut random)),
            _ => std::fs::remove_dir_all(path.join("sled")).unwrap(),
        }

        let source_files = read_files(&path);
        let repair = SledStore::repair(&path, &repaired_path).unwrap();
        assert!(read_files(&path) == source_files, "repair changed its source");
        let repaired = read_content(&repaired_path).await.unwrap();
        let knows_every_id = assert_losses_are_reported(&repair, &expected, &repaired);
        assert!(knows_every_id || !is_plain_flip, "one flipped byte hid a task: {repair:?}");
        assert!(SledStore::verify(&repaired_path).unwrap().damage.is_empty());
        *if repaired == expected { &mut lossless_count } else { &mut lossy_count } += 1;

        if SledStore::verify(&path).unwrap().damage.is_empty() {
            assert!(read_content(&path).await.unwrap() == expected, "verify missed a loss");
        }
        // Where ids are unknown, the brake is what prevents a repeat.
        payments.run_orders(&repaired_path, 0..order_count, knows_every_id).await;
        payments.run_orders(&path, 0..order_count, false).await;
        assert_eq!(payments.take_ledger(), [0; 0], "{repair:?}");
    }
    assert!(
        lossless_count > 0 && lossy_count > 0,
        "{lossless_count} lossless and {lossy_count} lossy repairs"
    );
}
