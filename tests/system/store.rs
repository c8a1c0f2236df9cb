//! The stores: their contract, and what they do about damage.

mod copies;
mod damage;
mod descriptors;
mod fixtures;
mod repair;

use std::path::Path;

use onceward::store::{Append, MemoryStore, Query, SledStore, Store, StoreError};
use onceward::{Flow, Record, Runtime, Summary, export};
use onceward_testkit::conformance;

use self::fixtures::clone_store;
use crate::support::scene::{Ran, Scene, binary};
use crate::support::sim::write;
use crate::support::{assert_has, checkout, copy_folder, files, size};

#[tokio::test]
async fn both_stores_keep_the_contract() {
    let (memory, folder) = (MemoryStore::default(), tempfile::tempdir().unwrap());
    conformance::check(async || Ok(memory.clone())).await.unwrap();
    conformance::check(async || SledStore::open(&folder)).await.unwrap();
    assert_has(
        conformance::check(async || Ok(MemoryStore::default())).await.unwrap_err().to_string(),
        &["does not keep to this"],
    );
}

async fn all_logs(folder: &Path) -> Result<Vec<Vec<Record>>, StoreError> {
    let store = SledStore::open_existing(folder)?;
    let read = async {
        let mut logs = Vec::new();
        for (task, _) in store.list(&Query::default()).await? {
            logs.push(store.load(&task).await?);
        }
        Ok(logs)
    };
    let logs = read.await;
    store.close().await.and(logs)
}

/// A closed store with a compressed segment, a plain one, and tasks in several states. Gives its logs.
async fn filled(folder: &Path) -> Vec<Vec<Record>> {
    let flow = Flow::new("f", write("a"), async |mut cx, a, n: u32| {
        cx.call(&a, n.to_string().repeat(if n == 7 { 200_000 } else { 50 }).into()).await?;
        if n.is_multiple_of(2) { cx.pause("p").await } else { Ok(()) }
    });
    for round in 0..2 {
        let runtime = Runtime::builder().flow(&flow).open(folder).await.unwrap();
        for n in round * 10..round * 10 + 10 {
            runtime.start(&flow, n).id(format!("t{n}")).await.unwrap().settled().await.unwrap();
        }
        runtime.shutdown().await.unwrap();
        let store = SledStore::open(folder).unwrap();
        if round == 0 {
            store.compact().await.unwrap();
        }
        store.close().await.unwrap();
    }
    all_logs(folder).await.unwrap()
}

