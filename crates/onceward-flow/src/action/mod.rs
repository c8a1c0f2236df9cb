//! A flow file's actions, as actions of the runtime.

mod body;
mod command;
mod host;
mod http;
mod mcp;
mod process;
mod response;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use minijinja::Value;
use onceward::{Action, ActionError, Call, Effect, FaultKind, Finding, Json, Undo};
use serde::de::DeserializeOwned;

pub(crate) use self::host::Host;
pub(crate) use self::mcp::{classify_tool, judge_tool};
pub use self::process::classify_spawn_error;
use self::response::Response;
use crate::error::Problem;
use crate::expr::{self, BODY_BYTES, Expr, VARIABLES, canonicalize_numbers};
use crate::json::{decode_members, normalize};
use crate::model::{ActionModel, Body, Transport};
use crate::secrets::{Decoded, SOURCES_KEY, Secrets, has_marker, list_inherited_secrets};
use crate::template::{Filler, Variables};

/// What an action is given: a step's arguments and, for an undo, its output.
pub(crate) trait Given: DeserializeOwned + Send + 'static {
    fn split(self) -> (Json, Option<Json>);
}

impl Given for Json {
    fn split(self) -> (Json, Option<Json>) {
        (self, None)
    }
}

impl Given for Undo<Json, Json> {
    fn split(self) -> (Json, Option<Json>) {
        (self.args, Some(self.output))
    }
}

/// Which of an action's inputs this crate has encoded, and may so refer to a secret. A reference in any other is data.
#[derive(Clone, Copy, Default)]
struct EncodedInputs {
    args: bool,
    output: bool,
}

/// An action with its undo and watch.
pub(crate) fn build(host: &Arc<Host>, name: &str, model: &Arc<ActionModel>) -> Action<Json, Json> {
    // An agent supplies the arguments in an open flow, and the output of an action that it carries out.
    let encoded =
        EncodedInputs { args: !host.model.is_open, output: !matches!(model.transport, Transport::External) };
    let mut action = checked(host, name, model, encoded);
    if let Some(undo) = &model.undo {
        action = action.undo_with(checked(host, "undo", undo, encoded)).needs_output(undo.reads_output);
    }
    if let Some(identity) = model.identity.clone() {
        let host = host.clone();
        action = action.try_identity(move |args| {
            let (flow, (args, _)) = (&host.model, split_sources(args, encoded.args));
            let args = decode_input(&host, &args, encoded.args, None)?;
            let scope = Value::from_pairs([("args", canonicalize_numbers(args.create_view()))]);
            let filler = Filler { engine: &flow.engine, scope: &scope, variables: &Variables::new() };
            filler
                .text(&identity)
                .map_err(|problem| args.secrets.mask_error(&problem.in_file(&flow.file).to_string()))
        });
    }
    if let Some(watch) = &model.watch {
        action = action.watch_with(checked(host, "watch", watch, encoded));
    }
    action
}

/// The action of `on_case`. A case quotes stored values, whose references stay unresolved.
pub(crate) fn build_notice(host: &Arc<Host>, model: &Arc<ActionModel>) -> Action<Json, Json> {
    checked(host, "on_case", model, EncodedInputs::default())
}

/// `json` normalized and, if it `is_encoded`, with its references resolved. Only a `call` can verify them.
fn decode_input(host: &Host, json: &Json, is_encoded: bool, call: Option<&Call>) -> Result<Decoded, String> {
    let json = normalize(json).map_err(|error| expr::describe(&error))?;
    if !is_encoded || !has_marker(&json) {
        return Ok(Decoded::from_data(json));
    }
    Ok(host.list_resolvable_secrets().decode_verified(&json, call))
}

/// The stored `args` without their member [`SOURCES_KEY`], and that member.
fn split_sources(args: Json, is_encoded: bool) -> (Json, Json) {
    let members = (is_encoded && has_marker(&args)).then(|| decode_members(args.as_str()).ok()).flatten();
    let split = members.and_then(|mut members| {
        let sources = Json::from_text(members.remove(SOURCES_KEY)?.get());
        Some((Json::encode(&members).ok()?, sources))
    });
    split.unwrap_or((args, Json::null()))
}

