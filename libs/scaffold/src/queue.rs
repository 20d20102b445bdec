//! The work queue: which objects to look at, and when.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use tokio::sync::Notify;
use tracing::Instrument;

use crate::{Backoff, Context, Key, StoreError, lock, sleep_until};

const LONGEST_STREAK: u8 = 3;
const LULL: SignedDuration = SignedDuration::from_secs(1);
const YOUTH: SignedDuration = SignedDuration::from_mins(5);

/// When to look at an object again, if no watch wakes it first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Never: all is well, or it is stalled, or it waits for something that is watched.
    Rest,
    /// At this time by the wall clock.
    At(Timestamp),
    /// After a backoff, which shortens as the deadline nears. An error is a retry without one.
    Retry { deadline: Option<Timestamp> },
}

impl Next {
    /// The earliest of these times that is after `now`.
    pub fn earliest(now: Timestamp, times: impl IntoIterator<Item = Timestamp>) -> Self {
        times
            .into_iter()
            .filter(|time| *time > now)
            .min()
            .map_or(Self::Rest, Self::At)
    }

    /// A retry that doesn't sleep past what was planned.
    pub fn retry(self) -> Self {
        match self {
            Self::Rest => Self::Retry { deadline: None },
            Self::At(when) => Self::Retry {
                deadline: Some(when),
            },
            retry @ Self::Retry { .. } => retry,
        }
    }
}

/// The objects of one kind that need a pass. Wakes are merged, and no object has two passes at once.
#[derive(Clone, Default)]
pub struct Queue(Arc<(Mutex<State>, Notify)>);

#[derive(Default)]
struct State {
    ready: VecDeque<Key>,
    /// In `ready`, or to be put there when its running pass ends.
    woken: HashSet<Key>,
    running: HashSet<Key>,
    timers: BTreeSet<(Timestamp, Key)>,
    timer_of: HashMap<Key, Timestamp>,
    backoffs: HashMap<Key, Backoff>,
    /// How many passes in a row each object has had ahead of the others.
    streaks: HashMap<Key, u8>,
    /// Until when [`Queue::defer`] puts each object off.
    deferred: HashMap<Key, Timestamp>,
    last_news: Timestamp,
}

impl Queue {
    /// Asks for a pass over that object.
    pub fn wake(&self, key: Key) {
        let mut state = lock(&self.0.0);
        state.last_news = Timestamp::now();
        state.wake(key);
        self.0.1.notify_one();
    }

    /// When to look again at a new object of which there is only to say that others have not reported yet. While
    /// objects of its kind keep changing, they are at work, and that would be a write for nothing.
    pub fn lull(&self, object: &ObjectMeta) -> Option<Next> {
        let quiet = lock(&self.0.0).last_news.checked_add(LULL).ok()?;
        let until = quiet.min(
            object
                .creation_timestamp
                .as_ref()?
                .0
                .checked_add(YOUTH)
                .ok()?,
        );
        (Timestamp::now() < until).then_some(Next::At(until))
    }

    /// The same for an object that was edited. Its old status must not stand for long, so the wait ends a second after
    /// the first pass that asked for it.
    pub fn defer(&self, key: &Key) -> Option<Next> {
        let (now, mut state) = (Timestamp::now(), lock(&self.0.0));
        let until = *state
            .deferred
            .entry(key.clone())
            .or_insert(now.checked_add(LULL).ok()?);
        (now < until).then_some(Next::At(until))
    }

    /// That object of this queue, for something else to wake.
    pub fn subject(&self, key: &Key) -> Subject {
        Subject {
            queue: self.clone(),
            key: key.clone(),
        }
    }

    #[cfg(test)]
    pub(crate) fn waiting(&self) -> usize {
        lock(&self.0.0).ready.len()
    }