#[tokio::test]
async fn a_flipped_byte_in_any_file_loses_nothing_or_is_refused_by_name() {
    let (sound, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let logs = filled(sound.path()).await;
    for file in files(sound.path()) {
        let (name, bytes) = (file.strip_prefix(&sound).unwrap(), std::fs::read(&file).unwrap());
        let used: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        for _ in 0..size("FLIPS", 4) {
            let Some(&at) = random.choice(&used) else { continue };
            let [opened, verified] = [(); 2].map(|()| {
                let (copy, mut bytes) = (tempfile::tempdir().unwrap(), bytes.clone());
                clone_store(sound.path(), copy.path());
                bytes[at] ^= 0x10;
                std::fs::write(copy.path().join(name), bytes).unwrap();
                copy
            });
            let read = match all_logs(opened.path()).await {
                Err(StoreError::Damaged { path, .. }) if path.ends_with("sled") => {
                    all_logs(opened.path()).await
                }
                read => read,
            };
            match read {
                Ok(read) => assert!(read == logs, "{name:?} at {at} changed a log unnoticed"),
                Err(error) => assert!(
                    !name.starts_with("sled") && error.to_string().contains(name.to_str().unwrap()),
                    "{name:?} at {at}: {error}"
                ),
            }
            if name.starts_with("commits") {
                let found = SledStore::verify(verified.path()).unwrap();
                assert!(
                    found.damage.iter().any(|damage| damage.path.ends_with(name)),
                    "{name:?} at {at} is not found"
                );
            }
        }
    }
}

const FLOW: &str = "name: f\nactions: {a: {approval: none, command: [sh, -c, 'echo x >> ledger']}}\nsteps: [do: a, pause: p]";

#[test]
fn verify_names_the_tasks_that_damage_affects_and_rebuilds_sled() {
    let scene = Scene::with_flow(FLOW, &[]);
    ["first", "second"]
        .iter()
        .for_each(|id| drop(scene.json(&format!("run flow.yaml --id {id}")).asks("pause")));
    scene.write(".onceward/sled/db", "rubbish");
    scene.json("verify --rebuild").exits(0);
    assert_eq!(scene.json("list").value().as_array().unwrap().len(), 2);

    let log = files(&scene.path(".onceward/commits")).remove(0);
    let mut bytes = std::fs::read(&log).unwrap();
    let at = bytes.windows(6).position(|window| window == b"second").unwrap();
    bytes[at + 100] ^= 1;
    std::fs::write(&log, &bytes).unwrap();
    assert!(
        scene.json("verify").exits(1).value()["damage"][0]["tasks"]
            .as_array()
            .unwrap()
            .contains(&"second".into())
    );
    assert_has(&scene.text("verify --rebuild").exits(1).out, &["cannot be read", "onceward repair --to DIR"]);
    scene.json("status second").exits(0);
}

#[test]
fn a_store_that_is_cut_short_newer_or_in_use_is_refused_and_nothing_is_repeated() {
    let scene = Scene::with_flow(FLOW, &[]);
    scene.run("").asks("pause");
    let held = SledStore::open(scene.path(".onceward")).unwrap();
    scene.run("").refused(&["in use"]);
    tokio::runtime::Runtime::new().unwrap().block_on(held.close()).unwrap();

    scene.write(".onceward/format", "onceward store 3\n");
    scene.run("").refused(&["format 3", "newer version"]);
    scene.write(".onceward/format", "onceward store 2\n");
    std::fs::remove_dir_all(scene.path(".onceward/sled")).unwrap();
    std::fs::File::options()
        .write(true)
        .open(files(&scene.path(".onceward/commits")).remove(0))
        .unwrap()
        .set_len(10)
        .unwrap();
    scene.run("").refused(&["damaged", "commits", "onceward repair"]);
    assert_eq!(scene.read("ledger"), "x\n");
}

/// Runs a flow of many large writes until it is refused, makes room, and runs it to its end.
fn runs_out_of_room(scene: &Scene, cramped: impl FnOnce() -> Ran, make_room: impl FnOnce()) {
    let action = "{approval: none, command: [sh, -c, 'echo $ONCEWARD_KEY >> ledger; head -c 200000 /dev/urandom | base64'], check: {command: [sh, -c, 'grep -c $ONCEWARD_KEY ledger; true'], found: response.body > 0, settle: 0s}}";
    scene.write(
        "flow.yaml",
        format!("name: f\nactions: {{a: {action}}}\nsteps: [{{for_each: range(40), steps: [do: a]}}]"),
    );
    cramped().refused(&["no space"]);
    assert!((1..40).contains(&scene.read("ledger").lines().count()));
    make_room();
    scene.run("").ended("completed");
    let ledger = scene.read("ledger");
    assert_eq!(
        (ledger.lines().count(), std::collections::BTreeSet::from_iter(ledger.lines()).len()),
        (40, 40)
    );
}

#[test]
fn a_write_that_fails_stops_all_dispatch_and_loses_nothing() {
    let scene = Scene::new(&[]);
    let mut limited = scene.command("sh");
    limited.args(["-c", r#"ulimit -f 8000; exec "$0" run flow.yaml --id t -q"#]).arg(binary());
    runs_out_of_room(&scene, || limited.spawn().unwrap().into(), || ());
}

#[test]
#[ignore = "needs the right to mount a small tmpfs"]
fn a_full_disk_stops_all_dispatch_and_loses_nothing() {
    let scene = Scene::new(&[]);
    let run =
        |words: &str| assert!(scene.command("sh").args(["-c", words]).status().unwrap().success(), "{words}");
    run("mkdir .onceward && mount -t tmpfs -o size=8m tmpfs .onceward");
    let cramped = || {
        scene.run("-q").refused(&["no space"]);
        scene.run("-q")
    };
    runs_out_of_room(&scene, cramped, || run("mount -o remount,size=200m .onceward"));
    run("umount .onceward");
}

#[test]
#[ignore = "needs strace"]
fn each_attempt_is_synced_before_it_is_sent() {
    let scene = Scene::with_flow(&FLOW.replace("do: a,", "do: a, do: a, do: a,"), &[]);
    let mut strace = scene.command("strace");
    strace.args(["-f", "-y", "-o", "trace", "-e", "trace=pwrite64,fdatasync,execve"]).arg(binary()).args([
        "run",
        "flow.yaml",
        "--json",
    ]);
    Ran::from(strace.spawn().unwrap()).asks("pause");
    let trace = scene.read("trace");
    let call = |line: &str| match line.split_whitespace().nth(1)?.split('(').next()? {
        "execve" if line.contains("ledger") => Some('X'),
        "pwrite64" if line.contains(".log>") => Some('w'),
        "fdatasync" if line.contains(".log>") => Some('S'),
        _ => None,
    };
    let mut calls: Vec<char> = trace.lines().filter_map(call).collect();
    calls.dedup();
    let calls = String::from_iter(calls);
    assert_eq!((calls.matches('X').count(), calls.matches("wSX").count()), (3, 3), "{calls}");
}

#[test]
fn a_frozen_store_opens_whole_and_its_tasks_go_on() {
    // In the second, the tasks that have ended keep their events beside their summaries.
    for sled in ["store/sled", "sled-with-last-runs"] {
        let scene = Scene::new(&[("ONCEWARD_SECRET_KEY", "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=")]);
        let frozen = checkout("tests/frozen/format-1");
        copy_folder(&frozen.join("store"), &scene.path(".onceward"));
        std::fs::remove_dir_all(scene.path(".onceward/sled")).unwrap();
        copy_folder(&frozen.join(sled), &scene.path(".onceward/sled"));
        assert_eq!(scene.json("verify").exits(0).value()["tasks"], 4);
        for name in ["trip", "refund", "article"] {
            let text = std::fs::read_to_string(frozen.join(format!("{name}.jsonl"))).unwrap();
            assert_eq!(
                export::read(&scene.json(&format!("log {name}")).out).unwrap(),
                export::read(&text).unwrap()
            );
        }
        assert_eq!(scene.read(".onceward/format"), "onceward store 2\n");
        scene.json("verify --rebuild").exits(0);
        assert_eq!(scene.json("signal waiting go").ended("completed")["output"], 2002);
    }
}

#[test]
fn a_frozen_store_with_a_bundle_opens_whole() {
    let (scene, frozen) = (Scene::new(&[]), checkout("tests/frozen/format-1"));
    copy_folder(&frozen.join("bundled"), &scene.path(".onceward"));
    assert_eq!(scene.json("verify").exits(0).value()["tasks"], 3);
    let tasks = scene.json("list").value();
    let logs = tasks.as_array().unwrap().iter().map(|line| scene.json(&format!("log {}", line["task"])).out);
    let text = std::fs::read_to_string(frozen.join("bundled.jsonl")).unwrap();
    let starts: Vec<usize> =
        text.match_indices(r#"{"seq":1,"#).map(|(start, _)| start).chain([text.len()]).collect();
    let expected = starts.array_windows().map(|&[start, end]| export::read(&text[start..end]).unwrap());
    assert_eq!(Vec::from_iter(logs.map(|log| export::read(&log).unwrap())), Vec::from_iter(expected));
}

#[tokio::test]
async fn a_log_is_whole_wherever_its_task_ended_and_whenever_it_moved_into_sled() {
    let (sample, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let logs = filled(sample.path()).await;
    let store = SledStore::open(&sample).unwrap();
    let tasks = store.list(&Query::default()).await.unwrap();
    store.close().await.unwrap();

    let (folder, mut stored) = (tempfile::tempdir().unwrap(), vec![0; logs.len()]);
    for _ in 0..6 {
        let store = SledStore::open(&folder).unwrap();
        for (((task, summary), log), stored) in tasks.iter().zip(&logs).zip(&mut stored) {
            let upto = log.len().min(*stored + random.usize(usize::from(*stored == 0)..3));
            let summary = Summary { seq: upto as u64, ended: random.bool(), ..summary.clone() };
            let records = log[std::mem::replace(stored, upto)..upto].to_vec();
            store.append(Append { task: task.clone(), records, summary, swaps: Vec::new() }).await.unwrap();
            assert_eq!(store.load(task).await.unwrap(), log[..upto]);
        }
        store.close().await.unwrap();
        let expected: Vec<_> = logs.iter().zip(&stored).map(|(log, &upto)| log[..upto].to_vec()).collect();
        assert_eq!(all_logs(folder.path()).await.unwrap(), expected);
    }
}
