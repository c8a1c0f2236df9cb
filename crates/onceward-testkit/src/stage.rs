//! What the parts of one run share: the script, the clock, the ledger and the story so far.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use onceward::testing::Unpacker;
use onceward::{Clock, Record, TaskId, Timestamp};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::fault::Schedule;
use crate::{At, Fault, Ledger, lock};

/// 2030-01-01, at midnight.
const EPOCH_MS: u64 = 1_893_456_000_000;
/// tokio's timers reach about two years ahead.
const LONGEST_SLEEP_MS: u64 = 365 * 86_400_000;

/// tokio's paused time, which jumps ahead whenever nothing else can happen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VirtualClock(pub Instant);

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_ms(EPOCH_MS + u64::try_from(self.0.elapsed().as_millis()).unwrap_or_default())
    }

    fn sleep_until(&self, at: Timestamp) -> BoxFuture<'static, ()> {
        let clock = *self;
        Box::pin(async move {
            while let left @ 1.. = at.ms_since(clock.now()) {
                tokio::time::sleep(Duration::from_millis(left.min(LONGEST_SLEEP_MS))).await;
            }
        })
    }
}

/// One line of a run's story.
#[derive(Debug)]
pub(crate) enum Told {
    /// These records of the log with this number were stored.
    Stored(usize, std::ops::Range<usize>),
    Effect(usize),
    Fault(At, Fault),
    Note(String),
}

#[derive(Debug)]
pub(crate) struct Log {
    pub task: TaskId,
    /// For a child, the path of its step in its parent, and a `/`.
    pub prefix: String,
    pub records: Vec<Record>,
    pub unpacker: Unpacker,
}

impl Scene {
    pub fn log_of(&self, task: &TaskId) -> Option<&Log> {
        self.logs.iter().find(|log| log.task == *task)
    }

    /// A step's path as the test knows it.
    pub fn path(&self, task: &TaskId, path: &str) -> String {
        format!("{}{path}", self.log_of(task).map_or("", |log| &log.prefix))
    }

    pub fn first(&self) -> Option<&Record> {
        self.logs.first()?.records.first()
    }

    pub fn events(&self) -> usize {
        self.logs.iter().map(|log| log.records.len()).sum()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Scene {
    /// The faults that have yet to strike.
    pub script: Schedule,
    /// The points passed since the last fault struck, with what could have happened at each.
    pub points: Vec<(At, Vec<Fault>)>,
    counts: HashMap<At, u32>,
    pub ledger: Ledger,
    /// What the store has kept: the task's log, and then those of its children.
    pub logs: Vec<Log>,
    pub story: Vec<(Timestamp, Told)>,
    /// Rules that were seen to break as it happened.
    pub broken: Vec<String>,
    /// The number of the host's present life. Anything of an earlier one never returns.
    pub life: u32,
    /// For how long the host is down, once it has died.
    pub down_for: Option<Duration>,
    /// When the last write that is still on its way lands.
    pub lands_by: Timestamp,
    /// The steps whose facts have drifted, and whether a person has approved them since.
    pub drifted: HashMap<String, (u32, bool)>,
}

#[derive(Debug)]
pub(crate) struct Stage {
    pub clock: VirtualClock,
    pub scene: Mutex<Scene>,
    pub died: Notify,
}

impl Stage {
    pub fn new(script: Schedule) -> Arc<Self> {
        Arc::new(Self {
            clock: VirtualClock(Instant::now()),
            scene: Mutex::new(Scene { script, ..Scene::default() }),
            died: Notify::new(),
        })
    }

    /// Passes the next of the points that `at` numbers, and gives the fault that is scripted there.
    pub fn pass_next(&self, at: impl Fn(u32) -> At, options: Vec<Fault>) -> Option<Fault> {
        let number = *lock(&self.scene).counts.entry(at(0)).and_modify(|count| *count += 1).or_insert(1);
        self.pass(at(number), options)
    }

    pub fn pass(&self, at: At, options: Vec<Fault>) -> Option<Fault> {
        let mut scene = lock(&self.scene);
        let Some(place) = scene.script.iter().position(|(scripted, _)| *scripted == at) else {
            scene.points.push((at, options));
            return None;
        };
        let (_, fault) = scene.script.remove(place);
        scene.points.clear();
        scene.story.push((self.clock.now(), Told::Fault(at, fault)));
        Some(fault)
    }

    pub fn tell(&self, note: impl Into<String>) {
        lock(&self.scene).story.push((self.clock.now(), Told::Note(note.into())));
    }

    /// Never returns to a host that has died.
    pub async fn if_alive(&self, life: u32) {
        if lock(&self.scene).life != life {
            std::future::pending::<()>().await;
        }
    }

    pub fn kill(&self, down_for: Duration) {
        let mut scene = lock(&self.scene);
        (scene.life, scene.down_for) = (scene.life + 1, Some(down_for));
        self.died.notify_waiters();
    }

    pub async fn crash<T>(&self, down_for: Duration) -> T {
        self.kill(down_for);
        std::future::pending().await
    }

    /// All that happened, in order: the log's events, and beside them what the world saw.
    pub fn timeline(&self) -> String {
        let (scene, mut lines) = (lock(&self.scene), Vec::new());
        for (at, told) in &scene.story {
            let ms = at.ms_since(Timestamp::from_ms(EPOCH_MS));
            let mut line = |source: &str, text: String| {
                lines.push(format!("{:>7}.{:03}s {source:<8} {text}", ms / 1000, ms % 1000))
            };
            match told {
                Told::Stored(log, range) => {
                    let Log { prefix, records, .. } = &scene.logs[*log];
                    records[range.clone()]
                        .iter()
                        .for_each(|record| line(&format!("log {}", record.seq), format!("{prefix}{record}")));
                }
                Told::Effect(at) => line("WORLD", format!("{} takes effect", scene.ledger.effects[*at].path)),
                Told::Fault(at, fault) => line("FAULT", format!("{at}: {fault}")),
                Told::Note(note) => line("", note.clone()),
            }
        }
        lines.join("\n")
    }
}

/// How long a host is down after an ordinary crash.
pub(crate) const RESTART: Duration = Duration::from_secs(1);
