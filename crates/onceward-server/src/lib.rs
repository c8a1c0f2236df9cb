//! The HTTP API and the console of Onceward, as a router that any host can mount.
//!
//! ```no_run
//! use onceward_server::{Server, Token};
//!
//! # async fn serve(runtime: onceward::Runtime, refund: onceward::Flow<u64, ()>) -> Result<(), Box<dyn std::error::Error>> {
//! let token: Token = std::env::var("ONCEWARD_TOKEN")?.parse()?;
//! let server = Server::new(runtime).flow(&refund).operator("on-call", token);
//! let app = axum::Router::new().nest_service("/onceward", server.router());
//! onceward_server::serve(tokio::net::TcpListener::bind("127.0.0.1:7420").await?, app).await
//! # }
//! ```

mod api;
mod console;
mod health;
mod installed;
mod problem;
mod routes;
mod server;
mod webhook;

pub use onceward_http::{Token, serve};
pub use server::Server;
pub use webhook::Webhook;
