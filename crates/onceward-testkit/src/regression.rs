//! Holding today's flow code against logs of yesterday's tasks.

use std::path::PathBuf;

use onceward::export::{self, ExportError};
use onceward::{Divergence, Flow, Runtime};

/// Logs to hold a flow against.
#[derive(Clone, Debug)]
pub enum Logs {
    /// The text of an export, as `onceward log TASK --json` prints it.
    Export(String),
    /// Every unfinished task of the flow in the store in this folder. A host that holds it needs its `control_socket`.
    Unfinished(PathBuf),
}

impl From<&str> for Logs {
    fn from(export: &str) -> Self {
        Self::Export(export.into())
    }
}

/// Logs that cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The export is damaged.
    #[error("the export cannot be read: {0}")]
    Export(#[from] ExportError),
    /// The store cannot be used, or a log does not fold.
    #[error(transparent)]
    Runtime(#[from] onceward::Error),
}

/// Runs a flow's code against recorded outcomes, and says where it parts from each log. No action runs.
///
/// # Errors
/// If the logs cannot be read.
pub async fn divergences<I, O>(
    flow: &Flow<I, O>,
    logs: impl Into<Logs>,
) -> Result<Vec<Divergence>, ReplayError> {
    let runtime = match logs.into() {
        Logs::Export(text) => return Ok(Vec::from_iter(flow.rehearse(&export::read(&text)?).await?)),
        Logs::Unfinished(folder) => {
            Runtime::builder().create(false).resume_on_open(false).open_or_join(folder).await?
        }
    };
    let found = runtime.rehearse(flow).await;
    runtime.shutdown().await?;
    Ok(found?)
}

/// Asserts that a flow's code still does what the logs say. Use it in a plain `#[test]`.
///
/// # Panics
/// With each [divergence](divergences), or if the logs cannot be read.
#[track_caller]
pub fn assert_replays<I, O>(flow: &Flow<I, O>, logs: impl Into<Logs>) {
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match tokio.map(|tokio| tokio.block_on(divergences(flow, logs))) {
        Ok(Ok(found)) => assert!(
            found.is_empty(),
            "{}",
            found.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
        ),
        Ok(Err(error)) => panic!("{error}"),
        Err(error) => panic!("no tokio runtime can be made: {error}"),
    }
}
