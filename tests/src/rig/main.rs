//! The programs that tests and `just` run: a host to kill, the example agent, an MCP server, the benchmarks, and the removal of safety rules.

#[path = "../../../crates/onceward-flow/examples/agent.rs"]
#[allow(dead_code)]
mod agent;
mod bench;
mod host;
mod mcp_server;
mod mutants;

/// The allocator is a host's choice, and `docs/performance.md` says what this one is worth.
#[cfg(not(feature = "system-allocator"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Ended<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Ended {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let tokio = tokio::runtime::Runtime::new()?;
    match args[..] {
        ["host", mode] => tokio.block_on(host::run(mode == "busy")),
        ["agent", id, request] => {
            tokio.block_on(agent::converse(id, request)).map(|words| println!("{words}"))
        }
        ["bench", ref names @ ..] => bench::run(&tokio, names),
        ["mcp-server", name, protocol, ..] => mcp_server::run(name, protocol == "current"),
        ["mutants", ref filters @ ..] => mutants::run(filters),
        _ => {
            Err("usage: rig host busy|finish, rig agent ID REQUEST, rig mcp-server NAME current|earlier, rig bench [NAME...], rig mutants [FILTER...]".into())
        }
    }
}
