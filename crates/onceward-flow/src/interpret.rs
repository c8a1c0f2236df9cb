//! The one flow that runs any flow file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use minijinja::{Value, context};
use onceward::{Action, Context, FlowError, Json};
use serde::de::DeserializeOwned;

use crate::action::Host;
use crate::error::Problem;
use crate::expr::Expr;
use crate::json::{create_view, decode_members, is_object, to_json};
use crate::model::{Do, Kind, Model, Step};
use crate::secrets::{SOURCES_KEY, Secrets, has_marker, list_references};
use crate::template::{Filler, Piece, Template, Variables};

/// What a branch's expressions see.
#[derive(Clone)]
struct Scope {
    input: Value,
    item: Value,
    outputs: Arc<BTreeMap<String, Value>>,
    /// `item` and `outputs` as they are stored, with their references.
    stored_item: Value,
    stored_outputs: Arc<BTreeMap<String, Value>>,
    /// The references that `item` was computed from.
    item_sources: BTreeSet<String>,
    /// The outputs that this branch has set or cleared.
    changed: BTreeSet<String>,
    /// The secrets that outputs have brought into expressions, and that must not reach the log from there.
    secrets: Arc<Secrets>,
}

impl Scope {
    fn value(&self) -> Value {
        context! { input => self.input.clone(), item => self.item.clone(), steps => Value::from_dyn_object(self.outputs.clone()) }
    }

    fn get_stored_value(&self) -> Value {
        context! { input => self.input.clone(), item => self.stored_item.clone(), steps => Value::from_dyn_object(self.stored_outputs.clone()) }
    }

    /// A skipped step has no output, not that of an earlier pass.
    fn set(&mut self, name: &str, output: Option<Value>, stored_output: Option<Value>) {
        for (outputs, output) in [(&mut self.outputs, output), (&mut self.stored_outputs, stored_output)] {
            match output {
                Some(output) => Arc::make_mut(outputs).insert(name.into(), output),
                None => Arc::make_mut(outputs).remove(name),
            };
        }
        self.changed.insert(name.into());
    }

    /// The references in the stored values that `expressions` read.
    fn list_read_references(&self, expressions: &[&Expr]) -> BTreeSet<String> {
        let (root, mut references) = (self.get_stored_value(), BTreeSet::new());
        for path in expressions.iter().flat_map(|expr| &expr.reads) {
            // A path can end in the name of a method.
            let mut value = root.clone();
            for key in path.split('.') {
                match value.get_attr(key) {
                    Ok(member) if !member.is_undefined() => value = member,
                    _ => break,
                }
            }
            if let Ok(json) = to_json(&value) {
                references.extend(list_references(json.as_str()).map(String::from));
            }
        }
        references
    }
}

pub(crate) struct Interpreter {
    pub model: Arc<Model>,
    pub host: Arc<Host>,
    pub actions: BTreeMap<String, Action<Json, Json>>,
}

impl Interpreter {
    pub async fn run(&self, mut cx: Context, input: Json) -> Result<Json, FlowError> {
        let mut scope = Scope {
            input: create_view(&input),
            item: Value::UNDEFINED,
            outputs: Arc::default(),
            stored_item: Value::UNDEFINED,
            stored_outputs: Arc::default(),
            item_sources: BTreeSet::new(),
            changed: BTreeSet::new(),
            secrets: Arc::default(),
        };
        self.steps(&mut cx, &self.model.steps, &mut scope).await?;
        let Some(output) = &self.model.output else { return Ok(Json::null()) };
        self.fill(&scope, |filler| filler.json(output)).map(|output| scope.secrets.mask(output))
    }

    /// Data that an expression cannot work with is for a person to look at, so nothing is undone for it.
    fn halt(&self, problem: Problem, scope: &Scope) -> FlowError {
        FlowError::halt(scope.secrets.mask_error(&problem.in_file(&self.model.file).to_string()))
    }

    /// A stored `output` with its references resolved. One that cannot be, as in a replay with no environment, is
    /// passed on, and halts the action that gets it.
    fn decode_output(&self, output: &Json, scope: &mut Scope) -> Value {
        if !has_marker(output) {
            return create_view(output);
        }
        let decoded = self.host.list_resolvable_secrets().decode(output);
        Arc::make_mut(&mut scope.secrets).merge(&decoded.secrets);
        create_view(&decoded.json)
    }

