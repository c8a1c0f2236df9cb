//! Reading the commit log. Every reader goes through here, so all of them detect the same damage.

use std::ops::Range;
use std::path::Path;

use super::commit_log::Position;
use super::recent::Entry;
use super::segment::{self, HEADER_BYTES, Segment};
use crate::store::StoreError;

/// What a read of the commit log yields, in order.
pub(super) enum LogItem<'a> {
    /// The entries of a valid group, and the position after it.
    Group(Vec<Entry<'a>>, Position),
    Gap(Gap<'a>),
}

/// Committed groups that cannot be read.
pub(super) struct Gap<'a> {
    pub path: &'a Path,
    pub problem: String,
    /// Includes every lost group that has a known number.
    pub groups: Range<u64>,
    /// The bytes that failed their checksum, if any remain.
    pub bytes: &'a [u8],
}

impl<'a> Gap<'a> {
    fn new(path: &'a Path, groups: Range<u64>, bytes: &'a [u8]) -> Self {
        let problem = match groups.end.saturating_sub(groups.start) {
            0 => format!("the log cannot be read at group {}", groups.start),
            1 => format!("group {} was committed and cannot be read", groups.start),
            _ => format!("groups {} to {} were committed and cannot be read", groups.start, groups.end - 1),
        };
        Self { path, problem, groups, bytes }
    }

    fn missing_segment(commits: &'a Path, groups: Range<u64>) -> Self {
        let problem = format!("the segment that starts at group {} is missing", groups.start);
        Self { path: commits, problem, groups, bytes: &[] }
    }
}

/// Where a read of the commit log stops.
#[derive(Clone, Copy, Debug)]
pub(super) enum ReadLimit {
    /// At this position, which the log has to reach.
    Position(Position),
    /// After the last valid frame. The log has at least `min_groups` groups. Invalid bytes after them are a torn
    /// write, which was never acknowledged, if `allows_torn_write`; otherwise they are a gap.
    End { min_groups: u64, allows_torn_write: bool },
}

/// Adapts `visit_group` to a visitor that fails at the first gap.
pub(super) fn reject_gaps(
    mut visit_group: impl FnMut(Vec<Entry<'_>>, Position) -> Result<(), StoreError>,
) -> impl FnMut(LogItem<'_>) -> Result<(), StoreError> {
    move |item| match item {
        LogItem::Group(entries, end) => visit_group(entries, end),
        LogItem::Gap(gap) => Err(StoreError::damaged(gap.path, gap.problem)),
    }
}

/// Visits `segment` from `position` up to the byte offset `byte_limit`, and advances `position`.
/// Returns the bytes after the last valid frame of a plain segment, unless they are all zero.
pub(super) fn read_segment(
    segment: &Segment,
    position: &mut Position,
    byte_limit: u64,
    mut visit: impl FnMut(LogItem<'_>) -> Result<(), StoreError>,
) -> Result<Vec<u8>, StoreError> {
    let (path, is_compressed) = (segment.path.as_path(), segment.next_group.is_some());
    if position.segment != segment.first_group || is_compressed {
        (position.segment, position.offset) = (segment.first_group, 0);
    }
    let segment_groups = segment.first_group..segment.next_group.unwrap_or(u64::MAX);
    let (bytes, mut read_problem) = segment.read(position.offset..byte_limit)?;
    let mut rest = bytes.as_slice();
    while let Some((skipped, group, payload)) = segment::find_frame(rest) {
        if !segment_groups.contains(&group) {
            read_problem
                .get_or_insert(format!("it contains group {group}, which belongs to another segment"));
            break;
        }
        // Only retention leaves groups out, and what it writes is compressed.
        if skipped > 0 || (group > position.groups && !is_compressed) {
            visit(LogItem::Gap(Gap::new(path, position.groups.min(group)..group, &rest[..skipped])))?;
        }
        let consumed = skipped + HEADER_BYTES + payload.len();
        (position.offset, rest) = (position.offset + consumed as u64, &rest[consumed..]);
        if group >= position.groups {
            position.groups = group + 1;
            visit(match Entry::all(payload) {
                Ok(entries) => LogItem::Group(entries, *position),
                Err(problem) => LogItem::Gap(Gap {
                    problem: format!("group {group} cannot be decoded: {problem}"),
                    ..Gap::new(path, group..group + 1, payload)
                }),
            })?;
        }
    }
    let unread_groups = position.groups..segment.next_group.unwrap_or_default().max(position.groups);
    position.groups = unread_groups.end;
    if read_problem.is_some() || (is_compressed && !rest.is_empty()) {
        let gap = Gap::new(path, unread_groups, rest);
        visit(LogItem::Gap(Gap { problem: read_problem.unwrap_or(gap.problem), ..gap }))?;
        return Ok(Vec::new());
    }
    Ok(if rest.iter().all(|&byte| byte == 0) { Vec::new() } else { rest.to_vec() })
}

/// Visits every group and gap from `start` to `limit`, and returns the position after the last valid group.
pub(super) fn read_log(
    commits: &Path,
    start: Position,
    limit: ReadLimit,
    mut visit: impl FnMut(LogItem<'_>) -> Result<(), StoreError>,
) -> Result<Position, StoreError> {
    let mut segments = Segment::list(commits)?;
    let (min_groups, allows_torn_write, last_segment) = match limit {
        ReadLimit::Position(end) => {
            segments.retain(|segment| segment.first_group <= end.segment);
            (end.groups, true, end.segment)
        }
        ReadLimit::End { min_groups, allows_torn_write } => (min_groups, allows_torn_write, start.segment),
    };
    // `plain_path` is the previous segment if it is plain. Its name does not say which groups it should contain.
    let (mut position, mut plain_path, mut trailing_bytes) = (start, None, Vec::new());
    for segment in start.onward(&segments) {
        if segment.first_group > position.groups {
            let groups = position.groups..segment.first_group;
            visit(LogItem::Gap(match plain_path {
                Some(path) => Gap::new(path, groups, &trailing_bytes),
                None => Gap::missing_segment(commits, groups),
            }))?;
            position.groups = segment.first_group;
        }
        let byte_limit = if let ReadLimit::Position(end) = limit { end.limit_in(segment) } else { u64::MAX };
        trailing_bytes = read_segment(segment, &mut position, byte_limit, &mut visit)?;
        plain_path = segment.next_group.is_none().then_some(segment.path.as_path());
    }
    let groups = position.groups..min_groups.max(position.groups);
    match plain_path.filter(|_| position.segment >= last_segment) {
        None => visit(LogItem::Gap(Gap::missing_segment(commits, groups)))?,
        Some(path) if !groups.is_empty() || !(allows_torn_write || trailing_bytes.is_empty()) => {
            visit(LogItem::Gap(Gap::new(path, groups, &trailing_bytes)))?
        }
        Some(_) => {}
    }
    Ok(position)
}

/// Reads the whole log up to `limit`, fails at the first gap, and returns the end.
pub(super) fn verify_log(commits: &Path, limit: ReadLimit) -> Result<Position, StoreError> {
    read_log(commits, Position::default(), limit, reject_gaps(|_, _| Ok(())))
}
