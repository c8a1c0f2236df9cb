//! Ending the processes of an attempt, also those that outlived a crash of the host.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};
use onceward::{FaultKind, Json};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};
use tokio::time::{Instant, sleep};

pub(super) const KEY_VARIABLE: &str = "ONCEWARD_KEY";
/// How long the system gets to carry out a SIGKILL.
pub(super) const KILL_TIME: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Whether `error` is a lack of descriptors, memory or processes, which passes by itself.
pub(crate) fn is_exhaustion(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::EAGAIN))
}

/// The outcome of a program that could not be started.
pub fn classify_spawn_error(error: &io::Error) -> FaultKind {
    let is_transient = is_exhaustion(error) || error.kind() == io::ErrorKind::ExecutableFileBusy;
    if is_transient { FaultKind::Transient } else { FaultKind::Rejected }
}

fn processes(which: ProcessesToUpdate<'_>, kind: ProcessRefreshKind) -> Option<System> {
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(which, true, kind.without_tasks());
    // With no free descriptor the list is silently empty, which would read as "all have ended".
    let is_complete = which != ProcessesToUpdate::All
        || system.process(sysinfo::Pid::from_u32(std::process::id())).is_some();
    is_complete.then_some(system)
}

fn pid(number: u32) -> Option<Pid> {
    number.try_into().ok().map(Pid::from_raw)
}

/// A process group, known by its leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Group(Pid);

impl Group {
    pub fn led_by(leader: u32) -> Option<Self> {
        pid(leader).map(Self)
    }

    /// A note from which [`left_running`] finds the group. The start time tells it from a later process with the same id.
    pub fn note(leader: u32) -> Option<serde_json::Value> {
        let id = sysinfo::Pid::from_u32(leader);
        let started = processes(ProcessesToUpdate::Some(&[id]), ProcessRefreshKind::nothing())?
            .process(id)?
            .start_time();
        Some(serde_json::json!({ "pid": leader, "started": started }))
    }

    pub fn signal(self, signal: Signal) {
        // It fails if the group is gone, which is what is wanted.
        let _ = killpg(self.0, signal);
    }

    /// A dead process that nobody has waited for still takes signals, and does not count.
    pub fn is_alive(self) -> bool {
        let is_member = |process: &sysinfo::Process| {
            !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead)
                && group_of(process) == Some(self)
        };
        killpg(self.0, None) != Err(Errno::ESRCH)
            && processes(ProcessesToUpdate::All, ProcessRefreshKind::nothing())
                .is_none_or(|all| all.processes().values().any(is_member))
    }
}

fn group_of(process: &sysinfo::Process) -> Option<Group> {
    getpgid(Some(pid(process.pid().as_u32())?)).ok().map(Group)
}

/// SIGTERM, and SIGKILL after `grace`. Says whether all are gone.
pub(super) async fn end(groups: &[Group], grace: Duration) -> bool {
    for (signal, patience) in [(Signal::SIGTERM, grace), (Signal::SIGKILL, KILL_TIME)] {
        groups.iter().for_each(|group| group.signal(signal));
        let began = Instant::now();
        while groups.iter().any(|group| group.is_alive()) && began.elapsed() < patience {
            sleep(LOOK_EVERY).await;
        }
        if !groups.iter().any(|group| group.is_alive()) {
            return true;
        }
    }
    false
}

/// The groups of the processes that have an attempt's key in their environment, or that its note names.
/// The key finds one that started just before the crash, and the note one that has cleared its environment.
/// Returns `None` if processes cannot be listed, or `note` cannot be decoded.
pub(super) fn left_running(key: &str, note: Option<&Json>) -> Option<Vec<Group>> {
    let marker = OsString::from(format!("{KEY_VARIABLE}={key}"));
    let note: serde_json::Value = note.map(Json::decode).transpose().ok()?.unwrap_or_default();
    let is_left = |process: &&sysinfo::Process| {
        let is_noted = note["pid"] == process.pid().as_u32()
            && note["started"].as_u64().is_some_and(|at| at.abs_diff(process.start_time()) <= 1);
        is_noted || process.environ().contains(&marker)
    };
    let all =
        processes(ProcessesToUpdate::All, ProcessRefreshKind::nothing().with_environ(UpdateKind::Always))?;
    let groups = all.processes().values().filter(is_left).filter_map(group_of);
    let leaders: BTreeSet<i32> =
        groups.filter(|group| group.0 != getpgrp()).map(|group| group.0.as_raw()).collect();
    Some(leaders.into_iter().filter(|&leader| leader > 1).map(Pid::from_raw).map(Group).collect())
}
