//! The commands that work on logs, from a store or from exports.

use std::path::Path;

use onceward::store::StoreError;
use onceward::{Plain, Record, Replayed, debug, export};
use onceward_flow::{FileError, FlowFiles, read_text};
use serde_json::json;

use crate::args::{Global, Replay};
use crate::exit::{Ended, Exit, Failure};
use crate::look::look;
use crate::print;
use crate::session::IfMissing;

const MAX_EXPORT_BYTES: usize = 4 << 30;

/// The export in the file of this name, or else the log of the task with this id.
async fn read_log(global: &Global, source: &str) -> Result<Vec<Record>, Failure> {
    let path = Path::new(source);
    if path.exists() && !path.is_dir() {
        let log = export::read(&read_text(path, MAX_EXPORT_BYTES)?);
        return Ok(log.map_err(|error| FileError::new(source, error.line as u64, error.problem))?);
    }
    let mut log = Vec::new();
    let read = async |runtime: onceward::Runtime| {
        log = runtime.task(source)?.log().await?;
        Ok(())
    };
    match look(global, IfMissing::Refuse, read).await {
        Err(
            missing @ (Failure::Runtime(onceward::Error::NoSuchTask(_))
            | Failure::Store(StoreError::Missing(_))),
        ) => Err(Failure::Other(format!("{missing}, and no file {source}"))),
        result => result.map(|_| log),
    }
}

pub async fn log(global: &Global, source: &str, redact: bool) -> Ended {
    let mut log = read_log(global, source).await?;
    if redact {
        debug::redact(&mut log);
    }
    if global.json { print::out(|out| export::write(&log, out)) } else { print::timeline(&log) }?;
    Ok(Exit::Done)
}

pub async fn replay(global: &Global, replay: &Replay) -> Ended {
    let log = match &replay.log {
        Some(source) => Some(read_log(global, source).await?),
        None => None,
    };
    let Some(flow) = &replay.flow else {
        let log = log.unwrap_or_default();
        let replayed = Replayed::of(&log, replay.at)?;
        global.show(&replayed)?;
        return Ok(Exit::unless(replayed.audit.breach.is_some()));
    };
    let file = FlowFiles::new().read(flow)?;
    let found = match log {
        Some(log) => Vec::from_iter(file.flow().rehearse(&log).await?),
        None => {
            let mut found = Vec::new();
            look(global, IfMissing::Refuse, async |runtime| {
                Ok(runtime.rehearse(file.flow()).await.map(|all| found = all)?)
            })
            .await?;
            found
        }
    };
    match found.as_slice() {
        _ if global.json => print::json(&json!({ "divergences": found })),
        [] => print::text("the flow does what the log says"),
        _ => found.iter().try_for_each(|divergence| print::text(Plain(&divergence.to_string()))),
    }?;
    Ok(Exit::unless(!found.is_empty()))
}

pub async fn diff(global: &Global, first: &str, second: &str) -> Ended {
    let difference =
        debug::first_difference(&read_log(global, first).await?, &read_log(global, second).await?);
    match &difference {
        _ if global.json => print::json(&json!({ "difference": difference })),
        Some(difference) => print::text(difference),
        None => print::text("the logs are the same, but for times, ids and keys"),
    }?;
    Ok(Exit::unless(difference.is_some()))
}
