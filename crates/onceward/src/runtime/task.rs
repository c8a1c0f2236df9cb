//! A host's handle to one task.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use onceward_core::driver::{Command, Divergence, Driver};
use onceward_core::{Grant, Json, MAX_VALUE_BYTES, Next, Record, Report, Seq, TaskId, View, check_name};
use serde::Serialize;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Link, Runtime};
use crate::action::outcome;
use crate::actors::{Begin, Mail, Orders, Outset, Reply, Request, When};
use crate::flow::Program;
use crate::journal::{Packer, Reading};
use crate::{ActionError, Call, Error, Flow};

/// How often a look is repeated when the actor that it went to died.
const LOOKS: usize = 16;

/// A handle to one task.
///
/// A command returns once it is on stable storage, and the task then goes on by itself. One that is
/// refused changes nothing. Each can fail with [`Error::NoSuchTask`], [`Error::Store`] or [`Error::Closed`].
#[derive(Clone, Debug)]
pub struct Task {
    pub(super) runtime: Runtime,
    pub(super) id: TaskId,
}

pub(super) fn within_limits(what: &'static str) -> impl Fn(&Json) -> Result<(), Error> {
    move |value| match value.as_str().len() {
        size if size > MAX_VALUE_BYTES => Err(Error::value(what)(format!(
            "{size} bytes is over the limit of {} MiB",
            MAX_VALUE_BYTES >> 20
        ))),
        _ => Ok(()),
    }
}

impl Task {
    pub(super) fn new(runtime: Runtime, id: TaskId) -> Self {
        Self { runtime, id }
    }

    /// Its id.
    pub fn id(&self) -> &TaskId {
        &self.id
    }

