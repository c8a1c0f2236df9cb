//! Running one command, with no shell, in a process group of its own.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use minijinja::Value;
use nix::sys::signal::Signal;
use onceward::{ActionError, Call, FaultKind};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Attempt;
use super::body::{Body, Buffer};
use super::process::{self, Group, KEY_VARIABLE, classify_spawn_error};
use super::response::Response;
use crate::error::Problem;
use crate::expr::create_error;
use crate::model::Command;
use crate::secrets::remove_runtime_credentials;

/// How long the pipes are still read after the exit. A daemon that the command started may never close them.
pub(super) const LAST_OUTPUT: Duration = Duration::from_millis(500);
/// Three pipes, the descriptor that waits for the exit, and two for listing processes.
pub(super) const DESCRIPTOR_COUNT: u32 = 6;

/// Asks a group to end if its attempt is dropped, as at a shutdown. Recovery makes sure of it.
struct Running(Option<Group>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.inspect(|group| group.signal(Signal::SIGTERM));
    }
}

async fn gather(pipe: Option<impl AsyncRead + Unpin>, into: &mut Buffer) {
    let (Some(mut pipe), mut chunk) = (pipe, vec![0; 64 << 10]) else { return };
    loop {
        match pipe.read(&mut chunk).await {
            Ok(0) => return,
            Ok(length) => into.append(&chunk[..length]),
            Err(error) => return into.0 = Err(format!("its pipe cannot be read: {error}")),
        }
    }
}

/// Text loses its last line breaks. Binary output stays intact.
fn decode_stdout(mut stdout: Buffer) -> Body {
    if let Ok(bytes) = &mut stdout.0
        && let Ok(text) = str::from_utf8(bytes)
    {
        bytes.truncate(text.trim_end_matches(['\n', '\r']).len());
    }
    Body::decode(stdout, None)
}

fn by_table(status: ExitStatus) -> Option<FaultKind> {
    match status.code() {
        Some(0) => None,
        Some(75) => Some(FaultKind::Transient),
        Some(65) => Some(FaultKind::Rejected),
        Some(77) => Some(FaultKind::Halt),
        _ => Some(FaultKind::Unknown),
    }
}

impl Attempt<'_> {
    fn command(&self, model: &Command) -> Result<tokio::process::Command, Problem> {
        let filler = self.filler();
        let mut argv =
            model.argv.iter().map(|word| filler.text(word)).collect::<Result<Vec<_>, _>>()?.into_iter();
        let cwd = self
            .host
            .folder
            .join(model.cwd.as_ref().map(|cwd| filler.text(cwd)).transpose()?.unwrap_or_default());
        let mut command = tokio::process::Command::new(argv.next().unwrap_or_default());
        remove_runtime_credentials(command.as_std_mut());
        command.args(argv).current_dir(cwd).envs(&self.host.overrides);
        for (name, value) in &model.env {
            command.env(name, filler.text(value)?);
        }
        command.env(KEY_VARIABLE, &self.key).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    pub(super) async fn execute(&self, model: &Command, call: &Call) -> Result<Response, ActionError> {
        let mut command = self.command(model).map_err(|problem| self.not_sent(problem))?;
        let mut child = command.spawn().map_err(|error| {
            let (program, cwd) = (
                command.as_std().get_program(),
                command.as_std().get_current_dir().unwrap_or(&self.host.folder),
            );
            self.error(
                classify_spawn_error(&error),
                &format!("could not start {} in {}: {error}", program.display(), cwd.display()),
            )
        })?;
        let mut running = Running(child.id().and_then(Group::led_by));
        if let Some(note) = child.id().filter(|_| self.is_write()).and_then(Group::note) {
            call.note(note);
        }
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (mut output, mut errors) = (Buffer::default(), Buffer::default());
        let mut has_live_processes = false;
        let exit = {
            let feed = async {
                if let Some(mut stdin) = stdin {
                    // A command need not read its arguments.
                    let _ = stdin.write_all(format!("{}\n", self.args).as_bytes()).await;
                }
            };
            let finish = async {
                let exit = timeout(call.timeout(), child.wait()).await.ok();
                // Only a command that succeeded may leave something running: anything else could still take effect.
                let has_succeeded =
                    exit.as_ref().is_some_and(|exit| exit.as_ref().is_ok_and(ExitStatus::success));
                has_live_processes = self.is_write()
                    && (running.0.is_some_and(Group::is_alive)
                        || (!has_succeeded
                            && process::left_running(&self.key, None)
                                .is_none_or(|groups| !groups.is_empty())));
                let is_over = has_succeeded || process::end(running.0.as_slice(), model.kill_grace).await;
                running.0 = None;
                exit.filter(|_| is_over)
            };
            let pipes =
                async { tokio::join!(feed, gather(stdout, &mut output), gather(stderr, &mut errors)) };
            tokio::pin!(pipes, finish);
            tokio::select! {
                _ = &mut pipes => finish.await,
                exit = &mut finish => {
                    let _ = timeout(LAST_OUTPUT, pipes).await;
                    exit
                }
            }
        };
        let status = exit.ok_or_else(|| self.error(FaultKind::Unknown, "it timed out"))??;
        let stderr = errors.0.map_or_else(
            |cause| create_error(format!("the standard error cannot be read: {cause}")).into(),
            |bytes| Value::from(String::from_utf8_lossy(&bytes)),
        );
        Ok(Response {
            body: decode_stdout(output),
            fields: vec![("exit", Value::from(status.code())), ("stderr", stderr)],
            doubt: has_live_processes
                .then_some("the command exited while a process that it started was running"),
            by_table: by_table(status),
            answers_check: status.success(),
            retry_after: None,
            summary: status.code().map_or_else(|| status.to_string(), |code| format!("exit {code}")),
        })
    }
}
