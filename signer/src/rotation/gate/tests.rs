use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::Stage;
use pki::{Authorities, Authority, Bundle, KeyAlgorithm};
use protocol::wire::{AwaitingWindow, TrustReport, WorkloadTrust};
use shared_api::hub::{
    GRID_CA, GRID_CA_NAME, GridCA, GridCASpec, Serials, WORKLOADS_CA, WORKLOADS_CA_NAME,
};
use shared_api::telemetry::CaRotationStatus;
use tls_secrets::TlsSecret;

use super::*;
use crate::admit::{self, Caller};
use crate::authority::Snapshot;
use crate::rotation::Plan;
use crate::workloads::ca::WorkloadCa;
use crate::{identity_ca, workloads};

const HOUR: SignedDuration = SignedDuration::from_hours(1);
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// One GridCA, whose stage began at [`START`], and its one site.
struct Hub {
    name: &'static str,
    ca_set: Authorities,
    site: Record,
}

struct Report {
    status: CaRotationStatus,
    requeue_at: Option<Timestamp>,
    follows_sites: bool,
}

fn flags() -> Flags {
    Flags::of(&["--workload-certificates=true"])
}

fn new_ca(grid_ca: &str) -> Authority {
    let name = match grid_ca {
        GRID_CA => GRID_CA_NAME,
        _ => WORKLOADS_CA_NAME,
    };
    issuer::generate_ca(name, KeyAlgorithm::P256, HOUR * 9000, START - HOUR).unwrap()
}

impl Hub {
    fn new(name: &'static str, stage: Stage) -> Self {
        let mut ca_set = Authorities::first(new_ca(name), START, None, None);
        ca_set.state.stage = stage;
        match stage {
            Stage::Stable => {}
            Stage::Trusting => ca_set.next = Some(new_ca(name)),
            Stage::Reissuing => ca_set.previous = vec![new_ca(name)],
        }
        let signing = ca_set.signing.signer.as_ref().unwrap().certificate();
        let site = Record {
            issuer_sha256: signing.fingerprint().into(),
            not_after: START + HOUR * 100,
            workload_serials: vec![Serials {
                issuer_sha256: signing.fingerprint().into(),
                not_after: START + HOUR * 100,
                ..Serials::default()
            }],
            ..Record::default()
        };
        Self { name, ca_set, site }
    }

    /// The site makes a trust check at [`START`].
    fn check_trust(&mut self, report: &TrustReport) {
        let caller = Caller {
            key_sha256: self.site.key_sha256.clone(),
            issued_at: self.site.issued_at,
            leaf_sha256: "leaf".into(),
            issuer_sha256: self.site.issuer_sha256.clone(),
            serial: "01".into(),
            not_after: self.site.not_after,
        };
        self.site = admit::report(&self.site, &caller, report, START).unwrap();
    }

    /// The site says that only a window keeps it from that bundle and that stage.
    fn await_window(&mut self, bundle_sha256: String, stage_since: Timestamp) {
        self.check_trust(&TrustReport {
            awaiting_window: Some(AwaitingWindow {
                bundle_sha256: Some(bundle_sha256),
                workload_stage_since: Some(stage_since),
            }),
            ..TrustReport::default()
        });
    }

    fn snapshot(&self, secret: Secret) -> Snapshot {
        Snapshot {
            ca_secret: Some(secret.clone().into()),
            workloads_secret: Some(secret.into()),
            existing: None,
            previous_own_ca: None,
            records: vec![SiteEnrollment::new("east", self.site.clone()).into()],
        }
    }

    fn secret(&self) -> Secret {
        let mut secret = Secret::default();
        secret.put_authorities(&self.ca_set);
        secret
    }