    pub(crate) async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let (task, request) = (self.id.clone(), request(reply));
        match &self.runtime.link {
            Link::Local(mail) => mail.send(Mail::Visit(task, request)).map_err(|_| Error::Closed)?,
            Link::Remote(client) => {
                Box::pin(request.hand_over(&self.runtime.shared, task, |ask| Box::pin(client.ask(ask)))).await
            }
        }
        let answer = answer.await;
        self.runtime.shared.host.help_to_reply().await;
        answer.unwrap_or_else(|_| Err(Error::Interrupted(self.id.clone())))
    }

    pub(crate) async fn open(&self, program: Arc<Program>, outset: Outset, drive: bool) -> Result<(), Error> {
        let begin = |outset: Outset| {
            let (flow_context, span) = (
                program.admit(&outset.input, &outset.grants, self.runtime.shared.salt),
                tracing::Span::current(),
            );
            let begin = Box::new(Begin {
                program: program.clone(),
                outset,
                flow_context,
                parent: None,
                nonce: Uuid::new_v4(),
                span,
            });
            self.ask(move |reply| Request::Begin { begin, drive, reply })
        };
        // Of two hosts that start one id at once, the second goes on with the first one's task.
        if outset.named && self.runtime.shared.store.sharing().is_some() {
            match begin(outset.clone()).await {
                Err(Error::Interrupted(_)) => {}
                result => return result,
            }
        }
        begin(outset).await
    }

    pub(super) async fn command(&self, commands: impl Into<Vec<Command>>) -> Result<(), Error> {
        let orders = Orders { commands: commands.into(), drive: self.runtime.drive };
        self.ask(|reply| Request::Command { orders, reply }).await
    }

    /// Its report, if it has an actor.
    pub(crate) async fn look_at_actor(&self, when: When) -> Result<Option<Report>, Error> {
        for _ in 0..LOOKS {
            let seen = match self.ask(|reply| Request::Look { when, reply }).await {
                Ok(None) => Box::pin(self.look_at_owner(when)).await,
                seen => seen,
            };
            match seen {
                Err(Error::Interrupted(_)) => {}
                result => return result.map(|report| report.map(|report| *report)),
            }
        }
        Err(Error::Interrupted(self.id.clone()))
    }

    /// Its report, if another host owns it.
    async fn look_at_owner(&self, when: When) -> Result<Option<Box<Report>>, Error> {
        let shared = &self.runtime.shared;
        let Some(sharing) = shared.store.sharing() else { return Ok(None) };
        let Some(owner) = sharing.owner(&self.id).await? else { return Ok(None) };
        if when == When::Now {
            return Ok(Some(Box::new(self.fold(Reading::Masked).await?.report(View::Live))));
        }
        let (reply, answer) = oneshot::channel();
        shared.clone().forward(owner, self.id.clone(), Request::Look { when, reply }).await;
        answer.await.unwrap_or(Ok(None))
    }

    async fn look(&self, when: When) -> Result<Report, Error> {
        if let Some(report) = self.look_at_actor(when).await? {
            return Ok(report);
        }
        let mut report = self.fold(Reading::Masked).await?.stored_report(crate::carrier::is_gone);
        if let Some(next) = report.not_run.first().filter(|_| !report.ended && report.cases.is_empty()) {
            let brakes = self.runtime.brakes().await?;
            report.braked =
                brakes.all || next.action.as_ref().is_some_and(|it| brakes.actions.contains(it.as_str()));
        }
        let has_work = when == When::Settled && self.runtime.drive && report.next.contains(&Next::Resume);
        Ok(if has_work { self.look_at_actor(When::Woken).await?.unwrap_or(report) } else { report })
    }

    pub(super) async fn own_report(&self) -> Result<Report, Error> {
        self.look(When::Now).await
    }

    async fn whole_report(&self, when: When) -> Result<Report, Error> {
        let report = self.look(when).await?;
        if report.child_ids().is_empty() { Ok(report) } else { self.with_children(report, when).await }
    }

    fn with_children(&self, mut report: Report, when: When) -> BoxFuture<'_, Result<Report, Error>> {
        Box::pin(async move {
            for id in report.child_ids() {
                let child = Self::new(self.runtime.clone(), id);
                // A child can still be working while its parent waits for a person.
                let waits = when == When::Settled;
                let settled = if waits { child.look_at_actor(when).await.ok().flatten() } else { None };
                let own = if let Some(settled) = settled { Ok(settled) } else { child.own_report().await };
                match own {
                    // It is about to be started.
                    Err(Error::NoSuchTask(_)) => {}
                    own => report.adopt(child.with_children(own?, when).await?),
                }
            }
            Ok(report)
        })
    }

    /// Its report, as of now, with those of its children. Looking changes nothing.
    pub async fn report(&self) -> Result<Report, Error> {
        self.whole_report(When::Now).await
    }

    /// Waits until it has ended, or goes no further without a person or a signal, and gives its report.
    /// A task that has work is taken up for this. One that needs someone is not waited on for another
    /// branch's timer that is over a minute off.
    pub async fn settled(&self) -> Result<Report, Error> {
        self.whole_report(When::Settled).await
    }

    /// Its log, with its secrets masked.
    pub async fn log(&self) -> Result<Vec<Record>, Error> {
        let (mut log, mut packer) = (self.runtime.shared.store.load(&self.id).await?, Packer::default());
        packer.scan_secret_names(&log);
        log.iter_mut().try_for_each(|record| packer.unpack(record, Reading::Masked))?;
        if log.is_empty() { Err(Error::NoSuchTask(self.id.clone())) } else { Ok(log) }
    }

    pub(super) async fn fold(&self, reading: Reading) -> Result<onceward_core::Task, Error> {
        self.runtime.shared.fold(&self.id, reading).await
    }

    /// Takes it up, if it is unfinished and not being driven.
    pub async fn resume(&self) -> Result<(), Error> {
        self.command([]).await
    }

    /// Whether it runs the same [definition](Flow::definition) as `flow` has.
    pub async fn runs<I, O>(&self, flow: &Flow<I, O>) -> Result<bool, Error> {
        Ok(self.fold(Reading::Unsealed).await?.start().definition == flow.program.definition)
    }

    /// Says why the task could not be [migrated](Self::migrate) to `flow`, if it could not. It changes nothing.
    pub async fn plan_migration<I, O>(&self, flow: &Flow<I, O>) -> Result<Option<Divergence>, Error> {
        self.rehearse_migration(&flow.program).await.map(|(_, _, divergence)| divergence)
    }

    async fn rehearse_migration(
        &self,
        program: &Arc<Program>,
    ) -> Result<(Json, Seq, Option<Divergence>), Error> {
        let (task, packer) = self.runtime.shared.fold_for_rehearsal(&self.id, program).await?;
        let (start, at) = (task.start(), task.seq());
        let definition =
            program.definition.clone().filter(|_| start.definition.is_some() && start.flow == program.name);
        let definition = definition.ok_or_else(|| {
            Error::Flow(format!(
                "the task can only move to another definition of the flow file {}",
                start.flow
            ))
        })?;
        program.admit(&start.input, &[], self.runtime.shared.salt).map_err(|error| match error {
            Error::Value { what, problem } => Error::Value { what, problem: packer.mask_message(problem) },
            error => error,
        })?;
        let divergence =
            program.rehearse(Driver::rehearse_migration(task, definition.clone())?, &packer).await?;
        Ok((definition, at, divergence))
    }

    /// Moves a task of a flow file to a corrected definition. Each write that has, or may have, taken effect
    /// keeps its effect and key, and the new definition has to ask for it as it was. Other steps may change.
    pub async fn migrate<I, O>(&self, by: impl Into<String>, flow: &Flow<I, O>) -> Result<(), Error> {
        let (definition, at, divergence) = self.rehearse_migration(&flow.program).await?;
        divergence.map_or(Ok(()), |divergence| Err(Error::Diverges(Box::new(divergence))))?;
        let migrate = Command::Migrate { definition, plan: flow.program.plan.clone(), by: by.into(), at };
        self.command([migrate, Command::DeclareSecrets(flow.program.secrets.clone())]).await
    }

    /// Reopens it at its failed step, if it failed and undid nothing.
    pub async fn retry(&self, by: impl Into<String>) -> Result<(), Error> {
        self.command([Command::Retry { by: by.into() }]).await
    }

    /// Ends new attempts and opens a `stopped` case. `at` is the `seq` of the report that the person saw.
    pub async fn stop(&self, by: impl Into<String>, at: Option<Seq>) -> Result<(), Error> {
        self.command([Command::Stop { by: by.into(), at }]).await
    }

    /// Rolls it back. It only stops if an effect cannot be undone, or if it has written since the report whose `seq` is `at`.
    pub async fn cancel(&self, by: impl Into<String>, at: Option<Seq>) -> Result<(), Error> {
        self.command([Command::Cancel { by: by.into(), at }]).await
    }

    /// Delivers a signal, which is kept until the flow waits for it.
    pub async fn signal(&self, name: &str, data: impl Serialize) -> Result<(), Error> {
        check_name(name)?;
        let data = Json::encode(&data).map_err(Error::value("signal data"))?;
        self.command([Command::Signal(name.into(), data)]).await
    }

    /// Gives it a grant.
    pub async fn grant(&self, grant: Grant) -> Result<(), Error> {
        self.command([Command::Grant(grant)]).await
    }

    /// Takes back all its grants and approvals for an action.
    pub async fn revoke(&self, by: impl Into<String>, action: impl Into<String>) -> Result<(), Error> {
        self.command([Command::Revoke { action: action.into(), by: by.into() }]).await
    }

    /// Tells it how an attempt that timed out really ended. That clears the doubt; if it contradicts what
    /// was decided in the meantime, the task stops with a case.
    pub async fn late_result<O: Serialize>(
        &self,
        call: &Call,
        result: Result<O, ActionError>,
    ) -> Result<(), Error> {
        let (step, attempt) = (call.path.clone(), call.attempt);
        if *call.task() != self.id {
            return Err(crate::Refusal::NoSuchAttempt(step, attempt).into());
        }
        self.command([Command::LateResult { step, attempt, outcome: outcome(result) }]).await
    }
}
