//! No operation spreads or hides damage.

use std::path::Path;

use onceward::store::{Cursor, MOVED, MemoryStore, SledStore, Store, StoreError, transfer};

use super::fixtures::{Payments, clone_store, create_store, flip_byte, read_content, read_files, set_key};
use crate::support::scene::Scene;
use crate::support::{assert_has, copy_folder, files};

#[track_caller]
fn assert_damaged<T: std::fmt::Debug>(result: Result<T, StoreError>, description: &str) {
    assert!(matches!(result, Err(StoreError::Damaged { .. })), "{description}: {result:?}");
    assert_has(result.unwrap_err().to_string(), &["commits", "onceward repair"]);
}

async fn read_whole_feed(store: &SledStore) -> Result<(), StoreError> {
    let mut cursor = Cursor::default();
    loop {
        let next_cursor = store.feed(Some(cursor)).await?.cursor;
        if std::mem::replace(&mut cursor, next_cursor) == next_cursor {
            return Ok(());
        }
    }
}

/// Applies `damage_segment` to each segment of a store in turn, and runs every operation that reads the log.
async fn assert_every_operation_reports(damage_segment: impl Fn(&Path)) {
    let original = tempfile::tempdir().unwrap();
    let order_count = create_store(original.path(), 3).await;
    let expected = read_content(original.path()).await.unwrap();
    for segment_index in 0..3 {
        let directory = tempfile::tempdir().unwrap();
        let [path, output_path] = ["store", "output"].map(|name| directory.path().join(name));
        let describe = |operation: &str| format!("{operation} with segment {segment_index} damaged");
        clone_store(original.path(), &path);
        damage_segment(&files(&path.join("commits"))[segment_index]);

        // sled has all the data, so the store opens unless its last segment is missing or shorter.
        if let Ok(store) = SledStore::open(&path) {
            assert_damaged(store.back_up(&output_path).await, &describe("backup"));
            assert_damaged(transfer(&store, &MemoryStore::default()).await, &describe("transfer"));
            assert_eq!(store.get(MOVED).await.unwrap(), None);
            assert_damaged(read_whole_feed(&store).await, &describe("feed"));
            assert_damaged(store.compact().await, &describe("compaction"));
            store.close().await.unwrap();
        }
        assert_damaged(SledStore::restore(&path, &output_path), &describe("restore"));
        assert_damaged(SledStore::rebuild(&path), &describe("rebuild"));
        let damage = SledStore::verify(&path).unwrap().damage;
        assert!(damage.iter().any(|damage| !damage.rebuild_mends), "{}", describe("verify"));

        // After a power cut, opening rebuilds sled.
        let (mark, sled_files) = (std::fs::read(path.join("mark")).unwrap(), read_files(&path.join("sled")));
        std::fs::remove_file(path.join("mark")).unwrap();
        assert_damaged(SledStore::open(&path), &describe("automatic rebuild"));
        assert!(read_files(&path.join("sled")) == sled_files, "{}", describe("automatic rebuild"));
        std::fs::write(path.join("mark"), mark).unwrap();

        let repair = SledStore::repair(&path, &output_path).unwrap();
        assert!(!repair.damage.is_empty() && repair.unrecovered_groups.is_empty(), "{repair:?}");
        assert!(repair.lost_tasks.is_empty() && repair.uncertain_tasks.is_empty(), "{repair:?}");
        assert!(read_content(&output_path).await.unwrap() == expected, "{}", describe("repair"));
        let payments = Payments::new();
        payments.run_orders(&output_path, 0..order_count + 1, true).await;
        assert_eq!(payments.take_ledger(), [order_count]);
    }
}

#[tokio::test]
async fn missing_segment_is_reported_by_every_operation() {
    assert_every_operation_reports(|segment| std::fs::remove_file(segment).unwrap()).await;
}

#[tokio::test]
async fn empty_segment_is_reported_by_every_operation() {
    assert_every_operation_reports(|segment| std::fs::write(segment, []).unwrap()).await;
}

#[tokio::test]
async fn corrupt_last_frame_of_a_segment_is_reported_by_every_operation() {
    assert_every_operation_reports(|segment| {
        flip_byte(segment, segment.metadata().unwrap().len() as usize - 1)
    })
    .await;
}

#[tokio::test]
async fn damaged_copy_is_refused_rather_than_opened_as_an_older_one() {
    let [original, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    create_store(original.path(), 1).await;
    copy_folder(original.path(), copy.path());
    std::fs::write(&files(&copy.path().join("commits"))[0], []).unwrap();
    assert_damaged(SledStore::open(&copy), "opening the copy");
}

#[tokio::test]
async fn verify_compares_shared_keys_and_rebuild_keeps_a_sled_that_has_more_than_the_log() {
    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for (other_key, is_rebuildable) in [("key", true), ("other", false)] {
        for (directory, key, value) in [(&directories[0], "key", "1"), (&directories[1], other_key, "2")] {
            std::fs::remove_dir_all(directory).unwrap();
            let store = SledStore::open(directory).unwrap();
            set_key(&store, &format!("{key:>5}"), value.into()).await;
            store.close().await.unwrap();
        }
        let [path, other_path] = directories.each_ref().map(|directory| directory.path());
        std::fs::remove_dir_all(path.join("sled")).unwrap();
        copy_folder(&other_path.join("sled"), &path.join("sled"));

        let store = SledStore::open(path).unwrap();
        let live_damage = store.verify_files().await.unwrap().unwrap().damage;
        store.close().await.unwrap();
        for damage in [live_damage, SledStore::verify(path).unwrap().damage] {
            assert_eq!(Vec::from_iter(damage.iter().map(|damage| damage.rebuild_mends)), [is_rebuildable]);
        }
        match SledStore::rebuild(path) {
            Ok(store) if is_rebuildable => store.close().await.unwrap(),
            result => assert!(!is_rebuildable && result.is_err(), "{result:?}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn verifying_an_open_store_ignores_concurrent_writes() {
    let directory = tempfile::tempdir().unwrap();
    create_store(directory.path(), 2).await;
    let store = SledStore::open(&directory).unwrap();
    let write_keys = async {
        for count in 0..usize::MAX {
            set_key(&store, &format!("key/{}", count % 50), "x".repeat(count % 20 * 1000)).await;
        }
    };
    let verify = async {
        for _ in 0..10 {
            let verification = store.verify_files().await.unwrap().unwrap();
            assert_eq!((verification.tasks, verification.damage.len()), (8, 0), "{verification:?}");
        }
    };
    tokio::select! { () = write_keys => {}, () = verify => {} }
    store.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_through_a_running_host_exits_1_on_damage() {
    let scene = Scene::new(&[]).on_disk();
    create_store(&scene.path(".onceward"), 2).await;
    let runtime = onceward::Runtime::builder().control_socket().open(scene.path(".onceward")).await.unwrap();
    assert_eq!(scene.json("verify").exits(0).value()["tasks"], 8);
    std::fs::remove_file(&files(&scene.path(".onceward/commits"))[0]).unwrap();
    assert_has(&scene.text("verify").exits(1).out, &["is missing", "order-0", "onceward repair"]);
    runtime.shutdown().await.unwrap();
}