    /// Makes the passes, `workers` at a time. It never returns.
    pub async fn run(
        &self,
        ctx: &Context,
        kind: &'static str,
        workers: usize,
        reconcile: impl AsyncFn(Key) -> anyhow::Result<Next>,
    ) -> anyhow::Result<()> {
        let pass = async |key: Key| {
            let started = Instant::now();
            let span = tracing::info_span!("reconcile", kind, object = %key);
            let outcome = reconcile(key.clone()).instrument(span.clone()).await;
            let (result, next) = span.in_scope(|| judge(outcome));
            ctx.process
                .metrics
                .reconciled(kind, result, started.elapsed());
            lock(&self.0.0).finish(key, next);
        };
        lock(&self.0.0).resume();
        let mut passes = FuturesUnordered::new();
        loop {
            let timer = {
                let mut state = lock(&self.0.0);
                let timer = state.fire_timers();
                passes.extend(
                    std::iter::from_fn(|| state.start())
                        .take(workers.saturating_sub(passes.len()))
                        .map(&pass),
                );
                timer
            };
            tokio::select! {
                // A long run of passes that never wait must not keep the Lease from being renewed.
                Some(()) = passes.next() => tokio::task::yield_now().await,
                () = self.0.1.notified() => {}
                () = sleep_until(timer.unwrap_or(Timestamp::MAX)) => {}
            }
        }
    }
}

/// One object of one queue.
#[derive(Clone)]
pub struct Subject {
    queue: Queue,
    pub key: Key,
}

impl Subject {
    /// Asks for a pass over it.
    pub fn wake(&self) {
        self.queue.wake(self.key.clone());
    }
}

impl PartialEq for Subject {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queue.0, &other.queue.0) && self.key == other.key
    }
}

impl Eq for Subject {}

impl Hash for Subject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

fn judge(outcome: anyhow::Result<Next>) -> (&'static str, Next) {
    const RETRY: Next = Next::Retry { deadline: None };
    match outcome {
        Ok(next @ Next::Retry { .. }) => ("retry", next),
        Ok(next) => ("ok", next),
        Err(error) if error.downcast_ref().is_some_and(StoreError::is_conflict) => {
            tracing::debug!("{error:#}");
            ("conflict", RETRY)
        }
        Err(error) => {
            tracing::warn!("{error:#}");
            ("error", RETRY)
        }
    }
}

impl State {
    /// Takes up the passes that the end of an earlier term cut short.
    fn resume(&mut self) {
        for key in std::mem::take(&mut self.running) {
            self.woken.insert(key.clone());
            self.ready.push_back(key);
        }
    }

    fn wake(&mut self, key: Key) {
        if self.woken.insert(key.clone()) && !self.running.contains(&key) {
            self.ready.push_back(key);
        }
    }

    /// Wakes what is due, and returns the next timer.
    fn fire_timers(&mut self) -> Option<Timestamp> {
        let now = Timestamp::now();
        while self.timers.first()?.0 <= now {
            let (_, key) = self.timers.pop_first()?;
            self.timer_of.remove(&key);
            self.wake(key);
        }
        self.timers.first().map(|(when, _)| *when)
    }

    fn start(&mut self) -> Option<Key> {
        let key = self.ready.pop_front()?;
        self.woken.remove(&key);
        self.running.insert(key.clone());
        if let Some(when) = self.timer_of.remove(&key) {
            self.timers.remove(&(when, key.clone()));
        }
        Some(key)
    }

    fn finish(&mut self, key: Key, next: Next) {
        self.running.remove(&key);
        if self
            .deferred
            .get(&key)
            .is_some_and(|until| next != Next::At(*until))
        {
            self.deferred.remove(&key);
        }
        let backoff = self.backoffs.remove(&key);
        let when = match next {
            Next::Rest => None,
            Next::At(when) => Some(when),
            Next::Retry { deadline } => {
                let backoff = self
                    .backoffs
                    .entry(key.clone())
                    .or_insert(backoff.unwrap_or_default());
                Some(backoff.fail(Timestamp::now(), deadline))
            }
        };
        let streak = self.streaks.remove(&key).unwrap_or(0);
        if self.woken.contains(&key) && streak < LONGEST_STREAK {
            // Its own writes woke it, most likely, and what it has just read is still at hand.
            self.streaks.insert(key.clone(), streak + 1);
            self.ready.push_front(key);
        } else if self.woken.contains(&key) {
            self.ready.push_back(key);
        } else if let Some(when) = when {
            self.timers.insert((when, key.clone()));
            self.timer_of.insert(key, when);
        }
    }
}
