//! Removing a content coding. The HTTP client's own decoder silently drops what follows the first gzip member.

use std::io::{self, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use onceward::MAX_VALUE_BYTES;
use reqwest::header::{CONTENT_ENCODING, HeaderMap};

use crate::action::body::describe_size_limit;

/// The value of `Accept-Encoding`.
pub(super) const SUPPORTED_CODINGS: &str = "zstd, gzip, deflate, br";
const BROTLI_BUFFER_BYTES: usize = 8 << 10;

/// Reads to the end of `decoder`, or to one byte over the size limit.
fn read_decoded(decoder: impl Read) -> io::Result<Vec<u8>> {
    let (mut decoder, mut decoded) = (decoder.take(MAX_VALUE_BYTES as u64 + 1), Vec::new());
    decoder.read_to_end(&mut decoded)?;
    // Brotli's decoder reports trailing data only on a read after the end of its stream.
    decoder.read_to_end(&mut decoded)?;
    Ok(decoded)
}

/// All of `bytes` without the content coding that `headers` declare, or why they cannot be decoded.
pub(super) fn decode_content(bytes: Vec<u8>, headers: &HeaderMap) -> Result<Vec<u8>, String> {
    let declared = headers
        .get_all(CONTENT_ENCODING)
        .iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let codings: Vec<String> = declared
        .map(|name| String::from_utf8_lossy(name).trim().to_ascii_lowercase())
        .filter(|name| !matches!(name.as_str(), "" | "identity" | "none"))
        .collect();
    if bytes.is_empty() || codings.is_empty() {
        return Ok(bytes);
    }
    let (coding, mut unread) = (codings.join(", "), bytes.as_slice());
    let decoded = match coding.as_str() {
        "gzip" | "x-gzip" => read_decoded(MultiGzDecoder::new(&mut unread)),
        "deflate" => read_decoded(ZlibDecoder::new(&mut unread)),
        "br" => read_decoded(brotli::Decompressor::new(&mut unread, BROTLI_BUFFER_BYTES)),
        "zstd" => zstd::Decoder::with_buffer(&mut unread).and_then(read_decoded),
        _ => return Err(format!("its content coding {coding:?} is not supported")),
    };
    match decoded {
        Err(error) => Err(format!("its content coding is damaged: {error}")),
        Ok(decoded) if decoded.len() > MAX_VALUE_BYTES => Err(describe_size_limit()),
        Ok(_) if !unread.is_empty() => {
            Err(format!("{} bytes follow the end of its {coding} stream", unread.len()))
        }
        Ok(decoded) => Ok(decoded),
    }
}
