//! Telling whether the process that carries a call out has died, so that nobody waits for its deadline.

use std::{fs, io};

use onceward_core::Json;
use serde::{Deserialize, Serialize};

/// A process. Its id alone could be another machine's, another container's or a later process's.
#[derive(PartialEq, Serialize, Deserialize)]
struct Carrier {
    system: String,
    pid: u32,
    started: u64,
}

/// What identifies this boot of this machine, where the system can tell.
pub(crate) fn read_boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into())
}

fn system() -> Option<String> {
    Some(format!("{} {}", read_boot_id()?, fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

/// When a process started, in clock ticks since the boot; `None` if it is not alive.
fn read_start_ticks(pid: u32) -> io::Result<Option<u64>> {
    let stat = match fs::read_to_string(format!("/proc/{pid}/stat")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        stat => stat?,
    };
    let fields: Vec<&str> = stat.rsplit_once(") ").unwrap_or_default().1.split(' ').collect();
    match (fields.first(), fields.get(19)) {
        (Some(&("Z" | "X")), _) => Ok(None),
        (_, ticks) => ticks.unwrap_or(&"").parse().map(Some).map_err(io::Error::other),
    }
}

/// A note that names this process, where the system can tell.
pub(crate) fn this_process() -> Option<Json> {
    let pid = std::process::id();
    Json::encode(&Carrier { system: system()?, pid, started: read_start_ticks(pid).ok()?? }).ok()
}

/// Whether the process that a note names is certain to have ended.
pub(crate) fn is_gone(note: &Json) -> bool {
    note.decode().is_ok_and(|carrier: Carrier| {
        read_start_ticks(carrier.pid).is_ok_and(|ticks| ticks != Some(carrier.started))
            && system() == Some(carrier.system)
    })
}
