//! What a test can do to a run.

use std::time::Duration;

use onceward::testing::Part;
use onceward::{CaseKind, CaseView, Decision, Error, Grant, Runtime, Task, Verdict, millis};
use serde::Serialize;

use super::Run;
use crate::ledger::Sent;
use crate::{Effect, Test, lock};
use onceward::{Call, Json};

const PERSON: &str = "tester";

impl<S: Default + Serialize + Send + 'static> Run<S> {
    /// Gives the task any command, and says whether it was refused.
    ///
    /// # Errors
    /// If it was.
    #[track_caller]
    pub fn try_command(
        &mut self,
        command: impl AsyncFn(&Runtime, Task) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let result = self.command(command);
        self.assert_sound();
        result
    }

    #[track_caller]
    fn must(&mut self, result: Result<(), Error>) -> &mut Self {
        result.unwrap_or_else(|error| self.fail(&format!("a command was refused: {error}")));
        self.assert_sound();
        self
    }

    pub(crate) fn answer(&mut self, case: &CaseView, verdict: Verdict) -> Result<(), Error> {
        let path =
            lock(&self.stage.scene).path(&case.task, case.place.as_ref().map_or("", |place| &place.path));
        if let Some((_, approved)) = lock(&self.stage.scene).drifted.get_mut(&path) {
            *approved |= (case.kind, verdict.decision) == (CaseKind::Resume, Decision::Approve);
        }
        self.allowed.decisions.push((
            case.kind,
            verdict.decision,
            path,
            lock(&self.stage.scene).ledger.sent.len(),
        ));
        let result =
            self.command(async |runtime, _| runtime.decide(case.id, verdict.clone()).await.map(drop));
        result.inspect_err(|_| drop(self.allowed.decisions.pop()))
    }

    /// Answers the oldest open case, and says whether that was refused.
    ///
    /// # Errors
    /// If it was.
    #[track_caller]
    pub fn try_decide(&mut self, verdict: impl Into<Verdict>) -> Result<(), Error> {
        let case = self.report().cases.first().cloned().unwrap_or_else(|| self.fail("no case is open"));
        self.answer(&case, verdict.into())
    }

    /// Answers the oldest open case.
    #[track_caller]
    pub fn decide(&mut self, verdict: impl Into<Verdict>) -> &mut Self {
        let result = self.try_decide(verdict);
        self.must(result)
    }

    /// Gives the task a grant.
    #[track_caller]
    pub fn grant(&mut self, grant: Grant) -> &mut Self {
        self.allowed.grants.push((self.now(), grant.clone()));
        let result = self.command(async |_, task| task.grant(grant.clone()).await);
        self.must(result)
    }

    /// Delivers a signal.
    #[track_caller]
    pub fn signal(&mut self, name: &str, data: impl Serialize) -> &mut Self {
        let result = self.command(async |_, task| task.signal(name, &data).await);
        self.must(result)
    }

    /// Stops the task.
    #[track_caller]
    pub fn stop(&mut self) -> &mut Self {
        let result = self.command(async |_, task| task.stop(PERSON, None).await);
        self.must(result)
    }

    /// Cancels the task.
    #[track_caller]
    pub fn cancel(&mut self) -> &mut Self {
        let result = self.command(async |_, task| task.cancel(PERSON, None).await);
        self.must(result)
    }

    /// Reopens the task at its failed step.
    #[track_caller]
    pub fn retry(&mut self) -> &mut Self {
        let result = self.command(async |_, task| task.retry(PERSON).await);
        self.must(result)
    }

    /// Has an attempt that timed out take effect after all, and tells the task its output.
    #[track_caller]
    pub fn late_result(&mut self, call: &Call, output: impl Serialize) -> &mut Self {
        let (at, output) =
            (self.now(), Json::encode(&output).unwrap_or_else(|error| self.fail(&error.to_string())));
        let mut scene = lock(&self.stage.scene);
        let sent = scene.ledger.sent.iter().rfind(|sent| sent.key == call.key().to_string()).cloned();
        scene.ledger.effects.extend(sent.map(|Sent { path, key, args, terms, target, .. }| Effect {
            path,
            key,
            args,
            output: output.clone(),
            at,
            terms,
            target,
            change: (Json::null(), Json::null()),
        }));
        drop(scene);
        let result = self.command(async |_, task| task.late_result(call, Ok(&output)).await);
        self.must(result)
    }

    /// Lets virtual time pass, with the host up.
    #[track_caller]
    pub fn wait(&mut self, time: Duration) -> &mut Self {
        self.wait_until(self.now().plus(millis(time)));
        self.must(Ok(()))
    }

    /// Kills the host, and starts it again after this long.
    #[track_caller]
    pub fn crash(&mut self, down_for: Duration) -> &mut Self {
        self.restart_after(down_for);
        self.must(Ok(()))
    }

    /// Restarts the host with another value in its context.
    #[track_caller]
    pub fn change_context(&mut self, key: &str, value: &str) -> &mut Self {
        self.context.insert(key.into(), value.into());
        self.crash(Duration::ZERO)
    }

    /// Restarts the host with the flow of another test, on the same world.
    #[track_caller]
    pub fn deploy(&mut self, test: &Test<S>) -> &mut Self {
        (self.code, self.allowed.deployed) = ((test.build)(self.world.clone()), true);
        self.crash(Duration::ZERO)
    }

    /// Makes one of the runtime's actors panic.
    #[track_caller]
    pub fn panic_in(&mut self, part: Part) -> &mut Self {
        let result = self.command(async |runtime, _| {
            runtime.inject_panic(part.clone());
            Ok(())
        });
        self.must(result)
    }
}
