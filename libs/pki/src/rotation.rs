//! The stages by which a CA is replaced, so that no client meets a leaf whose CA it doesn't hold yet.
//!
//! ```text
//! Stable --due or asked--> Trusting --all hold both CAs--> Reissuing --all run new leaves--> Stable
//!    ^------aborted-----------'                             ^-'aborted: the two CAs change places
//! ```
//!
//! The caller calls [`CaSet::advance`], and stores the result in one write. It moves by one stage at most, because the
//! next gate is about material that is yet to be published.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// How long a new CA is published before its first leaf, if nobody asked for the rotation. A client that fetches the
/// bundle every 60 days then has it in time.
const NOTICE: SignedDuration = SignedDuration::from_hours(61 * 24);

/// Where a rotation stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// One CA is trusted, and signs.
    #[default]
    Stable,
    /// Both CAs are trusted. The old one signs.
    Trusting,
    /// Both CAs are trusted. The new one signs.
    Reissuing,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The CAs that are trusted, each in its role. `A` is whatever stands for a CA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaSet<A> {
    pub state: State,
    /// The one that leaves come from.
    pub signing: A,
    /// The one that is being brought in. Present in `Trusting`.
    pub next: Option<A>,
    /// Those that no longer sign, and whose leaves may still be in use.
    pub previous: Vec<A>,
}

impl<A> CaSet<A> {
    /// A first CA, which serves whatever requests stand at that time.
    pub fn first(signing: A, now: Timestamp, request: Option<&str>, advance: Option<&str>) -> Self {
        let (request, advance) = (request.map(Into::into), advance.map(Into::into));
        let state = State {
            stage: Stage::Stable,
            since: now,
            opened_at: None,
            request,
            is_queued: false,
            advance,
            abort: None,
            paused_until: None,
            left_behind: false,
            unhurried_until: None,
            aborted_ca: None,
        };
        Self {
            state,
            signing,
            next: None,
            previous: Vec::new(),
        }
    }

    /// The CA that is being brought in, or else the one that signs.
    pub fn newest(&self) -> &A {
        self.next.as_ref().unwrap_or(&self.signing)
    }

    /// Every CA that belongs in the bundle.
    pub fn trusted(&self) -> impl Iterator<Item = &A> {
        std::iter::once(&self.signing)
            .chain(&self.next)
            .chain(&self.previous)
    }

    /// Takes a rotation back, with any request that waited behind it. None starts unasked before `paused_until`.
    ///
    /// From `Reissuing` the old CA signs again, and the new one stays until its leaves are gone. If `Trusting` had
    /// interrupted another rotation, that one's old CA may still be needed, so it goes on in `Reissuing`.
    pub fn abort(&mut self, now: Timestamp, paused_until: Timestamp) {
        if let (None, [old]) = (self.next.take(), self.previous.as_mut_slice()) {
            std::mem::swap(&mut self.signing, old);
        }
        self.state.begin(
            match self.previous.is_empty() {
                true => Stage::Stable,
                false => Stage::Reissuing,
            },
            now,
        );
        self.state.is_queued = false;
        self.state.paused_until = Some(paused_until);
    }

    /// Begins the next stage if it is time. `successor` makes the CA to bring in.
    ///
    /// `is_wanted` says whether a CA is one to end up with. If the newest is not, because it was lost or the issuer
    /// has changed, `Trusting` begins afresh from any stage, and no CA loses its trust on the way.
    pub fn advance<E>(
        &mut self,
        facts: &Facts<'_>,
        is_wanted: impl Fn(&A) -> bool,
        successor: impl FnOnce() -> Result<A, E>,
    ) -> Result<Progress, E> {
        let is_paused = self.state.paused_until.is_some_and(|end| facts.now < end);
        let (mut state, progress) = if is_wanted(self.newest()) {
            self.state.step(facts)
        } else if is_paused {
            let due = Some(facts.now);
            self.state.step(&Facts { due, ..*facts })
        } else {
            let mut state = self.state.clone();
            state.begin(Stage::Trusting, facts.now);
            state.paused_until = None;
            state.advance = facts.advance.map(Into::into).or(state.advance);
            (
                state,
                Progress {
                    began: Some(Cause::Due),
                    wake_at: None,
                },
            )
        };
        match progress.began.map(|_| state.stage) {
            Some(Stage::Trusting) => self.previous.extend(self.next.replace(successor()?)),
            Some(Stage::Reissuing) => {
                let retired = self
                    .next
                    .take()
                    .map(|next| std::mem::replace(&mut self.signing, next));
                self.previous.extend(retired);
                state.aborted_ca = None;
            }
            Some(Stage::Stable) => self.previous.clear(),
            None => {}
        }
        self.state = state;
        Ok(progress)
    }
}

