//! Reading steps, checking the names that they use, and drawing up the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use onceward::{Brief, Effect, OnFailure, Planned};

use super::node::{Fields, Node};
use super::values::{self, Encoding, Read, Sees, Values};
use crate::error::{Problem, suggest};
use crate::input::InputRules;
use crate::model::{ActionModel, Do, Kind, RetrySetting, Step};
use crate::template::Template;

const MAX_PASSES: u32 = 100_000;

/// Each kind of step with its keys, the one that names it first.
const KINDS: [&[&str]; 11] = [
    &["do", "with", "as", "show", "timeout", "retry", "on_failure"],
    &["if", "then", "else"],
    &["for_each", "steps"],
    &["repeat", "until", "max"],
    &["parallel"],
    &["subflow", "steps", "with", "timeout", "retry", "on_failure"],
    &["pause", "on_failure"],
    &["mark"],
    &["fail", "on_failure"],
    &["sleep"],
    &["wait_for", "timeout", "on_failure"],
];

/// What the steps around one set for it.
#[derive(Clone, Default)]
pub(super) struct Around {
    subflows: Vec<String>,
    retry: RetrySetting,
    route: OnFailure,
    args: BTreeSet<String>,
    /// Whether a sub-flow's `with` is an expression, whose keys are not known yet.
    any_args: bool,
    /// The path of `item`, inside a `for_each`.
    item: Option<String>,
    in_loop: bool,
    conditional: bool,
}

impl Around {
    /// The dotted path of what is read, with `item` traced back to its list.
    fn resolve(&self, root: &str, below: Option<&str>) -> String {
        let root = self.item.as_deref().filter(|_| root == "item").unwrap_or(root);
        below.map_or_else(|| root.into(), |below| format!("{root}.{below}"))
    }
}

pub(super) struct Steps<'a> {
    pub values: &'a mut Values,
    pub actions: &'a BTreeMap<String, Arc<ActionModel>>,
    pub input: InputRules,
    pub plan: Vec<Planned>,
    pub outputs_read: Option<BTreeSet<String>>,
    pub shapes: BTreeSet<String>,
    /// The steps that can have given an output by here.
    pub earlier: BTreeSet<String>,
    /// Reads of steps that are not earlier, but may come later in the same loop.
    pub ahead: Vec<Read>,
    /// The places in the plan of each parallel step's later branches, with those of the branch before them.
    pub beside: Vec<(Range<usize>, Range<usize>)>,
}

