//! Bounds the memory that reconciles take for what they read.

use std::collections::HashMap;

use tokio::sync::OnceCell;

use crate::{Slot, Slots};

const MIB: usize = 1024 * 1024;
/// The most that one reconcile reads of one kind in one namespace, as JSON. 100 Secrets with the longest CRLs fit.
pub const LIMIT_MIB: usize = 80;
/// A reconcile that has read more than this waits for a slot before it reads on.
const LARGE: usize = 4 * MIB;

tokio::task_local!(static SLOT: OnceCell<Slot>);

/// The slots of the reconciles that read much.
pub fn slots() -> Slots {
    Slots::new(1, 4)
}

/// Runs a reconcile. A slot that it takes is held until its end.
pub fn scope<F: Future>(reconcile: F) -> impl Future<Output = F::Output> {
    SLOT.scope(OnceCell::new(), reconcile)
}

/// Takes a slot for the running reconcile, unless it has one.
pub async fn take_slot(slots: &Slots, namespace: &str) {
    if SLOT.try_with(|slot| slot.initialized()) == Ok(false) {
        let slot = slots.acquire(namespace).await;
        SLOT.with(|cell| drop(cell.set(slot)));
    }
}

/// How many bytes a reconcile has read.
#[derive(Default)]
pub struct Sizes {
    total: usize,
    by_namespace: HashMap<String, usize>,
}

impl Sizes {
    /// Counts an object that was read. `before` is its size at the last read, if there was one.
    pub fn replace(&mut self, namespace: &str, before: usize, size: usize) {
        if before != size {
            let own = self.by_namespace.entry(namespace.into()).or_default();
            *own = (*own + size).saturating_sub(before);
            self.total = (self.total + size).saturating_sub(before);
        }
    }

    pub fn is_large(&self) -> bool {
        self.total > LARGE
    }

    pub fn is_over_limit(&self, namespace: &str) -> bool {
        let own = self.by_namespace.get(namespace);
        own.is_some_and(|size| *size > LIMIT_MIB * MIB)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_namespace_has_a_limit_of_its_own_and_a_second_read_counts_once() {
        let mut sizes = Sizes::default();
        sizes.replace("a", 0, MIB);
        (0..100).for_each(|_| sizes.replace("a", MIB, MIB));
        assert!(!sizes.is_large());
        (0..LIMIT_MIB).for_each(|_| sizes.replace("b", 0, MIB));
        assert!(sizes.is_large() && !sizes.is_over_limit("b"));
        sizes.replace("b", MIB, MIB + 1);
        assert!(sizes.is_over_limit("b") && !sizes.is_over_limit("a"));
    }
}
