//! Making load, and measuring it.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use onceward::{Action, Approval, Builder, Flow, Report, Runtime, State};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::Ended;

pub const IN_FLIGHT: usize = 256;
pub const STEPS: usize = 5;

/// 100 bytes of JSON, which differ each time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payload {
    data: String,
}

pub fn text(bytes: usize) -> String {
    let mut text = vec![0; bytes];
    fastrand::fill(&mut text);
    text.iter_mut().for_each(|byte| *byte = b"0123456789abcdefghijklmnopqrstuv"[usize::from(*byte % 32)]);
    String::from_utf8(text).unwrap_or_default()
}

pub fn payload() -> Payload {
    Payload { data: text(89) }
}

/// A write that does nothing, and needs no grant.
pub fn no_op() -> Action<Payload, Payload> {
    Action::new("step", async |_, _| Ok(payload())).approval(Approval::None)
}

/// A flow that calls `action` this many times, each with what the last gave.
pub fn sequence(action: Action<Payload, Payload>, steps: usize) -> Flow<Payload, ()> {
    Flow::new("bench", action, async move |mut cx, action, mut value| {
        for _ in 0..steps {
            value = cx.call(&action, value).await?;
        }
        Ok(())
    })
}

pub fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(usual)
}

/// Beside this program, since the system's temporary folder may be held in memory.
pub fn folder() -> Ended<TempDir> {
    Ok(tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?)
}

pub async fn open(builder: Builder) -> Ended<(TempDir, Runtime)> {
    let folder = folder()?;
    let runtime = builder.open(&folder).await?;
    Ok((folder, runtime))
}

pub fn expect(report: &Report, state: State) -> Ended {
    if report.state == state { Ok(()) } else { Err(report.to_string().into()) }
}

pub async fn complete<I: Serialize, O>(runtime: &Runtime, flow: &Flow<I, O>, input: I) -> Ended {
    expect(&runtime.start(flow, input).await?.settled().await?, State::Completed)
}

/// Runs `task` back to back in each of [`IN_FLIGHT`] lanes for as long as `goes_on` says, and counts the runs.
pub async fn lanes(goes_on: impl Fn() -> bool, task: impl AsyncFn() -> Ended) -> Ended<usize> {
    let lane = async |_| -> Ended<usize> {
        let mut count = 0;
        while goes_on() {
            task().await?;
            count += 1;
        }
        Ok(count)
    };
    Ok(try_join_all((0..IN_FLIGHT).map(lane)).await?.iter().sum())
}

pub fn for_seconds(seconds: u64) -> impl Fn() -> bool {
    let end = Instant::now() + Duration::from_secs(seconds);
    move || Instant::now() < end
}

pub fn times(count: u64) -> impl Fn() -> bool {
    let left = std::cell::Cell::new(count);
    move || left.replace(left.get().saturating_sub(1)) > 0
}

/// Steps a second under load, until the store is closed and so sled has them all; and the count of tasks.
pub async fn steps_per_s(
    runtime: &Runtime,
    seconds: u64,
    task: impl AsyncFn() -> Ended,
) -> Ended<(u64, usize)> {
    let began = Instant::now();
    let tasks = lanes(for_seconds(seconds), task).await?;
    runtime.shutdown().await?;
    Ok((((tasks * STEPS) as f64 / began.elapsed().as_secs_f64()) as u64, tasks))
}

pub fn ms_since(began: Instant) -> f64 {
    (began.elapsed().as_secs_f64() * 1e5).round() / 100.0
}

pub async fn ms(work: impl Future<Output = Ended>) -> Ended<f64> {
    let began = Instant::now();
    work.await.map(|()| ms_since(began))
}

/// The median time of one `task` at a time.
pub async fn p50_ms(task: impl AsyncFn() -> Ended) -> Ended<f64> {
    let mut times = Vec::new();
    for _ in 0..500 {
        times.push(ms(task()).await?);
    }
    Ok(median(times))
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// `VmRSS` is this process's memory now, and `VmHWM` the most that it has had.
pub fn memory_mb(field: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<u64>().ok()? / 1024)
}

pub fn disk_bytes(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| disk_bytes(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
