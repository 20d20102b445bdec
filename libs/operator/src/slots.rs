//! A semaphore of which no namespace can take more than its share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lock;

/// Slots that are handed out in the order of asking. Only as many of a namespace's callers stand in that line as it may
/// have slots, so namespaces take turns.
pub struct Slots {
    per_namespace: usize,
    all: Arc<Semaphore>,
    namespaces: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// It is given back when it is dropped.
pub struct Slot {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Slots {
    pub fn new(per_namespace: usize, total: usize) -> Self {
        Self {
            per_namespace,
            all: Arc::new(Semaphore::new(total)),
            namespaces: Mutex::default(),
        }
    }

    pub async fn acquire(&self, namespace: &str) -> Slot {
        // Neither semaphore is ever closed.
        let own = self.of(namespace).acquire_owned().await.ok();
        let shared = self.all.clone().acquire_owned().await.ok();
        Slot {
            _permits: [shared, own],
        }
    }

    fn of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut namespaces = lock(&self.namespaces);
        if let Some(known) = namespaces.get(namespace).and_then(Weak::upgrade) {
            return known;
        }
        if namespaces.len() == namespaces.capacity() {
            namespaces.retain(|_, it| it.strong_count() > 0);
        }
        let new = Arc::new(Semaphore::new(self.per_namespace));
        namespaces.insert(namespace.into(), Arc::downgrade(&new));
        new
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_namespace_with_many_callers_leaves_the_other_slots_free() {
        let slots = Slots::new(2, 3);
        let try_acquire = |namespace| slots.acquire(namespace).now_or_never();
        let greedy = [(); 5].map(|()| try_acquire("greedy"));
        assert_eq!(greedy.iter().flatten().count(), 2);
        let other = try_acquire("other");
        assert!(other.is_some() && try_acquire("third").is_none());
        drop(greedy);
        assert!(try_acquire("third").is_some());
    }
}
