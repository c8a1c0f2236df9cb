//! The one place that knows bincode.

use bincode::Options;
use serde::{Deserialize, Serialize};

fn options() -> impl Options {
    bincode::DefaultOptions::new().allow_trailing_bytes()
}

/// Adds a value's bytes to `out`.
pub(super) fn put<T: Serialize>(out: &mut Vec<u8>, value: &T) {
    // Nothing that is stored has a form that bincode refuses, and a `Vec` takes every write. Were
    // it otherwise, the count of records in a run would not match, and reading it would say so.
    let _ = options().serialize_into(out, value);
}

/// Reads `count` values from the start of `bytes`.
pub(super) fn take_many<'a, T: Deserialize<'a>>(
    bytes: &'a [u8],
    count: u64,
) -> impl Iterator<Item = Result<T, String>> {
    let mut from = bincode::Deserializer::from_slice(bytes, options());
    (0..count).map(move |_| T::deserialize(&mut from).map_err(|error| error.to_string()))
}

/// Reads one value from the start of `bytes`.
pub(super) fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
    options().deserialize(bytes).map_err(|error| error.to_string())
}

/// A value's bytes behind their checksum, as a store keeps records and summaries.
pub fn seal<T: Serialize>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    bytes.extend([0; 4]);
    put(&mut bytes, value);
    let sum = crc32fast::hash(&bytes[4..]);
    bytes[..4].copy_from_slice(&sum.to_le_bytes());
    bytes
}

/// The value that [`seal`] was given.
///
/// # Errors
/// If the bytes are damaged.
pub fn unseal<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
    match bytes.split_first_chunk() {
        Some((sum, rest)) if u32::from_le_bytes(*sum) == crc32fast::hash(rest) => take(rest),
        _ => Err("its checksum does not match".into()),
    }
}

/// Bytes that are stored as one block rather than one by one.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Block<'a>(pub &'a [u8]);

impl Serialize for Block<'_> {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0)
    }
}

#[cfg(test)]
mod tests {
    use onceward_core::{Autonomy, CallRef, Event, Guard, Record, Task, View, Yield, export};

    use super::*;

    /// Exports, with an empty line between them, that together have all but five kinds of event.
    const EXPORTS: &str = include_str!("golden.jsonl");

    fn encoded() -> Vec<(Vec<Record>, Vec<u8>)> {
        let encode = |text| {
            let (log, mut bytes) = (export::read(text).unwrap(), Vec::new());
            log.iter().for_each(|record| put(&mut bytes, record));
            (log, bytes)
        };
        EXPORTS.split("\n\n").map(encode).collect()
    }

    #[test]
    fn the_bytes_of_every_kind_of_event_are_pinned() {
        let mut all = Vec::new();
        for (log, bytes) in encoded() {
            assert_eq!(take_many(&bytes, log.len() as u64).collect::<Result<Vec<Record>, _>>().unwrap(), log);
            all.extend(bytes);
        }
        put(&mut all, &Event::TaskContinued {});
        put(&mut all, &Event::AutonomyNarrowed { autonomy: Autonomy::Confirm });
        put(&mut all, &Event::AttemptNoted { note: serde_json::json!(7).into() });
        assert_eq!((all.len(), crc32fast::hash(&all)), (12_433, 3_276_977_432));

        let guard = Guard {
            tool: "t".into(),
            account: "a".into(),
            settings: "s".into(),
            formerly: vec![("u".into(), "b".into())],
            repeat_window_ms: 9,
            asks: Some("?".into()),
        };
        let to = CallRef { task: "x".parse().unwrap(), call: "c".into() };
        let mut guarded = Vec::new();
        put(&mut guarded, &Event::CallGuarded(Box::new(guard)));
        put(&mut guarded, &Event::CallYielded { to, why: Yield::Busy });
        assert_eq!(guarded, b"\x25\x01t\x01a\x01s\x01\x01u\x01b\x09\x01\x01?\x26\x01x\x01c\x03");
    }

    #[test]
    fn bytes_of_the_events_that_format_2_adds_are_pinned() {
        let (time, mut bytes) = (onceward_core::Timestamp::from_ms(9), Vec::new());
        put(&mut bytes, &Event::ClockGapNoticed { until: time });
        put(&mut bytes, &Event::ClockRewound { from: time });
        put(&mut bytes, &Event::SecretsDeclared { names: vec!["a".into()] });
        put(&mut bytes, &onceward_core::Intent::TimedPause { timeout_ms: 9 });
        put(&mut bytes, &onceward_core::Change::ClockRewound { ms: 9 });
        put(&mut bytes, &Event::ArgumentsDigested { digest: uuid::Uuid::max() });
        assert_eq!(
            bytes,
            [&b"\x27\x09\x28\x09\x2a\x01\x01a\x0d\x09\x04\x09\x29\x10"[..], &[0xff; 16]].concat()
        );
    }

    #[test]
    fn damaged_bytes_decode_and_fold_or_are_refused_without_a_panic() {
        let logs = encoded();
        let rounds = std::env::var("FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse::<u64>().unwrap());
        let mut refused = 0;
        for seed in 0..rounds {
            let (log, bytes) = &logs[seed as usize % logs.len()];
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), bytes.clone());
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                bytes[at] =
                    [random.u8(..), random.u8(..8), 253, bytes[at].wrapping_add(1)][random.usize(..4)];
            }
            let log: Vec<Record> = take_many(&bytes, log.len() as u64).map_while(Result::ok).collect();
            drop(onceward_core::debug::audit(&log, None));
            refused += u64::from(Task::fold(&log).map(|task| task.report(View::Stored).to_string()).is_err());
        }
        assert!(refused > 0 && refused < rounds);
    }
}
