//! A flow file after it has been read and checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use onceward::{Approval, Autonomy, Effect, FaultKind, OnFailure, Planned, Retry};
use reqwest::Method;
use serde_json::Value;

use crate::expr::{Engine, Expr};
use crate::input::InputRules;
use crate::load::servers::Servers;
use crate::secrets::is_in_origin;
use crate::template::{Piece, Template, Text};

#[derive(Debug)]
pub(crate) struct Model {
    pub file: String,
    pub engine: Engine,
    pub name: String,
    pub input: InputRules,
    pub output: Option<Template>,
    pub context: Vec<(String, Text)>,
    pub resume_within: Option<Duration>,
    pub decide_within: Option<Duration>,
    pub secrets: Vec<String>,
    pub autonomy: Autonomy,
    pub on_case: Option<Arc<ActionModel>>,
    pub actions: BTreeMap<String, Arc<ActionModel>>,
    pub steps: Vec<Step>,
    pub plan: Vec<Planned>,
    /// The steps whose output something reads; `None` if that cannot be told.
    pub outputs_read: Option<BTreeSet<String>>,
    /// Each environment variable, with the line that first names it.
    pub variables: BTreeMap<String, u64>,
    /// The variables that go into a header, query, body, argument or `env` entry, or a URL's credentials or path.
    pub sent_variables: BTreeSet<String>,
    /// The expressions there that read variables and nothing else.
    pub sent_expressions: Vec<Expr>,
    /// The variables that the file declares not to be secret.
    pub plain_variables: BTreeSet<String>,
    /// What steps read, as dotted paths in which `[]` stands for an item of a list.
    pub shapes: BTreeSet<String>,
    pub servers: ServerSource,
    /// Whether its tasks' host proposes their calls.
    pub is_open: bool,
    /// The servers' names, if it is made from a gateway's file.
    pub gateway_to: Option<Vec<String>>,
}

/// Where `mcpServers` is.
#[derive(Debug)]
pub(crate) enum ServerSource {
    Inline(Arc<Servers>),
    File(std::path::PathBuf),
}

#[derive(Debug)]
pub(crate) struct ActionModel {
    pub transport: Transport,
    pub outcomes: Vec<Rule>,
    pub output: Option<Template>,
    pub expect: Option<Expr>,
    pub effect: Effect,
    pub key_ttl: Duration,
    pub approval: Option<Approval>,
    pub identity: Option<Text>,
    pub undo: Option<Arc<ActionModel>>,
    pub check: Option<Check>,
    pub watch: Option<Arc<ActionModel>>,
    pub timeout: Option<Duration>,
    pub retry: RetrySetting,
    pub agent: Option<String>,
    pub runbook: Option<String>,
    pub examples: Vec<Value>,
    /// Whether it, as an undo, reads the step's output.
    pub reads_output: bool,
    /// The arguments that it, its undo, its check and its watch cannot do without.
    pub needs_args: BTreeSet<String>,
}

#[derive(Debug)]
pub(crate) enum Transport {
    Http(Http),
    Command(Command),
    Mcp(Mcp),
    /// The task's host carries it out.
    External,
}

impl Transport {
    /// The pieces of all that it passes to a service or program, except for a URL's origin and the program's path.
    pub fn list_sent_pieces(&self) -> Vec<&Piece> {
        let (texts, templates, url): (Vec<&Text>, Vec<&Template>, _) = match self {
            Self::Http(Http { url, headers, query, body, .. }) => {
                let body = if let Body::Json(body) | Body::Form(body) = body { Some(body) } else { None };
                (
                    headers.iter().map(|(_, text)| text).collect(),
                    query.iter().chain(body).collect(),
                    Some(url),
                )
            }
            Self::Command(Command { argv, env, .. }) => {
                (argv.iter().skip(1).chain(env.iter().map(|(_, text)| text)).collect(), Vec::new(), None)
            }
            Self::Mcp(Mcp { arguments, .. }) => (Vec::new(), arguments.iter().collect(), None),
            Self::External => return Vec::new(),
        };
        let sketch = |pieces: &[Piece]| -> String {
            pieces
                .iter()
                .map(|piece| if let Piece::Text(text) = piece { text.as_str() } else { "${}" })
                .collect()
        };
        let url_pieces = url.map_or(&[][..], |url| &url.pieces);
        let outside_origin = url_pieces.iter().enumerate().filter(|(index, piece)| {
            !piece.list_variables().is_empty()
                && !is_in_origin(&sketch(&url_pieces[..*index]), &sketch(&url_pieces[index + 1..]))
        });
        (outside_origin.map(|(_, piece)| piece))
            .chain(texts.into_iter().flat_map(|text| &text.pieces))
            .chain(templates.into_iter().flat_map(Template::list_pieces))
            .collect()
    }
}

