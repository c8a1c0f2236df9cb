//! What an operator does to a whole host.

use std::path::Path;
use std::sync::Arc;

use onceward_core::driver::{Allowance, Brakes, Divergence, Driver};
use onceward_core::{CaseId, Pool, Verdict};

use super::{Link, Runtime, Task};
use crate::actors::{Mail, Shared};
use crate::control::{Answer, Ask};
use crate::store::{Query, Store, StoreError, Swap, Verification};
use crate::{Error, Flow};

const BRAKES: &str = "brakes";

pub(super) fn note_key(name: &str) -> String {
    format!("note/{name}")
}

pub(super) async fn change_key(
    store: &dyn Store,
    key: &str,
    change: impl Fn(Option<&str>) -> String,
) -> Result<String, Error> {
    loop {
        let old = store.get(key).await?;
        let text = change(old.as_deref());
        if old.as_ref() == Some(&text) {
            return Ok(text);
        }
        match store.swap(vec![Swap { key: key.into(), old, new: Some(text.clone()) }]).await {
            Err(StoreError::Conflict) => {}
            result => return Ok(result.map(|()| text)?),
        }
    }
}

pub(super) async fn stored_brakes(store: &dyn Store) -> Result<(Option<String>, Brakes), Error> {
    let text = store.get(BRAKES).await?;
    let brakes = text.as_deref().map(serde_json::from_str).transpose().map_err(Error::value("brakes"))?;
    Ok((text, brakes.unwrap_or_default()))
}

pub(super) fn brakes_swap(old: Option<String>, brakes: &Brakes) -> Swap {
    Swap { key: BRAKES.into(), old, new: serde_json::to_string(brakes).ok() }
}

impl Shared {
    /// Puts the stored brakes in force.
    pub(crate) async fn follow_brakes(&self) -> Result<(), Error> {
        let _turn = self.braking.lock().await;
        let (_, brakes) = stored_brakes(&*self.store).await?;
        let has_changed = self.allowance.send_if_modified(|allowance| {
            let limited = allowance.limited.clone();
            std::mem::replace(allowance, Arc::new(Allowance { brakes, limited })).brakes != allowance.brakes
        });
        if has_changed { self.post(Mail::BrakesChanged) } else { Ok(()) }
    }
}