/// All that must survive a restart, beside the CAs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub stage: Stage,
    /// When the stage began.
    pub since: Timestamp,
    /// When the gate of `Reissuing` first opened. Routine renewals close that gate for a moment, and must not start
    /// the overlap again, or leaves that live for less than the overlap would hold the stage for ever. Where
    /// nobody watches the consumers, the caller sets it in `Trusting` too, once the bundle is published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opened_at: Option<Timestamp>,
    /// The last request for a rotation that was served or queued.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// A request was made during this rotation, so another follows it.
    #[serde(default, rename = "queued", skip_serializing_if = "std::ops::Not::not")]
    pub is_queued: bool,
    /// The last request to end a stage that was served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advance: Option<String>,
    /// The last request to abort that was served or refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abort: Option<String>,
    /// After an abort: no rotation starts unasked before this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_until: Option<Timestamp>,
    /// A stage ended while some consumer was late, so handshakes may fail until all have caught up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_behind: bool,
    /// Set if nobody asked for the rotation. Until this time, routine renewals bring the stage to the consumers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unhurried_until: Option<Timestamp>,
    /// The fingerprint of a CA whose rotation was aborted after it had begun to sign, until the next `Reissuing`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aborted_ca: Option<String>,
}

/// Whether every consumer runs what the present stage published: both CAs in `Trusting`, a new leaf in `Reissuing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// Some consumer doesn't, or the report is about other material.
    Closed,
    /// All do, since this time. Where nobody watches the consumers, pass the time when the material was published.
    OpenSince(Timestamp),
}

/// What a step is decided from.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub now: Timestamp,
    /// How long a stage goes on after its gate has opened, for clients that nobody can see.
    pub min_overlap: SignedDuration,
    /// The present value of the request for a rotation. Each new value is one request.
    pub request: Option<&'a str>,
    /// The present value of the request to end a stage. Each new value ends one.
    pub advance: Option<&'a str>,
    /// When a rotation must start unasked: the CA's due time.
    pub due: Option<Timestamp>,
    pub gate: Gate,
    /// When `Trusting` can wait no longer: the old CA, or a leaf that it can't renew, has a tenth of its life left.
    pub trusting_deadline: Option<Timestamp>,
    /// When `Reissuing` has nothing left to wait for: the old CA's expiry. Dropping that CA sooner would only break
    /// the consumers that are late.
    pub reissuing_deadline: Option<Timestamp>,
    /// When the CA that signs expires.
    pub signing_expiry: Option<Timestamp>,
}

/// Why a stage began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// `Trusting`: the CA was due, lost or no longer the issuer's.
    Due,
    /// `Trusting`: a rotation was asked for.
    Requested,
    /// The gate was open for the whole overlap.
    CaughtUp,
    /// The wait was cut short by its deadline.
    Deadline,
    /// The wait was cut short by a person.
    Advanced,
}

impl Cause {
    /// Whether consumers may have been left behind, which deserves a warning.
    pub fn is_early(self) -> bool {
        matches!(self, Self::Deadline | Self::Advanced)
    }
}

/// What [`CaSet::advance`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Set when the stage has just begun.
    pub began: Option<Cause>,
    /// When the stage ends if nothing else changes. After a stage began, ask again once its material is published.
    pub wake_at: Option<Timestamp>,
}

impl State {
    /// Whether there is nothing to wait for: no rotation is under way, and the last one left nobody behind.
    pub fn is_settled(&self) -> bool {
        self.stage == Stage::Stable && !self.left_behind
    }

    /// Whether a leaf or a workload that is not due yet may go on without what the stage has published.
    pub fn is_unhurried(&self, now: Timestamp) -> bool {
        self.unhurried_until.is_some_and(|end| now < end)
    }