#[derive(Debug)]
pub(crate) struct Mcp {
    pub server: String,
    pub tool: String,
    pub arguments: Option<Template>,
    pub line: u64,
}

#[derive(Debug)]
pub(crate) struct Http {
    pub url: Text,
    pub method: Method,
    pub headers: Vec<(String, Text)>,
    pub query: Option<Template>,
    pub body: Body,
}

#[derive(Debug)]
pub(crate) enum Body {
    None,
    Args,
    Json(Template),
    Form(Template),
}

#[derive(Debug)]
pub(crate) struct Command {
    pub argv: Vec<Text>,
    pub cwd: Option<Text>,
    pub env: Vec<(String, Text)>,
    pub kill_grace: Duration,
}

/// One entry of `outcomes`.
#[derive(Debug)]
pub(crate) struct Rule {
    pub when: Expr,
    /// `None` is applied.
    pub is: Option<FaultKind>,
    pub retry_after: Option<Template>,
}

#[derive(Debug)]
pub(crate) struct Check {
    pub read: Arc<ActionModel>,
    pub found: Expr,
    /// If it is not declared, "not found" never allows a repeat.
    pub settle: Option<Duration>,
}

/// A `retry` key, of which each half can be left to the level below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RetrySetting {
    pub attempts: Option<u32>,
    pub backoff: Option<Duration>,
}

impl RetrySetting {
    pub fn or(self, below: Self) -> Self {
        Self { attempts: self.attempts.or(below.attempts), backoff: self.backoff.or(below.backoff) }
    }

    pub fn retry(self) -> Retry {
        let default = Retry::default();
        Retry::new(
            self.attempts.unwrap_or(default.attempts),
            self.backoff.unwrap_or(Duration::from_millis(default.backoff_ms)),
        )
    }
}

#[derive(Debug)]
pub(crate) struct Step {
    pub line: u64,
    pub kind: Kind,
    pub on_failure: Option<OnFailure>,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Do(Do),
    If { condition: Expr, then: Vec<Step>, otherwise: Vec<Step> },
    ForEach { items: Expr, steps: Vec<Step> },
    Repeat { steps: Vec<Step>, until: Expr, max: u32 },
    Parallel(Vec<Vec<Step>>),
    Subflow { name: String, steps: Vec<Step>, with: Option<Template>, timeout: Option<Duration> },
    Pause(String),
    Mark(String),
    Fail(Text),
    Sleep(Duration),
    WaitFor { signal: String, timeout: Option<Duration> },
}

#[derive(Debug)]
pub(crate) struct Do {
    pub action: String,
    pub name: String,
    pub with: Option<Template>,
    pub show: Option<Template>,
    pub timeout: Option<Duration>,
    /// The step's own over its sub-flows' over its action's.
    pub retry: Retry,
    /// The step's own or its sub-flows'.
    pub route: OnFailure,
    pub planned: usize,
}

impl Model {
    /// Every step, in the order of the file.
    pub fn all_steps(&self) -> Vec<&Kind> {
        fn collect<'a>(steps: &'a [Step], all: &mut Vec<&'a Kind>) {
            for step in steps {
                all.push(&step.kind);
                match &step.kind {
                    Kind::If { then, otherwise, .. } => {
                        [then, otherwise].into_iter().for_each(|steps| collect(steps, all))
                    }
                    Kind::ForEach { steps, .. }
                    | Kind::Repeat { steps, .. }
                    | Kind::Subflow { steps, .. } => collect(steps, all),
                    Kind::Parallel(branches) => branches.iter().for_each(|steps| collect(steps, all)),
                    _ => {}
                }
            }
        }
        let mut all = Vec::new();
        collect(&self.steps, &mut all);
        all
    }

    pub fn calls(&self) -> impl Iterator<Item = &Do> {
        self.all_steps()
            .into_iter()
            .filter_map(|step| if let Kind::Do(call) = step { Some(call) } else { None })
    }

    pub fn is_output_read(&self, step: &str) -> bool {
        self.outputs_read.as_ref().is_none_or(|read| read.contains(step))
    }
}
