//! The root of a runtime: passes mail to the supervisor, replaces it if it dies, and shuts down.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::Actor;
use onceward_core::{TaskId, millis};
use tokio::sync::{mpsc, oneshot};

use super::supervisor::{Drain, Supervisor, Visit};
use super::task::BrakesChanged;
use super::threads::Threads;
use super::{End, Obituary, Part, Reply, Request, Shared};
use crate::Error;
use crate::clock::AnchoredClock;
use crate::control::Service;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select};

pub(crate) enum Mail {
    Visit(TaskId, Request),
    Panic(Part),
    BrakesChanged,
    /// Work that other processes handed over gets one time to settle, and calls in flight then the other to end.
    Shutdown {
        handed: Duration,
        drain: Duration,
        reply: Reply<()>,
    },
}

/// Runs the actors, on the current `LocalSet`, until it is told to shut down or every handle is gone.
pub(crate) async fn keep(
    shared: Arc<Shared>,
    mut mail: mpsc::UnboundedReceiver<Mail>,
    retention: Option<Duration>,
    mut anchored_clock: Option<AnchoredClock>,
    may_add_threads: bool,
) {
    let threads = Rc::new(RefCell::new(Threads::new(shared.host.clone(), may_add_threads)));
    let end_others = || threads.borrow_mut().end();
    let after = |time: Duration| shared.clock.sleep_until(shared.clock.now().plus(millis(time)));
    let purging = retention.map(|age| {
        let shared = shared.clone();
        tokio::task::spawn_local(async move { shared.keep_purging(age).await })
    });
    let among_peers =
        shared.store.sharing().map(|_| tokio::task::spawn_local(shared.clone().work_among_peers()));
    let mut watching_clock = Box::pin(async {
        match &mut anchored_clock {
            Some(clock) => clock.watch_lead().await,
            None => std::future::pending::<()>().await,
        }
    });
    let mut shutdown = None;
    let mut handed_work: BoxFuture<'_, ()> = Box::pin(std::future::pending());
    let (supervisor, gone) = 'runtime: loop {
        let (notify, mut gone) = oneshot::channel();
        let obituary = Obituary::new(move || notify.send(()).unwrap_or_default());
        let supervisor =
            Supervisor::create(|ctx| Supervisor::new(shared.clone(), threads.clone(), obituary, ctx));
        loop {
            tokio::select! {
                biased;
                _ = &mut gone => break tracing::error!("the supervisor died, and is replaced"),
                () = &mut handed_work => break 'runtime (supervisor, gone),
                letter = mail.recv() => match letter {
                    Some(Mail::Visit(task, request)) => supervisor.do_send(Visit(task, request)),
                    Some(Mail::Panic(part)) => supervisor.do_send(part),
                    Some(Mail::BrakesChanged) => supervisor.do_send(BrakesChanged),
                    Some(Mail::Shutdown { handed, drain, reply }) => {
                        shared.service.send_modify(|service| *service = Service::Finishing.max(*service));
                        let (mut service, patience) = (shared.service.subscribe(), after(handed));
                        let is_finished = Box::pin(async move { drop(service.wait_for(|service| *service == Service::Closed).await) });
                        (handed_work, shutdown) = (Box::pin(select(is_finished, patience).map(drop)), Some((drain, reply)));
                    }
                    None => break 'runtime (supervisor, gone),
                },
                () = &mut watching_clock => {}
            }
        }
        // No actor of its own may still append once the next supervisor has the logs replayed.
        end_others().await;
    };
    drop((mail, watching_clock));
    shared.service.send_replace(Service::Closed);
    purging.iter().chain(&among_peers).for_each(|work| work.abort());
    if let Some((drain, _)) = &shutdown {
        let (busy, mut drained) = mpsc::channel::<()>(1);
        supervisor.do_send(Drain(busy));
        tokio::select! {
            biased;
            _ = drained.recv() => {}
            () = after(*drain) => {}
        }
    }
    supervisor.do_send(End::Stop);
    let _ = gone.await;
    end_others().await;
    // The store is held until no call can still be running, so whoever opens it next may count them as ended.
    shared.host.is_quiet().await;
    if let Some(clock) = &mut anchored_clock {
        clock.save_lead().await;
    }
    let closed = shared.store.close().await.map_err(Error::from);
    if let Some((_, reply)) = shutdown {
        let _ = reply.send(closed);
    }
}
