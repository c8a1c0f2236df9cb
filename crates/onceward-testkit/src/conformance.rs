//! What any [`Store`] has to do, as tests that any implementation can run.

use futures_util::future::join_all;
use onceward::store::{Append, Cursor, Query, Removal, Store, StoreError, Swap};
use onceward::{CaseKind, Event, Record, Seq, State, Summary, TaskId, Timestamp};
use serde_json::json;

/// A part of the contract that a store does not keep.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Nonconformity {
    /// It did something else than this.
    #[error("the store does not keep to this: {0}")]
    Breaks(&'static str),
    /// It failed where it should not have.
    #[error(transparent)]
    Fails(#[from] StoreError),
}

type Checked = Result<(), Nonconformity>;

fn ensure(holds: bool, contract: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(Nonconformity::Breaks(contract)) }
}

fn id(name: &str) -> TaskId {
    name.parse().unwrap_or_else(|error| panic!("{error}"))
}

fn records(seqs: impl IntoIterator<Item = Seq>, text: &str) -> Vec<Record> {
    let event =
        |seq| Event::SignalReceived { name: "test".into(), data: json!({ "seq": seq, "text": text }).into() };
    seqs.into_iter()
        .map(|seq| Record { seq, at: Timestamp::from_ms(seq), step: None, event: event(seq) })
        .collect()
}

fn append(task: &str, seqs: impl IntoIterator<Item = Seq>) -> Append {
    let (records, at) = (records(seqs, task), Timestamp::default());
    let (flow, state, seq, cases) =
        ("test".into(), State::InProgress, records.last().map_or(0, |last| last.seq), Vec::new());
    let summary = Summary {
        flow,
        state,
        ended: false,
        seq,
        cases,
        started: at,
        updated: at,
        wake: None,
        removable: false,
        named: false,
        linked: false,
    };
    Append { task: id(task), records, summary, swaps: Vec::new() }
}

fn summarised(mut append: Append, change: impl FnOnce(&mut Summary)) -> Append {
    change(&mut append.summary);
    append
}

async fn listed(store: &impl Store, query: Query) -> Result<Vec<String>, StoreError> {
    Ok(store.list(&query).await?.into_iter().map(|(task, _)| task.to_string()).collect())
}

async fn feed_from(store: &impl Store, mut cursor: Cursor) -> Result<Vec<(TaskId, Record)>, StoreError> {
    let mut events = Vec::new();
    loop {
        let feed = store.feed(Some(cursor)).await?;
        events.extend(feed.events);
        if std::mem::replace(&mut cursor, feed.cursor) == feed.cursor {
            return Ok(events);
        }
    }
}

fn swapping(task: &str, seq: Seq, old: Option<&str>, new: Option<&str>) -> Append {
    let swap = Swap { key: "shared".into(), old: old.map(str::to_owned), new: new.map(str::to_owned) };
    Append { swaps: vec![swap], ..append(task, [seq]) }
}

fn is_conflict(result: &Result<(), StoreError>) -> bool {
    matches!(result, Err(StoreError::Conflict))
}

/// Tests a store. `open` is called twice, and opens the same storage each time, which is empty at first.
///
/// That an append is really on stable storage is more than this can see.
///
/// # Errors
/// With the first part of the contract that the store does not keep.
pub async fn check<S: Store>(open: impl AsyncFn() -> Result<S, StoreError>) -> Checked {
    let mut store = open().await?;
    ensure(
        store.list(&Query::default()).await?.is_empty() && store.load(&id("a")).await?.is_empty(),
        "a new store is empty",
    )?;
    appends_are_in_sequence(&store).await?;
    swaps_are_atomic(&store).await?;
    races_have_one_winner(&store).await?;
    let cursor = store.feed(None).await?.cursor;
    let large = Append { records: records([1], &"é\0\n\"".repeat(1 << 18)), ..append("large", [1]) };
    store.append(large.clone()).await?;
    store.append(summarised(append("ab", [2]), |summary| summary.ended = true)).await?;
    store
        .append(summarised(append("台北 / b", [2]), |summary| {
            (summary.ended, summary.wake) = (true, Some(Timestamp::from_ms(1)))
        }))
        .await?;
    store
        .append(summarised(append("台北 / b", [3]), |summary| summary.cases = vec![CaseKind::Pause]))
        .await?;
    store
        .append(summarised(append("a", []), |summary| {
            (summary.seq, summary.wake) = (300, Some(Timestamp::from_ms(7)))
        }))
        .await?;
    for (task, keep_id) in [("gone", false), ("gone for good", true)] {
        store.append(append(task, 1..=2)).await?;
        let removal = |seq| Removal { task: id(task), seq, keep_id, swaps: Vec::new() };
        ensure(is_conflict(&store.remove(removal(1)).await), "a log that has grown is not removed")?;
        store.remove(removal(2)).await?;
    }

    for round in 0..3 {
        match round {
            1 => store.compact().await?,
            2 => store = store.close().await.map(|()| open())?.await?,
            _ => {}
        }
        lists_are_true(&store).await?;
        ensure(store.load(&id("a")).await? == records(1..=300, "a"), "a log reads back whole and in order")?;
        ensure(store.load(&id("large")).await? == large.records, "a large value reads back as it was")?;
        ensure(store.get("shared").await?.as_deref() == Some("won"), "a shared key keeps its value")?;
        ensure(is_conflict(&store.append(append("a", [300])).await), "a sequence number is taken for good")?;
        ensure(store.load(&id("gone")).await?.is_empty(), "a removed log is gone")?;
        let is_taken = matches!(store.load(&id("gone for good")).await, Err(StoreError::Removed(_)));
        ensure(
            is_taken && is_conflict(&store.append(append("gone for good", [1])).await),
            "an id that is kept stays taken",
        )?;
        let rest = store.remainder().await?;
        ensure(
            rest.keys == [("shared".into(), "won".into())] && rest.removed == [id("gone for good")],
            "its keys and its taken ids can be listed",
        )?;
        let fed: Vec<_> = feed_from(&store, cursor)
            .await?
            .into_iter()
            .take(4)
            .map(|(task, record)| format!("{task} {}", record.seq))
            .collect();
        ensure(
            fed == ["large 1", "ab 2", "台北 / b 2", "台北 / b 3"],
            "the feed goes on from a cursor, in order",
        )?;
    }
    Ok(store.close().await?)
}

