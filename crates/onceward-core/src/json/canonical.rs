//! One spelling for all JSON texts that have the same value.

use std::io::Write;

use super::decimal::Decimal;
use super::token::{TokenKind, tokenize};

/// Sorting copies a member once for each object around it, so deeper objects keep their order.
const MAX_SORTED_DEPTH: usize = 128;

/// Bytes that are equal for two texts if they differ only in white space, member order, escapes or the spelling
/// of numbers, and otherwise differ. Stored digests depend on this format.
pub(super) fn canonicalize(text: &str) -> Vec<u8> {
    let mut output = Vec::with_capacity(text.len());
    // The offsets in `output` of the members of each open container.
    let (mut containers, mut depth) = (Vec::<Vec<usize>>::new(), 0usize);
    for token in tokenize(text) {
        match token.kind {
            TokenKind::Open => {
                depth += 1;
                containers.resize_with(depth.min(MAX_SORTED_DEPTH), Vec::new);
            }
            TokenKind::Close => {
                if let Some(offsets) = containers.pop_if(|_| depth <= MAX_SORTED_DEPTH) {
                    sort_members(&mut output, &offsets);
                }
                depth = depth.saturating_sub(1);
            }
            TokenKind::Key if depth <= MAX_SORTED_DEPTH => {
                containers.last_mut().into_iter().for_each(|offsets| offsets.push(output.len()));
            }
            _ => {}
        }
        // Writing to a `Vec` cannot fail.
        let _ = match token.kind {
            TokenKind::Key | TokenKind::String => {
                let content = token.to_bytes();
                output.push(b'"');
                output.extend_from_slice(&content);
                output.write_all(&[STRING_TERMINATOR])
            }
            TokenKind::Number if let Some(number) = Decimal::parse(token.text) => write!(output, "{number},"),
            TokenKind::Number => write!(output, "#{},", token.text),
            _ => output.write_all(token.text.as_bytes()),
        };
    }
    output
}

/// No UTF-8 or WTF-8 text has this byte.
const STRING_TERMINATOR: u8 = 0xff;

/// Sorts the members that start at `offsets` by name. Members with one name keep their order, which parsers observe.
fn sort_members(output: &mut Vec<u8>, offsets: &[usize]) {
    let [start, _, ..] = *offsets else { return };
    let ends = offsets[1..].iter().copied().chain([output.len()]);
    let mut members: Vec<&[u8]> = offsets.iter().zip(ends).map(|(&start, end)| &output[start..end]).collect();
    members.sort_by_key(|member| member.split(|&byte| byte == STRING_TERMINATOR).next());
    let sorted = members.concat();
    output.truncate(start);
    output.extend(sorted);
}
