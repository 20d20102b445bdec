//! Who has a stake in what.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

/// A set of things for each holder, which can be read from either side.
pub struct Index<H, T> {
    things: HashMap<H, HashSet<T>>,
    /// Nearly always one.
    holders: HashMap<T, Vec<H>>,
}

impl<H, T> Default for Index<H, T> {
    fn default() -> Self {
        Self {
            things: HashMap::new(),
            holders: HashMap::new(),
        }
    }
}

impl<H: Clone + Eq + Hash, T: Clone + Eq + Hash> Index<H, T> {
    /// Adds one thing to a holder's. Returns whether it had no holder before.
    pub fn add(&mut self, holder: &H, thing: T) -> bool {
        if !self
            .things
            .entry(holder.clone())
            .or_default()
            .insert(thing.clone())
        {
            return false;
        }
        let holders = self
            .holders
            .entry(thing)
            .or_insert_with(|| Vec::with_capacity(1));
        holders.push(holder.clone());
        holders.len() == 1
    }

    /// Drops those of a holder's things that `keep` refuses. Returns the ones that are left with no holder.
    pub fn retain(&mut self, holder: &H, keep: impl Fn(&T) -> bool) -> Vec<T> {
        let Some(things) = self.things.get_mut(holder) else {
            return Vec::new();
        };
        let mut dropped: Vec<T> = things.extract_if(|thing| !keep(thing)).collect();
        if things.is_empty() {
            self.things.remove(holder);
        }
        dropped.retain(|thing| {
            let is_unheld = self.holders.get_mut(thing).is_some_and(|all| {
                all.retain(|other| other != holder);
                all.is_empty()
            });
            is_unheld && self.holders.remove(thing).is_some()
        });
        dropped
    }

    /// Those that hold the thing.
    pub fn holders(&self, thing: &T) -> impl Iterator<Item = &H> + use<'_, H, T> {
        self.holders.get(thing).into_iter().flatten()
    }

    /// What one holds.
    pub fn things(&self, holder: &H) -> impl Iterator<Item = &T> + use<'_, H, T> {
        self.things.get(holder).into_iter().flatten()
    }

    /// Those that hold anything.
    pub fn all_holders(&self) -> impl Iterator<Item = &H> {
        self.things.keys()
    }
}