/// Whether `transport` sends all of the arguments, and not only what its templates read.
fn sends_all_args(transport: &Transport) -> bool {
    match transport {
        Transport::Http(http) => matches!(http.body, Body::Args),
        Transport::Mcp(mcp) => mcp.arguments.is_none(),
        Transport::Command(_) | Transport::External => true,
    }
}

/// An action with its check.
fn checked<A: Given>(
    host: &Arc<Host>,
    name: &str,
    model: &Arc<ActionModel>,
    encoded: EncodedInputs,
) -> Action<A, Json> {
    let (own_host, own) = (host.clone(), model.clone());
    let run = async move |call: Call, given: A| {
        Attempt::for_call(&own_host, &own, Some(&call), call.key(), given, encoded)?.perform(&call).await
    };
    let is_external = matches!(model.transport, Transport::External);
    let action = declare(if is_external { Action::external(name) } else { Action::new(name, run) }, model);
    let Some(check) = &model.check else { return action };
    let (host, read, found) = (host.clone(), check.read.clone(), Arc::new(check.found.clone()));
    let ask = async move |call: Call, given: A| {
        Attempt::for_call(&host, &read, Some(&call), call.key(), given, encoded)?.find(&call, &found).await
    };
    // With no declared `settle`, no time after which "not found" is proof ever comes.
    action.check_with(check.settle.unwrap_or(Duration::MAX), declare(Action::new("check", ask), &check.read))
}

fn declare<A, O>(mut action: Action<A, O>, model: &ActionModel) -> Action<A, O> {
    action = match model.effect {
        Effect::Read => action.read(),
        Effect::Idempotent => action.idempotent(model.key_ttl),
        Effect::Once => action,
    };
    action = model.approval.into_iter().fold(action, Action::approval);
    action = model.timeout.into_iter().fold(action, Action::timeout);
    action = model.agent.iter().fold(action, Action::agent);
    action = model.runbook.iter().fold(action, Action::runbook);
    if let Transport::Command(command) = &model.transport {
        let grace = command.kill_grace;
        let wind_down = grace.saturating_add(process::KILL_TIME + command::LAST_OUTPUT * 2);
        action = action.grace(wind_down).cleanup(async move |call: Call, note: Option<Json>| {
            let left = process::left_running(&call.key().to_string(), note.as_ref());
            let left = left.ok_or_else(|| ActionError::unknown("processes cannot be listed here"))?;
            if process::end(&left, grace).await {
                Ok(())
            } else {
                Err(ActionError::unknown("its processes cannot be ended"))
            }
        });
    }
    let descriptor_count = match model.transport {
        Transport::Command(_) => command::DESCRIPTOR_COUNT,
        Transport::Http(_) | Transport::Mcp(_) => 1,
        Transport::External => 0,
    };
    action.descriptors(descriptor_count).retry(model.retry.retry())
}

/// One run of one action.
struct Attempt<'a> {
    host: &'a Host,
    model: &'a ActionModel,
    /// What computes fingerprints. There is none for a reply that the gateway has received itself.
    call: Option<&'a Call>,
    key: String,
    args: Json,
    variables: Variables,
    /// The secrets that it meets besides the flow's variables: in its inputs, a process's environment or a server.
    extra_secrets: Secrets,
    /// Those and the flow's, from the first use, which is after the request has left.
    secrets: OnceLock<Secrets>,
    names: Vec<(&'static str, Value)>,
    /// `names`, as expressions see them.
    scope: Value,
}

impl<'a> Attempt<'a> {
    fn new(
        host: &'a Host,
        model: &'a ActionModel,
        key: impl ToString,
        given: impl Given,
        encoded: EncodedInputs,
    ) -> Result<Self, ActionError> {
        Self::for_call(host, model, None, key, given, encoded)
    }

