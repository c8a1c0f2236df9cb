//! Running a test under every combination of faults.
//!
//! A run lists the points that it passed after its last fault. Each fault at each of those makes
//! one longer schedule, so every combination is run once, and the short ones first.

mod findings;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;

pub use self::findings::{Ending, Exploration, Violation};
use self::findings::{Findings, Seen};
use crate::fault::Schedule;
use crate::{At, Fault, Run, Test, lock};

/// How many picks may differ from the first option in one run, besides its faults.
const MAX_PICKS: usize = 2;
/// The most faults that a sampled schedule has.
const MAX_SAMPLED_DEPTH: usize = 8;
/// How many schedules are run between two looks at the findings.
const BATCH: usize = 512;

/// The settings of an exploration.
#[must_use]
pub struct Explorer<'a, S> {
    test: &'a Test<S>,
    depth: usize,
    samples: usize,
    seed: u64,
    max_runs: usize,
    progress: Box<dyn FnMut(usize, usize) + 'a>,
}

fn is_pick(fault: &Fault) -> bool {
    matches!(fault, Fault::Pick(_))
}

impl<'a, S: Default + Serialize + Send + 'static> Explorer<'a, S> {
    pub(crate) fn new(test: &'a Test<S>) -> Self {
        Self { test, depth: 2, samples: 0, seed: 0, max_runs: 1_000_000, progress: Box::new(|_, _| ()) }
    }

    /// Runs every combination of up to this many faults. The default is 2.
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// Also runs this many random schedules of more faults, up to 8. The same seed gives the same ones.
    pub fn sample(self, samples: usize, seed: u64) -> Self {
        Self { samples, seed, ..self }
    }

    /// Gives up on the combinations after this many runs, and says so. The default is a million.
    pub fn max_runs(self, max_runs: usize) -> Self {
        Self { max_runs, ..self }
    }

    /// Calls `progress` now and then with the runs made, and those known to be needed.
    pub fn progress(self, progress: impl FnMut(usize, usize) + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Explores, on all cores, and gives what was found.
    pub fn run(mut self) -> Exploration {
        let (test, mut findings) = (self.test, Findings::default());
        let (mut level, mut known) = (vec![Schedule::new()], 1 + self.samples);
        while !level.is_empty() {
            let mut next = Vec::new();
            for batch in level.chunks(BATCH) {
                for seen in on_all_cores(batch, |schedule| play(test, schedule.clone())) {
                    let picks = seen.schedule.iter().filter(|(_, fault)| is_pick(fault)).count();
                    let has_room = |fault: &Fault| {
                        if is_pick(fault) {
                            picks < MAX_PICKS
                        } else {
                            seen.schedule.len() - picks < self.depth
                        }
                    };
                    for longer in
                        seen.longer().filter(|(_, fault)| has_room(fault) && seen.violation.is_none())
                    {
                        findings.is_cut_short |= known >= self.max_runs + self.samples;
                        if !findings.is_cut_short {
                            next.push(seen.schedule.iter().cloned().chain([longer]).collect());
                            known += 1;
                        }
                    }
                    findings.add(seen);
                }
                (self.progress)(findings.runs, known);
            }
            level = next;
        }
        let (seeds, depth): (Vec<u64>, _) =
            ((0..self.samples as u64).map(|n| self.seed.rotate_left(32) ^ n).collect(), self.depth);
        for batch in seeds.chunks(BATCH) {
            on_all_cores(batch, |&seed| shrink(test, sample(test, depth, seed)))
                .into_iter()
                .for_each(|seen| findings.add(seen));
            (self.progress)(findings.runs, known);
        }
        findings.conclude(self.depth)
    }

    /// Explores, and gives what was found.
    ///
    /// # Panics
    /// With the shortest violation, its timeline and a test to paste; or if the exploration was cut short.
    #[track_caller]
    pub fn assert_sound(self) -> Exploration {
        let found = self.run();
        if let Some(violation) = found.violations.first() {
            panic!("{violation}\n\n{}\n\n{}\n", violation.timeline, violation.test);
        }
        assert!(found.is_complete, "the exploration was cut short after {} runs", found.runs);
        found
    }
}

fn play<S: Default + Serialize + Send + 'static>(test: &Test<S>, schedule: Schedule) -> Seen {
    let mut test = test.clone();
    test.script.extend(schedule.iter().cloned());
    let run = Run::start(test).played();
    let violation = run.violation().map(|problem| (problem, run.timeline()));
    let (points, unused) = {
        let mut scene = lock(&run.stage.scene);
        (std::mem::take(&mut scene.points), scene.script.len())
    };
    let asked = run.allowed.decisions.iter().map(|(kind, ..)| *kind).collect();
    Seen { schedule, points, all_struck: unused == 0, violation, asked, report: run.report.clone().ok() }
}

/// Adds one random fault after another, each at a point that the run so far has come to.
fn sample<S: Default + Serialize + Send + 'static>(test: &Test<S>, depth: usize, seed: u64) -> Seen {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut seen = play(test, Schedule::new());
    for left in (1..=random.usize(depth + 1..=MAX_SAMPLED_DEPTH.max(depth + 1))).rev() {
        let longer: Vec<(At, Fault)> = seen.longer().collect();
        // Early faults leave room for the ones after them.
        let Some(longer) = random
            .choice(&longer[..(2 * longer.len()).div_ceil(left + 1)])
            .filter(|_| seen.violation.is_none())
        else {
            break;
        };
        seen = play(test, seen.schedule.iter().chain([longer]).cloned().collect());
    }
    seen
}

/// Drops faults from a violating schedule for as long as it still violates.
fn shrink<S: Default + Serialize + Send + 'static>(test: &Test<S>, mut seen: Seen) -> Seen {
    let without = |seen: &Seen, at: usize| {
        let shorter = seen
            .schedule
            .iter()
            .enumerate()
            .filter(|&(other, _)| other != at)
            .map(|(_, fault)| fault.clone());
        Some(play(test, shorter.collect()))
            .filter(|shorter| shorter.violation.is_some() && shorter.all_struck)
    };
    while let Some(shorter) =
        (0..seen.schedule.len()).filter(|_| seen.violation.is_some()).find_map(|at| without(&seen, at))
    {
        seen = shorter;
    }
    seen
}

/// The results are in the order of the items, whichever core took each.
fn on_all_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (next, cores) = (AtomicUsize::new(0), std::thread::available_parallelism().map_or(1, usize::from));
    let take_turns = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        turns.map_while(|at| Some((at, work(items.get(at)?)))).collect::<Vec<_>>()
    };
    let mut results: Vec<(usize, R)> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores.min(items.len())).map(|_| scope.spawn(take_turns)).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    results.sort_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}

impl<S> std::fmt::Debug for Explorer<'_, S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Explorer")
            .field("depth", &self.depth)
            .field("samples", &self.samples)
            .finish_non_exhaustive()
    }
}
