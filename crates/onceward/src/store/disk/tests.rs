//! Random writes on their way into sled, with moves that are cut short, against a plain map.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use onceward_core::{Event, Record, State, Summary, TaskId, Timestamp};

use super::commit_log::Position;
use super::index::Index;
use super::layers::Layers;
use super::recent::{Entry, Head, Recent};
use crate::store::codec::{self, Block};
use crate::store::{Query, StoreError};

/// What a store should hold, and the commit log that says so.
#[derive(Default)]
struct Model {
    tasks: BTreeMap<TaskId, (Head, Vec<Record>)>,
    keys: BTreeMap<String, Option<String>>,
    /// One encoded entry each.
    groups: Vec<Vec<u8>>,
    started: usize,
}

fn end_of(groups: usize) -> Position {
    Position { groups: groups as u64, ..Position::default() }
}

fn id(number: usize) -> TaskId {
    format!("{number:06}").parse().unwrap()
}

impl Model {
    /// Mostly a new task or one of the newest, whose ids are nearly in order.
    fn write(&mut self, random: &mut Rng) {
        self.started += usize::from(random.bool());
        let reach = [2, 2, 2, 2, 6, 30][random.usize(..6)];
        let back = random.usize(..=self.started.min(reach));
        let task = id(if random.u8(..40) == 0 { random.usize(..=self.started) } else { self.started - back });
        let (head, log) = self.tasks.entry(task.clone()).or_default();
        let Some(after) = head.seq().filter(|&seq| seq > 0 || log.is_empty()) else { return };
        let mut records = Vec::new();
        if after > 0 && random.u8(..12) == 0 {
            *head = if random.bool() { Head::Removed } else { Head::Nothing };
        } else {
            for seq in after + 1..=after + random.u64(u64::from(after == 0)..3) {
                let reason = "x".repeat(if random.u8(..50) == 0 { 5000 } else { random.usize(..900) });
                log.push(Record {
                    seq,
                    at: Timestamp::default(),
                    step: None,
                    event: Event::TaskStopped { reason },
                });
                codec::put(&mut records, log.last().unwrap());
            }
            let (ended, at) = (random.u8(..5) > 0, Timestamp::default());
            *head = Head::Log(Summary {
                flow: ["a", "b"][random.usize(..2)].into(),
                state: if ended { State::Completed } else { State::Waiting },
                ended,
                seq: log.len() as u64,
                cases: Vec::new(),
                started: at,
                updated: at,
                wake: (!ended).then_some(at),
                removable: ended,
                named: random.u8(..10) == 0,
                linked: false,
            });
        }
        let keys = Vec::from_iter(
            random
                .bool()
                .then(|| (random.u8(..5).to_string(), random.bool().then(|| random.u32(..).to_string()))),
        );
        self.keys.extend(keys.clone());
        let mut group = Vec::new();
        codec::put(
            &mut group,
            &Entry { task: Some((task, after, head.clone())), keys, records: Block(&records) },
        );
        self.groups.push(group);
    }

    fn group(&self, number: usize) -> Vec<Entry<'_>> {
        vec![codec::take(&self.groups[number]).unwrap()]
    }

    /// Reads the log on from where `index` has come.
    fn tail(&self, index: &Index) -> Result<Recent, StoreError> {
        let mut tail = Recent::after(index.position()?);
        for number in tail.end.groups as usize..self.groups.len() {
            index.gather(&mut tail, self.group(number), end_of(number + 1))?;
        }
        Ok(tail)
    }

    /// Checks the lists, and one in `every` of the logs.
    fn check(&self, layers: &Layers, every: usize) {
        for (task, (head, log)) in self.tasks.iter().rev().step_by(every) {
            assert_eq!(layers.seq(task).unwrap(), head.seq(), "{task}");
            match (head, layers.load(task)) {
                (Head::Log(_), Ok(loaded)) => assert_eq!(&loaded, log, "{task}"),
                (Head::Nothing, Ok(loaded)) => assert!(loaded.is_empty(), "{task}"),
                (Head::Removed, Err(StoreError::Removed(_))) => {}
                (_, loaded) => panic!("{task} is {head:?}, and gave {loaded:?}"),
            }
        }
        self.keys.iter().for_each(|(key, value)| assert_eq!(&layers.get(key).unwrap(), value));
        for (flow, unfinished, limit) in
            [(None, false, 37), (Some("b".into()), false, 1000), (None, true, 50)]
        {
            let (mut query, mut listed) = (Query { flow, unfinished, limit, ..Query::default() }, Vec::new());
            while let page @ [.., (last, _)] = &layers.list(&query).unwrap()[..] {
                query.after = Some(last.clone());
                listed.extend_from_slice(page);
            }
            let all = self
                .tasks
                .iter()
                .filter_map(|(task, (head, _))| Some((task.clone(), head.summary()?.clone())));
            assert_eq!(listed, Vec::from_iter(all.filter(|(_, summary)| query.matches(summary))));
        }
    }
}

