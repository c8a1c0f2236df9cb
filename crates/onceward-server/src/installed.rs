//! The installed flows, and which tasks belong to them.
//!
//! A flow's name does not identify it: an operator or a gateway can start a task under the same name with another
//! definition, and with grants that were never meant for an agent.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use onceward::{Error, Event, Flow, Json, Record, Runtime, Task, TaskId};
use onceward_flow::{GATEWAY_FLOW, MAX_FILE_BYTES, read_text};
use serde::Deserialize;
use sha2::{Digest, Sha256};

const MAX_CACHED_TASKS: usize = 50_000;

struct InstalledFlow {
    flow: Flow<Json, Json>,
    path: Option<PathBuf>,
    is_definition_recorded: AtomicBool,
}

#[derive(Default)]
pub(crate) struct InstalledFlows {
    flows: BTreeMap<String, InstalledFlow>,
    /// Tasks for which `contains_task` has returned `true`.
    cached_tasks: Mutex<HashSet<TaskId>>,
}

/// The stored form of a flow file's definition.
#[derive(Deserialize)]
struct FileDefinition {
    file: PathBuf,
    #[serde(rename = "folder")]
    working_directory: PathBuf,
    text: String,
}

impl FileDefinition {
    /// Whether this is a version of the file at `path`, or a copy of its current text.
    fn matches_file(&self, path: &Path) -> bool {
        let source_path = self.working_directory.join(&self.file).canonicalize();
        matches!((source_path, path.canonicalize()), (Ok(source), Ok(installed)) if source == installed)
            || read_text(path, MAX_FILE_BYTES).is_ok_and(|text| text == self.text)
    }
}

/// Returns the flow name and the definition that a task started with.
fn get_origin(log: &[Record]) -> Option<(&str, Option<&Json>)> {
    let Event::TaskStarted(start) = &log.first()?.event else { return None };
    Some((&start.flow, start.definition.as_ref()))
}

/// The name of the note which records that `definition` has been installed.
fn build_note_name(flow_name: &str, definition: &Json) -> String {
    format!("installed/{flow_name}/{}", BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(definition.as_str())))
}

impl InstalledFlows {
    pub fn install_flow(&mut self, flow: Flow<Json, Json>, path: Option<PathBuf>) {
        self.flows
            .insert(flow.name().into(), InstalledFlow { flow, path, is_definition_recorded: false.into() });
    }

    pub fn get_flow(&self, name: &str) -> Option<&Flow<Json, Json>> {
        self.flows.get(name).map(|installed| &installed.flow)
    }

    pub fn iter_flows(&self) -> impl Iterator<Item = &Flow<Json, Json>> {
        self.flows.values().map(|installed| &installed.flow)
    }

    pub fn list_names(&self) -> Vec<&str> {
        self.iter_flows().map(Flow::name).collect()
    }

    fn lock_cache(&self) -> MutexGuard<'_, HashSet<TaskId>> {
        self.cached_tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If `task` runs the definition that is installed as `flow_name`, records that definition in the store, so
    /// that all of its tasks still belong to the flow after its file is edited or moved.
    pub async fn record_definition(
        &self,
        runtime: &Runtime,
        flow_name: &str,
        task: &Task,
    ) -> Result<(), Error> {
        let Some(installed) = self.flows.get(flow_name) else { return Ok(()) };
        if installed.is_definition_recorded.load(Ordering::Relaxed) || !task.runs(&installed.flow).await? {
            return Ok(());
        }
        let log = task.log().await?;
        // A migrated task started with a definition that may never have been installed.
        if log.iter().any(|record| matches!(record.event, Event::FlowMigrated { .. })) {
            return Ok(());
        }
        if let Some((_, Some(definition))) = get_origin(&log) {
            runtime.note_once(&build_note_name(flow_name, definition), "installed").await?;
        }
        installed.is_definition_recorded.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Whether `task` runs an installed flow, or started from an earlier version of one.
    pub async fn contains_task(&self, runtime: &Runtime, task: &Task) -> Result<bool, Error> {
        if self.lock_cache().contains(task.id()) {
            return Ok(true);
        }
        let log = task.log().await?;
        // A gateway migrates an existing task of its flow's name to its own definition.
        let origin = get_origin(&log).filter(|(flow_name, _)| *flow_name != GATEWAY_FLOW);
        let Some((flow_name, definition)) = origin else { return Ok(false) };
        let Some(installed) = self.flows.get(flow_name) else { return Ok(false) };
        if task.runs(&installed.flow).await? {
            self.record_definition(runtime, flow_name, task).await?;
        } else if !installed.had_definition(runtime, definition).await? {
            return Ok(false);
        }
        let mut cache = self.lock_cache();
        if cache.len() >= MAX_CACHED_TASKS {
            cache.clear();
        }
        cache.insert(task.id().clone());
        Ok(true)
    }
}

impl InstalledFlow {
    async fn had_definition(&self, runtime: &Runtime, definition: Option<&Json>) -> Result<bool, Error> {
        let Some(definition) = definition else { return Ok(false) };
        if runtime.note(&build_note_name(self.flow.name(), definition)).await?.is_some() {
            return Ok(true);
        }
        // A definition of another form belongs to a custom loader, and so is not from this file.
        let (Some(path), Ok(source)) = (self.path.clone(), definition.decode::<FileDefinition>()) else {
            return Ok(false);
        };
        tokio::task::spawn_blocking(move || source.matches_file(&path)).await.map_err(|_| Error::Closed)
    }
}
