//! Flow files for Onceward: flows written in YAML or JSON, with HTTP, command and MCP actions.
//!
//! ```
//! use onceward::{Runtime, State};
//! use onceward_flow::FlowFiles;
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let files = FlowFiles::new();
//! let greet = files.parse("greet.yaml", r#"
//! name: greet
//! actions:
//!   say: { effect: read, command: [echo, "hello {{ args.to }}"] }
//! steps:
//!   - { do: say, with: { to: "{{ input.name }}" } }
//! output: "{{ steps.say }}"
//! "#)?;
//!
//! let store = onceward::store::MemoryStore::default();
//! let runtime = Runtime::builder().loader(files.loader()).open_store(store).await?;
//! let report = runtime.start(greet.flow(), json!({"name": "world"})).await?.settled().await?;
//! assert_eq!((report.state, report.output), (State::Completed, Some(json!("hello world").into())));
//! # Ok(()) }
//! ```

mod action;
mod error;
mod expr;
mod files;
mod input;
mod interpret;
mod json;
mod load;
mod mcp;
mod model;
mod review;
mod sample;
mod secrets;
mod template;
mod tool_file;

pub use action::classify_spawn_error;
pub use error::FileError;
pub use files::{FlowFile, FlowFiles, MAX_FILE_BYTES, parse_duration, read_text};
pub use mcp::{McpClient, McpServer, Reach, ToolReply};
pub use review::{Review, StepReview};
pub use secrets::remove_runtime_credentials;
pub use tool_file::{GATEWAY_FLOW, ToolEntry, ToolFile};
