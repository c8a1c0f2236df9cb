//! This host's lease, and the verification that the database still has every group that it acknowledged.
//!
//! `migrations/2.sql` has the decisions, and the argument that an accepted failover has lost nothing.

use std::time::{Duration, Instant};

use onceward::store::{RESTORED, RESTORED_REASON, StoreError};
use tokio::time::sleep;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::connection::{Connection, column};
use crate::group::{Group, GroupHeader};

/// The least number of renewals in a lease. Each also looks for other hosts' expired leases.
const RENEWALS_PER_LEASE: u32 = 10;
/// New hosts wait for a witness's next group before they write.
const MAX_WITNESS_RENEWAL_INTERVAL: Duration = Duration::from_millis(200);
/// A host is a witness for this long after a renewal, or for its lease if that is longer.
const MIN_WITNESS_DURATION: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The store and the generation that a host opened.
#[derive(Clone, Copy)]
struct StoreIdentity {
    id: i64,
    generation: i64,
}

pub(crate) struct Lease {
    connection: Connection,
    /// `None` until the first lease is acquired.
    store: Option<StoreIdentity>,
    /// That of the last group that was sent.
    header: GroupHeader,
    /// When the last acknowledged group was first sent.
    renewed_at: Instant,
    is_admitted: bool,
    is_witness: bool,
    /// Whether a new host is waiting for this host's next group.
    has_waiting_host: bool,
    /// Whether the store was found to be stale. Nothing can be written afterwards.
    pub is_stale: bool,
}

impl Lease {
    /// Acquires a new host's first lease, after marking the store as restored if it is stale.
    pub async fn new(connection: Connection) -> Result<Self, StoreError> {
        let mut lease = Self {
            connection,
            store: None,
            header: GroupHeader::default(),
            renewed_at: Instant::now(),
            is_admitted: false,
            is_witness: false,
            has_waiting_host: false,
            is_stale: false,
        };
        lease.acquire().await.map(|()| lease)
    }

    pub fn get_epoch(&self) -> i64 {
        self.header.epoch
    }

    /// The value that tells this generation's cursors from those of other generations and stores.
    pub fn get_cursor_id(&self) -> u64 {
        self.store.map_or(0, |store| store.id.wrapping_add(store.generation) as u64)
    }

    /// The longest time until the next group is due.
    pub fn get_renewal_interval(&self) -> Duration {
        let interval = self.connection.settings.lease / RENEWALS_PER_LEASE;
        match (self.is_witness, self.has_waiting_host) {
            (true, true) => Duration::ZERO,
            (true, false) => interval.min(MAX_WITNESS_RENEWAL_INTERVAL),
            (false, _) => interval,
        }
    }

    /// Acquires a lease under a new epoch.
    pub async fn acquire(&mut self) -> Result<(), StoreError> {
        loop {
            let settings = &self.connection.settings;
            let rows = self
                .connection
                .query(
                    "SELECT new_epoch, store_id, store_generation FROM @.acquire_lease($1, $2, $3, $4, $5)",
                    &[
                        (&self.store.map(|store| store.id), Type::INT8),
                        (&self.store.map(|store| store.generation), Type::INT8),
                        (&(settings.lease.as_millis() as i64), Type::INT8),
                        (
                            &(MIN_WITNESS_DURATION.saturating_sub(settings.lease).as_millis() as i64),
                            Type::INT8,
                        ),
                        (&settings.is_failover_synchronous, Type::BOOL),
                    ],
                )
                .await?;
            let row = rows.first();
            if let Some(epoch) = column(row, 0)? {
                self.store = Some(StoreIdentity { id: column(row, 1)?, generation: column(row, 2)? });
                self.header = GroupHeader { epoch, ..GroupHeader::default() };
                (self.is_admitted, self.is_witness) = (false, false);
                return Ok(());
            }
            self.verify_history().await?;
        }
    }

    /// Commits `group`, which also renews the lease. The row has its results, the due tasks and its feed position.
    ///
    /// # Errors
    /// [`StoreError::Deposed`] if the lease has expired.
    pub async fn commit(&mut self, group: &Group) -> Result<Row, StoreError> {
        while !self.is_admitted && !group.is_empty() {
            self.send_group(&Group::default()).await?;
            if !self.is_admitted {
                sleep(POLL_INTERVAL).await;
            }
        }
        self.send_group(group).await
    }

    async fn send_group(&mut self, group: &Group) -> Result<Row, StoreError> {
        let sent_at = Instant::now();
        self.header.number += 1;
        loop {
            let row = group.commit(&self.connection, &self.header).await?.pop();
            if let Some(row) = row
                && column::<Option<Vec<i64>>>(Some(&row), 0)?.is_some()
            {
                let newest_epoch = column(Some(&row), 3)?;
                (self.is_admitted, self.is_witness) = (column(Some(&row), 4)?, column(Some(&row), 5)?);
                self.has_waiting_host = newest_epoch > self.header.acknowledged_epoch;
                self.header.acknowledged_epoch = newest_epoch;
                self.header.acknowledged_number = self.header.number;
                self.renewed_at = sent_at;
                return Ok(row);
            }
            if !self.verify_history().await? {
                return Err(StoreError::Deposed);
            }
        }
    }

    /// Ends the lease.
    pub async fn release(&mut self) -> Result<(), StoreError> {
        let GroupHeader { epoch, acknowledged_number, .. } = self.header;
        loop {
            let params = [(&epoch as _, Type::INT8), (&acknowledged_number as _, Type::INT8)];
            if column(self.connection.query("SELECT @.release_lease($1, $2)", &params).await?.first(), 0)? {
                return Ok(());
            }
            self.verify_history().await?;
        }
    }

    /// Waits until the database's history is verified, and returns whether the lease is still held.
    ///
    /// # Errors
    /// If the store is stale, unless this host has yet to acquire its first lease.
    async fn verify_history(&mut self) -> Result<bool, StoreError> {
        loop {
            let settings = &self.connection.settings;
            let is_recently_renewed = self.renewed_at.elapsed() < settings.lease.max(MIN_WITNESS_DURATION);
            let rows = self
                .connection
                .query(
                    "SELECT @.verify_history($1, $2, $3, $4, $5, $6, $7, $8)",
                    &[
                        (&self.store.map(|_| self.header.epoch), Type::INT8),
                        (&self.store.map(|store| store.id), Type::INT8),
                        (&self.store.map(|store| store.generation), Type::INT8),
                        (&self.header.acknowledged_number, Type::INT8),
                        (&settings.is_failover_synchronous, Type::BOOL),
                        (&is_recently_renewed, Type::BOOL),
                        (&RESTORED.as_bytes(), Type::BYTEA),
                        (&RESTORED_REASON.as_bytes(), Type::BYTEA),
                    ],
                )
                .await?;
            match column(rows.first(), 0)? {
                "current" => return Ok(true),
                "expired" => return Ok(false),
                "pending" => sleep(POLL_INTERVAL).await,
                _ => {
                    self.is_stale = true;
                    return Err(StoreError::Unfit(
                        "PostgreSQL may have lost commits in a failover or a restore, so this host writes nothing more; \
                         restart it, and the store opens braked"
                            .into(),
                    ));
                }
            }
        }
    }
}
