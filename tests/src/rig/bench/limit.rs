//! The disk's own limit: the same tasks as appends to a plain file, with one `fdatasync` for each group.

use std::io::Write;
use std::sync::mpsc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::load::{STEPS, folder, for_seconds, lanes, p50_ms};
use crate::Ended;

/// A step's arguments, its result, and the words around them.
const APPEND: [u8; 300] = [b'x'; 300];

/// Steps a second under load, and the median time of one task alone. A task is one append for each
/// attempt, which the result before it shares, and one for the last result.
pub async fn measure(seconds: u64) -> Ended<(u64, f64)> {
    let (folder, (appends, queue)) = (folder()?, mpsc::channel::<oneshot::Sender<()>>());
    let mut file = std::fs::File::create(folder.path().join("log"))?;
    std::thread::spawn(move || -> std::io::Result<()> {
        while let Ok(first) = queue.recv() {
            let group: Vec<_> = std::iter::once(first).chain(queue.try_iter()).collect();
            file.write_all(&APPEND.repeat(group.len()))?;
            file.sync_data()?;
            group.into_iter().for_each(|ack| ack.send(()).unwrap_or_default());
        }
        Ok(())
    });
    let task = async || -> Ended {
        for _ in 0..=STEPS {
            let (ack, acked) = oneshot::channel();
            appends.send(ack)?;
            acked.await?;
        }
        Ok(())
    };
    let (alone, began) = (p50_ms(&task).await?, Instant::now());
    let tasks = lanes(for_seconds(seconds), &task).await?;
    Ok((((tasks * STEPS) as f64 / began.elapsed().as_secs_f64()) as u64, alone))
}
