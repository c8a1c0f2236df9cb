//! A request to a task that another process has, on its way there and back.

use futures_util::future::BoxFuture;
use onceward_core::driver::Command;
use onceward_core::{TaskId, View};
use tokio::sync::oneshot;

use super::{Answer, Ask};
use crate::actors::{Begin, Reply, Request, Shared};
use crate::journal::Reading;
use crate::{Error, Runtime};

fn settle<T>(reply: Reply<T>, answer: Result<Answer, Error>, take: impl FnOnce(Answer) -> Option<T>) {
    let misfit = || Error::Holder("another process gave an answer of another kind".into());
    let _ = reply.send(answer.and_then(|answer| take(answer).ok_or_else(misfit)));
}

impl Request {
    /// Has another process take this, and passes its answer on.
    pub(crate) async fn hand_over<'a>(
        self,
        shared: &Shared,
        task: TaskId,
        ask: impl FnOnce(Ask) -> BoxFuture<'a, Result<Answer, Error>>,
    ) {
        match self {
            Self::Begin { begin, drive, reply } => {
                let Begin { program, mut outset, flow_context, .. } = *begin;
                outset.context = shared.context.clone().into_iter().chain(outset.context).collect();
                let (flow, definition) = (program.name.clone(), program.definition.clone());
                let start =
                    Ask::Start { task, flow, definition, outset, flow_context: flow_context.ok(), drive };
                settle(reply, ask(start).await, |_| Some(()));
            }
            Self::Command { mut orders, reply } => {
                orders.commands.push(Command::Context(shared.context.clone()));
                settle(reply, ask(Ask::Command(task, orders)).await, |_| Some(()));
            }
            Self::Call { about, reply } => {
                let answer = ask(Ask::Call(task, about)).await;
                settle(
                    reply,
                    answer,
                    |answer| if let Answer::Call(result) = answer { Some(result) } else { None },
                );
            }
            Self::Look { when, reply } => {
                let look = async {
                    let Answer::Seen(Some((seq, braked))) = ask(Ask::Look(task.clone(), when)).await? else {
                        return Ok(None);
                    };
                    let mut report = shared.fold_to(&task, seq, Reading::Masked).await?.report(View::Live);
                    report.braked = braked;
                    Ok(Some(Box::new(report)))
                };
                let _ = reply.send(look.await);
            }
            Self::Child { order, parent, reply } => {
                let answer = ask(Ask::Child(order, parent)).await;
                settle(
                    reply,
                    answer,
                    |answer| if let Answer::Child(status) = answer { Some(status) } else { None },
                );
            }
            Self::Wake => drop(ask(Ask::Wake(task)).await),
        }
    }
}

/// Does what another process asks.
pub(crate) fn execute(runtime: &Runtime, ask: Ask) -> BoxFuture<'_, Result<Answer, Error>> {
    Box::pin(take(runtime, ask))
}

async fn take(runtime: &Runtime, ask: Ask) -> Result<Answer, Error> {
    let store = &runtime.shared.store;
    Ok(match ask {
        Ask::Hello { .. } => Answer::Hello(super::PROTOCOL),
        Ask::Start { task, flow, definition, outset, flow_context, drive } => {
            let program = runtime.shared.program(&flow, definition.as_ref())?;
            if let (Some(theirs), Ok(ours)) = (flow_context, program.context(runtime.shared.salt))
                && let Some((key, _)) = ours.iter().find(|&(key, value)| theirs.get(key) != Some(value))
            {
                return Err(Error::Flow(format!(
                    "the process that has the task would run this flow with other URLs or another context than yours: `{key}` differs"
                )));
            }
            runtime.task(task)?.open(program, outset, drive).await.map(|()| Answer::Done)?
        }
        Ask::Command(task, orders) => runtime
            .task(task)?
            .ask(|reply| Request::Command { orders, reply })
            .await
            .map(|()| Answer::Done)?,
        Ask::Call(task, about) => {
            Answer::Call(runtime.task(task)?.ask(|reply| Request::Call { about, reply }).await?)
        }
        Ask::Look(task, when) => Answer::Seen(
            runtime.task(task)?.look_at_actor(when).await?.map(|report| (report.seq, report.braked)),
        ),
        Ask::Child(order, parent) => {
            let child = runtime.task(&order.task)?;
            Answer::Child(child.ask(|reply| Request::Child { order, parent, reply }).await?)
        }
        Ask::Wake(task) => {
            // A wake-up has no answer, so nothing waits on its way back.
            let _ = runtime.task(task)?.ask(|_: oneshot::Sender<Result<(), _>>| Request::Wake).await;
            Answer::Done
        }
        Ask::Brake { action, on } => Answer::Brakes(runtime.set_brake(action, on).await?),
        Ask::Load(task) => Answer::Log(store.load(&task).await?),
        Ask::List(query) => Answer::Page(store.list(&query).await?),
        Ask::Get(key) => Answer::Value(store.get(&key).await?),
        Ask::Feed(from) => Answer::Feed(store.feed(from).await?),
        Ask::Swap(swaps) => runtime.swap(swaps).await.map(|()| Answer::Done)?,
        Ask::Remove(removal) => store.remove(removal).await.map(|()| Answer::Done)?,
        Ask::Compact => store.compact().await.map(|()| Answer::Done)?,
        Ask::VerifyFiles => Answer::Verification(store.verify_files().await?),
        Ask::BackUp(to) => store.back_up(&to).await.map(|()| Answer::Done)?,
    })
}
