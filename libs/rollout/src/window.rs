//! Whether a restart may begin now.

use jiff::Timestamp;
use shared_api::windows::{InvalidWindow, Window, next_opening};

use crate::snapshot::Snapshot;

/// The time by which a workload must have new material.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    /// From this time on, it no longer waits for its turn.
    pub urgent_at: Timestamp,
    /// When handshakes begin to fail, if that is known.
    pub end: Option<Timestamp>,
}

impl Deadline {
    /// A workload may spend half of a stage's time waiting. The wait for routine renewals comes before that.
    pub(crate) fn of_stage(snapshot: &Snapshot<'_>) -> Option<Self> {
        let stage = snapshot.ca_stage?;
        let end = stage.deadline?;
        let start = snapshot.unhurried_until.unwrap_or(stage.since).min(end);
        Some(Self {
            urgent_at: halfway(start, end),
            end: Some(end),
        })
    }

    /// Whether a restart at that time leaves half of the time after `urgent_at` to spare.
    fn is_met_at(self, time: Timestamp) -> bool {
        self.end
            .is_some_and(|end| time <= halfway(self.urgent_at, end))
    }
}

/// Why no window is open.
#[derive(Clone, Debug, PartialEq)]
pub enum Closed {
    Until(Timestamp),
    Invalid(InvalidWindow),
}

impl Closed {
    /// `None` while a window is open.
    pub fn at(windows: &[Window], now: Timestamp) -> Option<Self> {
        match next_opening(windows, now) {
            Ok(opening) => opening.map(Self::Until),
            Err(error) => Some(Self::Invalid(error)),
        }
    }

    pub fn opening(&self) -> Option<Timestamp> {
        match self {
            Self::Until(opening) => Some(*opening),
            Self::Invalid(_) => None,
        }
    }

    /// Whether a workload with that deadline can't wait for the opening any longer.
    pub fn is_overridden_by(&self, deadline: Deadline, now: Timestamp) -> bool {
        now >= deadline.urgent_at
            && !self
                .opening()
                .is_some_and(|opening| deadline.is_met_at(opening))
    }
}

fn halfway(start: Timestamp, end: Timestamp) -> Timestamp {
    start
        .checked_add(end.duration_since(start) / 2)
        .unwrap_or(start)
}
