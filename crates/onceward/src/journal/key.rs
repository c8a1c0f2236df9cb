//! Encrypting secrets.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use chacha20poly1305::aead::{Aead, Generate, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

pub(super) const NO_KEY: &str = "the task has secret fields, and no secret key is set";

/// The key with which secret fields are encrypted: 32 random bytes. As text they are in base 64,
/// as `openssl rand -base64 32` prints them. Keep it apart from the store.
#[derive(Clone)]
pub struct SecretKey(XChaCha20Poly1305);

impl From<[u8; 32]> for SecretKey {
    fn from(bytes: [u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(&bytes.into()))
    }
}

impl FromStr for SecretKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes =
            BASE64_STANDARD.decode(text.trim()).ok().and_then(|bytes| <[u8; 32]>::try_from(bytes).ok());
        bytes
            .map(Self::from)
            .ok_or("a secret key is 32 bytes in base 64, as `openssl rand -base64 32` prints them")
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretKey(…)")
    }
}

impl SecretKey {
    pub(crate) fn seal(&self, text: &str) -> Result<Vec<u8>, &'static str> {
        let nonce = XNonce::try_generate().map_err(|_| "the system has no random bytes for a nonce")?;
        Ok([nonce.to_vec(), self.0.encrypt(&nonce, text.as_bytes()).map_err(|_| "it cannot be encrypted")?]
            .concat())
    }

    pub(crate) fn open(&self, sealed: &[u8]) -> Result<String, &'static str> {
        let opened = sealed
            .split_first_chunk::<24>()
            .and_then(|(nonce, rest)| self.0.decrypt(&XNonce::from(*nonce), rest).ok());
        opened
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or("the secret key is not the one that it was stored with")
    }
}
