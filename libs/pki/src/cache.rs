//! Remembers the PEM that was parsed last.
//!
//! One reconcile reads the same CA and the same key many times, and parsing them, with the check of each signature,
//! is most of its work. A result depends on nothing but the input, so this changes only the time that it takes.

use std::cell::RefCell;
use std::num::NonZeroUsize;

use lru::LruCache;
use sha2::{Digest, Sha256};

use crate::error::Error;

const CAPACITY: NonZeroUsize = NonZeroUsize::MIN.saturating_add(47);
/// A larger input is a bundle of many CAs, which would take too much memory.
const MAX_INPUT: usize = 8 * 1024;

/// Parsed values, by the SHA-256 of their input.
pub(crate) struct Cache<T>(RefCell<LruCache<[u8; 32], T>>);

impl<T: Clone> Cache<T> {
    pub(crate) fn new() -> Self {
        Self(RefCell::new(LruCache::new(CAPACITY)))
    }

    /// What `parse` gives for `input`. It must not use this cache.
    pub(crate) fn get(
        &self,
        input: &[u8],
        parse: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        if input.is_empty() || input.len() > MAX_INPUT {
            return parse();
        }
        let mut cache = self.0.borrow_mut();
        cache
            .try_get_or_insert(Sha256::digest(input).into(), parse)
            .cloned()
    }
}
