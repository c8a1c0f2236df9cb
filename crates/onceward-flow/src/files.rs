//! From a file to a flow that a runtime can run.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use onceward::{Brief, DescriptorBudget, Flow, Json};
use onceward_http::Clients;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::action::{self, Host};
use crate::interpret::Interpreter;
use crate::mcp::McpClient;
use crate::model::Model;
use crate::template::Variables;
use crate::{FileError, Review, load, review, sample};

/// The most that a flow file may take.
pub const MAX_FILE_BYTES: usize = 1 << 20;
/// How many definitions a loader keeps compiled.
const DEFINITIONS_KEPT: usize = 256;

/// Parses a duration as flow files and the command line write it: `250ms`, `30s`, `2h`, `3d`.
///
/// # Errors
/// If it is none.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // To humantime `M` is a month, and whoever types `5M` most likely means minutes.
    let duration = humantime::parse_duration(text.trim()).ok().filter(|_| !text.contains('M'));
    duration.ok_or_else(|| {
        format!(
            "`{}` is no duration; write a number and a unit, such as 250ms, 30s, 5m, 2h or 3d",
            Brief(text)
        )
    })
}

/// Reads a text file of at most `max_bytes`: UTF-8, or UTF-16 with a byte order mark.
///
/// # Errors
/// If it cannot be read, is larger, or is no such text.
pub fn read_text(path: &Path, max_bytes: usize) -> Result<String, FileError> {
    decode_file(path, read_bytes(path, max_bytes), max_bytes)
}

/// Reads one byte more than `max_bytes` of a larger file.
pub(crate) fn read_bytes(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The text of what [`read_bytes`] returned.
pub(crate) fn decode_file(
    path: &Path,
    bytes: io::Result<Vec<u8>>,
    max_bytes: usize,
) -> Result<String, FileError> {
    let wrong = |line, problem| FileError { file: path.display().to_string(), line, problem };
    let bytes = bytes.map_err(|error| wrong(None, format!("it cannot be read: {error}")))?;
    if bytes.len() > max_bytes {
        return Err(wrong(None, format!("it is over the limit of {} MiB", max_bytes >> 20)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => {
            let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
            Err(wrong(
                line.map(|line| line as u64 + 1),
                "this is not UTF-8 text; save the file as UTF-8".into(),
            ))
        }
    }
}

/// What a task's log keeps of its flow file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Definition {
    pub file: String,
    pub folder: PathBuf,
    pub text: String,
    /// Whether the text is a gateway's `tools`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tools: bool,
    /// Whether its tasks store a digest of each `context` value that has a secret in it. A task must go on with the
    /// form that it started with, or its context would count as changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub digests_context: bool,
}

/// Reads flow files. The flows of one of these share their HTTP connections.
#[derive(Clone)]
pub struct FlowFiles {
    overrides: Variables,
    clients: Arc<Clients>,
    mcp: Option<Arc<dyn McpClient>>,
}

impl Default for FlowFiles {
    fn default() -> Self {
        let clients = Clients::new(DescriptorBudget::from_process_limit().attempts);
        Self { overrides: Variables::new(), clients: Arc::new(clients), mcp: None }
    }
}

impl FlowFiles {
    /// Flows whose `${NAME}`s are read from the process's environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a variable for these flows and their commands, over the environment's.
    #[must_use]
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.overrides.insert(name.into(), value.into());
        self
    }

    /// Gives these flows the client through which their `mcp` actions go.
    #[must_use]
    pub fn mcp(self, client: impl McpClient) -> Self {
        Self { mcp: Some(Arc::new(client)), ..self }
    }

    /// Reads and checks a file.
    ///
    /// # Errors
    /// With the line and the cause, if it is no valid flow.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<FlowFile, FileError> {
        self.parse(&path.as_ref().display().to_string(), &read_text(path.as_ref(), MAX_FILE_BYTES)?)
    }

    /// Checks a flow's text; `file` is what errors call it. Its commands will run in the current folder.
    ///
    /// # Errors
    /// With the line and the cause, if it is no valid flow.
    pub fn parse(&self, file: &str, text: &str) -> Result<FlowFile, FileError> {
        let folder = std::env::current_dir()
            .map_err(|error| whole(file, format!("the current folder is not known: {error}")))?;
        let mut definition =
            Definition { file: file.into(), folder, text: text.into(), tools: false, digests_context: false };
        let model = load_model(&definition)?;
        let mut pieces = model.context.iter().flat_map(|(_, value)| &value.pieces);
        definition.digests_context = pieces.any(|piece| !piece.list_variables().is_empty());
        self.build(&definition, model)
    }

    /// What [`Builder::loader`](onceward::Builder::loader) needs to take up tasks of flow files.
    pub fn loader(&self) -> impl Fn(&Json) -> Result<Flow<Value, Value>, FileError> + Send + Sync + use<> {
        let (files, kept) = (self.clone(), Mutex::new(HashMap::<String, Flow<Value, Value>>::new()));
        move |definition| {
            let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(flow) = kept.get(definition.as_str()) {
                return Ok(flow.clone());
            }
            let flow = files.pinned(definition)?.flow;
            if kept.len() >= DEFINITIONS_KEPT {
                kept.clear();
            }
            kept.insert(definition.as_str().into(), flow.clone());
            Ok(flow)
        }
    }

    /// The flow file that a task's log has pinned.
    ///
    /// # Errors
    /// If the definition is not that of a valid flow file.
    pub fn pinned(&self, definition: &Json) -> Result<FlowFile, FileError> {
        let definition = definition
            .decode()
            .map_err(|error| whole("the task's definition", format!("it is no flow file: {error}")))?;
        self.build(&definition, load_model(&definition)?)
    }

    pub(crate) fn build(&self, definition: &Definition, model: Arc<Model>) -> Result<FlowFile, FileError> {
        let Definition { file, folder, .. } = definition;
        let host = Arc::new(Host {
            model: model.clone(),
            folder: folder.clone(),
            overrides: self.overrides.clone(),
            digests_context: definition.digests_context,
            clients: self.clients.clone(),
            mcp: self.mcp.clone(),
            servers: Mutex::default(),
        });
        let build = |(name, action): (&String, _)| (name.clone(), action::build(&host, name, action));
        let actions: BTreeMap<_, _> = model.actions.iter().map(build).collect();
        let declared = Arc::new(actions.values().cloned().collect::<Vec<_>>());
        let (interpreter, for_input) =
            (Arc::new(Interpreter { model: model.clone(), host: host.clone(), actions }), model.clone());
        let flow: Flow<Json, Json> = match (model.is_open, model.gateway_to.is_some()) {
            (false, _) => {
                Flow::new(&model.name, declared, async move |cx, _, input| interpreter.run(cx, input).await)
            }
            (true, false) => Flow::open_with_output(&model.name, declared),
            (true, true) => Flow::open_with_output(&model.name, declared).any_action(),
        };
        let mut flow = flow
            .check_input(move |input| for_input.input.check(input, !for_input.secrets.is_empty()))
            .plan_exactly(model.plan.clone())
            .autonomy(model.autonomy)
            .definition(Json::encode(definition).map_err(|error| whole(file, error.to_string()))?);
        flow = model.decide_within.into_iter().fold(flow, Flow::decide_within);
        flow = model.secrets.iter().fold(flow, Flow::secret);
        flow = model.resume_within.into_iter().fold(flow, Flow::resume_within);
        flow =
            model.on_case.iter().fold(flow, |flow, action| flow.on_case(action::build_notice(&host, action)));
        let own = host.clone();
        let flow = flow
            .context(move || own.context().map_err(|problem| problem.in_file(&own.model.file).to_string()));
        Ok(FlowFile { host, flow: flow.cast() })
    }
}