    fn fill<T>(
        &self,
        scope: &Scope,
        fill: impl FnOnce(Filler<'_>) -> Result<T, Problem>,
    ) -> Result<T, FlowError> {
        fill(Filler { engine: &self.model.engine, scope: &scope.value(), variables: &Variables::new() })
            .map_err(|problem| self.halt(problem, scope))
    }

    fn holds(&self, condition: &Expr, scope: &Scope) -> Result<bool, FlowError> {
        self.model.engine.holds(condition, &scope.value()).map_err(|problem| self.halt(problem, scope))
    }

    /// `json`, which `fill` has computed with `expressions`, as it is stored. If they only copy the references that they
    /// read, each keeps its fingerprint. Otherwise those references are returned too, for an action to verify.
    fn encode_result(
        &self,
        json: Json,
        scope: &Scope,
        expressions: &[&Expr],
        fill: impl FnOnce(Filler<'_>) -> Result<Json, Problem>,
    ) -> (Json, BTreeSet<String>) {
        let mut sources = BTreeSet::new();
        if !scope.secrets.is_empty() {
            sources = scope.list_read_references(expressions);
        }
        let mut paths = expressions.iter().flat_map(|expr| &expr.reads);
        let reads_item = paths.any(|path| path.split('.').next() == Some("item"));
        let item_sources = if reads_item { scope.item_sources.clone() } else { BTreeSet::new() };
        if !sources.is_empty()
            && let Ok(copied) = fill(Filler {
                engine: &self.model.engine,
                scope: &scope.get_stored_value(),
                variables: &Variables::new(),
            })
            && list_references(copied.as_str()).all(|reference| sources.contains(reference))
            && self.host.list_resolvable_secrets().decode(&copied).json == json
        {
            return (copied, item_sources);
        }
        sources.extend(item_sources);
        (scope.secrets.encode(json), sources)
    }

    /// The object of a step's `with`, as it is stored, and the references that it was computed from.
    fn arguments(
        &self,
        step: &Step,
        with: Option<&Template>,
        scope: &Scope,
    ) -> Result<(Json, BTreeSet<String>), FlowError> {
        let Some(with) = with else { return Ok((Json::from_text("{}"), BTreeSet::new())) };
        let arguments = self.fill(scope, |filler| filler.json(with))?;
        if !is_object(&arguments) {
            return Err(self.halt(Problem::new(step.line, "`with` must give keys with values"), scope));
        }
        let expressions = Vec::from_iter(with.list_pieces().into_iter().filter_map(|piece| match piece {
            Piece::Expr(expr) => Some(expr),
            _ => None,
        }));
        Ok(self.encode_result(arguments, scope, &expressions, |filler| filler.json(with)))
    }

    fn steps<'a>(
        &'a self,
        cx: &'a mut Context,
        steps: &'a [Step],
        scope: &'a mut Scope,
    ) -> BoxFuture<'a, Result<(), FlowError>> {
        Box::pin(async move {
            for step in steps {
                self.step(cx, step, scope).await?;
            }
            Ok(())
        })
    }

    async fn step(&self, cx: &mut Context, step: &Step, scope: &mut Scope) -> Result<(), FlowError> {
        match &step.kind {
            Kind::Do(call) => self.call(cx, step, call, scope).await?,
            Kind::If { condition, then, otherwise } => {
                self.steps(cx, if self.holds(condition, scope)? { then } else { otherwise }, scope).await?;
            }
            Kind::ForEach { items, steps } => {
                let evaluate = |filler: Filler<'_>| filler.engine.evaluate(items, filler.scope, to_json);
                let list = self.fill(scope, evaluate)?;
                let (stored_list, sources) = self.encode_result(list.clone(), scope, &[items], evaluate);
                let (true, Ok(list), Ok(stored_list)) = (
                    list.as_str().starts_with('['),
                    create_view(&list).try_iter(),
                    create_view(&stored_list).try_iter(),
                ) else {
                    let cause = format!("`{}` does not give a list", items.source);
                    return Err(self.halt(Problem::new(items.line, cause), scope));
                };
                let outer_sources = std::mem::replace(&mut scope.item_sources, sources);
                let outer = (scope.item.clone(), scope.stored_item.clone(), outer_sources);
                for pair in list.zip(stored_list) {
                    (scope.item, scope.stored_item) = pair;
                    self.steps(cx, steps, scope).await?;
                }
                (scope.item, scope.stored_item, scope.item_sources) = outer;
            }
            Kind::Repeat { steps, until, max } => loop {
                for _ in 0..*max {
                    self.steps(cx, steps, scope).await?;
                    if self.holds(until, scope)? {
                        return Ok(());
                    }
                }
                if !cx
                    .halt("repeat", format!("`{}` does not hold after the max of {max} passes", until.source))
                    .await?
                {
                    break;
                }
            },
            Kind::Parallel(branches) => self.parallel(cx, branches, scope).await?,
            Kind::Subflow { name, steps, with, timeout } => {
                let (arguments, _) = self.arguments(step, with.as_ref(), scope)?;
                let mut subflow = decode_members(arguments.as_str())
                    .map_err(|error| self.halt(Problem::new(step.line, error.to_string()), scope))?
                    .into_iter()
                    .fold(cx.subflow(name), |subflow, (key, value)| subflow.with(key, value));
                if let Some(timeout) = *timeout {
                    subflow = subflow.timeout(timeout);
                }
                if let Some(route) = step.on_failure {
                    subflow = subflow.on_failure(route);
                }
                subflow.run_or_skip(|mut cx| async move { self.steps(&mut cx, steps, scope).await }).await?;
            }
            Kind::Pause(name) => drop(routed(cx.pause(name), step).or_skip().await?),
            Kind::Mark(name) => cx.mark(name).await?,
            Kind::Fail(text) => {
                let error = self.fill(scope, |filler| filler.text(text))?;
                routed(cx.fail(scope.secrets.mask_error(&error)), step).or_skip().await?;
            }
            Kind::Sleep(time) => cx.sleep(*time).await?,
            Kind::WaitFor { signal, timeout } => {
                let wait =
                    routed(cx.wait_for::<Json>(signal), step).needs_output(self.model.is_output_read(signal));
                let data =
                    timeout.iter().fold(wait, |wait, timeout| wait.timeout(*timeout)).or_skip().await?;
                let view = data.as_ref().map(create_view);
                scope.set(signal, view.clone(), view);
            }
        }
        Ok(())
    }

