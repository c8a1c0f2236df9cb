//! The `onceward` command: parses, calls, prints.

mod args;
mod debug;
mod demo;
mod drive;
mod exit;
mod explore;
mod listen;
mod look;
mod mcp;
mod operate;
mod print;
mod progress;
mod prompt;
mod repair;
mod serve;
mod session;
mod values;
mod verify;

use std::process::ExitCode;

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::{Cli, Command, Interrupt, Mcp};
use crate::drive::{authorise, tell};
use crate::exit::{Ended, Exit};

/// Much of what a busy host allocates is freed on another thread, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The most that macOS allows.
const DESCRIPTOR_LIMIT: u64 = 10_240;

fn main() -> ExitCode {
    let cli = Cli::parse();
    init_tracing(&cli);
    raise_descriptor_limit();
    let tokio = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(8 << 20).build();
    let ended = tokio.map_err(Into::into).and_then(|tokio| {
        let ended = tokio.block_on(dispatch(&cli));
        // A read of standard input would keep the runtime for ever.
        tokio.shutdown_timeout(std::time::Duration::from_millis(100));
        ended
    });
    let exit = ended.unwrap_or_else(|failure| {
        print::error(failure);
        Exit::Refused
    });
    exit.code().into()
}

fn init_tracing(cli: &Cli) {
    let output = tracing_subscriber::fmt().with_writer(std::io::stderr);
    if cli.global.verbose {
        output.with_max_level(Level::INFO).init();
    } else if matches!(cli.command, Command::Serve(_) | Command::Mcp(Mcp { command: None, .. })) {
        // A command that serves has no other way to say that something is wrong.
        output.with_max_level(Level::WARN).init();
    } else {
        // These warnings are in no command's result: a braked copy of a store, and tasks that cannot be read.
        let warnings = Targets::new().with_target("onceward::runtime", Level::WARN);
        output.without_time().with_target(false).finish().with(warnings).init();
    }
}

/// The usual soft limit of 1,024 would make attempts and connections queue long before the machine is busy.
fn raise_descriptor_limit() {
    if let Ok((soft_limit, hard_limit)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // A refusal leaves the limit as it was, and the runtime keeps within that.
        let _ =
            setrlimit(Resource::RLIMIT_NOFILE, soft_limit.max(hard_limit.min(DESCRIPTOR_LIMIT)), hard_limit);
    }
}

async fn dispatch(Cli { global, command }: &Cli) -> Ended {
    let operator = std::env::var("USER").unwrap_or_else(|_| "operator".into());
    match command {
        Command::Demo { serve: true, listen, .. } => demo::console::serve(*listen, &operator).await,
        Command::Demo { services: false, .. } => demo::crash_a_payment(global).await,
        Command::Demo { services: true, .. } => demo::run_services().await,
        Command::Run(run) => drive::run(global, run).await,
        Command::Resume { task: None, driving } => drive::resume_all(global, driving).await,
        Command::Resume { task: Some(task), driving } => {
            tell(global, task, (driving, &operator), async |task| task.resume().await).await
        }
        Command::Decide(decide) => drive::decide(global, decide).await,
        Command::Retry { task, by, driving } => {
            tell(global, task, (driving, &by.by), async |task| task.retry(&by.by).await).await
        }
        Command::Stop(Interrupt { task, at, by, driving }) => {
            tell(global, task, (driving, &by.by), async |task| task.stop(&by.by, *at).await).await
        }
        Command::Cancel(Interrupt { task, at, by, driving }) => {
            tell(global, task, (driving, &by.by), async |task| task.cancel(&by.by, *at).await).await
        }
        Command::Signal { task, name, data, driving } => {
            tell(global, task, (driving, &operator), async |task| task.signal(name, data).await).await
        }
        Command::Grant(permit) => operate::grant(global, permit).await,
        Command::Revoke { task: Some(task), action: Some(action), by, .. } => {
            authorise(global, task, async |task| task.revoke(&by.by, action).await).await
        }
        Command::Revoke { shared, .. } => {
            operate::revoke_shared(global, shared.as_deref().unwrap_or_default()).await
        }
        Command::DecideAll(all) => drive::decide_all(global, all).await,
        Command::Migrate(migrate) => drive::migrate(global, migrate).await,
        Command::Brake { action } => operate::brake(global, action.as_deref(), true).await,
        Command::Release { action } => operate::brake(global, action.as_deref(), false).await,
        Command::Purge { older_than } => operate::purge(global, *older_than).await,
        Command::Backup { folder } => operate::back_up(global, folder).await,
        Command::Restore { folder } => operate::restore(global, folder),
        Command::Move { to } => operate::move_to(global, to).await,
        Command::Status { task } => look::status(global, task).await,
        Command::List { unfinished, page } => look::list(global, page, *unfinished).await,
        Command::Cases(page) => look::cases(global, page).await,
        Command::Log { log, redact } => debug::log(global, log, *redact).await,
        Command::Review { flow } => look::review(global, flow),
        Command::Replay(replay) => debug::replay(global, replay).await,
        Command::Diff { first, second } => debug::diff(global, first, second).await,
        Command::Explore(explore) => tokio::task::block_in_place(|| explore::explore(global, explore)),
        Command::Serve(serve) => serve::serve(global, serve).await,
        Command::Mcp(mcp) => mcp::mcp(global, mcp).await,
        Command::Complete { task, output } => {
            tell(global, task, (&Default::default(), &operator), async |task| task.complete(output).await)
                .await
        }
        Command::Verify { rebuild } => verify::verify(global, *rebuild).await,
        Command::Repair { to } => repair::repair_store(global, to),
    }
}
