//! Results on standard output, as text or JSON, and remarks on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use onceward::{CaseView, Decision, Handover, Next, Plain, Record, Report};
use onceward_postgres::without_password;
use serde::Serialize;

use crate::args::{DEFAULT_STORE, Global, STORE_VARIABLE};

/// A report with more cases than this leaves the commands for the rest to `onceward cases`.
const MAX_COMMANDS: usize = 24;

/// Writes a result. A reader that has seen enough, such as `head`, is no error.
pub fn out(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out)
        .and_then(|()| out.flush())
        .or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

pub fn text(text: impl Display) -> io::Result<()> {
    out(|out| writeln!(out, "{text}"))
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    out(|out| serde_json::to_writer(&mut *out, value).map_err(io::Error::from).and_then(|()| writeln!(out)))
}

/// With nowhere to say it, there is nothing to be done about it either.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn error(error: impl Display) {
    remark(format_args!("error: {}", Plain(&error.to_string())));
}

pub fn quote(word: &str) -> String {
    Plain(&shlex::try_quote(word).unwrap_or_default()).to_string()
}

#[derive(Serialize)]
struct WithCommands<'a> {
    #[serde(flatten)]
    report: &'a Report,
    commands: Vec<String>,
}

impl Global {
    /// A command that can be pasted, on this store.
    pub fn command(&self, words: &[&str]) -> String {
        let implied = std::env::var_os(STORE_VARIABLE).unwrap_or_else(|| DEFAULT_STORE.into());
        let path = without_password(&self.store.to_string_lossy());
        let store = if self.store == Path::new(&implied) { vec![] } else { vec!["--store", &path] };
        ["onceward"].iter().chain(words).chain(&store).map(|word| quote(word)).collect::<Vec<_>>().join(" ")
    }

    fn decide_command(&self, case: &CaseView, decision: Decision) -> String {
        let id = case.id.to_string();
        let output: &[&str] =
            if decision == Decision::Applied && case.needs_output { &["--output", "JSON"] } else { &[] };
        self.command(&[&["decide", &id, decision.as_str()], output].concat())
    }

    fn commands(&self, report: &Report) -> Vec<String> {
        let (task, seq) = (report.task.as_str(), report.seq.to_string());
        let decide = report
            .cases
            .iter()
            .flat_map(|case| case.decisions.iter().map(|&decision| self.decide_command(case, decision)));
        let others = report.next.iter().filter_map(|next| match next {
            Next::Decide { .. } => None,
            Next::Signal { name } => Some(self.command(&["signal", task, name])),
            Next::Resume => Some(self.command(&["resume", task])),
            Next::Retry => Some(self.command(&["retry", task])),
            Next::Cancel => Some(self.command(&["cancel", task, "--at", &seq])),
        });
        decide.chain(others).collect()
    }

    pub fn report(&self, report: &Report) -> io::Result<()> {
        let mut commands = self.commands(report);
        if self.json {
            return json(&WithCommands { report, commands });
        }
        if commands.len() > MAX_COMMANDS {
            commands.splice(MAX_COMMANDS / 2..commands.len() - 1, [self.command(&["cases"])]);
        }
        text(format_args!("{report}{}", next(&commands)))
    }

    pub fn show(&self, result: &(impl Serialize + Display)) -> io::Result<()> {
        if self.json { json(result) } else { text(result) }
    }

    pub fn reports(&self, reports: &[Report]) -> io::Result<()> {
        if self.json {
            return json(
                &reports
                    .iter()
                    .map(|report| WithCommands { report, commands: self.commands(report) })
                    .collect::<Vec<_>>(),
            );
        }
        reports.iter().enumerate().try_for_each(|(at, report)| {
            if at > 0 { text("") } else { Ok(()) }.and_then(|()| self.report(report))
        })
    }

    pub fn cases(&self, cases: &[Handover]) -> io::Result<()> {
        match cases {
            _ if self.json => json(&cases),
            [] => text("no open cases"),
            _ => cases.iter().enumerate().try_for_each(|(at, Handover { case, flow, state, .. })| {
                let commands: Vec<_> =
                    case.decisions.iter().map(|&decision| self.decide_command(case, decision)).collect();
                let (gap, task) = (if at > 0 { "\n" } else { "" }, Plain(case.task.as_str()));
                text(format_args!(
                    "{gap}task {task} ({}): {state}, asking since {}\n{case}{}",
                    Plain(flow),
                    case.opened,
                    next(&commands)
                ))
            }),
        }
    }
}

fn next(commands: &[String]) -> String {
    if commands.is_empty() { String::new() } else { format!("\n\nnext\n  {}", commands.join("\n  ")) }
}

/// A log as a timeline.
pub fn timeline(log: &[Record]) -> io::Result<()> {
    let width = log.len().to_string().len();
    out(|out| {
        log.iter().try_for_each(|record| writeln!(out, "{:>width$}  {}  {record}", record.seq, record.at))
    })
}
