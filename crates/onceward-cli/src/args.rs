//! The command line's grammar.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use onceward::{Autonomy, CaseId, CaseKind, Decision, Json, Seq, State, TaskId};
use onceward_flow::parse_duration;

use crate::values::{address, amount, grant, json, object, pair, uses};

pub const DEFAULT_STORE: &str = ".onceward";
pub const STORE_VARIABLE: &str = "ONCEWARD_STORE";

const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
const EXIT_STATUS: &str = "Exit status: 0 completed, or only looked; 1 ended without completing; 2 refused or broken; \
                           3 waits for a person or a signal.";

/// Runs multi-step work so that it is safe to fail.
#[derive(Debug, Parser)]
#[command(name = "onceward", version, after_help = EXIT_STATUS)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// The store: a folder, or a postgres:// URL
    #[arg(long, global = true, env = STORE_VARIABLE, default_value = DEFAULT_STORE, value_name = "DIR|URL", hide_env_values = true)]
    pub store: PathBuf,
    /// Print results as JSON, and never prompt
    #[arg(long, global = true)]
    pub json: bool,
    /// Show no progress
    #[arg(long, short, global = true)]
    pub quiet: bool,
    /// Print the runtime's traces
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

/// For the commands that drive a task.
#[derive(Debug, Args, Default)]
pub struct Driving {
    /// A value of the host's context; a task asks before it writes under a changed one
    #[arg(long, value_name = "K=V", value_parser = pair)]
    pub context: Vec<(String, String)>,
    /// Only record this, and run nothing
    #[arg(long)]
    pub no_drive: bool,
}

#[derive(Clone, Debug, Args)]
pub struct By {
    /// Your name, for the log
    #[arg(long, env = "USER", default_value = "operator", value_name = "NAME", hide_env_values = true)]
    pub by: String,
}

#[derive(Debug, Args)]
pub struct Run {
    /// A YAML or JSON flow file
    pub flow: PathBuf,
    /// The task's id; if it exists, that task goes on and is granted nothing more
    #[arg(long)]
    pub id: Option<TaskId>,
    /// The task's input
    #[arg(long, value_name = "JSON|@FILE", value_parser = json, default_value = "{}")]
    pub input: Json,
    /// Permit an action, once or so many times
    #[arg(long, value_name = "ACTION[=USES]", value_parser = grant)]
    pub grant: Vec<(String, u32)>,
    /// How long those grants last
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "24h")]
    pub grant_ttl: Duration,
    /// The most it may do unasked: answer, guide, prepare, confirm or autonomous
    #[arg(long, value_name = "LEVEL")]
    pub autonomy: Option<Autonomy>,
    #[command(flatten)]
    pub by: By,
    #[command(flatten)]
    pub driving: Driving,
}

#[derive(Debug, Args)]
pub struct Decide {
    /// The case's id
    pub case: CaseId,
    /// One of the decisions that the case offers
    pub decision: Decision,
    /// With `applied`: the step's output
    #[arg(long, value_name = "JSON|@FILE", value_parser = json, allow_negative_numbers = true)]
    pub output: Option<Json>,
    /// With `approve`, or `retry` of a failure: the arguments to use instead, whole
    #[arg(long, value_name = "JSON|@FILE", value_parser = object)]
    pub args: Option<Json>,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    #[command(flatten)]
    pub by: By,
    #[command(flatten)]
    pub driving: Driving,
}

#[derive(Debug, Args)]
pub struct Interrupt {
    pub task: TaskId,
    /// The `seq` of the report that you saw
    #[arg(long, value_name = "SEQ")]
    pub at: Option<Seq>,
    #[command(flatten)]
    pub by: By,
    #[command(flatten)]
    pub driving: Driving,
}

#[derive(Debug, Args)]
pub struct Permit {
    pub task: TaskId,
    pub action: String,
    /// How many times
    #[arg(long, default_value = "1", value_parser = uses, value_name = "N")]
    pub uses: u32,
    /// For how long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "24h")]
    pub ttl: Duration,
    /// Only with arguments that have these fields with these values
    #[arg(long, value_name = "JSON|@FILE", value_parser = object)]
    pub args: Option<Json>,
    /// Only where this argument is a number up to this
    #[arg(long, value_name = "FIELD=N", value_parser = amount)]
    pub at_most: Vec<(String, f64)>,
    /// Only until this argument has added up to this
    #[arg(long, value_name = "FIELD=N", value_parser = amount)]
    pub budget: Option<(String, f64)>,
    /// Count uses and budget together with all tasks' grants of this name
    #[arg(long, value_name = "NAME")]
    pub shared: Option<String>,
    #[command(flatten)]
    pub by: By,
}

