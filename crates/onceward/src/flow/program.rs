//! A flow with its types erased.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use onceward_core::driver::Command;
use onceward_core::{Ask, Autonomy, Grant, Handling, HostContext, Intent, Json, Planned, check_name};
use uuid::Uuid;

use super::{Context, FlowError};
use crate::action::Code;
use crate::{Action, Error};

pub(super) type Body =
    Arc<dyn Fn(Context, Json) -> BoxFuture<'static, Result<Json, FlowError>> + Send + Sync>;
pub(super) type InputCheck = Arc<dyn Fn(&Json) -> Result<(), String> + Send + Sync>;
type ContextReader = Arc<dyn Fn() -> Result<HostContext, String> + Send + Sync>;

#[derive(Clone)]
#[repr(align(64))] // As for `Terms`.
pub struct Program {
    pub(crate) name: String,
    pub(crate) body: Body,
    pub(crate) actions: BTreeMap<String, Arc<Code>>,
    pub(crate) children: Vec<Arc<Program>>,
    pub(crate) is_open: bool,
    /// Whether an action that it does not name is one that its host carries out.
    pub(crate) takes_any_action: bool,
    pub(crate) secrets: Vec<String>,
    pub(crate) decide_within_ms: Option<u64>,
    pub(crate) on_case: Option<Arc<Code>>,
    pub(crate) plan: Vec<Planned>,
    pub(crate) autonomy: Autonomy,
    pub(crate) resume_within_ms: u64,
    pub(crate) definition: Option<Json>,
    pub(crate) check_input: Option<InputCheck>,
    pub(crate) read_context: Option<ContextReader>,
    /// The first thing that is wrong with how it was declared.
    pub(crate) flaw: Option<Error>,
}

impl Program {
    /// The flow's own part of the context. Its keys are set apart, so that a host's value never hides one.
    pub(crate) fn context(&self, salt: Uuid) -> Result<HostContext, Error> {
        let values =
            self.read_context.as_ref().map_or(Ok(HostContext::new()), |read| read()).map_err(Error::Flow)?;
        let kept = |(key, value): (String, String)| {
            let digest = key
                .starts_with("secret.")
                .then(|| Uuid::new_v5(&salt, value.as_bytes()).simple().to_string());
            (format!("flow.{key}"), digest.unwrap_or(value))
        };
        Ok(values.into_iter().map(kept).collect())
    }

    /// Whether its tasks store digests: of secrets in their context, of identities, or of guarded calls.
    pub(crate) fn needs_salt(&self) -> bool {
        self.read_context.is_some()
            || self.is_open
            || self.actions.values().any(|code| code.identity.is_some())
    }

    /// The most file descriptors that any one step holds.
    pub(crate) fn count_descriptors(&self) -> u32 {
        self.actions.values().chain(&self.on_case).map(|code| code.count_descriptors()).max().unwrap_or(0)
    }

    /// Whether a new task may start so, and the flow's context if it may.
    pub(crate) fn admit(&self, input: &Json, grants: &[Grant], salt: Uuid) -> Result<HostContext, Error> {
        self.check_input.as_ref().map_or(Ok(()), |check| check(input)).map_err(Error::value("input"))?;
        grants.iter().try_for_each(|grant| self.can_grant(&grant.action))?;
        self.context(salt)
    }

    /// A task may hold a grant for an action of its own, or to share with a child.
    pub(crate) fn can_grant(&self, action: &str) -> Result<(), Error> {
        if self.children.iter().any(|child| child.can_grant(action).is_ok()) {
            Ok(())
        } else {
            self.action(action).map(drop)
        }
    }

    /// The command that proposes a call. Unless `external` says who carries it out, its action does.
    pub(crate) fn proposal(
        &self,
        id: &str,
        action: &str,
        args: Json,
        external: Option<bool>,
    ) -> Result<Command, Error> {
        check_name(id)?;
        let code = self.action(action)?;
        (code.takes_args)(&args).map_err(Error::value("arguments"))?;
        let handling = Handling {
            skippable: true,
            needs_output: code.undo.is_some() && code.has_output,
            external: external.unwrap_or(code.is_external),
            ..Handling::default()
        };
        let intent = Intent::Call { terms: code.terms.clone(), args, show: None };
        Ok(Command::Propose(id.into(), Box::new(Ask { intent, handling, planned: None })))
    }

    pub(crate) fn action(&self, name: &str) -> Result<Arc<Code>, Error> {
        let unnamed = || {
            let is_taken = self.takes_any_action && check_name(name).is_ok();
            is_taken.then(|| Action::<Json, Json>::external(name).code)
        };
        self.actions.get(name).cloned().or_else(unnamed).ok_or_else(|| Error::NoSuchAction {
            flow: self.name.clone(),
            action: onceward_core::Brief(name).to_string(),
            known: self.actions.keys().map(String::as_str).collect::<Vec<_>>().join(", "),
        })
    }
}
