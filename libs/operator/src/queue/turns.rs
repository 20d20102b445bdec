//! Whose turn it is to be reconciled. There is no I/O.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

use lru::LruCache;

use crate::AnyRef;

/// Postponed work gets a turn this often, however long the queue. The other controllers then see that work goes on.
pub const POSTPONED_INTERVAL: Duration = Duration::from_millis(500);

/// How many objects are reconciled at once.
#[derive(Clone, Copy)]
pub struct Concurrency {
    pub per_namespace: usize,
    /// While this many run, only a namespace that has none may start one.
    pub shared: usize,
    pub total: usize,
}

/// An object whose turn it is, with its postponed work if the turn is for that.
pub type Next<W> = (AnyRef, Option<W>);

/// `W` is work that has been postponed.
pub struct Turns<W> {
    concurrency: Concurrency,
    running: HashMap<AnyRef, State>,
    /// Those with an object that runs or waits.
    namespaces: BTreeMap<String, Line<W>>,
    /// The namespace that was served last.
    cursor: String,
    last_postponed: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Its turn has come, and its reconcile has yet to begin.
    Called,
    Started,
}

/// One namespace. Each `LruCache` is in the order of arrival.
struct Line<W> {
    running: usize,
    waiting: LruCache<AnyRef, ()>,
    postponed: LruCache<AnyRef, W>,
}

impl<W> Turns<W> {
    pub fn new(concurrency: Concurrency, now: Instant) -> Self {
        Self {
            concurrency,
            running: HashMap::new(),
            namespaces: BTreeMap::new(),
            cursor: String::new(),
            last_postponed: now,
        }
    }

    /// Whether the object may be reconciled now. If not, [`Self::finish`] names it when it may. Its postponed work is
    /// out of date, and is dropped.
    pub fn start(&mut self, object: &AnyRef) -> bool {
        let (state, total) = (self.running.get(object).copied(), self.running.len());
        let concurrency = self.concurrency;
        let line = self.line(object);
        line.postponed.pop(object);
        match state {
            Some(State::Called) => {}
            None if line.has_room(concurrency, total) => line.running += 1,
            Some(State::Started) | None => {
                if !line.waiting.contains(object) {
                    line.waiting.put(object.clone(), ());
                }
                return false;
            }
        }
        self.running.insert(object.clone(), State::Started);
        true
    }

    /// Whether others wait for the slot of an object that runs. Those that wait only for the slots of their own
    /// namespace don't count.
    pub fn is_busy(&self, object: &AnyRef) -> bool {
        let mut lines = self.namespaces.iter();
        lines.any(|(namespace, line)| {
            !line.waiting.is_empty() && (line.running == 0 || namespace == namespace_of(object))
        })
    }

    /// Gives the work of an object that runs a turn after those that wait.
    pub fn postpone(&mut self, object: &AnyRef, work: W) {
        self.line(object).postponed.put(object.clone(), work);
    }

    /// Ends an object's turn, and returns those that begin.
    pub fn finish(&mut self, object: &AnyRef, now: Instant) -> Vec<Next<W>> {
        let was_running = self.running.remove(object).is_some();
        let line = self.line(object);
        line.running = line.running.saturating_sub(was_running.into());
        if line.running == 0 && line.waiting.is_empty() && line.postponed.is_empty() {
            self.namespaces.remove(namespace_of(object));
        }
        std::iter::from_fn(|| self.next(now)).collect()
    }

    /// The same, for an object that has been deleted.
    pub fn cancel(&mut self, object: &AnyRef, now: Instant) -> Vec<Next<W>> {
        self.line(object).postponed.pop(object);
        match self.running.get(object) {
            Some(State::Started) => Vec::new(),
            Some(State::Called) | None => self.finish(object, now),
        }
    }

    fn next(&mut self, now: Instant) -> Option<Next<W>> {
        let waiting = || self.first(|line| &line.waiting);
        let postponed = || self.first(|line| &line.postponed);
        let object = match now.duration_since(self.last_postponed) >= POSTPONED_INTERVAL {
            true => postponed().or_else(waiting),
            false => waiting().or_else(postponed),
        }?;
        let line = self.line(&object);
        line.running += 1;
        line.waiting.pop(&object);
        let work = line.postponed.pop(&object);
        if work.is_some() {
            self.last_postponed = now;
            self.running.insert(object.clone(), State::Started);
        } else {
            namespace_of(&object).clone_into(&mut self.cursor);
            self.running.insert(object.clone(), State::Called);
        }
        Some((object, work))
    }

    /// The object that has been in that queue the longest, in the next namespace that has room.
    fn first<T>(&self, queue: fn(&Line<W>) -> &LruCache<AnyRef, T>) -> Option<AnyRef> {
        let after = self
            .namespaces
            .range::<String, _>((Excluded(&self.cursor), Unbounded));
        let before = self.namespaces.range::<String, _>(..=&self.cursor);
        let lines = after.chain(before).map(|(_, line)| line);
        lines
            .filter(|line| line.has_room(self.concurrency, self.running.len()))
            .flat_map(|line| queue(line).iter().rev())
            .map(|(object, _)| object)
            .find(|object| !self.running.contains_key(*object))
            .cloned()
    }

    fn line(&mut self, object: &AnyRef) -> &mut Line<W> {
        let line = self.namespaces.entry(namespace_of(object).into());
        line.or_insert_with(|| Line {
            running: 0,
            waiting: LruCache::unbounded(),
            postponed: LruCache::unbounded(),
        })
    }
}

impl<W> Line<W> {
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
