//! Collections that most tasks leave empty, and that then take the room of a pointer.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

/// Changing it through [`DerefMut`] allocates, so what every step does to one has a method here.
#[derive(Clone, Debug)]
pub(crate) struct Sparse<T>(Option<Box<T>>);

pub(crate) type SparseMap<K, V> = Sparse<BTreeMap<K, V>>;
pub(crate) type SparseSet<K> = Sparse<BTreeSet<K>>;

pub(crate) trait Collection: Default + 'static {
    const EMPTY: &'static Self;
}

impl<K: 'static, V: 'static> Collection for BTreeMap<K, V> {
    const EMPTY: &'static Self = &Self::new();
}

impl<K: 'static> Collection for BTreeSet<K> {
    const EMPTY: &'static Self = &Self::new();
}

impl<T> Default for Sparse<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Collection> Deref for Sparse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or(T::EMPTY)
    }
}

impl<T: Collection> DerefMut for Sparse<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }
}

impl<K: Ord, V> SparseMap<K, V> {
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.0.as_mut()?.get_mut(key)
    }

    pub fn pop_first(&mut self) -> Option<(K, V)> {
        self.0.as_mut()?.pop_first()
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.0.as_mut()?.remove(key)
    }
}

impl<K: Ord> SparseSet<K> {
    pub fn remove(&mut self, key: &K) -> bool {
        self.0.as_mut().is_some_and(|set| set.remove(key))
    }
}
