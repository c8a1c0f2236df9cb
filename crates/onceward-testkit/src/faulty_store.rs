//! A store in memory whose appends can fail, lie, or be the host's last act.

use std::sync::Arc;
use std::time::Duration;

use onceward::store::{
    Append, Cursor, Feed, MemoryStore, Query, Remainder, Removal, Store, StoreError, Stored, Swap,
};
use onceward::{Clock, Event, Record, Summary, TaskId, Timestamp};

use crate::stage::{Log, RESTART, Stage, Told};
use crate::{At, Fault, lock};

/// A run that stores more than this is taken never to end.
const MAX_EVENTS: usize = 200_000;

/// The store as one life of the host sees it.
pub(crate) struct FaultyStore {
    pub inner: MemoryStore,
    pub stage: Arc<Stage>,
    pub life: u32,
}

impl Store for FaultyStore {
    fn append(&self, append: Append) -> Stored<()> {
        let (inner, stage, life) = (self.inner.clone(), self.stage.clone(), self.life);
        Box::pin(async move {
            stage.if_alive(life).await;
            if append.records.is_empty() {
                return inner.append(append).await;
            }
            let failure = Err(StoreError::Other("an injected failure".into()));
            let fault = stage.pass_next(At::Append, Fault::OF_APPENDS.to_vec());
            match fault {
                Some(Fault::CrashBefore) => stage.crash(RESTART).await,
                Some(Fault::WriteFails) => return failure,
                _ if lock(&stage.scene).events() > MAX_EVENTS => std::future::pending().await,
                _ => {}
            }
            let (task, records) = (append.task.clone(), append.records.clone());
            inner.append(append).await?;
            let outage = stage.stored(task, records);
            match fault {
                Some(Fault::CrashAfter) => stage.crash(RESTART).await,
                Some(Fault::Outage) => stage.crash(outage).await,
                Some(Fault::WriteFailsButIsStored) => failure,
                _ => Ok(()),
            }
        })
    }

    fn load(&self, task: &TaskId) -> Stored<Vec<Record>> {
        self.inner.load(task)
    }

    fn swap(&self, swaps: Vec<Swap>) -> Stored<()> {
        self.inner.swap(swaps)
    }

    fn remove(&self, removal: Removal) -> Stored<()> {
        self.inner.remove(removal)
    }

    fn list(&self, query: &Query) -> Stored<Vec<(TaskId, Summary)>> {
        self.inner.list(query)
    }

    fn wakes(&self) -> Stored<Vec<(TaskId, Timestamp)>> {
        self.inner.wakes()
    }

    fn remainder(&self) -> Stored<Remainder> {
        self.inner.remainder()
    }

    fn feed(&self, from: Option<Cursor>) -> Stored<Feed> {
        self.inner.feed(from)
    }

    fn get(&self, key: &str) -> Stored<Option<String>> {
        self.inner.get(key)
    }

    fn close(&self) -> Stored<()> {
        self.inner.close()
    }
}

impl Stage {
    /// Notes what was stored, and gives a time that is too long for the task to lie idle.
    fn stored(&self, task: TaskId, records: Vec<Record>) -> Duration {
        let mut scene = lock(&self.scene);
        let new_log = |task, prefix| Log { task, prefix, records: Vec::new(), unpacker: Default::default() };
        let number = scene.logs.iter().position(|log| log.task == task).unwrap_or_else(|| {
            scene.logs.push(new_log(task.clone(), String::new()));
            scene.logs.len() - 1
        });
        let before = scene.logs[number].records.len();
        for mut record in records {
            if let (Event::ChildStarted { child, .. }, Some(path)) = (&record.event, &record.step) {
                let prefix = scene.path(&task, &format!("{path}/"));
                let earlier = scene.logs.iter().filter(|log| log.prefix.starts_with(&prefix)).count();
                scene.logs.push(new_log(child.clone(), prefix + &"again/".repeat(earlier)));
            }
            let unpacked = scene.logs[number].unpacker.unpack(&mut record);
            scene.broken.extend(unpacked.err().map(|error| error.to_string()));
            scene.logs[number].records.push(record);
        }
        let stored = Told::Stored(number, before..scene.logs[number].records.len());
        scene.story.push((self.clock.now(), stored));
        match scene.first().map(|record| &record.event) {
            Some(Event::TaskStarted(start)) => {
                Duration::from_millis(start.resume_within_ms.saturating_mul(2))
            }
            _ => RESTART,
        }
    }
}
