//! Stores to copy, damage and repair.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use onceward::store::{Query, RESTORED, RESTORED_REASON, Remainder, SledStore, Store, StoreError, Swap};
use onceward::{Action, Flow, Grant, Record, Runtime};

use crate::support::{copy_folder, files};

pub fn get_identity_file(store: &Path) -> PathBuf {
    let [path] = files(&store.join("file-identity")).try_into().unwrap();
    path
}

/// Renames the identity file of `store` to `INODE-BIRTH-GROUPS`, with its actual inode number, and its actual birth
/// time if `updates_birth_time`.
pub fn forge_identity(store: &Path, updates_birth_time: bool) {
    let path = get_identity_file(store);
    let (metadata, name) = (path.metadata().unwrap(), path.file_name().unwrap().to_str().unwrap());
    let [_, recorded_birth, group_count] = name.split('-').collect::<Vec<_>>().try_into().unwrap();
    let actual_birth =
        metadata.created().map_or(0, |birth| birth.duration_since(UNIX_EPOCH).unwrap().as_nanos());
    let birth = if updates_birth_time { actual_birth.to_string() } else { recorded_birth.into() };
    std::fs::rename(&path, path.with_file_name(format!("{}-{birth}-{group_count}", metadata.ino()))).unwrap();
}

/// Copies a store so that the copy passes for an original.
pub fn clone_store(source: &Path, destination: &Path) {
    copy_folder(source, destination);
    forge_identity(destination, true);
}

pub fn read_files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files(directory).into_iter().map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

pub fn flip_byte(path: &Path, offset: usize) {
    let mut bytes = std::fs::read(path).unwrap();
    bytes[offset] ^= 0x10;
    std::fs::write(path, bytes).unwrap();
}

pub async fn set_key(store: &SledStore, key: &str, value: String) {
    let old = store.get(key).await.unwrap();
    store.swap(vec![Swap { key: key.into(), old, new: Some(value) }]).await.unwrap();
}

/// All that a store holds, except the keys that mark it as restored.
#[derive(Debug, PartialEq)]
pub struct StoreContent {
    pub logs: BTreeMap<String, Vec<Record>>,
    pub remainder: Remainder,
}

pub async fn read_content(path: &Path) -> Result<StoreContent, StoreError> {
    let store = SledStore::open_existing(path)?;
    let read = async {
        let (mut logs, mut remainder) = (BTreeMap::new(), store.remainder().await?);
        for (task, _) in store.list(&Query::default()).await? {
            logs.insert(task.to_string(), store.load(&task).await?);
        }
        remainder.keys.retain(|(key, _)| key != RESTORED && key != RESTORED_REASON);
        Ok(StoreContent { logs, remainder })
    };
    let content = read.await;
    store.close().await.and(content)
}

/// A service that pays each order, and a flow that calls it under an identity and a shared grant.
pub struct Payments {
    flow: Flow<u32, ()>,
    ledger: Arc<Mutex<Vec<u32>>>,
}

impl Payments {
    pub fn new() -> Self {
        let ledger = Arc::new(Mutex::new(Vec::new()));
        let service_ledger = ledger.clone();
        let pay = Action::new("pay", async move |_, order: u32| {
            service_ledger.lock().unwrap().push(order);
            Ok(())
        });
        let flow = Flow::new("payment", pay.identity(|order| order), async |mut cx, pay, order: u32| {
            cx.call(&pay, order).await?;
            if order.is_multiple_of(2) { cx.pause("review").await } else { Ok(()) }
        });
        Self { flow, ledger }
    }

    /// Starts or continues the task `order-N` for each `N` of `orders`. Errors are ignored: the ledger is the result.
    pub async fn run_orders(&self, path: &Path, orders: std::ops::Range<u32>, releases_brake: bool) {
        let Ok(runtime) = Runtime::builder().flow(&self.flow).open(path).await else { return };
        if releases_brake {
            runtime.release(None).await.unwrap();
        }
        for order in orders {
            let grant = Grant::new("pay").uses(1000).shared("payments");
            if let Ok(task) = runtime.start(&self.flow, order).id(format!("order-{order}")).grant(grant).await
            {
                let _ = task.settled().await;
            }
        }
        let _ = runtime.shutdown().await;
    }

    /// The orders that were paid since the last call.
    pub fn take_ledger(&self) -> Vec<u32> {
        std::mem::take(&mut self.ledger.lock().unwrap())
    }
}

/// Creates a closed store with `segment_count` segments, all but the last compressed, and returns the number of
/// orders in it. Each segment has 4 tasks, of which 2 are unfinished.
pub async fn create_store(path: &Path, segment_count: u32) -> u32 {
    let payments = Payments::new();
    for index in 0..segment_count {
        payments.run_orders(path, 4 * index..4 * (index + 1), false).await;
        if index + 1 < segment_count {
            let store = SledStore::open(path).unwrap();
            // Compaction merges a segment of less than 8 MiB with the next.
            if index + 2 < segment_count {
                set_key(&store, &format!("padding/{index}"), "x".repeat(8 << 20)).await;
            }
            store.compact().await.unwrap();
            store.close().await.unwrap();
        }
    }
    assert_eq!(payments.take_ledger(), Vec::from_iter(0..4 * segment_count));
    assert_eq!(files(&path.join("commits")).len(), segment_count as usize);
    4 * segment_count
}
