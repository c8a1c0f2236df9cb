//! What every actor and handle of one runtime knows.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use onceward_core::driver::Allowance;
use onceward_core::{Handover, HostContext, Json, Seq, Task, TaskId, Timestamp};
use tokio::sync::{Mutex, Notify, OwnedMutexGuard, mpsc, watch};

use super::Mail;
use super::supervisor::Roster;
use crate::control::Service;
use crate::descriptors::DescriptorPool;
use crate::flow::Program;
use crate::journal::{Packer, Reading};
use crate::limit::Limiter;
use crate::runtime::Restoration;
use crate::store::{Store, StoreError};
use crate::testing::Interceptor;
use crate::{Clock, Error, SecretKey};

/// Shared keys are spread over this many locks.
const KEY_LOCKS: usize = 1024;

pub(crate) type Loader = Arc<dyn Fn(&Json) -> Result<Arc<Program>, String> + Send + Sync>;
pub(crate) type CaseListener = Arc<dyn Fn(Handover) -> BoxFuture<'static, ()> + Send + Sync>;

#[repr(align(64))] // As for `Terms`.
pub(crate) struct Shared {
    pub store: Arc<dyn Store>,
    pub clock: Arc<dyn Clock>,
    /// From when on the clock has measured elapsed time. A store that hosts share has many clocks, and no such time.
    pub clock_trusted_since: Timestamp,
    pub descriptors: DescriptorPool,
    /// Where the user's code runs, for the supervisor's thread.
    pub host: Arc<super::Host>,
    pub flows: HashMap<String, Arc<Program>>,
    pub loader: Option<Loader>,
    pub context: HostContext,
    pub on_case: Option<CaseListener>,
    pub interceptor: Option<Interceptor>,
    /// The key of all digests. Nil if no flow here has any.
    pub salt: uuid::Uuid,
    pub seed: Option<u128>,
    pub secret_key: Option<SecretKey>,
    /// Whether tasks that the store has are taken up unasked.
    pub resumes: bool,
    pub max_active: usize,
    pub limiters: HashMap<String, Limiter>,
    pub allowance: watch::Sender<Arc<Allowance>>,
    pub restoration: Option<Restoration>,
    pub key_locks: OnceLock<Vec<Arc<Mutex<()>>>>,
    /// What names this process in the attempts that it carries out itself.
    pub carrier: OnceLock<Option<Json>>,
    /// Rung after each append, once anyone has listened.
    pub stored: OnceLock<Arc<Notify>>,
    pub service: watch::Sender<Service>,
    /// The way to the keeper, which does not keep it running.
    pub mail: OnceLock<mpsc::WeakUnboundedSender<Mail>>,
    pub roster: std::sync::Mutex<Roster>,
    /// How many tasks have an actor or wait for one.
    pub active: AtomicUsize,
    /// Held from reading the stored brakes until they are in force.
    pub braking: Mutex<()>,
}

/// One of the locks on shared keys, held against this host's other tasks and against other hosts.
pub(crate) struct KeyLock {
    store: Arc<dyn Store>,
    number: u32,
    _local: OwnedMutexGuard<()>,
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        self.store.sharing().inspect(|sharing| sharing.unlock(self.number));
    }
}

impl Shared {
    pub fn post(&self, mail: Mail) -> Result<(), Error> {
        self.mail.get().and_then(|keeper| keeper.upgrade()?.send(mail).ok()).ok_or(Error::Closed)
    }

    /// The code of a flow.
    pub fn program(&self, flow: &str, definition: Option<&Json>) -> Result<Arc<Program>, Error> {
        let program = match (definition, &self.loader) {
            (Some(definition), Some(load)) => Some(load(definition).map_err(Error::Flow)?),
            (Some(_), None) => {
                return Err(Error::Flow(
                    "the host has no `Builder::loader`, so it cannot run flow files".into(),
                ));
            }
            (None, _) => self.flows.get(flow).cloned(),
        };
        let program = program.ok_or_else(|| Error::NoCode(flow.into()))?;
        program.flaw.clone().map_or(Ok(program), Err)
    }

    /// A task as the store has it.
    pub async fn fold(&self, task: &TaskId, reading: Reading) -> Result<Task, Error> {
        self.fold_to(task, Seq::MAX, reading).await
    }

    /// The task as it was at one of its events.
    pub async fn fold_to(&self, task: &TaskId, seq: Seq, reading: Reading) -> Result<Task, Error> {
        let mut log = self.store.load(task).await?;
        log.truncate(seq as usize);
        Packer::new(self.secret_key.clone())
            .fold(log, reading)?
            .ok_or_else(|| Error::NoSuchTask(task.clone()))
    }

    /// A task with its secrets in clear, which include those that `program` declares, and what masks them in a message.
    pub async fn fold_for_rehearsal(
        &self,
        task: &TaskId,
        program: &Program,
    ) -> Result<(Task, Packer), Error> {
        let mut packer = Packer::new(self.secret_key.clone()).with_secret_names(&program.secrets);
        let folded = packer.fold(self.store.load(task).await?, Reading::Unsealed)?;
        let mut folded = folded.ok_or_else(|| Error::NoSuchTask(task.clone()))?;
        folded.declare_secrets(&program.secrets);
        Ok((folded, packer))
    }

    /// Locks are always taken in one order, so that no two tasks wait for each other.
    pub async fn lock_keys(&self, keys: &[String]) -> Result<Vec<KeyLock>, StoreError> {
        let locks =
            self.key_locks.get_or_init(|| std::iter::repeat_with(Arc::default).take(KEY_LOCKS).collect());
        let wanted: std::collections::BTreeSet<usize> =
            keys.iter().map(|key| crc32fast::hash(key.as_bytes()) as usize % KEY_LOCKS).collect();
        let mut held = Vec::new();
        for at in wanted {
            held.push(KeyLock {
                _local: locks[at].clone().lock_owned().await,
                store: self.store.clone(),
                number: at as u32,
            });
            if let Some(sharing) = self.store.sharing() {
                sharing.lock(at as u32).await?;
            }
        }
        Ok(held)
    }
}