    /// Begins a stage, which waits for no routine renewal.
    pub fn begin(&mut self, stage: Stage, now: Timestamp) {
        self.stage = stage;
        self.since = now;
        self.opened_at = None;
        self.unhurried_until = None;
    }

    /// Whether `request` is yet to be served. One that is made during a rotation is served after it.
    pub fn is_pending(&self, request: Option<&str>) -> bool {
        self.is_queued || is_new(request, &self.request)
    }

    /// When a rotation that is due at that time may start.
    pub fn after_pause(&self, due: Timestamp) -> Timestamp {
        self.paused_until.map_or(due, |end| due.max(end))
    }

    fn step(&self, facts: &Facts<'_>) -> (Self, Progress) {
        let mut state = self.clone();
        // Used up in `Stable` too. Kept for later, it would cut short a rotation that it was never meant for.
        let advanced = is_new(facts.advance, &self.advance);
        if advanced {
            state.advance = facts.advance.map(Into::into);
        }

        if let (Stage::Reissuing, Gate::OpenSince(opened)) = (self.stage, facts.gate) {
            state.opened_at.get_or_insert(opened);
        }

        let (next, ends) = match self.stage {
            Stage::Stable => {
                let requested = self.is_pending(facts.request).then_some(facts.now);
                let due = facts.due.map(|due| self.after_pause(due));
                (
                    Stage::Trusting,
                    vec![(requested, Cause::Requested), (due, Cause::Due)],
                )
            }
            Stage::Trusting => (
                Stage::Reissuing,
                self.ends_of_wait(facts, advanced, facts.trusting_deadline),
            ),
            Stage::Reissuing => (
                Stage::Stable,
                self.ends_of_wait(facts, advanced, facts.reissuing_deadline),
            ),
        };
        let Some(&(_, cause)) = ends
            .iter()
            .find(|(at, _)| at.is_some_and(|at| at <= facts.now))
        else {
            return (
                state,
                Progress {
                    began: None,
                    wake_at: ends.iter().filter_map(|(at, _)| *at).min(),
                },
            );
        };
        if cause == Cause::Requested {
            state.request = facts.request.map(Into::into).or(state.request);
            state.is_queued = false;
        }
        if next == Stage::Trusting {
            state.paused_until = None;
        }
        state.begin(next, facts.now);
        if cause == Cause::CaughtUp {
            state.unhurried_until = self.next_unhurried_until(facts);
        }
        (
            state,
            Progress {
                began: Some(cause),
                wake_at: None,
            },
        )
    }

    /// The next stage may wait for renewals as long as this one. But the leaves of the old CA end with it, so they get
    /// at most half of the time that it has left.
    fn next_unhurried_until(&self, facts: &Facts<'_>) -> Option<Timestamp> {
        let mut wait = self.unhurried_until?.duration_since(self.since);
        if let (Stage::Trusting, Some(end)) = (self.stage, facts.signing_expiry) {
            wait = wait.min(end.duration_since(facts.now) / 2);
        }
        Timestamp::from_second(facts.now.as_second().checked_add(wait.as_secs())?).ok()
    }

    /// The times at which a wait ends, the most orderly cause first.
    fn ends_of_wait(
        &self,
        facts: &Facts<'_>,
        advanced: bool,
        deadline: Option<Timestamp>,
    ) -> Vec<(Option<Timestamp>, Cause)> {
        let caught_up = match facts.gate {
            Gate::Closed => None,
            Gate::OpenSince(opened) => self
                .opened_at
                .unwrap_or(opened)
                .max(self.since)
                .checked_add(facts.min_overlap)
                .ok(),
        };
        let notice = self
            .unhurried_until
            .filter(|_| self.stage == Stage::Trusting);
        let notice = notice.min(self.since.checked_add(NOTICE).ok());
        vec![
            (caught_up.and(caught_up.max(notice)), Cause::CaughtUp),
            (advanced.then_some(facts.now), Cause::Advanced),
            (deadline, Cause::Deadline),
        ]
    }
}

fn is_new(value: Option<&str>, served: &Option<String>) -> bool {
    value.is_some() && value != served.as_deref()
}
