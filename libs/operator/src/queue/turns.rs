//! Whose turn it is to be reconciled. There is no I/O.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

use lru::LruCache;

use crate::AnyRef;

/// A postponed object gets a turn this often, however long the queue. The other controllers then see that work goes on.
pub const POSTPONED_INTERVAL: Duration = Duration::from_millis(500);

/// How many objects are reconciled at once.
#[derive(Clone, Copy)]
pub struct Concurrency {
    pub per_namespace: usize,
    /// While this many run, only a namespace that has none may start one.
    pub shared: usize,
    pub total: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Priority {
    Normal,
    Postponed,
}

pub struct Turns {
    concurrency: Concurrency,
    /// The objects that are being reconciled, or have been told that they may be.
    running: HashMap<AnyRef, Running>,
    /// Those with an object that runs or waits.
    namespaces: BTreeMap<String, Line>,
    /// The namespace that was served last.
    cursor: String,
    last_postponed: Instant,
}

struct Running {
    priority: Priority,
    has_started: bool,
}

/// One namespace. Each `LruCache` is a set in the order of arrival.
struct Line {
    running: usize,
    normal: LruCache<AnyRef, ()>,
    postponed: LruCache<AnyRef, ()>,
}

impl Turns {
    pub fn new(concurrency: Concurrency, now: Instant) -> Self {
        Self {
            concurrency,
            running: HashMap::new(),
            namespaces: BTreeMap::new(),
            cursor: String::new(),
            last_postponed: now,
        }
    }

    /// Whether the object may be reconciled now. If not, [`Self::finish`] names it when it may.
    pub fn start(&mut self, object: &AnyRef) -> bool {
        if let Some(running) = self.running.get_mut(object) {
            running.has_started = true;
            return true;
        }
        let (concurrency, total) = (self.concurrency, self.running.len());
        let line = self.line(object);
        line.postponed.pop(object);
        if !line.has_room(concurrency, total) {
            if !line.normal.contains(object) {
                line.normal.put(object.clone(), ());
            }
            return false;
        }
        line.running += 1;
        let running = Running {
            priority: Priority::Normal,
            has_started: true,
        };
        self.running.insert(object.clone(), running);
        true
    }

    /// Gives a running object another turn after those that wait. False if none waits, or if this is that other turn.
    /// A namespace that waits only for slots of its own doesn't count for the others.
    pub fn postpone(&mut self, object: &AnyRef) -> bool {
        let is_postponed = |it: &Running| it.priority == Priority::Postponed;
        if self.running.get(object).is_none_or(is_postponed) {
            return false;
        }
        let is_starved = |line: &Line| line.running == 0 && !line.normal.is_empty();
        let is_busy =
            !self.line(object).normal.is_empty() || self.namespaces.values().any(is_starved);
        if is_busy {
            self.line(object).postponed.put(object.clone(), ());
        }
        is_busy
    }

    /// Ends an object's turn, and returns the objects whose turn it is now.
    pub fn finish(&mut self, object: &AnyRef, now: Instant) -> Vec<AnyRef> {
        if self.running.remove(object).is_none() {
            return Vec::new();
        }
        let line = self.line(object);
        line.running = line.running.saturating_sub(1);
        if line.running == 0 && line.normal.is_empty() && line.postponed.is_empty() {
            self.namespaces.remove(namespace_of(object));
        }
        std::iter::from_fn(|| self.next(now)).collect()
    }

    /// The same, for an object that was deleted before it could take its turn.
    pub fn cancel(&mut self, object: &AnyRef, now: Instant) -> Vec<AnyRef> {
        match self.running.get(object) {
            Some(running) if !running.has_started => self.finish(object, now),
            _ => Vec::new(),
        }
    }

    fn next(&mut self, now: Instant) -> Option<AnyRef> {
        let mut order = [Priority::Normal, Priority::Postponed];
        if now.duration_since(self.last_postponed) >= POSTPONED_INTERVAL {
            order.reverse();
        }
        let (priority, object) = order
            .into_iter()
            .find_map(|priority| Some((priority, self.first(priority)?)))?;
        let line = self.line(&object);
        line.normal.pop(&object);
        line.postponed.pop(&object);
        line.running += 1;
        match priority {
            Priority::Normal => namespace_of(&object).clone_into(&mut self.cursor),
            Priority::Postponed => self.last_postponed = now,
        }
        let running = Running {
            priority,
            has_started: false,
        };
        self.running.insert(object.clone(), running);
        Some(object)
    }

    /// The object that has waited longest, in the next namespace that has room.
    fn first(&self, priority: Priority) -> Option<AnyRef> {
        let after = self
            .namespaces
            .range::<String, _>((Excluded(&self.cursor), Unbounded));
        let before = self.namespaces.range::<String, _>(..=&self.cursor);
        let mut lines = after.chain(before).map(|(_, line)| line);
        lines.find_map(|line| {
            let waiting = match priority {
                Priority::Normal => &line.normal,
                Priority::Postponed => &line.postponed,
            };
            let mut objects = waiting.iter().rev().map(|(object, ())| object);
            let has_room = line.has_room(self.concurrency, self.running.len());
            has_room
                .then(|| objects.find(|it| !self.running.contains_key(*it)))?
                .cloned()
        })
    }

    fn line(&mut self, object: &AnyRef) -> &mut Line {
        let line = self.namespaces.entry(namespace_of(object).into());
        line.or_insert_with(|| Line {
            running: 0,
            normal: LruCache::unbounded(),
            postponed: LruCache::unbounded(),
        })
    }
}

impl Line {
    fn has_room(&self, concurrency: Concurrency, total: usize) -> bool {
        match self.running {
            0 => total < concurrency.total,
            own => own < concurrency.per_namespace && total < concurrency.shared,
        }
    }
}

/// Empty for a cluster-scoped object.
pub fn namespace_of(object: &AnyRef) -> &str {
    object.namespace.as_deref().unwrap_or_default()
}
