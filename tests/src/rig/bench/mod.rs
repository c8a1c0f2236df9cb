//! The benchmarks. Each prints lines of JSON, and `docs/performance.md` says what they measure.

mod api;
mod host;
mod limit;
mod load;
mod mcp;
mod service;
mod steps;
mod wide;

use crate::Ended;

/// What runs when no name is given. `soak` takes twenty minutes and `postgres` needs a server, so they run only by name.
const USUAL: [&str; 8] = ["interfaces", "mcp", "api", "wide", "fold", "history", "waiting", "steps"];

pub fn run(tokio: &tokio::runtime::Runtime, names: &[&str]) -> Ended {
    if let ["fill", folder] = names {
        return tokio.block_on(host::fill(folder));
    }
    if let [name] = names {
        return tokio.block_on(async {
            match *name {
                "steps" => steps::steps().await,
                "postgres" => steps::postgres().await,
                "interfaces" => steps::interfaces().await,
                "mcp" => mcp::run(),
                "api" => api::run().await,
                "fold" => steps::fold().await,
                "wide" => wide::run().await,
                "history" => host::history().await,
                "waiting" => host::waiting().await,
                "soak" => host::soak().await,
                _ => Err(format!(
                    "there is no benchmark {name}; there are soak, postgres, {}",
                    USUAL.join(", ")
                )
                .into()),
            }
        });
    }
    // Each has a process of its own, so that its memory is its own.
    for name in if names.is_empty() { &USUAL } else { names } {
        if !std::process::Command::new(std::env::current_exe()?).args(["bench", name]).status()?.success() {
            return Err(format!("{name} has failed").into());
        }
    }
    Ok(())
}
