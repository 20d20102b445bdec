//! telemetry-tls-controller, and the Secrets that it writes.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use kube::api::{DynamicObject, ObjectMeta};
use pki::rotation::Stage;
use pki::{Authorities, Authority, Bundle, Ca, KeyAlgorithm};
use shared_api::MetadataExt;
use shared_api::names::annotation::CA_ROTATION_REQUIRED_AT;
use shared_api::workloads::WorkloadsStatus;
use trust::rotation::{self, Inputs, restart_overlap};
use trust::{Cause, Gate};

use crate::{Files, Flaw, SECRETS};

/// Making a CA takes longer than a whole schedule, so all share these. Its place is its number.
static CAS: LazyLock<Vec<Authority>> = LazyLock::new(|| {
    let validity = SignedDuration::from_hours(1000);
    let made =
        (0..16).flat_map(|_| Ca::generate("ca", KeyAlgorithm::P256, validity, Timestamp::now()));
    made.map(|ca| Bundle::from(ca.certificate().clone()).into())
        .collect()
});

pub struct Issuer {
    flaw: Flaw,
    pub min_overlap: SignedDuration,
    /// Only its annotations count.
    object: DynamicObject,
    pub ca_set: Authorities,
    /// Each with when it was written.
    pub secrets: [(Files, Timestamp); SECRETS],
    last_ca: usize,
    last_serial: i64,
    /// The last status that it saw. It may see any that is no older.
    seen: usize,
}

pub fn bundle_digest(trust: &BTreeSet<usize>) -> String {
    format!("{:016}", trust.iter().map(|ca| 1 << ca).sum::<u32>())
}

pub fn leaf_digest(files: &Files) -> String {
    format!("{:016}", files.serial)
}

fn number(ca: &Authority) -> usize {
    CAS.iter().take_while(|it| *it != ca).count()
}

impl Issuer {
    pub fn new(rng: &mut Rng, flaw: Flaw, now: Timestamp) -> Self {
        let object = DynamicObject {
            types: None,
            metadata: ObjectMeta::default(),
            data: serde_json::Value::Null,
        };
        let files = |serial| Files {
            issuer: 0,
            serial,
            trust: [0].into(),
        };
        Self {
            flaw,
            min_overlap: SignedDuration::from_secs([0, 5, 20][rng.usize(..3)]),
            ca_set: rotation::first(&object, CAS[0].clone(), now),
            object,
            secrets: [(files(1), now), (files(2), now)],
            last_ca: 0,
            last_serial: 2,
            seen: 0,
        }
    }

    pub fn stage(&self) -> Stage {
        self.ca_set.state.stage
    }

    pub fn signing(&self) -> usize {
        number(&self.ca_set.signing)
    }

    pub fn trust(&self) -> BTreeSet<usize> {
        self.ca_set.trusted().map(number).collect()
    }

    pub fn leaves_digest(&self) -> String {
        self.secrets
            .iter()
            .map(|(files, _)| leaf_digest(files))
            .collect()
    }

    pub fn is_idle(&self) -> bool {
        let request = self.object.annotation(CA_ROTATION_REQUIRED_AT);
        self.stage() == Stage::Stable && !self.ca_set.state.is_pending(request)
    }

    pub fn ask(&mut self, annotation: &str, now: Timestamp) {
        self.object
            .set_annotation(annotation, Some(&now.to_string()));
    }

    pub fn renew(&mut self, index: usize, now: Timestamp) {
        self.last_serial += 1;
        let files = Files {
            issuer: self.signing(),
            serial: self.last_serial,
            trust: self.trust(),
        };
        self.secrets[index] = (files, now);
    }

    /// One write. It keeps nothing between two, as if it crashed after each.
    pub fn write(&mut self, rng: &mut Rng, statuses: &[WorkloadsStatus], now: Timestamp) {
        self.seen = rng.usize(self.seen..statuses.len());
        let before = self.ca_set.state.clone();
        self.advance(&statuses[self.seen], now);
        if self.ca_set.state != before {
            return;
        }
        let index = rng.usize(..SECRETS);
        let trust = self.trust();
        if self.secrets[index].0.issuer != self.signing() {
            self.renew(index, now);
        } else if self.secrets[index].0.trust != trust {
            self.secrets[index].0.trust = trust;
            self.secrets[index].1 = now;
        }
    }

    fn advance(&mut self, report: &WorkloadsStatus, now: Timestamp) {
        let stage = self.stage();
        let is_reissued = self
            .secrets
            .iter()
            .all(|(files, _)| files.issuer == self.signing());
        let bundle = bundle_digest(&self.trust());
        let gate = match stage {
            _ if self.flaw == Flaw::NoGate(stage) => Gate::open_since(self.ca_set.state.since),
            Stage::Stable => Gate::default(),
            Stage::Trusting => Gate::of_workloads(report, &bundle, None),
            Stage::Reissuing if !is_reissued => Gate::closed_by("a Secret", Cause::Outdated),
            Stage::Reissuing => Gate::of_workloads(report, &bundle, Some(&self.leaves_digest())),
        };
        restart_overlap(&mut self.ca_set.state, report);
        let inputs = Inputs {
            now,
            min_overlap: match self.flaw {
                Flaw::NoOverlap => SignedDuration::ZERO,
                _ => self.min_overlap,
            },
            due: None,
            starts_at: None,
            is_urgent: false,
            trusting_deadline: None,
            gate,
            abort_refusal: None,
            request_refusal: None,
            is_paused: false,
            is_wanted: &|_| true,
            successor: &|| Ok(CAS[self.last_ca + 1].clone()),
        };
        assert!(rotation::advance(&self.object, &mut self.ca_set, inputs).is_ok());
        self.last_ca = self
            .ca_set
            .trusted()
            .map(number)
            .fold(self.last_ca, usize::max);
    }
}
