//! An MCP gateway that puts any agent's tool calls under Onceward's recovery rules, and the client for
//! flow files' `mcp` actions.
//!
//! ```no_run
//! use onceward::Runtime;
//! use onceward_flow::FlowFiles;
//! use onceward_mcp::{Gateway, Servers};
//!
//! # async fn serve(input: tokio::io::DuplexStream, output: tokio::io::DuplexStream) -> Result<(), Box<dyn std::error::Error>> {
//! let servers = Servers::default();
//! let files = FlowFiles::new().mcp(servers.clone());
//! let runtime = Runtime::builder().loader(files.loader()).stand_by(".onceward").await?;
//! let gateway = Gateway::new(runtime, files.read_tools("mcp.json")?, servers, None);
//! gateway.serve_stream(input, output).await;
//! # Ok(()) }
//! ```

mod account;
mod draft;
mod front;
mod gateway;
mod server;
mod session;
mod tool;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use draft::{Draft, draft};
pub use gateway::Gateway;
pub use onceward_http::Token;
use serde_json::Value;
pub use server::Servers;
use sha2::{Digest, Sha256};

/// Set for the servers that a gateway starts, to the file that it serves.
pub const GATEWAY_VARIABLE: &str = "ONCEWARD_GATEWAY";

/// What these locks guard is whole between any two statements.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn hash(mut value: Value) -> String {
    value.sort_all_objects();
    Sha256::digest(value.to_string())[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
