//! `onceward repair`: salvaging a damaged store into a new one.

use std::io::{self, Write};
use std::path::Path;

use onceward::Plain;
use onceward::store::{AffectedTask, Repair, SledStore};

use crate::args::Global;
use crate::exit::{Ended, Exit, Failure};
use crate::print;
use crate::session::url;

pub fn repair_store(global: &Global, output_directory: &Path) -> Ended {
    if url(&global.store).or(url(output_directory)).is_some() {
        return Err(Failure::Other("`repair` takes directories for --store and --to, not URLs".into()));
    }
    let repair = SledStore::repair(&global.store, output_directory)?;
    if global.json {
        print::json(&repair)?;
    } else {
        print::out(|out| write_report(out, &repair, &print::quote(&output_directory.to_string_lossy())))?;
    }
    Ok(Exit::Done)
}

fn format_task(AffectedTask { task, attempted_steps, .. }: &AffectedTask) -> String {
    let steps: Vec<&str> = attempted_steps.iter().map(|step| step.as_str()).collect();
    if steps.is_empty() { task.to_string() } else { format!("{task}: attempted {}", steps.join(", ")) }
}

fn write_report(out: &mut dyn Write, repair: &Repair, new_store: &str) -> io::Result<()> {
    writeln!(out, "salvaged {} task(s) and {} event(s) into {new_store}", repair.tasks, repair.events)?;
    let sections: [(&str, Vec<String>); 4] = [
        (
            "damage",
            repair
                .damage
                .iter()
                .map(|damage| format!("{}: {}", damage.path.display(), damage.problem))
                .collect(),
        ),
        ("lost tasks, whose ids cannot be used again", repair.lost_tasks.iter().map(format_task).collect()),
        ("tasks that may lack their latest events", repair.uncertain_tasks.iter().map(format_task).collect()),
        ("shared keys that may be outdated or missing", repair.uncertain_keys.iter().cloned().collect()),
    ];
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        writeln!(out, "\n{title}")?;
        lines.iter().try_for_each(|line| writeln!(out, "  {}", Plain(line)))?;
    }
    if repair.uncertain_keys.contains("salt") {
        writeln!(out, "\nIf `salt` was lost, the business identities that were applied are not recognized.")?;
    }
    if !repair.unrecovered_groups.is_empty() {
        writeln!(
            out,
            "\n{} part(s) of the commit log could not be recovered. They may have held tasks, identities and \
             spending that are not listed here.",
            repair.unrecovered_groups.len()
        )?;
    } else if repair.lost_tasks.is_empty() && repair.uncertain_tasks.is_empty() {
        writeln!(out, "\nNo committed data was lost.")?;
    }
    writeln!(
        out,
        "\nThe new store opens with the host's brake on and each unfinished task stopped. Compare its tasks with the \
         services that they call, then run:\n  onceward release --store {new_store}"
    )
}
