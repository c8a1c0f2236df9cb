//! Splitting JSON text into tokens without converting any, so that numbers and escapes stay as they were written.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Visitor};

/// What a [`Token`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// `{` or `[`.
    Open,
    /// `}` or `]`.
    Close,
    /// The name of an object's member.
    Key,
    /// Any other string.
    String,
    /// A number.
    Number,
    /// `true`, `false` or `null`.
    Literal,
}

/// One token of a JSON text. Commas, colons and white space are not tokens.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// What it is.
    pub kind: TokenKind,
    /// Its source text, with the quotes of a string.
    pub text: &'a str,
    /// The byte offset of `text` in the whole text.
    pub offset: usize,
}

impl<'a> Token<'a> {
    /// The tokens of a text that starts with JSON, such as the rest of a message that quotes some.
    pub fn scan(text: &'a str) -> impl Iterator<Item = Self> {
        tokenize(text)
    }

    /// The byte offset after the token.
    pub fn get_end(&self) -> usize {
        self.offset + self.text.len()
    }

    /// The unescaped content of a string or key, as WTF-8 so that a lone surrogate is kept; else the source text.
    pub fn to_bytes(self) -> Cow<'a, [u8]> {
        let content = self.text.strip_circumfix('"', '"').unwrap_or(self.text);
        let unescape = || serde_json::Deserializer::from_str(self.text).deserialize_bytes(BytesVisitor);
        match content.contains('\\').then(unescape) {
            Some(Ok(bytes)) => Cow::Owned(bytes),
            Some(Err(_)) | None => Cow::Borrowed(content.as_bytes()),
        }
    }
}

struct BytesVisitor;

impl Visitor<'_> for BytesVisitor {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.into())
    }
}

/// The tokens of `text`, in linear time at any nesting depth. Invalid JSON gives arbitrary tokens, and no panic.
pub(super) fn tokenize(text: &str) -> impl Iterator<Item = Token<'_>> {
    let (bytes, mut end) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let offset = end + bytes.get(end..)?.iter().position(|byte| !b",: \t\r\n".contains(byte))?;
        let kind = match bytes[offset] {
            b'{' | b'[' => TokenKind::Open,
            b'}' | b']' => TokenKind::Close,
            b'"' => TokenKind::String,
            b'-' | b'0'..=b'9' => TokenKind::Number,
            _ => TokenKind::Literal,
        };
        end = match kind {
            TokenKind::Open | TokenKind::Close => offset + 1,
            TokenKind::String => find_string_end(bytes, offset + 1)?,
            _ => offset + bytes[offset..].iter().take_while(|byte| !b",]} \t\r\n".contains(byte)).count(),
        };
        let is_key = kind == TokenKind::String && bytes[end..].trim_ascii_start().starts_with(b":");
        Some(Token { kind: if is_key { TokenKind::Key } else { kind }, text: text.get(offset..end)?, offset })
    })
}

/// The text of the one member of the object `text` that has this `name`.
pub(super) fn find_member<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (mut depth, mut is_match, mut match_count, mut range) = (0isize, false, 0, None);
    for token in tokenize(text) {
        depth += isize::from(token.kind == TokenKind::Open) - isize::from(token.kind == TokenKind::Close);
        if token.kind == TokenKind::Key && depth == 1 {
            is_match = *token.to_bytes() == *name.as_bytes();
            match_count += usize::from(is_match);
        } else if is_match && depth > 0 {
            range.get_or_insert(token.offset..0).end = token.get_end();
        }
    }
    text.get(range.filter(|_| match_count == 1)?)
}

fn find_string_end(bytes: &[u8], mut offset: usize) -> Option<usize> {
    loop {
        offset += memchr::memchr2(b'"', b'\\', bytes.get(offset..)?)?;
        if bytes[offset] == b'"' {
            return Some(offset + 1);
        }
        offset += 2;
    }
}
