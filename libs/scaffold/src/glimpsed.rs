//! Remembers what a watch has passed over, without memory that follows the cluster.

use std::hash::{BuildHasher, Hash, RandomState};

/// 64 KiB. Among 30,000 things, about one stranger in 18 is taken for one of them.
const WORDS: usize = 8192;

/// A set that may claim what it was never given, and never denies what it was. So a "no" can save a request.
#[derive(Default)]
pub struct Glimpsed {
    hasher: RandomState,
    words: Vec<u64>,
}

impl Glimpsed {
    /// Adds a thing, for good.
    pub fn add(&mut self, thing: &impl Hash) {
        let (word, bit) = self.place(thing);
        self.words.resize(WORDS, 0);
        self.words
            .get_mut(word)
            .into_iter()
            .for_each(|word| *word |= bit);
    }

    /// False only if the thing was never added.
    pub fn may_have(&self, thing: &impl Hash) -> bool {
        let (word, bit) = self.place(thing);
        self.words.get(word).is_some_and(|word| word & bit != 0)
    }

    fn place(&self, thing: &impl Hash) -> (usize, u64) {
        let hash = self.hasher.hash_one(thing) as usize;
        (hash / 64 % WORDS, 1 << (hash % 64))
    }
}