#[test]
fn every_read_is_right_during_and_after_moves_wherever_they_are_cut_short() {
    let mut bundled = 0;
    for seed in 0..std::env::var("FUZZ_ROUNDS").map_or(4, |rounds| rounds.parse::<u64>().unwrap() / 100) {
        let (folder, mut random, mut model) =
            (tempfile::tempdir().unwrap(), Rng::with_seed(seed), Model::default());
        let path = folder.path().join("sled");
        let mut layers = Layers::new(Index::open(&path).unwrap(), Recent::default(), end_of(0));
        while model.groups.len() < 900 {
            let before = model.groups.len();
            model.write(&mut random);
            if model.groups.len() > before {
                layers.publish(model.group(before), end_of(before + 1));
            }
            if !layers.is_behind() {
                continue;
            }
            if random.u8(..10) == 0 {
                layers.renew(&path, |index, _| index.take(&model.tail(index)?, &|| ())).unwrap();
            }
            let (pauses, look_at, cut_at) = (Cell::new(0), random.usize(..20), random.usize(..60));
            let pause = || match pauses.replace(pauses.get() + 1) {
                count if count == look_at => model.check(&layers, 3),
                count if count == cut_at => resume_unwind(Box::new(())),
                _ => {}
            };
            let moved = catch_unwind(AssertUnwindSafe(|| {
                layers.move_recent(&mut Recent::default(), &pause).unwrap()
            }));
            assert!(moved.as_ref().err().is_none_or(|panic| panic.is::<()>()), "seed {seed}");
            if moved.is_err() || random.u8(..4) == 0 {
                layers.take_index().unwrap().close().unwrap();
                let index = Index::open(&path).unwrap();
                let tail = model.tail(&index).unwrap();
                layers = Layers::new(index, tail, end_of(model.groups.len()));
            }
            model.check(&layers, 7);
        }
        layers.begin_closing();
        while layers.move_recent(&mut Recent::default(), &|| ()).is_some() {}
        model.check(&layers, 1);
        let index = layers.take_index().unwrap();
        assert_eq!(index.position().unwrap(), end_of(model.groups.len()));
        bundled += index.bundles();
    }
    assert!(bundled > 0, "the writes never made a bundle");
}

#[test]
fn a_move_does_not_take_a_newer_sled_back() {
    let (folder, mut random, mut model) = (tempfile::tempdir().unwrap(), Rng::with_seed(0), Model::default());
    let index = Index::open(folder.path()).unwrap();
    (0..10).for_each(|_| model.write(&mut random));
    let stale = model.tail(&index).unwrap();
    (0..30).for_each(|_| model.write(&mut random));
    for recent in [model.tail(&index).unwrap(), stale] {
        index.take(&recent, &|| ()).unwrap();
    }
    model.check(&Layers::new(index, Recent::default(), end_of(model.groups.len())), 1);
}

#[test]
fn a_key_keeps_its_newest_value_when_a_move_into_a_renewed_sled_is_cut_short() {
    let (folder, mut model) = (tempfile::tempdir().unwrap(), Model::default());
    let layers = Layers::new(Index::open(&folder.path().join("sled")).unwrap(), Recent::default(), end_of(0));
    while !layers.is_behind() {
        let (number, mut group) = (model.groups.len(), Vec::new());
        let keys = vec![("key".into(), Some(number.to_string()))];
        model.keys.extend(keys.clone());
        codec::put(&mut group, &Entry { task: None, keys, records: Block(&[]) });
        model.groups.push(group);
        layers.publish(model.group(number), end_of(number + 1));
    }
    layers.renew(&folder.path().join("sled"), |index, _| index.take(&model.tail(index)?, &|| ())).unwrap();
    let cut = || layers.move_recent(&mut Recent::default(), &|| resume_unwind(Box::new(())));
    assert!(catch_unwind(AssertUnwindSafe(cut)).is_err());
    let index = layers.take_index().unwrap();
    let tail = model.tail(&index).unwrap();
    model.check(&Layers::new(index, tail, end_of(model.groups.len())), 1);
}
