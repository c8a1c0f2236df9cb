//! The store when the process runs out of file descriptors, and when a write fails.

use std::fs::File;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use onceward::store::{Cursor, SledStore, Store, StoreError, Swap};
use tokio::signal::unix::{SignalKind, signal};

use super::fixtures::{create_store, read_content, set_key};
use crate::support::scene::{Ran, Scene};
use crate::support::{assert_has, files};

const SUBPROCESS_VARIABLE: &str = "ONCEWARD_TEST_SUBPROCESS";

/// Resource limits apply to a whole process. In the test process, this runs the current test in a subprocess and
/// returns `true`; in that subprocess it returns `false`.
fn run_in_subprocess() -> bool {
    if std::env::var_os(SUBPROCESS_VARIABLE).is_some() {
        return false;
    }
    let (scene, thread) = (Scene::new(&[(SUBPROCESS_VARIABLE, "1")]), std::thread::current());
    let mut command = scene.command(std::env::current_exe().unwrap());
    let ran = Ran::from(command.args(["--exact", thread.name().unwrap()]).spawn().unwrap());
    assert_has(&ran.exits(0).out, &["1 passed"]);
    true
}

/// Returns the previous limit.
fn set_soft_limit(resource: Resource, limit: u64) -> u64 {
    let (soft_limit, hard_limit) = getrlimit(resource).unwrap();
    setrlimit(resource, limit, hard_limit).unwrap();
    soft_limit
}

/// Text that does not compress.
fn generate_text(length: usize, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

#[tokio::test]
async fn descriptor_exhaustion_fails_no_append_or_read_and_loses_nothing() {
    if run_in_subprocess() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    create_store(directory.path(), 1).await;
    let mut expected = read_content(directory.path()).await.unwrap();
    let store = SledStore::open(&directory).unwrap();

    // With a limit of 0, no descriptor that the store closes becomes available either.
    let descriptor_limit = set_soft_limit(Resource::RLIMIT_NOFILE, 0);
    assert!(File::open(&directory).is_err());
    // More than a segment, and more than the writer buffers before it waits for sled.
    let value = generate_text(1 << 20, 0);
    let large_keys = Vec::from_iter((10..28).map(|index| (format!("zz/{index}"), value.clone())));
    for (key, value) in &large_keys {
        set_key(&store, key, value.clone()).await;
    }
    let (mut feed, mut compaction) = (store.feed(Some(Cursor::default())), store.compact());
    let either_result = async {
        tokio::select! { feed = &mut feed => feed.map(drop), result = &mut compaction => result }
    };
    let early_result = tokio::time::timeout(Duration::from_secs(1), either_result).await;
    assert!(early_result.is_err(), "reading the log should wait for a descriptor: {early_result:?}");
    assert!(store.get("zz/10").await.unwrap() == Some(value));
    store.swap(Vec::new()).await.unwrap();

    set_soft_limit(Resource::RLIMIT_NOFILE, descriptor_limit);
    assert!(!feed.await.unwrap().events.is_empty());
    compaction.await.unwrap();
    assert_eq!(files(&directory.path().join("sled/blobs")).len(), 0);
    set_soft_limit(Resource::RLIMIT_NOFILE, 0);
    store.close().await.unwrap();
    set_soft_limit(Resource::RLIMIT_NOFILE, descriptor_limit);

    expected.remainder.keys.extend(large_keys);
    assert!(read_content(directory.path()).await.unwrap() == expected);
    assert!(SledStore::verify(&directory).unwrap().damage.is_empty());
}

#[tokio::test]
async fn empty_swap_fails_after_a_failed_write() {
    if run_in_subprocess() {
        return;
    }
    // With a handler, a write past the file size limit fails instead of killing the process.
    let _handler = signal(SignalKind::from_raw(nix::sys::signal::SIGXFSZ as i32)).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let store = SledStore::open(&directory).unwrap();
    store.swap(Vec::new()).await.unwrap();

    let file_size_limit = set_soft_limit(Resource::RLIMIT_FSIZE, 2 << 20);
    let swap = Swap { key: "key".into(), old: None, new: Some("x".repeat(3 << 20)) };
    assert!(matches!(store.swap(vec![swap]).await, Err(StoreError::Full(_))));
    set_soft_limit(Resource::RLIMIT_FSIZE, file_size_limit);
    assert!(matches!(store.swap(Vec::new()).await, Err(StoreError::Full(_))));
}
