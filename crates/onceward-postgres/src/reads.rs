//! Reading tasks, keys and the feed.

use std::sync::atomic::Ordering;
use std::time::Duration;

use onceward::store::{Cursor, Epoch, Feed, Query, Remainder, StoreError, unseal};
use onceward::{Record, Summary, TaskId, Timestamp};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::connection::column;
use crate::store::Inner;

/// About how many appends one page of the feed has.
const FEED_PAGE: i64 = 1000;
/// How often, 5 ms apart, the feed waits for transactions that began before this host's last.
const FEED_WAITS: usize = 200;

fn damaged(task: &TaskId, problem: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged { path: "PostgreSQL".into(), problem: format!("task {task}: {problem}") }
}

fn task(row: &Row) -> Result<TaskId, StoreError> {
    column::<&str>(Some(row), 0)?
        .parse()
        .map_err(|error| StoreError::Other(format!("a task's id is damaged: {error}")))
}

fn records(task: &TaskId, row: &Row) -> Result<Vec<Record>, StoreError> {
    unseal(column(Some(row), 1)?).map_err(|problem| damaged(task, problem))
}

fn text(row: &Row, at: usize) -> Result<String, StoreError> {
    String::from_utf8(column(Some(row), at)?)
        .map_err(|error| StoreError::Other(format!("a shared key is damaged: {error}")))
}

impl Inner {
    pub async fn load(&self, id: &TaskId) -> Result<Vec<Record>, StoreError> {
        let sql = "SELECT t.seq, r.records FROM @.tasks t LEFT JOIN @.runs r ON r.task = t.id WHERE t.id = $1 ORDER BY r.after";
        let rows = self.reads.query(sql, &[(&id.as_str(), Type::TEXT)]).await?;
        let last: i64 = if rows.is_empty() { 0 } else { column(rows.first(), 0)? };
        if last < 0 {
            return Err(StoreError::Removed(id.clone()));
        }
        let log: Vec<Record> = rows
            .iter()
            .map(|row| records(id, row))
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .flatten()
            .collect();
        match (1..=last as u64).find(|&seq| log.get(seq as usize - 1).is_none_or(|record| record.seq != seq))
        {
            Some(seq) => Err(damaged(id, format!("event {seq} is missing"))),
            None => Ok(log),
        }
    }

    pub async fn list(&self, query: &Query) -> Result<Vec<(TaskId, Summary)>, StoreError> {
        let sql = format!(
            "SELECT id, summary FROM @.tasks
            WHERE id > $1 AND seq >= 0 AND ($2 IS NULL OR state = $2) AND ($3 IS NULL OR flow = $3)
                AND ($4 IS NULL OR updated < $4) AND ($5 IS NULL OR strpos(cases, $5) > 0) {} ORDER BY id LIMIT $6",
            if query.is_for_unfinished() { "AND NOT ended" } else { "" }
        );
        let case = query.case.map(|kind| format!("{kind} ")).or(query.has_case.then(|| " ".into()));
        let rows = self
            .reads
            .query(
                &sql,
                &[
                    (&query.after.as_ref().map_or("", TaskId::as_str), Type::TEXT),
                    (&query.state.map(|state| state.as_str()), Type::TEXT),
                    // No flow has either of these in its name, and PostgreSQL's text cannot have the first.
                    (&query.flow.as_ref().map(|flow| flow.replace('\0', "#")), Type::TEXT),
                    (&query.updated_before.map(|before| before.as_ms() as i64), Type::INT8),
                    (&case, Type::TEXT),
                    (&i64::try_from(query.limit).ok(), Type::INT8),
                ],
            )
            .await?;
        let line = |row: &Row| {
            let (task, summary) = (task(row)?, column(Some(row), 1)?);
            unseal(summary).map_err(|problem| damaged(&task, problem)).map(|summary| (task, summary))
        };
        rows.iter().map(line).collect()
    }

