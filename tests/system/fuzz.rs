//! Seeded mutation of exports, logs and flow files. Whatever comes in is read or refused, and nothing panics.

use onceward::{debug, export, replay};
use onceward_flow::FlowFiles;

use crate::debugger::{eventful, exported};
use crate::support::{checkout, files, size};

const SCRAPS: [&str; 24] = [
    "{{",
    "}}",
    "${",
    "$",
    "\"",
    "'",
    "\\",
    "[",
    "]",
    "{",
    "}",
    ": ",
    "\n",
    "- ",
    "&a ",
    "*a",
    "é",
    "\u{0}",
    "null",
    "-1",
    "1e999",
    "18446744073709551615",
    "|",
    "<<: ",
];

fn mutate(text: &str, random: &mut fastrand::Rng) -> String {
    let mut text = text.to_owned();
    for _ in 0..random.usize(1..4) {
        let mut range = || {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            start..text.floor_char_boundary(start + random.usize(..40) * random.usize(..2))
        };
        let (cut, other) = (range(), range());
        let insert =
            if random.bool() { text[other].to_owned() } else { random.choice(SCRAPS).unwrap().into() };
        text.replace_range(cut, &insert);
    }
    text
}

#[test]
fn the_export_reader_takes_any_text() {
    let log = eventful();
    let text = exported(&log[..20]);
    for seed in 0..size("FUZZ_ROUNDS", 1000) {
        let read = export::read(&mutate(&text, &mut fastrand::Rng::with_seed(seed)));
        assert!(read.is_err() || read.unwrap() == log[..20], "seed {seed} changed the log unnoticed");
    }
}

#[test]
fn the_fold_the_report_and_the_audit_take_any_events() {
    let original = eventful();
    for seed in 0..size("FUZZ_ROUNDS", 3000) {
        let (mut random, mut log) = (fastrand::Rng::with_seed(seed), original.clone());
        for _ in 0..random.usize(1..4) {
            let (at, other) = (random.usize(1..log.len()), random.usize(1..log.len()));
            match random.usize(..4) {
                0 => log.swap(at, other),
                1 => log.insert(at, log[other].clone()),
                2 => log[at].step = log[other].step.clone(),
                _ => drop(log.remove(at)),
            }
        }
        (1..).zip(&mut log).for_each(|(seq, record)| record.seq = seq);
        let breach = debug::audit(&log, None).breach;
        let sound = breach.as_ref().map_or(log.len() as u64, |breach| breach.seq - 1);
        assert!(!replay(&log, Some(sound)).unwrap().to_string().is_empty());
        assert!(replay(&log, None).is_ok() || breach.is_some(), "seed {seed}");
    }
}

#[test]
fn the_flow_loader_takes_any_text() {
    let paths = ["crates/onceward-cli/examples", "docs/recipes"]
        .into_iter()
        .flat_map(|folder| files(&checkout(folder)));
    let texts: Vec<String> = paths.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    for seed in 0..size("FUZZ_ROUNDS", 500) {
        let mut random = fastrand::Rng::with_seed(seed);
        match FlowFiles::new().parse("f.yaml", &mutate(random.choice(&texts).unwrap(), &mut random)) {
            Ok(file) => {
                assert!(file.example_input().is_object() && file.review().to_string().contains("is valid"))
            }
            Err(error) => assert!(error.line.is_some(), "seed {seed}: {error}"),
        }
    }
}
