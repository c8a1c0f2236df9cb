//! Why a request was refused.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{AppendHeaders, IntoResponse, Response};
use onceward::store::StoreError;
use onceward::{Error, Refusal};
use onceward_http::BodyError;
use schemars::JsonSchema;
use serde::Serialize;

/// A refusal. Nothing was changed, unless the status is 500 or more.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Problem {
    #[serde(skip)]
    status: StatusCode,
    /// A word for programs, such as `case_closed`.
    code: &'static str,
    /// The cause, for people.
    error: String,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, error: impl Display) -> Self {
        Self { status, code, error: error.to_string() }
    }

    /// The request does not have the form that the API describes.
    pub fn malformed(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed", error)
    }

    /// It has that form, and a value in it cannot be used.
    pub fn invalid(error: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", error)
    }

    pub fn missing(error: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", error)
    }

    pub fn broken(error: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "broken", error)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let conflict = |code| Self::new(StatusCode::CONFLICT, code, &error);
        match &error {
            Error::NoSuchTask(_)
            | Error::NoSuchCase(_)
            | Error::Refused(Refusal::NoSuchCase(_) | Refusal::NoSuchCall(_)) => Self::missing(error),
            Error::Store(StoreError::Removed(_)) => Self::new(StatusCode::GONE, "removed", error),
            Error::Refused(Refusal::CaseClosed(..) | Refusal::TooLate(_)) => conflict("case_closed"),
            Error::Refused(_) | Error::Exists { .. } | Error::Diverges(_) | Error::NoCode(_) => {
                conflict("refused")
            }
            Error::Name(_)
            | Error::NoSuchAction { .. }
            | Error::Flow(_)
            | Error::Value { .. }
            | Error::Holder(_)
            | Error::Store(StoreError::Unfit(_)) => Self::invalid(error),
            _ if error.is_passing() || matches!(error, Error::Closed) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "try_again", error)
            }
            _ => Self::broken(error),
        }
    }
}

impl From<BodyError> for Problem {
    fn from(error: BodyError) -> Self {
        let code = match error {
            BodyError::TooLarge(_) => "too_large",
            BodyError::TimedOut => "too_slow",
            BodyError::UnsupportedEncoding(_) => "unsupported_encoding",
            BodyError::Truncated | BodyError::InvalidUtf8(_) => "malformed",
        };
        Self::new(error.get_status(), code, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer"));
        (self.status, AppendHeaders(challenge), axum::Json(self)).into_response()
    }
}
