//! Remembers the PEM that was parsed last.
//!
//! One reconcile reads the same CA and the same key many times, and parsing them, with the check of each signature,
//! is most of its work. A result depends on nothing but the input, so this changes only the time that it takes.

use std::cell::RefCell;
use std::num::NonZeroUsize;

use lru::LruCache;
use sha2::{Digest, Sha256};

use crate::error::Error;

/// Parsed values, by the SHA-256 of their input.
pub(crate) struct Cache<T> {
    values: RefCell<LruCache<[u8; 32], T>>,
    max_input: usize,
}

impl<T: Clone> Cache<T> {
    /// For 48 small inputs. A larger one is a bundle of many CAs, which would take too much memory.
    pub(crate) fn new() -> Self {
        Self {
            values: LruCache::new(NonZeroUsize::MIN.saturating_add(47)).into(),
            max_input: 8 * 1024,
        }
    }

    /// For 4 inputs of any size.
    pub(crate) fn of_few() -> Self {
        Self {
            values: LruCache::new(NonZeroUsize::MIN.saturating_add(3)).into(),
            max_input: usize::MAX,
        }
    }

    /// What `parse` gives for `input`. It must not use this cache.
    pub(crate) fn get(
        &self,
        input: &[u8],
        parse: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        if input.is_empty() || input.len() > self.max_input {
            return parse();
        }
        let mut cache = self.values.borrow_mut();
        cache
            .try_get_or_insert(Sha256::digest(input).into(), parse)
            .cloned()
    }
}
