//! The writes of many tasks as one statement.

use std::collections::HashSet;

use onceward::store::{Append, Removal, Repertoire, StoreError, Swap, seal};
use onceward::{Event, TaskId, Timestamp};
use tokio::sync::oneshot;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::connection::Connection;

/// A group takes no more once it has this many jobs, or bytes.
const MAX_JOBS: usize = 2048;
const MAX_BYTES: usize = 8 << 20;
const COMMIT: &str = "SELECT results, due, at_place, newest_epoch, admitted, witness
    FROM @.begin_group($1, $2, $29, $30, $31), @.apply_group(valid_epoch, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14,
    $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28)";

pub(crate) type Ack<T> = oneshot::Sender<Result<T, StoreError>>;

/// An append as its row has it. Its caller encodes it, so that the writer has little to do between commits.
pub(crate) struct Encoded {
    pub task: TaskId,
    pub ended: bool,
    after: i64,
    seq: i64,
    wake: Option<i64>,
    updated: i64,
    has_definition: bool,
    flow: String,
    state: &'static str,
    cases: String,
    summary: Vec<u8>,
    records: Vec<u8>,
    swaps: Vec<Swap>,
}

impl TryFrom<Append> for Encoded {
    type Error = StoreError;

    fn try_from(append: Append) -> Result<Self, StoreError> {
        let (after, Append { task, records, summary, swaps }) = (append.after()?, append);
        Ok(Self {
            task,
            ended: summary.ended,
            after: after as i64,
            seq: summary.seq as i64,
            wake: summary.wake.map(|wake| wake.as_ms() as i64),
            updated: summary.updated.as_ms() as i64,
            has_definition: records.first().is_some_and(
                |first| matches!(&first.event, Event::TaskStarted(start) if start.definition.is_some()),
            ),
            state: summary.state.as_str(),
            cases: summary.cases.iter().flat_map(|kind| [kind.as_str(), " "]).collect(),
            summary: seal(&summary),
            records: seal(&records),
            flow: summary.flow.into(),
            swaps,
        })
    }
}

/// Something that has a number for its result, of which 0 is success.
pub(crate) enum Job {
    Append(Box<Encoded>),
    Swap(Vec<Swap>),
    Remove(Removal),
    Claim(TaskId),
    Lock(u32),
    Unlock(u32),
}

impl Job {
    pub fn task(&self) -> Option<&TaskId> {
        match self {
            Self::Append(append) => Some(&append.task),
            Self::Remove(Removal { task, .. }) | Self::Claim(task) => Some(task),
            _ => None,
        }
    }

    fn swaps(&self) -> &[Swap] {
        match self {
            Self::Append(append) => &append.swaps,
            Self::Swap(swaps) | Self::Remove(Removal { swaps, .. }) => swaps,
            _ => &[],
        }
    }
}

pub(crate) struct Due {
    pub repertoire: Repertoire,
    pub now: Timestamp,
    pub limit: usize,
    pub ack: Ack<Vec<TaskId>>,
}

/// Identifies a group, and tells the database what it has acknowledged under the same lease.
#[derive(Default)]
pub(crate) struct GroupHeader {
    pub epoch: i64,
    pub number: i64,
    /// The number of the last acknowledged group, or 0.
    pub acknowledged_number: i64,
    /// The epoch of the newest host as of that group.
    pub acknowledged_epoch: i64,
}

/// No task is in a group twice.
#[derive(Default)]
pub(crate) struct Group {
    /// The appends that change no key, which are made all at once.
    pub plain: Vec<(Job, Ack<u64>)>,
    /// The jobs that are done in turn.
    pub others: Vec<(Job, Ack<u64>)>,
    pub released: Vec<TaskId>,
    pub due: Option<Due>,
    pub tasks: HashSet<TaskId>,
    bytes: usize,
}

impl Group {
    pub fn is_full(&self) -> bool {
        self.plain.len() + self.others.len() >= MAX_JOBS || self.bytes >= MAX_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.others.is_empty() && self.released.is_empty() && self.due.is_none()
    }

    pub fn add(&mut self, job: Job, ack: Ack<u64>) {
        if let Job::Append(append) = &job {
            self.bytes += append.records.len();
        }
        (if matches!(job, Job::Append(_)) && job.swaps().is_empty() {
            &mut self.plain
        } else {
            &mut self.others
        })
        .push((job, ack));
    }

