//! A connection that is made again whenever it has broken.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use onceward::store::StoreError;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use crate::settings::Settings;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A reply is waited for twice as long each time, so that a statement which is only slow gets through.
const LONGEST_PATIENCE: Duration = Duration::from_secs(600);

pub(crate) type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// Why a statement has no result.
pub(crate) enum Trouble {
    /// It may have been committed, and may work later.
    Passing(String),
    Lasting(String),
}

impl From<tokio_postgres::Error> for Trouble {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return Self::Passing(
                error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")),
            );
        };
        // Connections, a standby, deadlocks, resources, locks, shutdowns, and the system.
        let passes = ["08", "25", "40", "53", "55", "57", "58"]
            .iter()
            .any(|class| refusal.code().code().starts_with(class));
        (if passes { Self::Passing } else { Self::Lasting })(refusal.message().into())
    }
}

impl From<Trouble> for StoreError {
    fn from((Trouble::Passing(why) | Trouble::Lasting(why)): Trouble) -> Self {
        Self::Other(format!("PostgreSQL: {why}"))
    }
}

pub(crate) struct Open {
    pub client: Client,
    socket: JoinHandle<()>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

impl Open {
    pub async fn new(settings: &Settings) -> Result<Self, Trouble> {
        // The driver's own limit does not cover a server that accepts and then says nothing.
        let limit = settings
            .config
            .get_connect_timeout()
            .map_or(LONGEST_PATIENCE, |each| *each * (1 + settings.config.get_hosts().len() as u32));
        let connected = timeout(limit, settings.config.connect(settings.tls.clone())).await;
        let (client, socket) = connected.map_err(|_| Trouble::Passing("it does not answer".into()))??;
        Ok(Self { client, socket: tokio::spawn(async { drop(socket.await) }) })
    }
}

pub(crate) struct Connection {
    pub settings: Arc<Settings>,
    open: Mutex<Option<Arc<Open>>>,
}

impl Connection {
    pub fn new(settings: &Arc<Settings>) -> Self {
        Self { settings: settings.clone(), open: Mutex::default() }
    }

    /// Sends one statement, once. It is its own transaction and is not prepared, so a pooler may stand in between.
    /// `@.` in it stands for the store's schema.
    pub async fn query_once(
        &self,
        sql: &str,
        params: &Params<'_>,
        patience: Duration,
    ) -> Result<Vec<Row>, Trouble> {
        let open =
            {
                let mut kept = self.open.lock().await;
                match kept.as_ref().filter(|open| !open.client.is_closed()) {
                    Some(open) => open.clone(),
                    // A refusal to log in may be that of a server which is being restored, or whose password is being changed.
                    None => kept
                        .insert(Arc::new(Open::new(&self.settings).await.map_err(
                            |(Trouble::Passing(why) | Trouble::Lasting(why))| Trouble::Passing(why),
                        )?))
                        .clone(),
                }
            };
        let rows = timeout(
            patience,
            open.client.query_typed(&sql.replace("@.", &format!("{}.", self.settings.schema)), params),
        )
        .await;
        let rows = rows.map_err(|_| Trouble::Passing("it does not answer".into())).and_then(|rows| Ok(rows?));
        if matches!(rows, Err(Trouble::Passing(_))) {
            self.open.lock().await.take_if(|kept| Arc::ptr_eq(kept, &open));
        }
        rows
    }

    /// Sends a statement that does no harm if it is repeated, until the database has answered it.
    pub async fn query(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>, StoreError> {
        let (mut pause, mut patience) = (FIRST_PAUSE, self.settings.lease / 2);
        loop {
            let began = std::time::Instant::now();
            match self.query_once(sql, params, patience).await {
                Err(Trouble::Passing(why)) if pause == FIRST_PAUSE * 2 => {
                    tracing::warn!("waiting for PostgreSQL: {why}")
                }
                Err(Trouble::Passing(_)) => {}
                rows => return Ok(rows?),
            }
            if began.elapsed() >= patience {
                patience = (patience * 2).min(LONGEST_PATIENCE);
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// A column of a row. One that is not as the schema says is an error, and no panic.
pub(crate) fn column<'a, T: tokio_postgres::types::FromSql<'a>>(
    row: Option<&'a Row>,
    at: usize,
) -> Result<T, StoreError> {
    let row = row.ok_or_else(|| StoreError::Other("PostgreSQL: a row of the store is missing".into()))?;
    Ok(row.try_get(at).map_err(Trouble::from)?)
}
