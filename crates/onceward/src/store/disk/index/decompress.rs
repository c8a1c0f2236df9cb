//! Decompressors that are used again. Each new one asks the processor what it can do, which in a virtual
//! machine takes longer than decompressing a run.

use std::sync::Mutex;
use std::{fmt, io};

use zstd::bulk::Decompressor;

use crate::lock;

/// As many as have been in use at once.
#[derive(Default)]
pub(super) struct Decompressors(Mutex<Vec<Decompressor<'static>>>);

impl Decompressors {
    pub fn decompress(&self, compressed: &[u8], length: usize) -> io::Result<Vec<u8>> {
        let spare = lock(&self.0).pop();
        let mut zstd = spare.map_or_else(Decompressor::new, Ok)?;
        let bytes = zstd.decompress(compressed, length)?;
        lock(&self.0).push(zstd);
        Ok(bytes)
    }
}

impl fmt::Debug for Decompressors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decompressors").finish_non_exhaustive()
    }
}