    pub async fn wakes(&self) -> Result<Vec<(TaskId, Timestamp)>, StoreError> {
        let rows = self.reads.query("SELECT id, wake FROM @.tasks WHERE wake IS NOT NULL", &[]).await?;
        rows.iter()
            .map(|row| Ok((task(row)?, Timestamp::from_ms(column::<i64>(Some(row), 1)? as u64))))
            .collect()
    }

    pub async fn get(&self, key: &str) -> Result<Option<String>, StoreError> {
        let rows = self
            .reads
            .query("SELECT value FROM @.keys WHERE digest = sha256($1)", &[(&key.as_bytes(), Type::BYTEA)])
            .await?;
        rows.first().map(|row| text(row, 0)).transpose()
    }

    pub async fn remainder(&self) -> Result<Remainder, StoreError> {
        let keys = self.reads.query("SELECT key, value FROM @.keys ORDER BY key", &[]).await?;
        let removed = self.reads.query("SELECT id FROM @.tasks WHERE seq < 0 ORDER BY id", &[]).await?;
        Ok(Remainder {
            keys: keys
                .iter()
                .map(|row| Ok((text(row, 0)?, text(row, 1)?)))
                .collect::<Result<_, StoreError>>()?,
            removed: removed.iter().map(task).collect::<Result<_, _>>()?,
        })
    }

    /// Transactions do not commit in the order of their ids, so the feed goes only as far as the oldest that is open.
    async fn horizon(&self) -> Result<i64, StoreError> {
        let (written, mut waits) = (self.written.load(Ordering::Relaxed), 0..FEED_WAITS);
        loop {
            let sql = "SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint + shift FROM @.store";
            let horizon = column(self.reads.query(sql, &[]).await?.first(), 0)?;
            if horizon > written || waits.next().is_none() {
                return Ok(horizon);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub async fn feed(&self, from: Option<Cursor>) -> Result<Feed, StoreError> {
        let (horizon, cursor) = (self.horizon().await?, |place: i64| Cursor([place as u64, self.id, 0]));
        let Some(from) = from else { return Ok(Feed { events: Vec::new(), cursor: cursor(horizon) }) };
        if from != Cursor::default() && from.0[1] != self.id {
            return Err(StoreError::Unfit("the cursor is another store's".into()));
        }
        let sql = "SELECT task, records, place FROM @.runs WHERE place >= $1 AND place < $2
            AND place <= coalesce((SELECT place FROM @.runs WHERE place >= $1 ORDER BY place OFFSET $3 LIMIT 1), $2) ORDER BY place";
        let rows = self
            .reads
            .query(
                sql,
                &[(&(from.0[0] as i64), Type::INT8), (&horizon, Type::INT8), (&FEED_PAGE, Type::INT8)],
            )
            .await?;
        let mut feed = Feed { events: Vec::new(), cursor: from };
        for row in &rows {
            let task = task(row)?;
            feed.events.extend(records(&task, row)?.into_iter().map(|record| (task.clone(), record)));
            feed.cursor = cursor(column::<i64>(Some(row), 2)? + 1);
        }
        Ok(feed)
    }

    pub async fn owner(&self, task: &TaskId) -> Result<Option<Epoch>, StoreError> {
        let sql = "SELECT epoch FROM @.tasks JOIN @.hosts ON epoch = owner WHERE id = $1 AND epoch <> $2 AND expires > now()";
        let rows =
            self.reads.query(sql, &[(&task.as_str(), Type::TEXT), (&self.epoch(), Type::INT8)]).await?;
        rows.first().map(|row| column(Some(row), 0).map(|epoch: i64| epoch as Epoch)).transpose()
    }

    pub async fn other_hosts(&self) -> Result<usize, StoreError> {
        let rows = self
            .reads
            .query("SELECT count(*) FROM @.hosts WHERE epoch <> $1", &[(&self.epoch(), Type::INT8)])
            .await?;
        column(rows.first(), 0).map(|count: i64| count as usize)
    }
}
