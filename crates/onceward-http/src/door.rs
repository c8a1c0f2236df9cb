//! Whom a listener lets in.

use std::fmt;
use std::str::FromStr;

use reqwest::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, ORIGIN};
use subtle::ConstantTimeEq;
use url::{Host, Url};
use uuid::Uuid;

const MIN_TOKEN_BYTES: usize = 8;

/// A bearer token. It is never shown, unless [`reveal`](Self::reveal) is asked.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(String);

impl Token {
    /// A new one that cannot be guessed.
    pub fn random() -> Self {
        Self(format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()))
    }

    /// Its text.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Whether a request bears it.
    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let borne = text(headers, AUTHORIZATION).and_then(|value| value.split_once(' '));
        borne.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && bool::from(token.trim().as_bytes().ct_eq(self.0.as_bytes()))
        })
    }
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            text if text.len() >= MIN_TOKEN_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Self(text.into()))
            }
            _ => Err(format!("a token is at least {MIN_TOKEN_BYTES} ASCII characters, with no space")),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Whether a browser sends the request for a page that this host did not serve.
pub fn is_from_another_site(headers: &HeaderMap) -> bool {
    // Behind a proxy the host may be rewritten, and a browser's own word is then all there is.
    let is_own = text(headers, HeaderName::from_static("sec-fetch-site")) == Some("same-origin");
    let origin = text(headers, ORIGIN).and_then(|origin| origin.split_once("://")).map(|(_, host)| host);
    headers.contains_key(ORIGIN) && !is_own && (origin.is_none() || origin != text(headers, HOST))
}

/// Whether the request was addressed to this machine by such a name, and not by one that was pointed at it.
pub fn names_loopback(headers: &HeaderMap) -> bool {
    let url = text(headers, HOST).and_then(|host| Url::parse(&format!("http://{host}")).ok());
    match url.as_ref().and_then(Url::host) {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