async fn lists_are_true(store: &impl Store) -> Checked {
    let (all, unfinished) = (
        listed(store, Query::default()).await?,
        listed(store, Query { unfinished: true, ..Query::default() }).await?,
    );
    ensure(
        all.is_sorted() && all.len() == 7 && all[..2] == ["a", "ab"],
        "all tasks are listed once, in order",
    )?;
    ensure(unfinished.len() == 6 && !unfinished.contains(&all[1]), "a task is as its last summary says")?;
    ensure(
        listed(store, Query { after: Some(id("a")), limit: 2, ..Query::default() }).await? == all[1..3],
        "a page follows the one before",
    )?;
    ensure(
        listed(store, Query { case: Some(CaseKind::Pause), limit: 1, ..Query::default() }).await?
            == ["台北 / b"],
        "a page is filled with what matches",
    )?;
    ensure(
        store.wakes().await? == [(id("a"), Timestamp::from_ms(7))],
        "the wakes are those of the last summaries",
    )
}

async fn appends_are_in_sequence(store: &impl Store) -> Checked {
    ensure(is_conflict(&store.append(append("a", [2])).await), "a log starts at 1")?;
    for task in ["a", "ab", "台北 / b"] {
        store.append(append(task, [1])).await?;
    }
    for first in 2..=150 {
        store.append(append("a", [first])).await?;
    }
    store.append(append("a", 151..=300)).await?;
    ensure(
        is_conflict(&store.append(append("a", 300..=301)).await),
        "an append that overlaps the log is a conflict",
    )?;
    ensure(
        is_conflict(&store.append(append("a", [302])).await),
        "an append that leaves a gap is a conflict",
    )?;
    ensure(
        store.append(append("a", [301, 303, 303])).await.is_err()
            && store.append(append("a", [])).await.is_err(),
        "a malformed append is refused",
    )?;
    ensure(store.load(&id("ab")).await? == records([1], "ab"), "tasks whose ids start alike are kept apart")
}

async fn swaps_are_atomic(store: &impl Store) -> Checked {
    store.append(swapping("swap", 1, None, Some("one"))).await?;
    ensure(
        is_conflict(&store.append(swapping("swap", 2, None, Some("two"))).await),
        "a swap from another value is a conflict",
    )?;
    ensure(
        is_conflict(&store.append(swapping("swap", 3, Some("one"), Some("two"))).await),
        "a swap does not excuse a gap",
    )?;
    let is_unchanged =
        store.load(&id("swap")).await?.len() == 1 && store.get("shared").await?.as_deref() == Some("one");
    ensure(is_unchanged, "a conflict writes neither records nor keys")?;
    store.swap(swapping("none", 1, Some("one"), Some("two")).swaps).await?;
    store.append(swapping("swap", 2, Some("two"), None)).await?;
    ensure(store.get("shared").await?.is_none(), "a swap can remove a key")
}

async fn races_have_one_winner(store: &impl Store) -> Checked {
    let one_wins = |results: Vec<Result<(), StoreError>>| {
        results.iter().filter(|result| result.is_ok()).count() == 1
            && results.iter().filter(|result| is_conflict(result)).count() == 15
    };
    ensure(
        one_wins(join_all((0..16).map(|_| store.append(append("race", [1])))).await),
        "of appends that race for one place, one wins",
    )?;
    let for_key = (0..16).map(|n| store.append(swapping(&format!("race {n}"), 1, None, Some("won"))));
    ensure(one_wins(join_all(for_key).await), "of swaps that race for one key, one wins")
}
