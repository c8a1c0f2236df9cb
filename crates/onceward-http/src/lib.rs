//! How Onceward's crates send HTTP requests, accept connections and authenticate clients.

#[cfg(feature = "server")]
mod body;
mod client;
#[cfg(feature = "server")]
mod connection;
mod door;
#[cfg(feature = "server")]
mod listener;

#[cfg(feature = "server")]
pub use body::{BodyError, read_text_body};
pub use client::{Clients, by_status, failure};
pub use door::{Token, is_from_another_site, names_loopback};
#[cfg(feature = "server")]
pub use listener::serve;
