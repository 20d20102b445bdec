//! All that a schedule changes. It is cloned, so that every schedule begins in a cluster that has settled.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Ca, Certificate};
use rollout::ProbeRecords;
use shared_api::telemetry::TelemetryTLS;

use crate::hub::{Hub, Site};
use crate::outside::CertManager;
use crate::pods::Deployment;
use crate::specs::{Spec, Team};
use crate::store::{Names, Store};

/// An error says what doesn't hold.
pub type Checked<T> = Result<T, String>;

#[derive(Clone)]
pub struct World {
    pub store: Store,
    pub specs: [Spec; 4],
    pub deployments: Vec<Deployment>,
    pub cert_manager: CertManager,
    pub hub: Hub,
    /// The CA of the Secrets that people write by hand.
    pub provided_ca: Ca,
    /// A CA that the tenant of namespace `b` has made, to pass for the shared one.
    pub rogue_ca: Ca,
    pub tasks: Vec<Task>,
    /// These two are cert-rotation-controller's memory, and are lost when it is killed.
    pub probes: ProbeRecords,
    pub started: Timestamp,
    pub history: History,
    pub flaw: Flaw,
    /// Whether to print each write.
    pub is_traced: bool,
}

/// One controller's work on one object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Issue(Team),
    Roll(Team),
    /// With the object's name, which may be one that it no longer has.
    CleanUp(Team, &'static str),
    CertManager,
    Hub,
    Deployment(usize),
}

#[derive(Clone)]
pub struct Task {
    pub work: Work,
    pub is_queued: bool,
    /// What its last reconcile read.
    pub read: Names,
    pub wake_at: Option<Timestamp>,
}

/// What the checks remember from step to step.
#[derive(Clone, Default)]
pub struct History {
    /// The pairs of Deployments, by their places, that could talk and are meant to.
    pub talking: Vec<(usize, usize)>,
    /// The Deployments for which the rule has given way, with a Warning.
    pub excused: Vec<usize>,
    /// The Secrets came from one cert-manager issuer, and nobody has changed an issuer since.
    pub is_handing_over: bool,
    /// Team B has tampered with its own CAs.
    pub has_b_forged: bool,
    /// The Secrets, as they were when the schedule began.
    pub backup: Vec<Arc<Secret>>,
    /// The hub's leaves that this site has accepted at some time.
    pub leaves: Vec<Leaf>,
    /// The leaves that this site had while it was revoked and missed a stage.
    pub locked_out: Vec<Certificate>,
    /// The reason of every Event so far.
    pub reasons: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Leaf {
    pub site: Site,
    pub certificate: Certificate,
    pub is_refused: bool,
}

/// A gate that is taken out, to show that the model needs it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    None,
    /// Every pod counts as having the bundle.
    NoTrustingGate,
    /// Every pod counts as having its leaf.
    NoReissuingGate,
    NoUsersGate,
    NoDeletedUsersGate,
    NoOrphansGate,
    NoSitesGate,
    NoPeersGate,
    NoOldIssuerGate,
    NoWatchersGate,
}

pub const FLAWS: [Flaw; 9] = [
    Flaw::NoTrustingGate,
    Flaw::NoReissuingGate,
    Flaw::NoUsersGate,
    Flaw::NoDeletedUsersGate,
    Flaw::NoOrphansGate,
    Flaw::NoSitesGate,
    Flaw::NoPeersGate,
    Flaw::NoOldIssuerGate,
    Flaw::NoWatchersGate,
];

impl World {
    pub fn spec(&self, team: Team) -> &Spec {
        &self.specs[team as usize]
    }

    pub fn object(&self, team: Team) -> Option<&Arc<TelemetryTLS>> {
        let spec = self.spec(team);
        self.store.objects.get(spec.namespace(), spec.name)
    }

    pub fn restart_controllers(&mut self) {
        self.started = self.store.now;
        self.probes.clear();
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:.0}  {}", self.store.now, line());
        }
    }
}