impl Runtime {
    /// An emergency stop for one action, or with `None` for the whole host. No attempt starts under it, undos
    /// included; calls in flight end, and checks go on. It lasts across restarts. Gives all brakes that are on.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn brake(&self, action: Option<&str>) -> Result<Brakes, Error> {
        action.map(onceward_core::check_name).transpose()?;
        self.set_brake(action.map(str::to_owned), true).await
    }

    /// Takes a [brake](Self::brake) off. A task that was held for longer than its `resume_within` then asks.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn release(&self, action: Option<&str>) -> Result<Brakes, Error> {
        self.set_brake(action.map(str::to_owned), false).await
    }

    /// The brakes that are on.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn brakes(&self) -> Result<Brakes, Error> {
        stored_brakes(&*self.shared.store).await.map(|(_, brakes)| brakes)
    }

    pub(crate) async fn set_brake(&self, action: Option<String>, on: bool) -> Result<Brakes, Error> {
        if let Link::Remote(client) = &self.link {
            let answer = client.ask(Ask::Brake { action, on }).await?;
            return Ok(if let Answer::Brakes(brakes) = answer { brakes } else { Brakes::default() });
        }
        let _locked = self.shared.lock_keys(&[BRAKES.into()]).await?;
        let (old, mut brakes) = stored_brakes(&*self.shared.store).await?;
        match action {
            None => (brakes.all, brakes.reason) = (on, brakes.reason.filter(|_| on)),
            Some(action) if on => brakes.actions.extend([action]),
            Some(action) => brakes.actions.retain(|braked| *braked != action),
        }
        self.shared.store.swap(vec![brakes_swap(old, &brakes)]).await?;
        self.shared.follow_brakes().await.map(|()| brakes)
    }

    /// Changes shared keys, at a moment when no task is between reading and changing them.
    pub(crate) async fn swap(&self, swaps: Vec<Swap>) -> Result<(), Error> {
        let _locked =
            self.shared.lock_keys(&swaps.iter().map(|swap| swap.key.clone()).collect::<Vec<_>>()).await?;
        Ok(self.shared.store.swap(swaps).await?)
    }

    /// Revokes, for good and in every task, the grants that are [shared](crate::Grant::shared) under this name.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn revoke_shared(&self, name: &str) -> Result<(), Error> {
        let key = Pool::key(name);
        loop {
            let old = self.shared.store.get(&key).await?;
            match self.swap(vec![Swap { key: key.clone(), old, new: Some(Pool::REVOKED.into()) }]).await {
                Err(Error::Store(StoreError::Conflict)) => {}
                result => return result,
            }
        }
    }

    /// What a host has [noted](Self::note_once) under this name.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn note(&self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.shared.store.get(&note_key(name)).await?)
    }

    /// Keeps a short text in the store, unless its name has one already, and gives the one that is kept.
    /// A note whose name is a case's id is removed with that case's task.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn note_once(&self, name: &str, text: &str) -> Result<String, Error> {
        self.change_note(name, |kept| kept.unwrap_or(text).into()).await
    }

    /// Replaces a note, atomically, with what `change` makes of it, and gives that.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn change_note(
        &self,
        name: &str,
        change: impl Fn(Option<&str>) -> String,
    ) -> Result<String, Error> {
        change_key(&*self.shared.store, &note_key(name), change).await
    }

    /// Gives the same answer to each of these cases, and says for each whether it was taken.
    pub async fn decide_all(
        &self,
        cases: impl IntoIterator<Item = CaseId>,
        verdict: &Verdict,
    ) -> Vec<(CaseId, Result<Task, Error>)> {
        let (cases, mut results): (Vec<CaseId>, _) = (cases.into_iter().collect(), Vec::new());
        for some in cases.chunks(256) {
            let decide =
                some.iter().map(|&case| async move { (case, self.decide(case, verdict.clone()).await) });
            results.extend(futures_util::future::join_all(decide).await);
        }
        results
    }

    /// Copies the store, as of one moment, into an empty folder, while tasks go on.
    ///
    /// The copy is a store. Opened, it has the whole host's brake on and stops each unfinished task,
    /// since it cannot know what happened after it was made.
    ///
    /// # Errors
    /// If the folder is not empty or cannot be written.
    pub async fn back_up(&self, to: impl AsRef<Path>) -> Result<(), Error> {
        Ok(self.shared.store.back_up(to.as_ref()).await?)
    }

    /// [Verifies](crate::store::SledStore::verify) the store while tasks go on. Of a store that has no files of its
    /// own, each log is read and folded.
    ///
    /// # Errors
    /// If the store cannot be read. Damage is no error, but a finding.
    pub async fn verify(&self) -> Result<Verification, Error> {
        Ok(Verification::verify_store(&*self.shared.store).await?)
    }

    /// [Rehearses](Flow::rehearse) a flow against each of its unfinished tasks, and says where they part.
    ///
    /// # Errors
    /// If a log cannot be read.
    pub async fn rehearse<I, O>(&self, flow: &Flow<I, O>) -> Result<Vec<Divergence>, Error> {
        let mut found = Vec::new();
        for (id, _) in self
            .list(&Query {
                unfinished: true,
                flow: Some(flow.name().into()),
                limit: usize::MAX,
                ..Query::default()
            })
            .await?
        {
            let (task, packer) = self.shared.fold_for_rehearsal(&id, &flow.program).await?;
            found.extend(flow.program.rehearse(Driver::rehearse(task), &packer).await?);
        }
        Ok(found)
    }
}
