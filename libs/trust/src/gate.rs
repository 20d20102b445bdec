//! Who a stage waits for, and why.

use std::fmt;

use jiff::Timestamp;
use shared_api::telemetry::StageReport;
use shared_api::workloads::WorkloadsStatus;
use shared_api::{Component, names};

/// Whether everyone has loaded what a stage published. It is open when it has no blocker.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gate {
    blockers: Vec<Blocker>,
    /// How many more there are, which a report has only counted.
    unnamed: usize,
    /// When the last consumer caught up. Absent if no controller reports on the consumers.
    since: Option<Timestamp>,
}

/// Something that keeps a gate closed.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    /// Its name for people, such as `Deployment shop/web`. No decision reads it.
    pub object: String,
    pub cause: Cause,
}

/// Why something keeps a gate closed.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The blocker doesn't have the stage's bundle or leaf yet.
    Outdated,
    /// The blocker waits for a rollout window or a routine renewal, which is no cause for a warning.
    Planned,
    /// The controller has not reported on the present certificates.
    NoReport,
    /// gridtls may not read the namespace.
    Unreadable,
    /// The Secret is someone else's, so its pods get nothing new.
    Foreign,
    /// The password of a keystore can't be read from the Secret.
    NoPassword,
    /// The blocker is an orphan: no spec asks for it, so nothing updates it. These workloads still use it.
    KeptFor(String),
    /// The blocker is an orphan, and it is not known yet which workloads use it.
    MayBeInUse,
    /// The TelemetryTLS is deleted, and its Secrets are still in use.
    Deleted,
    /// The TelemetryTLS may no longer use the shared CA, and its pods still have leaves from that CA.
    Withdrawn,
    /// The blocker owns the CA that an object is moving to, and doesn't offer that CA to the object.
    AwaitingOffer,
    /// The Secret still comes from the old cert-manager issuer, so its pods trust only the old CA.
    OnOldIssuer,
    /// The blocker is another object, whose own gate is closed.
    Reported {
        waiting_for: String,
        is_planned: bool,
    },
}

impl Gate {
    /// A gate that has been open since that time.
    pub fn open_since(time: Timestamp) -> Self {
        Self {
            since: Some(time),
            ..Self::default()
        }
    }

    /// A gate with one blocker.
    pub fn closed_by(object: impl ToString, cause: Cause) -> Self {
        let object = object.to_string();
        Self {
            blockers: vec![Blocker { object, cause }],
            ..Self::default()
        }
    }

    /// Whether an object's pods run the bundle with that digest, and the leaves with that digest if one is given.
    ///
    /// A report opens the gate only if it is about these very digests, so one that is old opens nothing.
    pub fn of_workloads(report: &WorkloadsStatus, bundle: &str, leaves: Option<&str>) -> Self {
        let since = match leaves {
            _ if report.has_stale_pods() => None,
            None => report.runs_bundle_since(bundle),
            Some(leaves) => report.runs_since(bundle, leaves),
        };
        let cause = match report.is_wait_planned() {
            true => Cause::Planned,
            false => Cause::Outdated,
        };
        match (since, report.waiting_for.as_slice()) {
            (Some(since), _) => Self::open_since(since),
            (None, []) => Self::closed_by(Component::CertRotation.binary(), Cause::NoReport),
            (None, late) => Self {
                unnamed: report.unlisted(),
                ..late
                    .iter()
                    .map(|it| Self::closed_by(it, cause.clone()))
                    .collect()
            },
        }
    }

    /// The same gate, with its blockers gathered under the name of the object whose consumers they are.
    pub fn under(self, object: String) -> Self {
        let Some(waiting_for) = self.waiting_for() else {
            return self;
        };
        let is_planned = self.is_planned();
        Self::closed_by(
            object,
            Cause::Reported {
                waiting_for,
                is_planned,
            },
        )
    }

    /// Adds the blockers of another gate. If both are open, the later time counts.
    pub fn add(&mut self, other: Self) {
        self.blockers.extend(other.blockers);
        self.unnamed += other.unnamed;
        self.since = self.since.max(other.since);
    }

    /// Whether nothing blocks it.
    pub fn is_open(&self) -> bool {
        self.blockers.is_empty()
    }

    /// Since when the gate has been open, if it is. `unwatched` is the answer if no controller reports on the
    /// consumers.
    pub fn since(&self, unwatched: Timestamp) -> Option<Timestamp> {
        self.is_open().then(|| self.since.unwrap_or(unwatched))
    }

    /// Whether it is closed, and every blocker waits only for a rollout window or a routine renewal.
    pub fn is_planned(&self) -> bool {
        !self.is_open() && self.blockers.iter().all(Blocker::is_planned)
    }

    /// The blockers in words, for status or an Event. `None` if it is open.
    pub fn waiting_for(&self) -> Option<String> {
        let blockers: Vec<_> = self.blockers.iter().map(Blocker::to_string).collect();
        (!self.is_open()).then(|| names::listed_with_more(&blockers, self.unnamed))
    }

    /// The gate, as a report for whoever drives the rotation. `digest` says which stage it is about.
    pub fn report(&self, digest: String, unwatched: Timestamp) -> StageReport {
        StageReport {
            digest,
            since: self.since(unwatched),
            waiting_for: self.waiting_for(),
            awaiting_window: self.is_planned().then_some(true),
            ..StageReport::default()
        }
    }
}

impl FromIterator<Gate> for Gate {
    fn from_iter<I: IntoIterator<Item = Gate>>(gates: I) -> Self {
        let mut all = Self::default();
        for gate in gates {
            all.add(gate);
        }
        all
    }
}

impl Blocker {
    fn is_planned(&self) -> bool {
        matches!(
            self.cause,
            Cause::Planned
                | Cause::Reported {
                    is_planned: true,
                    ..
                }
        )
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let object = &self.object;
        match &self.cause {
            Cause::Outdated | Cause::Planned => f.write_str(object),
            Cause::NoReport => write!(f, "a report from {object}"),
            Cause::Unreadable => write!(f, "namespace {object}, which can't be read"),
            Cause::Foreign => write!(f, "{object}, which is someone else's"),
            Cause::NoPassword => write!(f, "the password in Secret {object}"),
            Cause::KeptFor(users) => write!(f, "{object}, which is kept for {users:.150}"),
            Cause::MayBeInUse => write!(f, "{object}, which may still be in use"),
            Cause::Deleted => write!(f, "the users of {object}, which is deleted"),
            Cause::Withdrawn => write!(f, "{object}, which may no longer use this CA"),
            Cause::AwaitingOffer => write!(f, "an offer from {object}"),
            Cause::OnOldIssuer => write!(f, "{object}, which still comes from the old issuer"),
            Cause::Reported { waiting_for, .. } => write!(f, "{object} ({waiting_for:.150})"),
        }
    }
}
