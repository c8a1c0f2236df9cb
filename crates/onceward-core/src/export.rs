//! A task's log as JSON Lines, complete enough to replay anywhere.
//!
//! Each line is one event: `seq`, `at`, `event`, the step's `step`, `path` and `subflow` if it has
//! one, the event's own fields, and `sum`. The first line also has `format`, and the last `last`.
//! `sum` is a CRC-32 of the line's event and of all before it, as this module writes them, so that a
//! change of meaning is found and a change of spacing or key order does no harm.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Event, FoldError, Json, Record, Seq, StepPath, Task, TaskId, Timestamp};

/// The version of the export format.
pub const FORMAT: u32 = 2;

/// An export that cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ExportError {
    /// The first line that is wrong, counted from 1.
    pub line: usize,
    /// What is wrong with it.
    pub problem: String,
}

#[derive(Serialize)]
struct Head<'a> {
    seq: Seq,
    at: Timestamp,
    event: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<&'a StepPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subflow: Option<&'a str>,
}

#[derive(Deserialize)]
struct Frame {
    seq: Seq,
    at: Timestamp,
    event: String,
    format: Option<u32>,
    path: Option<StepPath>,
    #[serde(default)]
    last: bool,
    sum: u32,
}

#[derive(Deserialize)]
struct Version {
    format: Option<u32>,
}

/// A record's line, without its closing brace.
fn open_line(record: &Record, format: u32) -> serde_json::Result<String> {
    let tagged = serde_json::to_string(&record.event)?;
    let tagged: BTreeMap<&str, &RawValue> = serde_json::from_str(&tagged)?;
    let (event, fields) = tagged.first_key_value().map_or(("", "{}"), |(name, fields)| (name, fields.get()));
    let path = record.step.as_ref();
    let (step, subflow) = (path.map(StepPath::name), path.and_then(StepPath::subflow));
    let format = (record.seq == 1).then_some(format);
    let mut line =
        serde_json::to_string(&Head { seq: record.seq, at: record.at, event, format, step, path, subflow })?;
    line.pop();
    if let Some(fields) = fields.get(1..fields.len() - 1).filter(|fields| !fields.is_empty()) {
        line.extend([",", fields]);
    }
    Ok(line)
}

/// One event alone, as a line of an export has it, with `task` in place of the sum.
///
/// # Errors
/// If a value in it is no JSON.
pub fn line_of(task: &TaskId, record: &Record) -> serde_json::Result<String> {
    // The first event has its task among its own fields.
    let task = (record.seq > 1).then(|| format!(",\"task\":{}", Value::from(task.as_str())));
    Ok(format!("{}{}}}", open_line(record, FORMAT)?, task.unwrap_or_default()))
}

/// The running sum, over a form of the line that does not depend on how its values are spelt.
fn chain(sum: u32, open_line: &str, last: bool, format: u32) -> u32 {
    let line = Json::from_text(&format!("{open_line}}}"));
    let mut hasher = crc32fast::Hasher::new_with_initial(sum);
    hasher.update(&if format == 1 { line.to_format_1_canonical().into() } else { line.to_canonical() });
    hasher.update(&[u8::from(last)]);
    hasher.finalize()
}

/// Writes a log.
///
/// # Errors
/// If `out` does not take it.
pub fn write(records: &[Record], mut out: impl Write) -> io::Result<()> {
    let mut sum = 0;
    for (at, record) in records.iter().enumerate() {
        let (line, last) = (open_line(record, FORMAT)?, at + 1 == records.len());
        sum = chain(sum, &line, last, FORMAT);
        writeln!(out, "{line}{},\"sum\":{sum}}}", if last { ",\"last\":true" } else { "" })?;
    }
    Ok(())
}

/// Reads a log, and makes sure that it folds. Blank lines are passed over.
///
/// # Errors
/// If it is cut short, reordered, edited, from a newer version, or no export at all.
pub fn read(text: &str) -> Result<Vec<Record>, ExportError> {
    let (mut records, mut numbers, mut sum, mut ended) = (Vec::new(), Vec::new(), 0, false);
    let mut format = FORMAT;
    for (line, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        let wrong = |problem: String| ExportError { line, problem };
        if ended {
            return Err(wrong("the export ended on the line before".into()));
        }
        let (record, frame) = read_line(text, records.len() as Seq + 1).map_err(wrong)?;
        format = frame.format.filter(|_| record.seq == 1).unwrap_or(format);
        let text = open_line(&record, format).map_err(|error| wrong(error.to_string()))?;
        sum = chain(sum, &text, frame.last, format);
        if sum != frame.sum {
            return Err(wrong(format!("event {} was edited: its checksum does not match", record.seq)));
        }
        ended = frame.last;
        records.push(record);
        numbers.push(line);
    }
    let last_line = numbers.last().copied();
    if !ended {
        let problem = last_line.map_or("there are no events", |_| "the export is cut short after this line");
        return Err(ExportError { line: last_line.unwrap_or(1), problem: problem.into() });
    }
    let misfit = |error: FoldError| {
        let line = usize::try_from(error.seq).ok().and_then(|seq| numbers.get(seq.checked_sub(1)?));
        ExportError { line: line.copied().unwrap_or(1), problem: error.to_string() }
    };
    Task::fold(&records).map_err(misfit)?;
    Ok(records)
}

fn read_line(text: &str, expected: Seq) -> Result<(Record, Frame), String> {
    let unreadable = |error: serde_json::Error| {
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        let what = if error.is_eof() { "the line is cut short" } else { "this is not an exported event" };
        format!("{what}: {}", crate::Brief(cause))
    };
    if let Some(newer) =
        serde_json::from_str::<Version>(text).map_err(unreadable)?.format.filter(|&v| v > FORMAT)
    {
        return Err(format!(
            "the export has format {newer}, from a newer version; this one reads up to {FORMAT}"
        ));
    }
    let frame: Frame = serde_json::from_str(text).map_err(unreadable)?;
    if frame.seq != expected {
        return Err(format!("event {} stands where event {expected} belongs", frame.seq));
    }
    let event: Event =
        serde_json::from_str(&format!("{{{}:{text}}}", Value::from(&*frame.event))).map_err(unreadable)?;
    Ok((Record { seq: frame.seq, at: frame.at, step: frame.path.clone(), event }, frame))
}
