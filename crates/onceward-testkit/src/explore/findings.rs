//! What an exploration found.

use std::collections::HashMap;
use std::fmt::{self, Formatter};

use onceward::{CaseKind, Entry, Plain, Report, State};
use serde::Serialize;

use crate::fault::Schedule;
use crate::{At, Fault};

const MAX_VIOLATIONS: usize = 20;

/// The result of an exploration. It displays as text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Exploration {
    /// How many schedules were run.
    pub runs: usize,
    /// Up to how many faults were combined.
    pub depth: usize,
    /// Whether all of those combinations were run.
    pub is_complete: bool,
    /// The distinct things that broke, up to 20, each with its shortest schedule.
    pub violations: Vec<Violation>,
    /// The distinct ways in which the task came to rest, those with the fewest faults first.
    pub endings: Vec<Ending>,
}

/// A broken rule or invariant.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Violation {
    /// What broke.
    pub problem: String,
    /// The faults that lead to it.
    pub schedule: Vec<String>,
    /// All that happened in that run.
    pub timeline: String,
    /// A test that fails for it. `test()` stands for the [`Test`](crate::Test) that was explored.
    pub test: String,
}

/// One way in which the task can come to rest.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ending {
    /// Its state.
    pub state: State,
    /// The writes that stand.
    pub done: Vec<String>,
    /// The writes that were undone.
    pub undone: Vec<String>,
    /// The steps that failed.
    pub failed: Vec<String>,
    /// The writes that are in doubt.
    pub unknown: Vec<String>,
    /// The open cases and the awaited signals, each as its kind and step.
    pub waits_for: Vec<String>,
    /// Whether it leaves work for a person: a question, or effects that stand off the planned path.
    pub needs_person: bool,
    /// How many schedules end so.
    pub runs: usize,
    /// The shortest of them.
    pub schedule: Vec<String>,
    /// The cases that a person answered along that one.
    pub asked: Vec<CaseKind>,
}

/// What one run showed.
pub(super) struct Seen {
    pub schedule: Schedule,
    pub points: Vec<(At, Vec<Fault>)>,
    pub all_struck: bool,
    /// The problem, and the timeline.
    pub violation: Option<(String, String)>,
    pub asked: Vec<CaseKind>,
    pub report: Option<Report>,
}

impl Seen {
    /// Each fault that could come after this run's.
    pub fn longer(&self) -> impl Iterator<Item = (At, Fault)> {
        self.points.iter().flat_map(|(at, faults)| faults.iter().map(|&fault| (at.clone(), fault)))
    }

    fn describe(&self) -> Vec<String> {
        self.schedule.iter().map(|(at, fault)| format!("{at}: {fault}")).collect()
    }
}

#[derive(Default)]
pub(super) struct Findings {
    pub runs: usize,
    pub is_cut_short: bool,
    violations: Vec<Violation>,
    endings: Vec<Ending>,
    places: HashMap<(State, [Vec<String>; 5]), usize>,
}

impl Findings {
    pub fn add(&mut self, seen: Seen) {
        self.runs += 1;
        if let Some((problem, timeline)) = &seen.violation {
            // Problems that differ only in their details are one.
            let gist = |problem: &str| problem.split([':', ',']).next().unwrap_or_default().to_owned();
            if self.violations.len() < MAX_VIOLATIONS
                && self.violations.iter().all(|known| gist(&known.problem) != gist(problem))
            {
                let faults: String = seen
                    .schedule
                    .iter()
                    .map(|(at, fault)| format!("\n        .inject({}, {})", at.code(), fault.code()))
                    .collect();
                let test =
                    format!("#[test]\nfn found_by_exploring() {{\n    test(){faults}\n        .play();\n}}");
                self.violations.push(Violation {
                    problem: problem.clone(),
                    schedule: seen.describe(),
                    timeline: timeline.clone(),
                    test,
                });
            }
        }
        let Some(report) = &seen.report else { return };
        let writes = |entries: &[Entry]| paths(entries.iter().filter(|entry| entry.write));
        let cases = report.cases.iter().map(|case| {
            format!(
                "{}{}",
                case.kind,
                case.place.as_ref().map(|place| format!(" at {}", place.path)).unwrap_or_default()
            )
        });
        let waits_for = cases
            .chain(report.waiting.iter().map(|wait| format!("{} {}", wait.kind, wait.place.path)))
            .collect();
        let lists = [
            writes(&report.done),
            writes(&report.undone),
            paths(&report.failed),
            writes(&report.unknown),
            waits_for,
        ];
        let place = *self.places.entry((report.state, lists)).or_insert_with_key(|(state, lists)| {
            let [done, undone, failed, unknown, waits_for] = lists.clone();
            let needs_person =
                !report.cases.is_empty() || !unknown.is_empty() || *state == State::PartiallyCompleted;
            let (schedule, asked) = (seen.describe(), seen.asked.clone());
            self.endings.push(Ending {
                state: *state,
                done,
                undone,
                failed,
                unknown,
                waits_for,
                needs_person,
                runs: 0,
                schedule,
                asked,
            });
            self.endings.len() - 1
        });
        self.endings[place].runs += 1;
    }

    pub fn conclude(self, depth: usize) -> Exploration {
        Exploration {
            runs: self.runs,
            depth,
            is_complete: !self.is_cut_short,
            violations: self.violations,
            endings: self.endings,
        }
    }
}

fn paths<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<String> {
    entries.into_iter().map(|entry| entry.place.path.to_string()).collect()
}

fn line(f: &mut Formatter<'_>, label: &str, items: &[String], between: &str) -> fmt::Result {
    if items.is_empty() { Ok(()) } else { write!(f, "\n  {label:<10} {}", Plain(&items.join(between))) }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "violation: {}", Plain(&self.problem))?;
        line(f, "reached by", &self.schedule, "; then ")
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, in {} run(s){}",
            self.state,
            self.runs,
            if self.needs_person { ", leaves work for a person" } else { "" }
        )?;
        let lists = [
            ("done", &self.done),
            ("undone", &self.undone),
            ("failed", &self.failed),
            ("unknown", &self.unknown),
            ("waits for", &self.waits_for),
        ];
        lists.into_iter().try_for_each(|(label, items)| line(f, label, items, ", "))?;
        line(f, "reached by", &self.schedule, "; then ")?;
        line(f, "asked", &self.asked.iter().map(ToString::to_string).collect::<Vec<_>>(), ", ")
    }
}

impl fmt::Display for Exploration {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.endings.iter().try_for_each(|ending| write!(f, "{ending}\n\n"))?;
        self.violations
            .iter()
            .try_for_each(|violation| write!(f, "{violation}\n{}\n\n", violation.timeline))?;
        let (endings, for_people) =
            (self.endings.len(), self.endings.iter().filter(|ending| ending.needs_person).count());
        let cut = if self.is_complete { "" } else { " (cut short: not every combination was run)" };
        write!(
            f,
            "{} runs at depth {}{cut}: {endings} endings, {for_people} with work for a person, {} violations",
            self.runs,
            self.depth,
            self.violations.len()
        )
    }
}