    fn for_call(
        host: &'a Host,
        model: &'a ActionModel,
        call: Option<&'a Call>,
        key: impl ToString,
        given: impl Given,
        encoded: EncodedInputs,
    ) -> Result<Self, ActionError> {
        let ((args, output), key) = (given.split(), key.to_string());
        let variables =
            host.variables().map_err(|problem| ActionError::halt(problem.in_file(&host.model.file)))?;
        let decode =
            |json: &Json, is_encoded| decode_input(host, json, is_encoded, call).map_err(ActionError::halt);
        let (args, sources) = split_sources(args, encoded.args);
        let (args, sources) = (decode(&args, encoded.args)?, decode(&sources, encoded.args)?);
        // The sources of an undo's arguments were verified when its step ran.
        let required = [(&sources, output.is_none()), (&args, sends_all_args(&model.transport))];
        for (input, _) in required.into_iter().filter(|(_, is_required)| *is_required) {
            if let Some(cause) = input.describe_unresolved(input.json.as_str()) {
                return Err(ActionError::halt(cause));
            }
        }
        let (seen, mut extra_secrets, args) = (args.create_view(), args.secrets, args.json);
        let mut names = vec![("args", seen.clone()), ("case", seen), ("key", key.as_str().into())];
        if let Some(output) = output.filter(|_| model.reads_output) {
            if has_marker(&output) && !encoded.output {
                return Err(ActionError::halt(
                    "the output refers to a secret, and an agent may have supplied it",
                ));
            }
            let output = decode(&output, encoded.output)?;
            extra_secrets.merge(&output.secrets);
            names.push(("output", output.create_view()));
        }
        names.push((VARIABLES, variables.clone().into()));
        let scope = Value::from_pairs(names.clone());
        Ok(Self {
            host,
            model,
            call,
            key,
            args,
            variables,
            extra_secrets,
            secrets: OnceLock::new(),
            names,
            scope,
        })
    }

    fn get_secrets(&self) -> &Secrets {
        self.secrets.get_or_init(|| {
            let mut secrets = Secrets::from_iter(self.host.list_secrets(&self.variables));
            secrets.merge(&self.extra_secrets);
            self.call.into_iter().fold(secrets, Secrets::add_fingerprints)
        })
    }

    fn is_write(&self) -> bool {
        self.model.effect != Effect::Read
    }

    fn filler(&self) -> Filler<'_> {
        Filler { engine: &self.host.model.engine, scope: &self.scope, variables: &self.variables }
    }

    fn scope_with(&self, name: &'static str, value: Value) -> Value {
        Value::from_pairs(
            self.names.iter().filter(|(known, _)| *known != name).cloned().chain([(name, value)]),
        )
    }

    fn locate(&self, problem: Problem) -> String {
        problem.in_file(&self.host.model.file).to_string()
    }

    fn error(&self, kind: FaultKind, cause: &str) -> ActionError {
        ActionError::new(kind, self.get_secrets().mask_error(cause))
    }

    fn not_sent(&self, problem: Problem) -> ActionError {
        let kind = if problem.is_transient { FaultKind::Transient } else { FaultKind::Halt };
        self.error(kind, &self.locate(problem))
    }

    async fn respond(&mut self, call: &Call) -> Result<Response, ActionError> {
        let response = match &self.model.transport {
            Transport::Http(http) => self.send(http, call).await?,
            Transport::Command(command) => {
                let inherited =
                    list_inherited_secrets(self.host.overrides.clone(), &self.host.model.plain_variables);
                self.extra_secrets.merge(&inherited.into_iter().collect());
                self.execute(command, call).await?
            }
            Transport::Mcp(mcp) => self.call_tool(mcp).await?,
            Transport::External => {
                return Err(ActionError::halt("only the task's host carries this action out"));
            }
        };
        Ok(self.see(response))
    }

    fn see(&mut self, response: Response) -> Response {
        self.names.extend([("response", response.value()), (BODY_BYTES, response.body.bytes.clone())]);
        self.scope = Value::from_pairs(self.names.clone());
        response
    }

    async fn perform(mut self, call: &Call) -> Result<Json, ActionError> {
        let response = self.respond(call).await?;
        self.judge(&response, response.by_table)?;
        self.keep(&response, || response.body.to_output())
    }

    async fn find(mut self, call: &Call, found: &Expr) -> Result<Finding<Json>, ActionError> {
        let response = self.respond(call).await?;
        self.judge(&response, response.by_table.filter(|_| !response.answers_check))?;
        self.evaluate_found(&response, found)
    }
}
