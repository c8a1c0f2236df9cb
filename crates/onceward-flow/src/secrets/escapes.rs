//! Echoes in which a service has escaped any of a secret's punctuation, each character in any style.
//!
//! A *pattern* such as `16a,18d` has the index and the style of each escaped segment, but not its character. It gives
//! the service's exact spelling back. Patterns are stored, so a style's letter never changes.

use std::collections::BTreeMap;
use std::ops::Range;

/// What a text must contain to have an escape in it.
const ESCAPE_STARTS: [char; 4] = ['%', '&', '\\', '+'];
const HTML_ENTITIES: [(char, &str); 8] = [
    ('&', "amp"),
    ('<', "lt"),
    ('>', "gt"),
    ('"', "quot"),
    ('\'', "apos"),
    ('/', "sol"),
    ('+', "plus"),
    ('=', "equals"),
];

/// The runs of ASCII letters and digits, which no encoder escapes, and each other character.
fn split_segments(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let run_len = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
        let segment;
        (segment, rest) = rest.split_at(run_len.max(rest.chars().next()?.len_utf8()));
        Some(segment)
    })
}

/// Each escape of `segment`, with the letter of its style.
fn list_escapes(segment: &str) -> Vec<(char, String)> {
    let Some(character) = segment.chars().next().filter(|first| !first.is_ascii_alphanumeric()) else {
        return Vec::new();
    };
    let code = u32::from(character);
    let percent: String = segment.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let unicode: String = segment.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
    let mut escapes = vec![
        ('a', percent.clone()),
        ('b', percent.to_lowercase()),
        ('c', percent.replace('%', "%25")),
        ('d', format!("&#x{code:X};")),
        ('e', format!("&#x{code:x};")),
        ('f', format!("&#{code};")),
        ('g', format!("&#{code:03};")),
        ('h', unicode.to_lowercase()),
        ('i', unicode.clone()),
        ('j', format!("\\{character}")),
        // An error quotes a body as JSON, which doubles each backslash.
        ('k', unicode.to_lowercase().replace('\\', r"\\")),
        ('l', unicode.replace('\\', r"\\")),
        ('m', format!(r"\\{character}")),
    ];
    let entity = HTML_ENTITIES.iter().find(|(known, _)| *known == character);
    escapes.extend(entity.map(|(_, name)| ('n', format!("&{name};"))));
    escapes.extend((character == ' ').then(|| ('o', "+".into())));
    escapes
}

/// Whether `text` can contain `secret` with an escape in it. `text` may be the JSON of what is then searched.
pub(super) fn may_contain_escaped(text: &str, secret: &str) -> bool {
    let longest_run = secret.split(|c: char| !c.is_ascii_alphanumeric()).max_by_key(|run| run.len());
    longest_run.is_some_and(|run| run != secret && text.contains(run)) && text.contains(ESCAPE_STARTS)
}

/// The ranges of `text` that are `secret` with at least one escape in it, each with its pattern.
pub(super) fn find_escaped(text: &str, secret: &str) -> Vec<(Range<usize>, String)> {
    if !may_contain_escaped(text, secret) {
        return Vec::new();
    }
    let segments = Vec::from_iter(split_segments(secret).map(|segment| (segment, list_escapes(segment))));
    let Some((first_segment, first_escapes)) = segments.first() else { return Vec::new() };
    let match_at = |start: usize| {
        // `%` can be itself or the start of `%25`, so each offset that a prefix can end at is kept, once.
        let mut patterns = BTreeMap::from([(start, String::new())]);
        for (index, (segment, escapes)) in segments.iter().enumerate() {
            for (offset, pattern) in std::mem::take(&mut patterns) {
                for (style, escape) in escapes.iter().filter(|(_, escape)| text[offset..].starts_with(escape))
                {
                    patterns
                        .entry(offset + escape.len())
                        .or_insert_with(|| format!("{pattern},{index}{style}"));
                }
                if text[offset..].starts_with(segment) {
                    patterns.insert(offset + segment.len(), pattern);
                }
            }
            patterns.first_key_value()?;
        }
        let (end, pattern) = patterns.pop_last()?;
        Some((start..end, pattern.strip_prefix(',')?.to_owned()))
    };
    let starts_match = |start: &usize| {
        let rest = &text[*start..];
        rest.starts_with(first_segment) || first_escapes.iter().any(|(_, escape)| rest.starts_with(escape))
    };
    text.char_indices().map(|(start, _)| start).filter(starts_match).filter_map(match_at).collect()
}

/// `secret` as `pattern` spells it, unless the pattern is that of another value.
pub(super) fn apply_pattern(secret: &str, pattern: &str) -> Option<String> {
    let mut segments = Vec::from_iter(split_segments(secret).map(String::from));
    for entry in pattern.split(',') {
        let mut characters = entry.chars();
        let style = characters.next_back()?;
        let segment = segments.get_mut(characters.as_str().parse::<usize>().ok()?)?;
        *segment = list_escapes(segment).into_iter().find(|(known, _)| *known == style)?.1;
    }
    Some(segments.concat())
}
