//! The stages by which a CA is replaced, so that no client meets a leaf whose CA it doesn't hold yet.
//!
//! ```text
//! Stable --due or asked--> Trusting --all hold both CAs--> Reissuing --all run new leaves--> Stable
//!    ^------aborted-----------'
//! ```
//!
//! The caller calls [`CaSet::advance`], and stores the result in one write. It moves by one stage at most, because the
//! next gate is about material that is yet to be published.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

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
        };
        Self {
            state,
            signing,
            next: None,
            previous: Vec::new(),
        }
    }

    /// Every CA that belongs in the bundle.
    pub fn trusted(&self) -> impl Iterator<Item = &A> {
        std::iter::once(&self.signing)
            .chain(&self.next)
            .chain(&self.previous)
    }

    /// Takes a rotation back from `Trusting`, with any request that waited behind it. None starts unasked before
    /// `paused_until`.
    ///
    /// If this rotation had interrupted another, that one's old CA may still be needed, so it goes on in `Reissuing`.
    pub fn abort(&mut self, now: Timestamp, paused_until: Timestamp) {
        self.next = None;
        self.state = State {
            stage: if self.previous.is_empty() {
                Stage::Stable
            } else {
                Stage::Reissuing
            },
            since: now,
            opened_at: None,
            is_queued: false,
            paused_until: Some(paused_until),
            ..self.state.clone()
        };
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
        let (state, progress) = if is_wanted(self.next.as_ref().unwrap_or(&self.signing)) {
            self.state.step(facts)
        } else if is_paused {
            let due = Some(facts.now);
            self.state.step(&Facts { due, ..*facts })
        } else {
            let state = State {
                stage: Stage::Trusting,
                since: facts.now,
                opened_at: None,
                paused_until: None,
                ..self.state.clone()
            };
            let advance = facts.advance.map(Into::into).or(state.advance.clone());
            (
                State { advance, ..state },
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
        let state = Self {
            stage: next,
            since: facts.now,
            opened_at: None,
            ..state
        };
        (
            state,
            Progress {
                began: Some(cause),
                wake_at: None,
            },
        )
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
        vec![
            (caught_up, Cause::CaughtUp),
            (advanced.then_some(facts.now), Cause::Advanced),
            (deadline, Cause::Deadline),
        ]
    }
}

fn is_new(value: Option<&str>, served: &Option<String>) -> bool {
    value.is_some() && value != served.as_deref()
}
