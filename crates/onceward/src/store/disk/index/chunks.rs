//! Storing a large value as several small ones.
//!
//! sled writes a page over 128 KiB to a file of its own. If opening that file fails, as it does when the process is
//! out of descriptors, sled never releases its write buffer and every later flush hangs. With small values no page
//! gets that large, and an open sled opens no file.

use sled::IVec;

use super::{Index, damaged, guarded};
use crate::store::StoreError;

/// A page has up to 17 values, and a few more after a merge.
const MAX_VALUE_BYTES: usize = 5 << 10;

/// What sled has in place of a large value: `!CRC-32` of the rest, which no sealed value starts with, then `id` and
/// `chunk_count`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ChunkReference {
    id: [u8; 8],
    chunk_count: u32,
}

impl ChunkReference {
    fn encode(self) -> Vec<u8> {
        let fields = [&self.id[..], &self.chunk_count.to_be_bytes()].concat();
        [&(!crc32fast::hash(&fields)).to_le_bytes()[..], &fields].concat()
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let (checksum, fields) = value.split_first_chunk()?;
        let (id, chunk_count) = fields.split_first_chunk()?;
        let reference = Self { id: *id, chunk_count: u32::from_be_bytes(chunk_count.try_into().ok()?) };
        (u32::from_le_bytes(*checksum) == !crc32fast::hash(fields)).then_some(reference)
    }

    fn list_chunk_keys(self) -> impl Iterator<Item = Vec<u8>> {
        (0..self.chunk_count).map(move |index| [b"c", &self.id[..], &index.to_be_bytes()].concat())
    }
}

impl Index {
    /// Sets or removes `key`. Chunks are written before their reference and removed after it.
    pub(super) fn set(&self, key: &[u8], value: Option<Vec<u8>>) -> Result<(), StoreError> {
        let insert = |key: &[u8], value: &[u8]| {
            let replaced = self.db.insert(key, value)?;
            self.weigh(key, value.len()).map(|()| replaced)
        };
        guarded(&self.path, || {
            let replaced = match value {
                None => self.db.remove(key)?,
                Some(value) if value.len() <= MAX_VALUE_BYTES => insert(key, &value)?,
                Some(value) => {
                    let chunks = value.chunks(MAX_VALUE_BYTES);
                    let (id, chunk_count) = (self.db.generate_id()?.to_be_bytes(), chunks.len() as u32);
                    let reference = ChunkReference { id, chunk_count };
                    for (chunk_key, chunk) in reference.list_chunk_keys().zip(chunks) {
                        insert(&chunk_key, chunk)?;
                    }
                    insert(key, &reference.encode())?
                }
            };
            let replaced_reference = replaced.as_deref().and_then(ChunkReference::decode);
            let mut replaced_keys = replaced_reference.into_iter().flat_map(ChunkReference::list_chunk_keys);
            replaced_keys.try_for_each(|chunk_key| self.db.remove(chunk_key).map(drop))
        })
    }

    /// The value of `key`, given what sled has under it. If `key` is changed meanwhile, this is its new value.
    pub(super) fn resolve_value(
        &self,
        key: &[u8],
        mut stored: Option<IVec>,
    ) -> Result<Option<IVec>, StoreError> {
        while let Some(reference) = stored.as_deref().and_then(ChunkReference::decode) {
            let chunks = reference.list_chunk_keys().map(|chunk_key| self.get_stored(&chunk_key));
            if let Some(chunks) = chunks.collect::<Result<Option<Vec<IVec>>, _>>()? {
                return Ok(Some(chunks.concat().into()));
            }
            stored = self.get_stored(key)?;
            if stored.as_deref().and_then(ChunkReference::decode) == Some(reference) {
                return Err(damaged(&self.path, "a chunk of a large value is missing"));
            }
        }
        Ok(stored)
    }

    /// Rewrites a sled of format 1, which stores large values whole.
    pub fn split_large_values(self) -> Result<Self, StoreError> {
        let successor = Self::open_successor(&self.path)?;
        for entry in self
            .entries(self.db.range::<&[u8], _>(..&b"c"[..]))
            .chain(self.entries(self.db.range(&b"d"[..]..)))
        {
            let (key, value) = entry?;
            successor.set(&key, Some(value.to_vec()))?;
        }
        successor.close()?;
        self.replace_with_successor()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overwriting_a_large_value_frees_its_chunks_and_redirects_earlier_readers() {
        let directory = tempfile::tempdir().unwrap();
        let index = Index::open(directory.path()).unwrap();
        let [first, second] =
            [3, 2].map(|chunk_count| vec![chunk_count as u8; chunk_count * MAX_VALUE_BYTES]);
        index.set(b"key", Some(first.clone())).unwrap();
        let first_reference = index.get_stored(b"key").unwrap();
        assert_eq!(index.value(b"key").unwrap().unwrap(), first);

        index.set(b"key", Some(second.clone())).unwrap();
        assert_eq!(index.resolve_value(b"key", first_reference).unwrap().unwrap(), second);
        assert_eq!(index.db.len(), 3);

        index.db.pop_min().unwrap();
        assert!(matches!(index.value(b"key"), Err(StoreError::Damaged { .. })));
        index.set(b"key", None).unwrap();
        assert!(index.db.is_empty());
    }
}
