//! Making a store's schema, and bringing it up to date.

use std::time::{Duration, Instant};

use onceward::store::StoreError;
use tokio_postgres::{Client, Transaction};

use crate::connection::{Open, Trouble, column};
use crate::settings::Settings;

/// A store's format is the number of these that it has had. One that was released is never changed.
const MIGRATIONS: [&str; 2] = [include_str!("../migrations/1.sql"), include_str!("../migrations/2.sql")];

/// How long a migration waits for the leases of older hosts to expire. It exceeds the default lease.
const LEASE_EXPIRY_TIMEOUT: Duration = Duration::from_secs(15);
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(100);

fn failed(error: tokio_postgres::Error) -> StoreError {
    Trouble::from(error).into()
}

/// Creates or migrates the schema.
///
/// # Errors
/// If a migration is due while a host of an older version is running, which could not read the new format.
pub(crate) async fn prepare(settings: &Settings, create: bool) -> Result<(), StoreError> {
    let (mut open, began) = (Open::new(settings).await?, Instant::now());
    let mut first_expiry = None;
    while let Some(expiry) = try_migrate(&mut open.client, &settings.schema, create).await? {
        let was_renewed = expiry > *first_expiry.get_or_insert(expiry);
        if was_renewed || began.elapsed() > LEASE_EXPIRY_TIMEOUT {
            return Err(StoreError::Unfit(format!(
                "the store must be migrated to format {}, but a host of an older version holds a lease on it; \
                 stop every such host, or wait until its lease expires, and try again",
                MIGRATIONS.len()
            )));
        }
        tokio::time::sleep(LEASE_POLL_INTERVAL).await;
    }
    Ok(())
}

/// When the last unexpired lease ends, in milliseconds since 1970. No lease is acquired or renewed until the
/// transaction ends. The leases in a restored dump belong to another database.
async fn lock_leases(transaction: &Transaction<'_>) -> Result<Option<i64>, StoreError> {
    transaction.batch_execute("LOCK store, hosts IN EXCLUSIVE MODE").await.map_err(failed)?;
    let sql = "SELECT (extract(epoch FROM max(expires)) * 1000)::bigint FROM hosts, store
        WHERE expires > clock_timestamp() AND origin = origin()";
    column(transaction.query_typed(sql, &[]).await.map_err(failed)?.first(), 0)
}

/// Applies the migrations that are due. If a lease prevents that, changes nothing and returns the latest expiry.
async fn try_migrate(client: &mut Client, schema: &str, create: bool) -> Result<Option<i64>, StoreError> {
    let all = client.transaction().await.map_err(failed)?;
    let query = async |sql: &str| all.query_typed(sql, &[]).await.map_err(failed);
    // A host that freezes in here is thrown out, so that it keeps no other from starting.
    let begin = format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s';
         SET LOCAL search_path = {schema}; SELECT pg_advisory_xact_lock(hashtext('onceward {schema}'))"
    );
    all.batch_execute(&begin).await.map_err(failed)?;
    let facts = "SELECT to_regclass('format') IS NOT NULL, current_schema() IS NOT NULL, current_setting('fsync') = 'on',
        current_setting('server_version_num')::int >= 130000, current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII'),
        current_setting('default_transaction_isolation') = 'read committed'";
    let facts = query(facts).await?;
    let needs = [
        "`fsync = on`",
        "version 13 or later",
        "the encoding UTF8",
        "`default_transaction_isolation = 'read committed'`",
    ];
    for (at, need) in (2..).zip(needs) {
        if !column::<bool>(facts.first(), at)? {
            return Err(StoreError::Unfit(format!("PostgreSQL has to have {need}")));
        }
    }
    let place = || format!("the schema {schema} of this database").into();
    if !column::<bool>(facts.first(), 0)? {
        if !create {
            return Err(StoreError::Missing(place()));
        }
        let make = if column(facts.first(), 1)? { String::new() } else { format!("CREATE SCHEMA {schema};") };
        all.batch_execute(&format!(
            "{make} CREATE TABLE format (version int NOT NULL); INSERT INTO format VALUES (0)"
        ))
        .await
        .map_err(failed)?;
    }
    let (found, known) = (
        column::<i32>(query("SELECT version FROM format").await?.first(), 0)? as u32,
        MIGRATIONS.len() as u32,
    );
    if found > known {
        return Err(StoreError::Newer { path: place(), found, known });
    }
    if (1..known).contains(&found)
        && let Some(expiry) = lock_leases(&all).await?
    {
        return all.rollback().await.map_err(failed).map(|()| Some(expiry));
    }
    for (version, sql) in (1..).zip(MIGRATIONS).skip(found as usize) {
        all.batch_execute(&format!("{sql}; UPDATE format SET version = {version}")).await.map_err(failed)?;
    }
    all.commit().await.map_err(failed).map(|()| None)
}
