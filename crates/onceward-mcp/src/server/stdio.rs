//! A server that is a child process.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use onceward::FaultKind;
use onceward_flow::{classify_spawn_error, remove_runtime_credentials};
use tokio::process::Command;
use tokio::sync::mpsc;

use super::Servers;
use super::link::Link;
use crate::wire::{BACKLOG, Fault, Lines, Message, write_lines};
use crate::{GATEWAY_VARIABLE, lock};

/// How long a server gets to end by itself once its input is closed.
const GRACE: Duration = Duration::from_secs(2);

/// Starts the server. `link` makes the connection from the way to its input.
pub(super) fn start(
    all: &Servers,
    (argv, env, cwd): (&[String], &BTreeMap<String, String>, &Path),
    link: impl FnOnce(mpsc::Sender<Message>) -> Arc<Link>,
) -> Result<Arc<Link>, Fault> {
    let program = argv.first().map_or("", String::as_str);
    let mut command = Command::new(program);
    remove_runtime_credentials(command.as_std_mut());
    command.envs(lock(&all.0.gateway_file).as_ref().map(|file| (GATEWAY_VARIABLE, file)));
    command
        .args(argv.iter().skip(1))
        .envs(env)
        .current_dir(cwd)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    let cannot = |kind, cause: String| (kind, format!("could not start {program}: {cause}"));
    let mut child =
        command.spawn().map_err(|error| cannot(classify_spawn_error(&error), error.to_string()))?;
    let (stdin, stdout) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .ok_or_else(|| cannot(FaultKind::Rejected, "it has no pipes".into()))?;

    let (input, messages) = mpsc::channel(BACKLOG);
    let link = link(input);
    let (reader, closed) = (Arc::downgrade(&link), link.closed.clone());
    all.0.processes.spawn(async move {
        let read = async {
            let mut lines = Lines::new(stdout);
            while let Some(line) = lines.next().await {
                match (line, reader.upgrade()) {
                    (Ok(message), Some(link)) => link.receive(message, None),
                    (Err(_), _) => tracing::warn!("a server wrote a line that is no message, or is too long"),
                    (Ok(_), None) => {}
                }
            }
        };
        let write = async {
            closed.run_until_cancelled(write_lines(messages, stdin)).await;
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            () = read => {}
            () = write => {}
        }
        closed.cancel();
        if tokio::time::timeout(GRACE / 4, child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
    });
    Ok(link)
}
