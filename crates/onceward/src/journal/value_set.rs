//! Finding the occurrences of many values in a text, in time that does not grow with their number.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};
use std::ops::Range;

use foldhash::HashSet;

/// A shorter value would be found by chance.
const MIN_BYTES: usize = 4;
/// What follows a text that was truncated for an error message.
pub(super) const TRUNCATION_MARK: &str = "… (";

#[derive(Default)]
pub(super) struct ValueSet {
    values: BTreeSet<Box<[u8]>>,
    /// The first bytes of each value, which rule out most offsets of a text.
    prefixes: HashSet<[u8; MIN_BYTES]>,
}

impl ValueSet {
    /// Returns whether `value` is new, and long enough to be searched for.
    pub fn insert(&mut self, value: &str) -> bool {
        let Some(prefix) = value.as_bytes().first_chunk() else { return false };
        self.prefixes.insert(*prefix);
        self.values.insert(value.as_bytes().into())
    }

    /// The ranges of `text` that are a value, or the start of one whose end was truncated. They may overlap.
    pub fn find_ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut truncations = text.match_indices(TRUNCATION_MARK).map(|(offset, _)| offset).peekable();
        let (bytes, mut ranges) = (text.as_bytes(), Vec::new());
        for (start, _) in
            bytes.array_windows().enumerate().filter(|(_, prefix)| self.prefixes.contains(*prefix))
        {
            ranges.extend(self.measure_longest_value(&bytes[start..]).map(|length| start..start + length));
            while truncations.next_if(|&offset| offset < start + MIN_BYTES).is_some() {}
            ranges.extend(
                truncations
                    .peek()
                    .map(|&end| start..end)
                    .filter(|range| self.has_value_with_prefix(&bytes[range.clone()])),
            );
        }
        ranges
    }

    /// The length of the longest value that `text` starts with.
    fn measure_longest_value(&self, mut text: &[u8]) -> Option<usize> {
        loop {
            let value = self.values.range::<[u8], _>((Unbounded, Included(text))).next_back()?;
            if text.starts_with(value) {
                return Some(value.len());
            }
            // Any value that `text` starts with sorts before this one, and so is a prefix of both.
            text = &text[..std::iter::zip(value, text).take_while(|(a, b)| a == b).count()];
        }
    }

    fn has_value_with_prefix(&self, prefix: &[u8]) -> bool {
        let mut successors = self.values.range::<[u8], _>((Included(prefix), Unbounded));
        successors.next().is_some_and(|value| value.starts_with(prefix))
    }
}
