//! Answering a case at a terminal.

use std::io::{self, IsTerminal, Write};

use onceward::{CaseView, Decision, Verdict};

use crate::{print, values};

pub fn is_possible() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal()
}

/// A line that is not empty. It is read on a thread of its own, so that Ctrl-C need not wait for one.
async fn ask(question: &str) -> Option<String> {
    write!(io::stderr(), "{question} ").ok()?;
    let (tell, told) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || tell.send(io::stdin().lines().next()));
    let line = told.await.ok()??.ok()?;
    Some(line.trim().to_owned()).filter(|line| !line.is_empty())
}

/// A decision on the case, or `None` if the person leaves it open. Nothing is the default: it has to be typed.
pub async fn verdict(case: &CaseView, by: &str) -> Option<Verdict> {
    // What was typed before the question was shown is no answer to it.
    let _ = nix::sys::termios::tcflush(io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH);
    let offered = case.decisions.iter().map(|decision| decision.as_str()).collect::<Vec<_>>().join(", ");
    let decision = loop {
        let answer = ask(&format!("\ncase {}: {offered}, or Enter to leave it open?", case.id)).await?;
        match case.decisions.iter().find(|decision| decision.as_str().eq_ignore_ascii_case(&answer)) {
            Some(&decision) => break decision,
            None => print::remark("that is not on offer"),
        }
    };
    if decision != Decision::Applied || !case.needs_output {
        return Some(decision.by(by));
    }
    loop {
        match values::json(&ask("the step's output, as JSON?").await?) {
            Ok(output) => return Some(decision.by(by).output(output)),
            Err(problem) => print::error(problem),
        }
    }
}
