//! Branches that run at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures_util::future::{join, join_all};
use onceward_core::driver::FlowInput;
use onceward_core::{Intent, StepPath};

use super::error::Kind;
use super::{Context, FlowError};

/// A parallel step whose branches are running.
struct Fork<'a> {
    cx: &'a Context,
    path: StepPath,
    running: AtomicUsize,
}

impl Context {
    /// Runs branches at once, and gives their results in order. One that waits holds up no other.
    ///
    /// # Errors
    /// If a branch returns one. The others then start nothing more, and this returns once their
    /// calls are accounted for.
    pub async fn parallel<T, F, Fut>(
        &mut self,
        branches: impl IntoIterator<Item = F>,
    ) -> Result<Vec<T>, FlowError>
    where
        F: FnOnce(Context) -> Fut,
        Fut: Future<Output = Result<T, FlowError>>,
    {
        let branches: Vec<F> = branches.into_iter().collect();
        let fork = Fork::new(self, branches.len()).await?;
        let mut running = Vec::with_capacity(branches.len());
        for (number, branch) in (1..).zip(branches) {
            running.push(fork.run(number, branch));
        }
        let results = join_all(running).await;
        fork.join(results.iter().map(|result| result.as_ref().err()))?;
        results.into_iter().collect()
    }

    /// As [`parallel`](Self::parallel), for two branches that differ in code and result.
    ///
    /// # Errors
    /// If a branch returns one.
    pub async fn join<A, B, FutA, FutB>(
        &mut self,
        first: impl FnOnce(Context) -> FutA,
        second: impl FnOnce(Context) -> FutB,
    ) -> Result<(A, B), FlowError>
    where
        FutA: Future<Output = Result<A, FlowError>>,
        FutB: Future<Output = Result<B, FlowError>>,
    {
        let fork = Fork::new(self, 2).await?;
        let (first, second) = join(fork.run(1, first), fork.run(2, second)).await;
        fork.join([first.as_ref().err(), second.as_ref().err()])?;
        Ok((first?, second?))
    }
}

impl<'a> Fork<'a> {
    async fn new(cx: &'a Context, branches: usize) -> Result<Self, FlowError> {
        let (path, _) = cx.ask("parallel".into(), Ok(Intent::Parallel { branches }.into())).await?;
        cx.busy.store(true, Ordering::Release);
        Ok(Self { cx, path, running: AtomicUsize::new(branches) })
    }

    async fn run<T, Fut>(&self, number: usize, branch: impl FnOnce(Context) -> Fut) -> Result<T, FlowError>
    where
        Fut: Future<Output = Result<T, FlowError>>,
    {
        let (Context { line, defaults, .. }, busy) = (self.cx, Arc::new(AtomicBool::new(false)));
        let cx = Context {
            line: line.clone(),
            scope: self.path.branch(number),
            defaults: defaults.clone(),
            busy: busy.clone(),
        };
        let result = branch(cx).await.map_err(|error| error.within(&self.path));
        if busy.swap(true, Ordering::AcqRel) {
            return self
                .cx
                .give_up(format!("branch {number} of {} returned in the middle of a step", self.path))
                .await;
        }
        let failed = result.as_ref().is_err_and(|error| error.kind != Kind::Dropped);
        let last = self.running.fetch_sub(1, Ordering::AcqRel) == 1;
        let origin = result.as_ref().err().and_then(FlowError::step).cloned();
        self.cx.tell(FlowInput::BranchEnded { parallel: self.path.clone(), failed, origin, last });
        result
    }

    /// Which error speaks for the step depends on the branches' order, never on which failed first.
    fn join<'e>(&self, errors: impl IntoIterator<Item = Option<&'e FlowError>>) -> Result<(), FlowError> {
        self.cx.busy.store(false, Ordering::Release);
        errors.into_iter().flatten().min_by_key(|error| error.rank()).cloned().map_or(Ok(()), Err)
    }
}
