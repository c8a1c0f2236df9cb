//! The store on PostgreSQL. Each test starts a server of its own, with the `initdb` and `pg_ctl` on the `PATH`.

mod chaos;
pub mod cluster;
mod failover;
mod hosts;
mod migration;
mod store;
