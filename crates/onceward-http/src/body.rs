//! Reading a request body as UTF-8 text, within a size limit and a timeout.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a request body was refused.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    /// It is longer than this number of bytes.
    #[error("the body is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// It did not arrive in time.
    #[error("the body did not arrive within {} seconds", BODY_TIMEOUT.as_secs())]
    TimedOut,
    /// The connection failed before its end.
    #[error("the body is truncated or its framing is invalid")]
    Truncated,
    /// It has this content coding or charset.
    #[error("the body's encoding `{}` is not supported; send uncompressed UTF-8", onceward::Brief(.0))]
    UnsupportedEncoding(String),
    /// It is not UTF-8 from this byte offset.
    #[error("the body is not valid UTF-8 at byte {0}")]
    InvalidUtf8(usize),
}

impl BodyError {
    /// The status of the response that reports this error.
    pub fn get_status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TimedOut => StatusCode::REQUEST_TIMEOUT,
            Self::UnsupportedEncoding(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Truncated | Self::InvalidUtf8(_) => StatusCode::BAD_REQUEST,
        }
    }
}

fn find_content_coding(headers: &HeaderMap) -> Option<String> {
    let values = headers.get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes());
    let mut codings = values.flat_map(|value| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
    let coding = codings.find(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))?;
    Some(String::from_utf8_lossy(coding).into())
}

fn find_non_utf8_charset(headers: &HeaderMap) -> Option<String> {
    let content_type = String::from_utf8_lossy(headers.get(CONTENT_TYPE)?.as_bytes()).to_lowercase();
    let charset = content_type.split(';').find_map(|parameter| parameter.trim().strip_prefix("charset="))?;
    Some(charset.trim_matches('"').to_owned()).filter(|charset| !matches!(&**charset, "utf-8" | "utf8"))
}

/// Reads a request's `body`, of at most `max_bytes`.
///
/// # Errors
/// If it is too large, takes over 60 seconds, is truncated, or is not uncompressed UTF-8.
pub async fn read_text_body(headers: &HeaderMap, body: Body, max_bytes: usize) -> Result<String, BodyError> {
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(BodyError::TooLarge(max_bytes));
    }
    let collected = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, max_bytes).collect()).await;
    let bytes = match collected.map_err(|_| BodyError::TimedOut)? {
        Ok(collected) => collected.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(BodyError::TooLarge(max_bytes)),
        Err(_) => return Err(BodyError::Truncated),
    };
    // Some clients declare ISO-8859-1 by default, which changes the meaning of non-ASCII bytes only.
    let charset = find_non_utf8_charset(headers).filter(|_| !bytes.is_ascii());
    if let Some(encoding) = find_content_coding(headers).or(charset) {
        return Err(BodyError::UnsupportedEncoding(encoding));
    }
    String::from_utf8(bytes.into()).map_err(|error| BodyError::InvalidUtf8(error.utf8_error().valid_up_to()))
}
