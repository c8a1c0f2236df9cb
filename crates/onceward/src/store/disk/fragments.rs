//! What can be decoded from bytes that failed their checksum. None of it is verified.
//!
//! An append names its task and each key that it changes both in its entry and in its records. Searching for each
//! separately means that one corrupt byte hides neither.

use std::collections::{BTreeMap, BTreeSet};

use onceward_core::{Event, Record, Seq, StepPath, TaskId, Timestamp};

use super::recent::{Entry, Head};
use super::segment::{HEADER_BYTES, read_frame};
use crate::store::Swap;
use crate::store::codec::{self, Block};

/// bincode's tag of `Some`, with which a task's entry starts.
const SOME_TAG: u8 = 1;
/// bincode's tag of an integer over 32 bits, such as a record's timestamp.
const U64_TAG: u8 = 253;
/// In a frame of up to this size, a wrong correction matches the CRC-32 with a probability below 1 in 65,000.
const MAX_CORRECTED_FRAME_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Fragments {
    pub tasks: BTreeMap<TaskId, TaskFragment>,
    /// The names of all keys that were written.
    pub keys: BTreeSet<String>,
    /// The key changes, in order. `old` is `None` where it is unknown.
    pub swaps: Vec<Swap>,
}

#[derive(Default)]
pub(super) struct TaskFragment {
    /// The task had at least this many events.
    pub seq: Seq,
    pub attempted_steps: BTreeSet<StepPath>,
}

/// The steps that have an `ActionAttempted` among `records`.
pub(super) fn list_attempted_steps(
    records: impl IntoIterator<Item = Record>,
) -> impl Iterator<Item = StepPath> {
    let attempts = records.into_iter().filter(|record| matches!(record.event, Event::ActionAttempted { .. }));
    attempts.filter_map(|record| record.step)
}

/// The payload of `frame`, if changing one byte makes the frame valid.
fn correct_one_byte(frame: &[u8]) -> Option<Vec<u8>> {
    let mut candidate = (frame.len() <= MAX_CORRECTED_FRAME_BYTES).then(|| frame.to_vec())?;
    for (offset, &original_byte) in frame.iter().enumerate() {
        for byte in u8::MIN..=u8::MAX {
            candidate[offset] = byte;
            if let Some((_, payload)) = read_frame(&candidate) {
                return Some(payload.to_vec());
            }
        }
        candidate[offset] = original_byte;
    }
    None
}

impl Fragments {
    pub fn search(bytes: &[u8]) -> Self {
        let mut fragments = Self::default();
        // An entry with no task has no distinctive start, so it is found only by decoding from the frame's header.
        for entry in Entry::readable(bytes.get(HEADER_BYTES..).unwrap_or_default()) {
            fragments.keys.extend(entry.keys.into_iter().map(|(key, _)| key));
        }
        // Such an entry has no record to repeat it either, and every business identity depends on one: the salt's.
        if let Some(payload) = correct_one_byte(bytes) {
            let keys = Entry::all(&payload).into_iter().flatten().flat_map(|entry| entry.keys);
            keys.for_each(|(key, new)| fragments.add_swap(Swap { key, old: None, new }));
        }
        for (offset, &byte) in bytes.iter().enumerate() {
            match byte {
                SOME_TAG => fragments.decode_entry(&bytes[offset..]),
                U64_TAG => fragments.decode_record(&bytes[offset..]),
                _ => None,
            };
        }
        fragments
    }

    fn decode_entry(&mut self, bytes: &[u8]) -> Option<()> {
        type TaskField = Option<(TaskId, Seq, Head)>;
        let (id, after, head) = codec::take::<TaskField>(bytes).ok()??;
        let summary =
            head.summary().filter(|summary| summary.seq >= after.max(1) && !summary.flow.is_empty())?;
        let task = self.tasks.entry(id).or_default();
        task.seq = task.seq.max(summary.seq);
        let Entry { keys, records: Block(records), .. } = codec::take(bytes).ok()?;
        let records = codec::take_many(records, summary.seq - after).map_while(Result::ok);
        task.attempted_steps.extend(list_attempted_steps(records));
        keys.into_iter().for_each(|(key, new)| self.add_swap(Swap { key, old: None, new }));
        Some(())
    }

    /// `bytes` start after the record's `seq`.
    fn decode_record(&mut self, bytes: &[u8]) -> Option<()> {
        // Random bytes rarely decode as a time before the year 9999.
        codec::take::<Timestamp>(bytes).ok().filter(|&timestamp| timestamp < Timestamp::MAX)?;
        match codec::take::<(Timestamp, Option<StepPath>, Event)>(bytes).ok()? {
            (_, None, Event::TaskStarted(start)) => {
                let task = self.tasks.entry(start.task).or_default();
                task.seq = task.seq.max(1);
            }
            (_, _, Event::SharedChanged { key, old, value }) => self.add_swap(Swap { key, old, new: value }),
            _ => {}
        }
        Some(())
    }

    fn add_swap(&mut self, swap: Swap) {
        self.keys.insert(swap.key.clone());
        self.swaps.push(swap);
    }
}
