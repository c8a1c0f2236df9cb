//! Being one of several hosts of a store: taking up the tasks that are due, and passing requests to their owners.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use onceward_core::TaskId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::errand::execute;
use super::{Answer, Ask, PROTOCOL};
use crate::actors::{Mail, Request, Shared};
use crate::store::{Delivery, Epoch, Repertoire, Sharing};
use crate::{Error, Runtime};

const LETTERS_EVERY: Duration = Duration::from_millis(50);
const WORK_EVERY: Duration = Duration::from_millis(200);
/// A host takes no more at a time, so that the others get their share.
const AT_ONCE: usize = 256;

impl Shared {
    /// A letter may hold a task's secrets, so it is encrypted if the hosts have a key.
    fn wrap(&self, message: &impl Serialize) -> Result<Vec<u8>, Error> {
        let text = serde_json::to_string(&(PROTOCOL, message)).map_err(Error::value("request"))?;
        match &self.secret_key {
            Some(key) => key.seal(&text).map_err(Error::value("request")),
            None => Ok(text.into()),
        }
    }

    fn unwrap<T: DeserializeOwned>(&self, letter: &[u8]) -> Result<T, Error> {
        let opened = self.secret_key.as_ref().and_then(|key| key.open(letter).ok());
        match serde_json::from_slice(opened.as_ref().map_or(letter, String::as_bytes)) {
            Ok((PROTOCOL, message)) => Ok(message),
            _ => Err(Error::Holder(
                "the host that owns the task has another secret key, or another version of Onceward".into(),
            )),
        }
    }

    /// Has the task's owner take a request or, if that has gone without seeing it, this host.
    pub(crate) async fn forward(self: Arc<Self>, owner: Epoch, task: TaskId, request: Request) {
        let ask = async |ask: Ask| {
            let sharing = self.store.sharing().ok_or(Error::Closed)?;
            match sharing.send(owner, self.wrap(&ask)?).await? {
                Delivery::Answered(answer) => match self.unwrap(&answer)? {
                    Answer::Failed(failure) => Err(Some(Error::from(failure))
                        .filter(|error| !error.is_passing())
                        .unwrap_or(Error::Interrupted(task.clone()))),
                    answer => Ok(answer),
                },
                Delivery::Unread => execute(&Runtime::of(&self)?, ask).await,
                Delivery::Lost => Err(Error::Interrupted(task.clone())),
            }
        };
        request.hand_over(&self, task.clone(), |sent| Box::pin(ask(sent))).await;
    }

    /// Runs until the runtime begins to shut down. Letters that come later are taken by their senders.
    pub(crate) async fn work_among_peers(self: Arc<Self>) {
        if let Some(sharing) = self.store.sharing() {
            tokio::join!(self.answer_letters(sharing), self.look_for_work(sharing));
        }
    }

    async fn answer_letters(self: &Arc<Self>, sharing: &dyn Sharing) {
        loop {
            for (number, letter) in sharing.receive().await.unwrap_or_default() {
                let shared = self.clone();
                tokio::task::spawn_local(async move {
                    let answer = async { execute(&Runtime::of(&shared)?, shared.unwrap(&letter)?).await };
                    let answer =
                        shared.wrap(&answer.await.unwrap_or_else(|error| Answer::Failed(error.into())));
                    Some(shared.store.sharing()?.answer(number, answer.unwrap_or_default()).await)
                });
            }
            tokio::time::sleep(LETTERS_EVERY).await;
        }
    }

    /// Follows the brakes, and takes up tasks that nobody has.
    async fn look_for_work(self: &Arc<Self>, sharing: &dyn Sharing) {
        let repertoire =
            Repertoire { flows: self.flows.keys().cloned().collect(), definitions: self.loader.is_some() };
        loop {
            let round = async {
                self.follow_brakes().await?;
                let room = self.max_active.saturating_sub(self.active.load(Ordering::Relaxed)).min(AT_ONCE);
                if !self.resumes || room == 0 {
                    return Ok(false);
                }
                let due = sharing.claim_due(&repertoire, self.clock.now(), room).await?;
                let has_more = due.len() == room;
                due.into_iter()
                    .try_for_each(|task| self.post(Mail::Visit(task, Request::Wake)))
                    .map(|()| has_more)
            };
            let has_more = round
                .await
                .inspect_err(|error: &Error| tracing::debug!(%error, "no work was found"))
                .unwrap_or_default();
            tokio::time::sleep(if has_more { WORK_EVERY / 20 } else { WORK_EVERY }).await;
        }
    }
}
