//! Remembers what has been parsed.
//!
//! One reconcile reads the same CA and the same key many times, and parsing them, with the check of each signature,
//! is most of its work. A result depends on nothing but the input, so this changes only the time and memory it takes.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use lru::LruCache;
use sha2::{Digest, Sha256};

use crate::error::Error;

/// A larger file is a bundle of many CAs, or a long CRL.
const SMALL: usize = 8 * 1024;

/// The SHA-256 of an input.
type Key = [u8; 32];

/// The last 64 small files that were parsed, and the last 4 large ones.
pub(crate) struct Cache<T> {
    small: LazyLock<Mutex<LruCache<Key, T>>>,
    large: LazyLock<Mutex<LruCache<Key, T>>>,
}

impl<T: Clone> Cache<T> {
    pub(crate) const fn new() -> Self {
        Self {
            small: LazyLock::new(|| LruCache::new(NonZeroUsize::MIN.saturating_add(63)).into()),
            large: LazyLock::new(|| LruCache::new(NonZeroUsize::MIN.saturating_add(3)).into()),
        }
    }

    /// What `parse` gives for `input`.
    pub(crate) fn get(
        &self,
        input: &[u8],
        parse: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let values = match input.len() {
            0 => return parse(),
            1..=SMALL => &self.small,
            _ => &self.large,
        };
        let key = Sha256::digest(input).into();
        if let Some(known) = lock(values).get(&key) {
            return Ok(known.clone());
        }
        let parsed = parse()?;
        lock(values).put(key, parsed.clone());
        Ok(parsed)
    }
}

/// The certificates or CRLs that are in memory. One that a hundred files have is parsed once, and kept once.
pub(crate) struct Interner<T>(LazyLock<Mutex<HashMap<Key, Weak<T>>>>);

impl<T> Interner<T> {
    pub(crate) const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    /// What `parse` gives for `der`.
    pub(crate) fn get(
        &self,
        der: &[u8],
        parse: impl FnOnce() -> Result<T, Error>,
    ) -> Result<Arc<T>, Error> {
        let key = Sha256::digest(der).into();
        if let Some(known) = lock(&self.0).get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let parsed = Arc::new(parse()?);
        let mut all = lock(&self.0);
        if all.len() == all.capacity() {
            all.retain(|_, it| it.strong_count() > 0);
            let room = all.len() * 2;
            all.shrink_to(room);
            all.reserve(room / 2);
        }
        all.insert(key, Arc::downgrade(&parsed));
        Ok(parsed)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn what_a_hundred_files_have_is_parsed_once() {
        let parses = Cell::new(0);
        let parse = || Ok(parses.replace(parses.get() + 1));
        let (cache, interner) = (Cache::new(), Interner::new());
        let file = vec![0; 200_000];
        assert!((0..100).all(|_| cache.get(&file, parse) == Ok(0)));
        let held = Vec::from_iter((0..100).map(|_| interner.get(b"der", parse).unwrap()));
        assert_eq!((parses.get(), Arc::strong_count(&held[0])), (2, 100));

        for number in 0..1000_u32 {
            interner.get(&number.to_be_bytes(), parse).unwrap();
        }
        assert!(lock(&interner.0).len() < 10, "nothing holds these");
    }
}