    /// Sends it until it is answered. Its number lets the database tell a repeat, and read its results back.
    pub async fn commit(
        &self,
        connection: &Connection,
        header: &GroupHeader,
    ) -> Result<Vec<Row>, StoreError> {
        let all = self.plain.iter().chain(&self.others);
        let appends: Vec<&Encoded> = all
            .filter_map(|(job, _)| if let Job::Append(append) = job { Some(&**append) } else { None })
            .collect();
        fn each<'a, T>(appends: &[&'a Encoded], field: impl Fn(&'a Encoded) -> T) -> Vec<T> {
            appends.iter().map(|append| field(append)).collect()
        }
        let (mut kinds, mut numbers, mut place) = (Vec::new(), Vec::new(), self.plain.len() as i64);
        for (job, _) in &self.others {
            place += i64::from(matches!(job, Job::Append(_)));
            let (kind, number) = match job {
                Job::Append(_) => ("append", place),
                Job::Swap(_) => ("swap", 0),
                Job::Remove(removal) => {
                    (if removal.keep_id { "retire" } else { "remove" }, removal.seq as i64)
                }
                Job::Claim(_) => ("claim", 0),
                Job::Lock(number) => ("lock", i64::from(*number)),
                Job::Unlock(number) => ("unlock", i64::from(*number)),
            };
            kinds.push(kind);
            numbers.push(number);
        }
        let (jobs, due) = (|| self.others.iter().map(|(job, _)| job), self.due.as_ref());
        let of_swaps = |part: fn(&Swap) -> Option<&String>| -> Vec<Option<&[u8]>> {
            jobs().flat_map(Job::swaps).map(|swap| part(swap).map(String::as_bytes)).collect()
        };
        connection
            .query(
                COMMIT,
                &[
                    (&header.epoch, Type::INT8),
                    (&header.number, Type::INT8),
                    (&(connection.settings.lease.as_millis() as i64), Type::INT8),
                    (&(self.plain.len() as i32), Type::INT4),
                    (&each(&appends, |append| append.task.as_str()), Type::TEXT_ARRAY),
                    (&each(&appends, |append| append.after), Type::INT8_ARRAY),
                    (&each(&appends, |append| append.seq), Type::INT8_ARRAY),
                    (&each(&appends, |append| append.wake), Type::INT8_ARRAY),
                    (&each(&appends, |append| append.updated), Type::INT8_ARRAY),
                    (&each(&appends, |append| append.ended), Type::BOOL_ARRAY),
                    (&each(&appends, |append| append.has_definition), Type::BOOL_ARRAY),
                    (&each(&appends, |append| &append.flow), Type::TEXT_ARRAY),
                    (&each(&appends, |append| append.state), Type::TEXT_ARRAY),
                    (&each(&appends, |append| &append.cases), Type::TEXT_ARRAY),
                    (&each(&appends, |append| &append.summary), Type::BYTEA_ARRAY),
                    (&each(&appends, |append| &append.records), Type::BYTEA_ARRAY),
                    (&kinds, Type::TEXT_ARRAY),
                    (&jobs().map(|job| job.task().map(TaskId::as_str)).collect::<Vec<_>>(), Type::TEXT_ARRAY),
                    (&numbers, Type::INT8_ARRAY),
                    (&jobs().map(|job| job.swaps().len() as i32).collect::<Vec<_>>(), Type::INT4_ARRAY),
                    (&of_swaps(|swap| Some(&swap.key)), Type::BYTEA_ARRAY),
                    (&of_swaps(|swap| swap.old.as_ref()), Type::BYTEA_ARRAY),
                    (&of_swaps(|swap| swap.new.as_ref()), Type::BYTEA_ARRAY),
                    (&self.released.iter().map(TaskId::as_str).collect::<Vec<_>>(), Type::TEXT_ARRAY),
                    (&due.map(|due| &due.repertoire.flows), Type::TEXT_ARRAY),
                    (&due.map(|due| due.repertoire.definitions), Type::BOOL),
                    (&due.map(|due| due.now.as_ms() as i64), Type::INT8),
                    (&due.map_or(0, |due| due.limit as i64), Type::INT8),
                    (&header.acknowledged_number, Type::INT8),
                    (&header.acknowledged_epoch, Type::INT8),
                    (&connection.settings.is_failover_synchronous, Type::BOOL),
                ],
            )
            .await
    }
}
