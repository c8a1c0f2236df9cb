//! A report as text that reads at a glance.

use std::fmt::{self, Display, Formatter};

use super::{CaseView, Entry, Report};
use crate::{Brief, Json, Plain};

/// Longer groups show their start and their end.
const MAX_LISTED: usize = 20;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "task {} ({}): {}", Plain(self.task.as_str()), Plain(&self.flow), self.state)?;
        self.flags.iter().try_for_each(|flag| write!(f, " [{}]", Plain(flag)))?;
        if let Some(reason) =
            self.reason.as_ref().filter(|reason| self.cases.iter().all(|case| !case.reason.contains(*reason)))
        {
            line(f, "why", Brief(reason))?;
        }
        let groups = [
            ("done", &self.done),
            ("undone", &self.undone),
            ("failed", &self.failed),
            ("unknown", &self.unknown),
        ];
        for (label, entries) in
            groups.into_iter().chain([("running", &self.running), ("not run", &self.not_run)])
        {
            group(f, label, entries)?;
        }
        if self.braked {
            line(f, "braked", "the host's emergency stop is on; `onceward release` takes it off")?;
        }
        for entry in &self.to_do {
            let args = entry.args.as_ref().map_or("", Json::as_str);
            line(f, "to do", format_args!("{} {}", Plain(&entry.place.path), Plain(args)))?;
        }
        if let Some(last) = self.milestones.last() {
            line(f, "passed", Plain(last))?;
        }
        for wait in self.waiting.iter().take(MAX_LISTED) {
            let until = wait.until.map(|until| format!(" until {until}")).unwrap_or_default();
            line(f, "waiting", format_args!("{}: {}{until}", Plain(&wait.place.path), wait.kind))?;
        }
        if let Some(output) = &self.output {
            line(f, "output", Brief(output.as_str()))?;
        }
        self.children.iter().take(MAX_LISTED).try_for_each(|child| {
            line(f, "child", format_args!("{} ({}): {}", child.task, Plain(&child.flow), child.state))
        })?;
        self.cases.iter().try_for_each(|case| write!(f, "\n\n{case}"))
    }
}

impl Display for CaseView {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "case {} ({})", self.id, self.kind)?;
        line(f, "why", Plain(&self.reason))?;
        self.changes.iter().try_for_each(|change| line(f, "changed", change))?;
        self.deadline.iter().try_for_each(|deadline| line(f, "deadline", deadline))?;
        let error = self.error.as_deref().filter(|error| !self.reason.contains(error));
        let key = self.history.last().map(|attempt| attempt.key.to_string());
        let (listed, rest) = self.standing.split_at(self.standing.len().min(MAX_LISTED));
        let more = if rest.is_empty() { String::new() } else { format!(", and {} more", rest.len()) };
        let standing = Some(listed.join(", ") + &more).filter(|list| !list.is_empty());
        // What a person approves is shown whole.
        let details = [
            ("error", error),
            ("args", self.args.as_ref().map(Json::as_str)),
            ("shown", self.show.as_ref().map(Json::as_str)),
            ("facts", self.facts.as_ref().map(Json::as_str).filter(|_| self.changes.is_empty())),
            ("key", key.as_deref()),
            ("stands", standing.as_deref()),
            ("not told", self.notice_error.as_deref()),
            ("agent", self.agent.as_deref()),
            ("runbook", self.runbook.as_deref()),
        ];
        details
            .into_iter()
            .try_for_each(|(label, text)| text.map_or(Ok(()), |text| line(f, label, Plain(text))))
    }
}

fn line(f: &mut Formatter<'_>, label: &str, text: impl Display) -> fmt::Result {
    write!(f, "\n  {label:<8} {text}")
}

/// Entries with nothing to tell share a line.
fn group(f: &mut Formatter<'_>, mut label: &str, entries: &[Entry]) -> fmt::Result {
    let hidden = entries.len().saturating_sub(MAX_LISTED);
    let gap = MAX_LISTED / 2..MAX_LISTED / 2 + hidden;
    let mut shares_line = false;
    for (at, entry) in entries.iter().enumerate().filter(|(at, _)| !gap.contains(at) || *at == gap.start) {
        let error = entry.error.as_deref().filter(|_| !gap.contains(&at));
        if shares_line && error.is_none() {
            f.write_str(", ")?;
        } else {
            line(f, std::mem::take(&mut label), "")?;
        }
        shares_line = error.is_none();
        if gap.contains(&at) {
            write!(f, "… {hidden} more …")?;
            continue;
        }
        Plain(&entry.place.path).fmt(f)?;
        if entry.attempts > 1 {
            write!(f, " ({} attempts)", entry.attempts)?;
        }
        if entry.skipped {
            f.write_str(" (skipped)")?;
        }
        error.map_or(Ok(()), |error| write!(f, ": {}", Brief(error)))?;
    }
    Ok(())
}