    async fn call(
        &self,
        cx: &mut Context,
        step: &Step,
        call: &Do,
        scope: &mut Scope,
    ) -> Result<(), FlowError> {
        let (Some(action), Some(model)) =
            (self.actions.get(&call.action), self.model.actions.get(&call.action))
        else {
            return Err(self.halt(Problem::new(step.line, "its action is missing"), scope));
        };
        let is_read = self.model.is_output_read(&call.name);
        let (mut arguments, sources) = self.arguments(step, call.with.as_ref(), scope)?;
        if !sources.is_empty() {
            arguments = add_sources(&arguments, &sources)
                .map_err(|cause| self.halt(Problem::new(step.line, cause), scope))?;
        }
        let mut asked = routed(cx.call(action, arguments), step)
            .named(&call.name)
            .planned(call.planned)
            .retry(call.retry);
        asked = asked.needs_output(is_read || model.undo.as_ref().is_some_and(|undo| undo.reads_output));
        if let Some(timeout) = call.timeout {
            asked = asked.timeout(timeout);
        }
        if let Some(show) = &call.show {
            asked = asked.show(scope.secrets.mask(self.fill(scope, |filler| filler.json(show))?));
        }
        let output = asked.or_skip().await?;
        if is_read {
            let decoded = output.as_ref().map(|output| self.decode_output(output, scope));
            let stored = output.filter(has_marker).as_ref().map(create_view).or_else(|| decoded.clone());
            scope.set(&call.name, decoded, stored);
        }
        Ok(())
    }

    /// Outputs are merged in the order of the branches, so that timing decides nothing.
    async fn parallel(
        &self,
        cx: &mut Context,
        branches: &[Vec<Step>],
        scope: &mut Scope,
    ) -> Result<(), FlowError> {
        let mut runs = Vec::new();
        for steps in branches {
            let mut own = Scope { changed: BTreeSet::new(), ..scope.clone() };
            runs.push(move |mut cx| async move { self.steps(&mut cx, steps, &mut own).await.map(|()| own) });
        }
        for branch in cx.parallel(runs).await? {
            branch.changed.iter().for_each(|name| {
                scope.set(name, branch.outputs.get(name).cloned(), branch.stored_outputs.get(name).cloned())
            });
            Arc::make_mut(&mut scope.secrets).merge(&branch.secrets);
        }
        Ok(())
    }
}

/// The object `arguments` with `sources` as its member [`SOURCES_KEY`].
fn add_sources(arguments: &Json, sources: &BTreeSet<String>) -> Result<Json, String> {
    let sources = serde_json::value::to_raw_value(sources).map_err(|error| error.to_string())?;
    let mut members = decode_members(arguments.as_str()).map_err(|error| error.to_string())?;
    members.insert(SOURCES_KEY.into(), &sources);
    Json::encode(&members).map_err(|error| error.to_string())
}

fn routed<'a, O: DeserializeOwned>(asked: onceward::Step<'a, O>, step: &Step) -> onceward::Step<'a, O> {
    step.on_failure.into_iter().fold(asked, onceward::Step::on_failure)
}