    /// What the controller reports once the Secret is stored.
    fn report(&self, now: Timestamp) -> Report {
        let flags = flags();
        let object = GridCA::new(self.name, GridCASpec {});
        let mut secret = self.secret();
        for _ in 0..2 {
            let snapshot = self.snapshot(secret);
            let plan = match self.name {
                GRID_CA => identity_ca::decide(&flags, &object, &snapshot, &[], now),
                _ => workloads::ca::decide(&flags, &object, &snapshot, now),
            };
            match plan.unwrap() {
                Plan::Save(saved, _) => secret = *saved,
                Plan::Report {
                    patch,
                    requeue_at,
                    follows_sites,
                } => {
                    let status = patch.fields.ca_rotation.unwrap();
                    return Report {
                        status,
                        requeue_at,
                        follows_sites,
                    };
                }
            }
        }
        panic!("the Secret keeps changing")
    }

    /// Whether the wait for the site counts toward a warning. It fails unless the stage waits for the site.
    fn counts_wait(&self, now: Timestamp) -> bool {
        let status = self.report(now).status;
        assert_eq!(status.waiting_for.as_deref(), Some("site east"));
        assert_eq!((status.since, status.ends_at), (Some(START), None));
        status.waiting_since.is_some()
    }
}

#[test]
fn a_wait_for_a_sites_window_holds_the_stage_and_is_not_counted() {
    for name in [GRID_CA, WORKLOADS_CA] {
        for stage in [Stage::Trusting, Stage::Reissuing] {
            let mut hub = Hub::new(name, stage);
            hub.await_window(hub.ca_set.bundle().sha256(), START);
            assert!(!hub.counts_wait(START), "{name} in {stage}");
            hub.check_trust(&TrustReport::default());
            assert!(hub.counts_wait(START), "{name} in {stage}");
        }
    }
}

#[test]
fn a_window_excuses_neither_another_stage_nor_a_silent_site() {
    for name in [GRID_CA, WORKLOADS_CA] {
        let mut hub = Hub::new(name, Stage::Trusting);
        hub.await_window("another".into(), START - HOUR);
        assert!(hub.counts_wait(START), "{name}");

        hub.await_window(hub.ca_set.bundle().sha256(), START);
        let silent_at = START + HOUR + SignedDuration::from_mins(15);
        assert_eq!(hub.report(START).requeue_at, Some(silent_at), "{name}");
        assert!(hub.counts_wait(silent_at), "{name}");
    }
}

#[test]
fn a_window_does_not_excuse_a_site_that_has_yet_to_renew() {
    let mut hub = Hub::new(GRID_CA, Stage::Reissuing);
    let old = hub.ca_set.previous[0].certificates.iter().next().unwrap();
    hub.site.issuer_sha256 = old.fingerprint().into();
    hub.await_window(hub.ca_set.bundle().sha256(), START);
    assert!(hub.counts_wait(START));
}

#[test]
fn a_site_that_was_left_behind_is_named_until_it_catches_up() {
    for name in [GRID_CA, WORKLOADS_CA] {
        let mut hub = Hub::new(name, Stage::Stable);
        assert!(!hub.report(START).follows_sites, "{name}");

        hub.ca_set.state.left_behind = true;
        let report = hub.report(START);
        assert_eq!(report.status.left_behind.as_deref(), Some("site east"));
        assert!(report.follows_sites, "{name}");

        hub.check_trust(&TrustReport {
            held_sha256: hub.ca_set.bundle().sha256(),
            leaf_sha256: "leaf".into(),
            workload_stage_since: Some(START),
            ..TrustReport::default()
        });
        assert_eq!(hub.report(START).status.left_behind, None, "{name}");
    }
}

#[test]
fn sites_learn_whether_one_was_left_behind() {
    for left_behind in [false, true] {
        let mut hub = Hub::new(WORKLOADS_CA, Stage::Stable);
        hub.ca_set.state.left_behind = left_behind;
        let ca = WorkloadCa::read(&flags(), &hub.snapshot(hub.secret()), START).unwrap();
        let sent = serde_json::json!(ca.trust(&String::new(), &[]));
        let received: WorkloadTrust = serde_json::from_value(sent).unwrap();
        let ca_set = received.check(&Bundle::default()).unwrap();
        assert_eq!(ca_set.state, hub.ca_set.state);
    }
}
