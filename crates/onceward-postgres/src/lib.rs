//! A store on PostgreSQL, which several Onceward hosts can share.
//!
//! ```no_run
//! # async fn host(refund: onceward::Flow<u64, ()>) -> Result<(), Box<dyn std::error::Error>> {
//! // A folder, or a URL such as postgres://user@db.example.com/app
//! let store = std::env::var("ONCEWARD_STORE")?;
//! let runtime = onceward_postgres::open(onceward::Runtime::builder().flow(&refund), &store).await?;
//! # Ok(()) }
//! ```

mod connection;
mod group;
mod lease;
mod letters;
mod reads;
mod schema;
mod settings;
mod store;
mod writer;

use onceward::{Builder, Error, Runtime};
pub use settings::{is_connection_string, is_url, without_password};
pub use store::PostgresStore;

/// Starts a runtime on the database at a `postgres://` URL, or else on the embedded store in a folder.
///
/// # Errors
/// If the store cannot be opened, or a flow is wrongly declared.
pub async fn open(builder: Builder, store: &str) -> Result<Runtime, Error> {
    if is_connection_string(store) {
        builder.open_store(PostgresStore::open(store).await?).await
    } else {
        builder.open(store).await
    }
}