fn load_model(Definition { file, text, tools, .. }: &Definition) -> Result<Arc<Model>, FileError> {
    if text.len() > MAX_FILE_BYTES {
        return Err(whole(file, format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let model = if *tools {
        load::tools::load(Path::new(file), text).map(|(model, _)| model)
    } else {
        load::load(file, text)
    };
    model.map(Arc::new).map_err(|problem| problem.in_file(file))
}

pub(crate) fn whole(file: &str, problem: String) -> FileError {
    FileError { file: file.into(), line: None, problem }
}

impl std::fmt::Debug for FlowFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FlowFiles").field("variables", &self.overrides.keys()).finish_non_exhaustive()
    }
}

/// A valid flow file.
#[derive(Clone, Debug)]
pub struct FlowFile {
    pub(crate) host: Arc<Host>,
    flow: Flow<Value, Value>,
}

impl FlowFile {
    /// The flow, to start tasks of.
    pub fn flow(&self) -> &Flow<Value, Value> {
        &self.flow
    }

    /// The flow for a simulation in which no action runs, and which so needs no environment variable.
    pub fn flow_to_simulate(&self) -> Flow<Value, Value> {
        self.flow.clone().context(|| Ok(onceward::HostContext::new()))
    }

    /// The `examples` of an action's output, or else one that is made up from what the steps read of it.
    pub fn examples(&self, action: &str) -> Vec<Value> {
        sample::outputs(&self.host.model, action)
    }

    /// An input that is made up from its `input` key and from what the steps read.
    pub fn example_input(&self) -> Value {
        sample::input(&self.host.model)
    }

    /// Each signal that it waits for, with data that is made up from what the steps read.
    pub fn example_signals(&self) -> Vec<(String, Value)> {
        sample::signals(&self.host.model)
    }

    /// What happens when each of its calls fails, and how much autonomy it can bear.
    pub fn review(&self) -> Review {
        review::review(&self.host.model)
    }
}
