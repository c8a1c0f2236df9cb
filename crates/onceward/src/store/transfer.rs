//! Moving all of a store into another, so that at no moment both can run its tasks.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use onceward_core::{Summary, TaskId};
use uuid::Uuid;

use super::{
    Append, CLOCK, Query, RESTORED, RESTORED_REASON, Removal, SALT, Store, StoreError, Swap, Verification,
};

/// The shared key that a store has once its tasks have begun to leave it. No runtime opens it any more.
pub const MOVED: &str = "moved";
/// The key that a store has while they arrive, and the one that it has afterwards. Each holds the move's id.
const ARRIVING: &str = "arriving";
const ARRIVED: &str = "arrived";
const PAGE: usize = 256;
const RECORDS_PER_APPEND: usize = 256;

fn unfit<T>(why: &str) -> Result<T, StoreError> {
    Err(StoreError::Unfit(why.into()))
}

fn set(key: &str, old: Option<&String>, new: Option<&String>) -> Swap {
    Swap { key: key.into(), old: old.cloned(), new: new.cloned() }
}

/// What a move that was cut short has written is there already.
fn unless_there(result: Result<(), StoreError>) -> Result<(), StoreError> {
    if matches!(result, Err(StoreError::Conflict)) { Ok(()) } else { result }
}

pub(crate) async fn refuse_if_moving(store: &dyn Store) -> Result<(), StoreError> {
    match (store.get(MOVED).await?, store.get(ARRIVING).await?) {
        (Some(_), _) => unfit(
            "this store's tasks were moved to another, so it runs nothing; if that was cut short, run the move again",
        ),
        (_, Some(_)) => unfit("a move into this store has not finished; run it again"),
        _ => Ok(()),
    }
}

/// Moves every task and shared key of `from` into the empty store `to`, and says how many tasks there were.
///
/// No runtime opens `from` afterwards, nor either store while the move is unfinished. If it is cut short, call this again.
///
/// # Errors
/// If either store fails or is in use, `from` is damaged, `to` is not empty, or `from` was moved elsewhere.
pub async fn transfer(from: &dyn Store, to: &dyn Store) -> Result<usize, StoreError> {
    // First of all, so that whoever overlooks a refusal does not go on with a store that remembers nothing.
    let is_vacant = is_empty(to).await? && !is_in_use(to).await?;
    if is_vacant {
        to.swap(vec![set(SALT, to.get(SALT).await?.as_ref(), None)]).await?;
        unless_there(to.swap(vec![set(ARRIVING, None, Some(&String::new()))]).await)?;
    }
    // Before `from` is marked as moved, so that a damaged store stays as usable as it was.
    Verification::verify_store(from).await?.reject_damage(|_| true)?;
    let id = match (from.get(MOVED).await?, to.get(ARRIVING).await?) {
        (None, _) if !is_vacant => {
            return unfit("the store to move into is not empty, or a host is using it");
        }
        (None, arriving) => begin(from, to, arriving).await?,
        (Some(id), Some(arriving)) if id == arriving => id,
        (Some(id), _) if to.get(ARRIVED).await? == Some(id.clone()) => {
            return unfit("this move has finished already");
        }
        (Some(_), _) => return unfit("the source was moved to another store than this one"),
    };
    // A host enters itself before it looks for the marks, so either it sees them or it is seen here.
    if is_in_use(from).await? || is_in_use(to).await? {
        return unfit("a host is using one of the stores; stop it, and run the move again");
    }
    let (mut query, mut count) = (Query { limit: PAGE, ..Query::default() }, 0);
    loop {
        let page = from.list(&query).await?;
        let Some((last, _)) = page.last() else { break };
        (query.after, count) = (Some(last.clone()), count + page.len());
        try_join_all(page.into_iter().map(|(task, summary)| copy(from, to, task, summary))).await?;
    }
    let rest = from.remainder().await?;
    for some in rest.removed.chunks(PAGE) {
        let keep = |task: &TaskId| {
            to.remove(Removal { task: task.clone(), seq: 0, keep_id: true, swaps: Vec::new() })
        };
        try_join_all(some.iter().map(async |task| unless_there(keep(task).await))).await?;
    }
    // An interrupted move has written some keys, and `from` may have been marked as restored since.
    let written_keys = BTreeMap::from_iter(to.remainder().await?.keys);
    let is_destination_restored = written_keys.get(RESTORED).is_some_and(String::is_empty);
    let is_copied = |key: &str| {
        ![MOVED, ARRIVED, CLOCK].contains(&key)
            && !(is_destination_restored && [RESTORED, RESTORED_REASON].contains(&key))
    };
    for keys in rest.keys.chunks(PAGE) {
        let copied_keys = keys.iter().filter(|(key, _)| is_copied(key));
        to.swap(copied_keys.map(|(key, value)| set(key, written_keys.get(key), Some(value))).collect())
            .await?;
    }
    to.swap(vec![set(ARRIVING, Some(&id), None), set(ARRIVED, None, Some(&id))]).await.map(|()| count)
}

async fn is_in_use(store: &dyn Store) -> Result<bool, StoreError> {
    Ok(match store.sharing() {
        Some(sharing) => sharing.other_hosts().await? > 0,
        None => false,
    })
}

async fn is_empty(store: &dyn Store) -> Result<bool, StoreError> {
    if !store.list(&Query::default()).await?.is_empty() {
        return Ok(false);
    }
    let rest = store.remainder().await?;
    Ok(rest.removed.is_empty()
        && rest.keys.iter().all(|(key, _)| [ARRIVING, SALT, CLOCK].contains(&key.as_str())))
}

async fn begin(from: &dyn Store, to: &dyn Store, arriving: Option<String>) -> Result<String, StoreError> {
    refuse_if_moving(from).await?;
    if is_in_use(from).await? {
        return unfit("a host is using the store; stop it first, or wait for the lease of one that has died");
    }
    let id = Uuid::new_v4().to_string();
    to.swap(vec![set(ARRIVING, arriving.as_ref(), Some(&id))]).await?;
    from.swap(vec![set(MOVED, None, Some(&id))]).await.map(|()| id)
}

async fn copy(from: &dyn Store, to: &dyn Store, task: TaskId, summary: Summary) -> Result<(), StoreError> {
    let log = from.load(&task).await?;
    for records in log.chunks(RECORDS_PER_APPEND) {
        let summary = Summary { seq: records.last().map_or(0, |last| last.seq), ..summary.clone() };
        match (
            to.append(Append { task: task.clone(), records: records.into(), summary, swaps: Vec::new() })
                .await,
            to.sharing(),
        ) {
            // The move that was cut short still owns it.
            (Err(StoreError::Conflict), Some(sharing)) => drop(sharing.claim(&task).await?),
            (result, _) => unless_there(result)?,
        }
    }
    if log.len() as u64 == summary.seq && to.load(&task).await? == log {
        Ok(())
    } else {
        unfit(&format!("task {task} does not read back as it was written"))
    }
}