impl Steps<'_> {
    pub fn list(&mut self, node: &Node, around: &Around) -> Result<Vec<Step>, Problem> {
        node.list()?.iter().map(|node| self.step(node, around)).collect()
    }

    /// Reads a value of a step, and checks the inputs and the steps that it names.
    pub fn value<T>(
        &mut self,
        around: &Around,
        read: impl FnOnce(&mut Values, Sees<'_>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let names: &[&str] =
            if around.item.is_some() { &["input", "steps", "item"] } else { &["input", "steps"] };
        let value = read(self.values, Sees { names, variables: false })?;
        for read in std::mem::take(&mut self.values.reads) {
            self.shapes.insert(around.resolve(&read.root, read.below.as_deref()));
            match (read.root.as_str(), read.field()) {
                ("steps", None) => self.outputs_read = None,
                ("steps", Some(name)) => {
                    self.outputs_read.iter_mut().for_each(|names| names.extend([name.to_owned()]));
                    self.ahead.push(read);
                }
                ("input", Some(name)) => {
                    if let Some(declared) =
                        self.input.declared.as_ref().filter(|declared| !declared.contains_key(name))
                    {
                        let hint = suggest(name, declared.keys().map(String::as_str));
                        return Err(Problem::new(read.line, format!("`input` declares no `{name}`{hint}")));
                    }
                    self.input.used.extend(read.below.filter(|_| !read.guarded && !around.conditional));
                }
                _ => {}
            }
        }
        self.settle_reads(around).map(|()| value)
    }

    fn settle_reads(&mut self, around: &Around) -> Result<(), Problem> {
        self.ahead.retain(|read| read.field().is_some_and(|name| !self.earlier.contains(name)));
        match self.ahead.first().filter(|_| !around.in_loop) {
            Some(read) => {
                let name = read.field().unwrap_or_default();
                let hint = suggest(name, self.earlier.iter().map(String::as_str));
                Err(Problem::new(
                    read.line,
                    format!("no step `{name}` gives an output before this one{hint}"),
                ))
            }
            None => Ok(()),
        }
    }

    fn step(&mut self, node: &Node, around: &Around) -> Result<Step, Problem> {
        let any = node.fields("a step", &KINDS)?;
        let mut kinds = KINDS.iter().filter(|keys| any.get(keys[0]).is_some());
        let (Some(keys), None) = (kinds.next(), kinds.next()) else {
            return node.wrong(format!("a step has exactly one of {}", KINDS.map(|keys| keys[0]).join(", ")));
        };
        let (fields, main) = (node.fields("this kind of step", &[keys])?, any.required(keys[0])?);
        let on_failure = fields.optional("on_failure", |node| match node.word(str::parse)? {
            OnFailure::RollbackSubflow if around.subflows.is_empty() && keys[0] != "subflow" => {
                node.wrong("this step is in no sub-flow")
            }
            route => Ok(route),
        })?;
        let timeout = fields.optional("timeout", Node::limit)?;
        let mut own = around.clone();
        own.retry = fields.optional("retry", values::retry)?.unwrap_or_default().or(around.retry);
        own.route = on_failure.unwrap_or(around.route);
        let with = fields.optional("with", |node| {
            self.value(around, |values, sees| values.map(node, sees, Encoding::Json))
        })?;
        match &with {
            Some(Template::Map(entries)) => own.args.extend(entries.iter().map(|(key, _)| key.clone())),
            other => own.any_args |= other.is_some(),
        }
        let kind = match keys[0] {
            "do" => Kind::Do(Do { with, timeout, ..self.call(main, fields, &own)? }),
            "if" => self.choice(main, fields, own)?,
            "for_each" | "repeat" => {
                let kind = self.cycle(keys[0], main, fields, own)?;
                self.settle_reads(around).map(|()| kind)?
            }
            "parallel" => self.parallel(main, around)?,
            "subflow" => {
                let name = main.name()?;
                own.subflows.push(name.clone());
                Kind::Subflow { name, steps: self.list(fields.required("steps")?, &own)?, with, timeout }
            }
            "pause" => Kind::Pause(main.name()?),
            "mark" => Kind::Mark(main.name()?),
            "fail" => Kind::Fail(self.value(around, |values, sees| values.text(main, sees))?),
            "sleep" => Kind::Sleep(main.duration()?),
            _ => {
                self.earlier.insert(main.name()?);
                Kind::WaitFor { signal: main.name()?, timeout }
            }
        };
        Ok(Step { line: node.line, kind, on_failure })
    }

    fn call(&mut self, main: &Node, fields: Fields<'_>, own: &Around) -> Result<Do, Problem> {
        let action = main.text()?;
        let Some(model) = self.actions.get(&action) else {
            return main.wrong(format!(
                "there is no action `{}`{}",
                Brief(&action),
                suggest(&action, self.actions.keys().map(String::as_str))
            ));
        };
        if let Some(missing) = model.needs_args.difference(&own.args).next().filter(|_| !own.any_args) {
            return main.wrong(format!(
                "the action {action} reads `args.{missing}`, which this step's `with` does not give"
            ));
        }
        let name = fields.optional("as", Node::name)?.unwrap_or_else(|| action.clone());
        let show =
            fields.optional("show", |node| self.value(own, |values, sees| values.template(node, sees)))?;
        let path = own.subflows.iter().chain([&name]).map(String::as_str).collect::<Vec<_>>().join("/");
        self.plan.push(Planned { path, write: model.effect != Effect::Read, unless: Vec::new() });
        self.earlier.insert(name.clone());
        let retry = own.retry.or(model.retry).retry();
        Ok(Do {
            action,
            name,
            with: None,
            show,
            timeout: None,
            retry,
            route: own.route,
            planned: self.plan.len() - 1,
        })
    }

    /// Says of the calls at `places` that they were passed over once one at `once` is reached.
    fn passed_over(&mut self, places: Range<usize>, once: Range<usize>) {
        self.plan[places].iter_mut().for_each(|planned| planned.unless.push(once.clone()));
    }

    fn choice(&mut self, main: &Node, fields: Fields<'_>, mut own: Around) -> Result<Kind, Problem> {
        let condition = self.value(&own, |values, sees| values.expr(main, sees))?;
        own.conditional = true;
        let start = self.plan.len();
        let then = self.list(fields.required("then")?, &own)?;
        let middle = self.plan.len();
        let otherwise = fields.optional("else", |node| self.list(node, &own))?.unwrap_or_default();
        let end = self.plan.len();
        self.passed_over(start..middle, middle..usize::MAX);
        self.passed_over(middle..end, start..middle);
        self.passed_over(middle..end, end..usize::MAX);
        Ok(Kind::If { condition, then, otherwise })
    }

    fn cycle(&mut self, kind: &str, main: &Node, fields: Fields<'_>, own: Around) -> Result<Kind, Problem> {
        if kind == "repeat" {
            let inside = Around { in_loop: true, ..own };
            let steps = self.list(main, &inside)?;
            let until = self.value(&inside, |values, sees| values.expr(fields.required("until")?, sees))?;
            return Ok(Kind::Repeat { steps, until, max: fields.required("max")?.count(MAX_PASSES)? });
        }
        let items = self.value(&own, |values, sees| values.expr(main, sees))?;
        let (root, below) = items
            .source
            .split_once('.')
            .map_or((items.source.as_str(), None), |(root, below)| (root, Some(below)));
        let item = format!("{}.[]", own.resolve(root, below));
        self.shapes.insert(item.clone());
        let start = self.plan.len();
        let steps = self.list(
            fields.required("steps")?,
            &Around { item: Some(item), in_loop: true, conditional: true, ..own },
        )?;
        self.passed_over(start..self.plan.len(), self.plan.len()..usize::MAX);
        Ok(Kind::ForEach { items, steps })
    }

    /// A branch sees what came before the parallel step, and nothing of the other branches.
    fn parallel(&mut self, main: &Node, around: &Around) -> Result<Kind, Problem> {
        let (before, mut after) = (self.earlier.clone(), BTreeSet::new());
        let (mut branches, mut places) = (Vec::new(), Vec::new());
        for branch in main.list()? {
            let start = self.plan.len();
            branches.push(self.list(branch, around)?);
            places.push(start..self.plan.len());
            after.extend(std::mem::replace(&mut self.earlier, before.clone()));
        }
        self.earlier.extend(after);
        let end = self.plan.len();
        self.beside.extend(places.into_iter().map(|branch| (branch.end..end, branch)));
        Ok(Kind::Parallel(branches))
    }

    /// The plan, in which progress in one branch says nothing about a step in another.
    pub fn take_plan(&mut self) -> Vec<Planned> {
        for (later, branch) in std::mem::take(&mut self.beside) {
            for planned in &mut self.plan[branch] {
                let cut = |once: Range<usize>| match once.start <= later.start && once.end >= later.end {
                    true => vec![once.start..later.start, later.end..once.end],
                    false => vec![once],
                };
                planned.unless = std::mem::take(&mut planned.unless).into_iter().flat_map(cut).collect();
            }
        }
        std::mem::take(&mut self.plan)
    }
}
