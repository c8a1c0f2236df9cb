//! Ordered collections that mostly hold one entry, and then take no allocation.

use crate::sparse::SparseMap;

/// A map whose least entry is kept in place.
#[derive(Clone, Debug)]
pub(crate) struct FewMap<K, V> {
    least: Option<(K, V)>,
    rest: SparseMap<K, V>,
}

impl<K, V> Default for FewMap<K, V> {
    fn default() -> Self {
        Self { least: None, rest: SparseMap::default() }
    }
}

impl<K: Ord + 'static, V: 'static> FewMap<K, V> {
    pub fn is_empty(&self) -> bool {
        self.least.is_none()
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        let (least, value) = self.least.as_ref()?;
        if least == key { Some(value) } else { self.rest.get(key) }
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    pub fn insert(&mut self, key: K, value: V) {
        match self.least.as_ref().map(|(least, _)| key.cmp(least)) {
            Some(std::cmp::Ordering::Greater) => drop(self.rest.insert(key, value)),
            Some(std::cmp::Ordering::Less) => self.rest.extend(self.least.replace((key, value))),
            _ => self.least = Some((key, value)),
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        if self.least.as_ref()?.0 == *key { Some(self.pop_first()?.1) } else { self.rest.remove(key) }
    }

    pub fn pop_first(&mut self) -> Option<(K, V)> {
        std::mem::replace(&mut self.least, self.rest.pop_first())
    }

    pub fn retain(&mut self, keeps: impl Fn(&V) -> bool) {
        self.rest.retain(|_, value| keeps(value));
        if self.least.as_ref().is_some_and(|(_, value)| !keeps(value)) {
            self.pop_first();
        }
    }
}

/// The keys of a [`FewMap`].
#[derive(Clone, Debug, Default)]
pub(crate) struct FewSet<K>(FewMap<K, ()>);

impl<K: Ord + 'static> FewSet<K> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, key: K) {
        self.0.insert(key, ());
    }

    pub fn remove(&mut self, key: &K) {
        self.0.remove(key);
    }

    pub fn pop_first(&mut self) -> Option<K> {
        self.0.pop_first().map(|(key, ())| key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &K> {
        self.0.least.iter().map(|(key, ())| key).chain(self.0.rest.keys())
    }

    pub fn extend(&mut self, keys: impl IntoIterator<Item = K>) {
        keys.into_iter().for_each(|key| self.insert(key));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_holds_what_a_btree_map_would() {
        let (mut random, mut few, mut tree) =
            (fastrand::Rng::with_seed(1), FewMap::default(), BTreeMap::new());
        for value in 0..20_000 {
            let key = random.u8(..6);
            match random.u8(..8) {
                0..4 => {
                    few.insert(key, value);
                    tree.insert(key, value);
                }
                4 | 5 => assert_eq!(few.remove(&key), tree.remove(&key)),
                6 => assert_eq!(few.pop_first(), tree.pop_first()),
                _ => {
                    few.retain(|value| value % 2 == 0);
                    tree.retain(|_, value| *value % 2 == 0);
                }
            }
            assert_eq!((few.get(&key), few.is_empty()), (tree.get(&key), tree.is_empty()));
            assert!(few.least.iter().map(|(key, value)| (key, value)).chain(&*few.rest).eq(&tree));
        }
    }
}