#[derive(Debug, Args)]
pub struct DecideAll {
    /// The kind of case
    pub kind: CaseKind,
    /// The answer
    pub decision: Decision,
    /// Only in tasks of this flow
    #[arg(long, value_name = "NAME")]
    pub flow: Option<String>,
    /// Only at steps of this name
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,
    /// Only list the cases that would be answered
    #[arg(long)]
    pub dry_run: bool,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    #[command(flatten)]
    pub by: By,
    #[command(flatten)]
    pub driving: Driving,
}

#[derive(Debug, Args)]
pub struct Migrate {
    pub task: TaskId,
    /// The corrected flow file
    #[arg(long, value_name = "FILE")]
    pub flow: PathBuf,
    /// Only say whether the task could move
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub by: By,
    #[command(flatten)]
    pub driving: Driving,
}

/// Which tasks to look at.
#[derive(Debug, Args)]
pub struct Page {
    /// Only tasks in this state
    #[arg(long)]
    pub state: Option<State>,
    /// Only tasks of this flow
    #[arg(long, value_name = "NAME")]
    pub flow: Option<String>,
    /// Only tasks with an open case of this kind
    #[arg(long, value_name = "KIND")]
    pub case: Option<CaseKind>,
    /// Only tasks that last moved longer ago than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub older_than: Option<Duration>,
    /// How many tasks at most
    #[arg(long, default_value = "1000", value_name = "N")]
    pub limit: usize,
    /// Only tasks whose id sorts after this one
    #[arg(long, value_name = "TASK")]
    pub after: Option<TaskId>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Watch a payment survive `kill -9`, on local services
    Demo {
        /// Only run the services, to try the example flows against
        #[arg(long)]
        services: bool,
        /// Instead, serve the console with the examples in it
        #[arg(long, conflicts_with = "services")]
        serve: bool,
        /// With --serve: where
        #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, value_parser = address)]
        listen: SocketAddr,
    },
    /// Start a task of a flow file
    Run(Run),
    /// Take up one unfinished task, or all
    Resume {
        task: Option<TaskId>,
        #[command(flatten)]
        driving: Driving,
    },
    /// Answer a case
    Decide(Decide),
    /// Reopen a failed task that undid nothing, at its failed step
    Retry {
        task: TaskId,
        #[command(flatten)]
        by: By,
        #[command(flatten)]
        driving: Driving,
    },
    /// End a task's new attempts until a person decides
    Stop(Interrupt),
    /// Roll a task back
    Cancel(Interrupt),
    /// Deliver a signal, which is kept until the task waits for it
    Signal {
        task: TaskId,
        name: String,
        /// The signal's data
        #[arg(long, value_name = "JSON|@FILE", value_parser = json, default_value = "null", allow_negative_numbers = true)]
        data: Json,
        #[command(flatten)]
        driving: Driving,
    },
    /// Complete an open task, such as a gateway's, after which it cannot be rolled back
    Complete {
        task: TaskId,
        /// The task's output
        #[arg(long, value_name = "JSON|@FILE", value_parser = json, default_value = "null", allow_negative_numbers = true)]
        output: Json,
    },
    /// Permit a task an action
    Grant(Permit),
    /// Take back a task's grants and approvals for an action, or a shared grant everywhere
    Revoke {
        #[arg(required_unless_present = "shared", requires = "action")]
        task: Option<TaskId>,
        action: Option<String>,
        /// The name of the shared grant
        #[arg(long, value_name = "NAME", conflicts_with = "task")]
        shared: Option<String>,
        #[command(flatten)]
        by: By,
    },
    /// Answer all open cases of one kind alike
    DecideAll(DecideAll),
    /// Move a task to a corrected flow file
    Migrate(Migrate),
    /// Emergency stop: start no attempt of an action, or of any
    Brake { action: Option<String> },
    /// Take a brake off
    Release { action: Option<String> },
    /// Remove the tasks that ended long ago, and free their room on disk
    Purge {
        /// How long ago at least
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        older_than: Duration,
    },
    /// Copy the store into an empty folder, even while it is in use
    Backup { folder: PathBuf },
    /// Make the store, which must not exist, from a backup
    Restore { folder: PathBuf },
    /// Move all of the store into an empty one, after which this one runs nothing
    Move {
        /// A folder, or a postgres:// URL
        #[arg(long, env = "ONCEWARD_NEW_STORE", value_name = "DIR|URL", hide_env_values = true)]
        to: PathBuf,
    },
    /// Print a task's report
    Status { task: TaskId },
    /// List the tasks
    List {
        /// Only those that have not ended
        #[arg(long)]
        unfinished: bool,
        #[command(flatten)]
        page: Page,
    },
    /// List the open cases, oldest first
    Cases(Page),
    /// Print a task's events; with --json, as an export that `replay` reads
    Log {
        /// A task, or an export
        #[arg(value_name = "TASK|FILE")]
        log: String,
        /// Replace values, errors and names of people with stand-ins, for sharing
        #[arg(long)]
        redact: bool,
    },
    /// Check a flow file, and say what happens when each step fails
    Review { flow: PathBuf },
    /// Fold a log into its report, explain its recovery decisions and audit it, running nothing
    Replay(Replay),
    /// Show the first event in which two logs differ
    Diff {
        #[arg(value_name = "TASK|FILE")]
        first: String,
        #[arg(value_name = "TASK|FILE")]
        second: String,
    },
    /// Try every failure of a flow file against a simulated world
    Explore(Explore),
    /// Serve the HTTP API and the console, and run tasks
    Serve(Serve),
    /// Stand between an MCP client and its servers
    Mcp(Mcp),
    /// Check all of a store, and say which tasks any damage affects
    Verify {
        /// First make sled again from the commit log
        #[arg(long)]
        rebuild: bool,
    },
    /// Salvage a damaged store into a new, braked one, and list what is uncertain
    Repair {
        /// An empty directory for the new store; the damaged one is not changed
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct Replay {
    /// A task, or an export
    #[arg(value_name = "TASK|FILE", required_unless_present = "unfinished")]
    pub log: Option<String>,
    /// As of this event
    #[arg(long, value_name = "SEQ", conflicts_with = "flow")]
    pub at: Option<Seq>,
    /// Instead, run this flow file against the recorded outcomes, and show where it diverges
    #[arg(long, value_name = "FILE")]
    pub flow: Option<PathBuf>,
    /// With --flow: against every unfinished task of that flow
    #[arg(long, requires = "flow", conflicts_with = "log")]
    pub unfinished: bool,
}

#[derive(Debug, Args)]
pub struct Explore {
    /// A YAML or JSON flow file
    pub flow: PathBuf,
    /// The task's input; by default one is made up
    #[arg(long, value_name = "JSON|@FILE", value_parser = json)]
    pub input: Option<Json>,
    /// Permit an action, once or so many times; otherwise the simulated person is asked
    #[arg(long, value_name = "ACTION[=USES]", value_parser = grant)]
    pub grant: Vec<(String, u32)>,
    /// Try every combination of up to this many faults
    #[arg(long, default_value = "2", value_name = "N", value_parser = clap::value_parser!(u8).range(..=8))]
    pub depth: u8,
    /// Also try this many random schedules of more faults
    #[arg(long, default_value = "0", value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000_000))]
    pub samples: u32,
    /// The seed for those
    #[arg(long, default_value = "0", value_name = "N")]
    pub seed: u64,
}

#[derive(Debug, Args)]
pub struct Mcp {
    /// The file with `mcpServers` and `tools`
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The task that the calls are steps of; by default each gateway has a new one
    #[arg(long)]
    pub id: Option<TaskId>,
    /// Serve streamable HTTP at /mcp instead of stdio, to clients with the token in ONCEWARD_MCP_TOKEN
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1:7421", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// With --listen on loopback: let in every program of this machine
    #[arg(long, requires = "listen")]
    pub no_token: bool,
    /// A value of the host's context; a task asks before it writes under a changed one
    #[arg(long, value_name = "K=V", value_parser = pair)]
    pub context: Vec<(String, String)>,
    #[command(subcommand)]
    pub command: Option<McpCommand>,
}

#[derive(Debug, Subcommand)]
pub enum McpCommand {
    /// Draft an entry for each tool from what its server says of it
    Init {
        /// Put the entries into the file, instead of printing them
        #[arg(long)]
        write: bool,
    },
}

#[derive(Debug, Args)]
#[command(
    after_help = "Tokens: ONCEWARD_TOKEN is yours, ONCEWARD_OPERATORS=NAME=TOKEN,... those of other people, and \
ONCEWARD_AGENT_TOKEN that of agents. Those that are not set are made, and shown."
)]
pub struct Serve {
    /// Where to listen
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, value_parser = address)]
    pub listen: SocketAddr,
    /// A folder of flow files, which requests can start by name
    #[arg(long, value_name = "DIR")]
    pub flows: Option<PathBuf>,
    /// Where to send each case, signed with ONCEWARD_WEBHOOK_SECRET
    #[arg(long, env = "ONCEWARD_WEBHOOK", value_name = "URL", hide_env_values = true)]
    pub webhook: Option<String>,
    /// A value of the host's context; a task asks before it writes under a changed one
    #[arg(long, value_name = "K=V", value_parser = pair)]
    pub context: Vec<(String, String)>,
    #[command(flatten)]
    pub by: By,
}
