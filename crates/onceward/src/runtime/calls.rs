//! Proposing calls to an open task.

use onceward_core::driver::{CallResult, Command};
use onceward_core::{Guard, Json};
use serde::Serialize;

use super::Task;
use crate::action::outcome;
use crate::actors::{AboutCall, Request};
use crate::{ActionError, Error, Flow, carrier};

impl Task {
    /// Proposes a call of one of an [open](Flow::open) task's `tools`, under an id of the host's choosing, and
    /// waits until it has ended or needs someone.
    ///
    /// The same id gives the recorded result, and is how to ask again. While a write is in flight or its
    /// outcome is unknown, any other call of its action is [held](CallResult::Held).
    ///
    /// # Errors
    /// If there is no such action, the arguments do not fit it, or the id was used for another call. Nothing is logged then.
    pub async fn call<I, O>(
        &self,
        tools: &Flow<I, O>,
        id: &str,
        action: &str,
        args: impl Serialize,
    ) -> Result<CallResult, Error> {
        self.about_call(id, vec![tools.program.proposal(id, action, encode(&args)?, Some(false))?], false)
            .await
    }

    /// As [`call`](Self::call), for a host that carries the effect out itself. It does so only on [`CallResult::Begun`],
    /// and then calls [`finish`](Self::finish). On [`CallResult::Again`] it begins again under the same id.
    ///
    /// # Errors
    /// As [`call`](Self::call).
    pub async fn begin<I, O>(
        &self,
        tools: &Flow<I, O>,
        id: &str,
        action: &str,
        args: impl Serialize,
    ) -> Result<CallResult, Error> {
        self.about_call(id, vec![tools.program.proposal(id, action, encode(&args)?, Some(true))?], true).await
    }

    /// [Begins](Self::begin) a call if its action is an [external](crate::Action::external) one of the task's own flow, and
    /// else [makes](Self::call) it.
    ///
    /// # Errors
    /// As [`call`](Self::call).
    pub async fn propose(&self, id: &str, action: &str, args: impl Serialize) -> Result<CallResult, Error> {
        let about = Box::new(AboutCall {
            call: id.into(),
            proposal: Some((action.into(), encode(&args)?)),
            commands: Vec::new(),
            begins: false,
        });
        self.ask(|reply| Request::Call { about, reply }).await
    }

    /// As [`begin`](Self::begin), for a call that this process carries out for a model whose retries have new ids.
    /// It [yields](CallResult::Yields) to other tasks' calls as the guard says, and its outcome is unknown as soon
    /// as this process is seen to have died.
    ///
    /// # Errors
    /// As [`call`](Self::call).
    pub async fn begin_guarded<I, O>(
        &self,
        tools: &Flow<I, O>,
        id: &str,
        action: &str,
        args: impl Serialize,
        guard: Guard,
    ) -> Result<CallResult, Error> {
        let (attend, guard) = (self.attend(id, &guard.settings, None), Command::Guard(id.into(), guard));
        self.about_call(
            id,
            vec![tools.program.proposal(id, action, encode(&args)?, Some(true))?, guard, attend],
            true,
        )
        .await
    }

    /// Begins a [guarded](Self::begin_guarded) call again, whichever process proposed it. `heard` says, unless that
    /// is as before, whether its end will reach whoever wanted it; if not, the next identical call is given that.
    /// Under other [`settings`](Guard::settings) than it had, it needs a new approval.
    ///
    /// # Errors
    /// If there is no such call, or it has other settings and is in flight or will not be heard.
    pub async fn go_on(&self, id: &str, settings: &str, heard: Option<bool>) -> Result<CallResult, Error> {
        self.about_call(id, vec![self.attend(id, settings, heard)], true).await
    }

    fn attend(&self, id: &str, settings: &str, heard: Option<bool>) -> Command {
        let carrier = self.runtime.shared.carrier.get_or_init(carrier::this_process).clone();
        Command::Attend { call: id.into(), settings: settings.into(), carrier, heard }
    }

    /// Says where a call stands, and begins nothing.
    ///
    /// # Errors
    /// If there is no such call.
    pub async fn call_result(&self, id: &str) -> Result<CallResult, Error> {
        self.about_call(id, Vec::new(), false).await
    }

    /// Reports how an attempt that was [begun](Self::begin) ended. Past its deadline that is a late result.
    ///
    /// # Errors
    /// If no such attempt was begun.
    pub async fn finish<O: Serialize>(
        &self,
        id: &str,
        attempt: u32,
        result: Result<O, ActionError>,
    ) -> Result<CallResult, Error> {
        self.about_call(id, vec![Command::Report(id.into(), attempt, outcome(result))], false).await
    }

    /// Completes an open task. Calls that still wait for approval are not made.
    ///
    /// # Errors
    /// If a call is in flight or in doubt.
    pub async fn complete(&self, output: impl Serialize) -> Result<(), Error> {
        self.command([Command::Complete(Json::encode(&output).map_err(Error::value("output"))?)]).await
    }

    async fn about_call(
        &self,
        call: &str,
        commands: Vec<Command>,
        begins: bool,
    ) -> Result<CallResult, Error> {
        let about = Box::new(AboutCall { call: call.into(), proposal: None, commands, begins });
        self.ask(|reply| Request::Call { about, reply }).await
    }
}

fn encode(args: &impl Serialize) -> Result<Json, Error> {
    Json::encode(args).map_err(Error::value("arguments"))
}
