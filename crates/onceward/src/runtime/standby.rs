//! Sharing a store's folder among processes that run for long.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::{Builder, Link, Runtime};
use crate::Error;

/// A runtime that outlasts the holder of its store.
///
/// While another process holds the store this works through that one, without keeping it from leaving. Once
/// it has left, this opens the store itself. A request that meets the change fails with [`Error::Gone`].
#[derive(Clone, Debug)]
pub struct Standby(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    runtime: Mutex<Runtime>,
    reopen: Option<(Builder, PathBuf)>,
}

impl Builder {
    /// As [`open_or_join`](Self::open_or_join), for a process that goes on after the holder has left.
    ///
    /// # Errors
    /// As [`open`](Self::open).
    pub async fn stand_by(self, folder: impl AsRef<Path>) -> Result<Standby, Error> {
        let (builder, folder) = (self.control_socket(), folder.as_ref());
        let runtime = Mutex::new(builder.clone().reach(folder, Some(false)).await?);
        let standby = Standby(Arc::new(Inner { runtime, reopen: Some((builder, folder.into())) }));
        let inner = Arc::downgrade(&standby.0);
        // Timers and checks need a holder even while nothing is asked of this process.
        tokio::spawn(async move {
            while let Some(standby) = inner.upgrade().map(Standby) {
                match standby.runtime().await {
                    Ok(Runtime { link: Link::Local(_), .. }) => break,
                    Ok(_) => {}
                    Err(error) => tracing::error!(%error, "the store cannot be taken over"),
                }
                drop(standby);
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        });
        Ok(standby)
    }
}

impl Standby {
    /// The runtime of the moment. Ask again for each piece of work.
    ///
    /// # Errors
    /// If the holder has left and the store cannot be opened.
    pub async fn runtime(&self) -> Result<Runtime, Error> {
        let mut runtime = self.0.runtime.lock().await;
        if let (Link::Remote(client), Some((builder, folder))) = (&runtime.link, &self.0.reopen)
            && client.has_lost_holder()
        {
            *runtime = builder.clone().reach(folder, Some(false)).await?;
        }
        Ok(runtime.clone())
    }

    /// [Shuts](Runtime::shutdown_within) the runtime down.
    ///
    /// # Errors
    /// If the store has failed.
    pub async fn shutdown_within(&self, drain: Duration) -> Result<(), Error> {
        self.0.runtime.lock().await.shutdown_within(drain).await
    }
}

impl From<Runtime> for Standby {
    fn from(runtime: Runtime) -> Self {
        Self(Arc::new(Inner { runtime: Mutex::new(runtime), reopen: None }))
    }
}
