//! cert-rotation-controller: its reconciles and its probes.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;
use pki::rotation::Stage;
use rollout::{
    CaStage, Content, ContentState, Endpoint, ProbeRecord, ProbeRecords, ProbeRequest, Served,
    Service, Snapshot, Source, Verification,
};
use serde_json::json;
use shared_api::GoDuration;
use shared_api::workloads::{Policy, Rollout, WorkloadsStatus};

use crate::issuer::{Issuer, bundle_digest, leaf_digest};
use crate::pods::{Workloads, name};
use crate::{Files, Flaw};

const CA_PREFIX: &str = "ca ";

pub struct Rollouts {
    rollout: Rollout,
    service: Option<Service>,
    /// Every status so far.
    pub statuses: Vec<WorkloadsStatus>,
    /// These three are lost in a crash.
    started: Timestamp,
    requests: Vec<ProbeRequest>,
    records: ProbeRecords,
}

impl Rollouts {
    pub fn new(rng: &mut Rng, flaw: Flaw, now: Timestamp) -> Self {
        let policies = [
            Policy::Restart,
            Policy::Evict,
            Policy::Reload,
            Policy::Reload,
        ];
        let spec = json!({"selector": {"app": "any"}, "ports": [{"port": 443}]});
        Self {
            rollout: Rollout {
                policy: policies[rng.usize(..4)],
                on_trust_change: policies[rng.usize(..4)],
                max_concurrent: rng.i32(1..=2),
                reload_timeout: GoDuration::from_secs(rng.u32(5..60)),
                verify: flaw != Flaw::NoWireGate,
                ..Rollout::default()
            },
            service: serde_json::from_value(spec)
                .ok()
                .map(|spec| Service::new(&spec, Some(&shared_api::Port::Number(443)))),
            statuses: vec![WorkloadsStatus::default()],
            started: now,
            requests: Vec::new(),
            records: ProbeRecords::new(),
        }
    }

    /// One reconcile, which may crash after any of its writes.
    pub fn reconcile(
        &mut self,
        issuer: &Issuer,
        workloads: &mut Workloads,
        now: Timestamp,
        mut crashes: impl FnMut() -> bool,
    ) {
        let existing = &self.statuses[self.statuses.len() - 1];
        let sources = [0, 1].map(|index| source(issuer, index));
        let consumers = [0, 1].map(|index| workloads.consumer(index));
        let endpoints = [0, 1].map(|index| Endpoint {
            source: name("Secret", index),
            service: self.service.clone(),
            expected: matches!(sources[index].bundle, ContentState::Valid(_))
                .then(|| served(&issuer.secrets[index].0)),
            own_ca_prefix: Some(CA_PREFIX.into()),
            ..Endpoint::default()
        });
        let snapshot = Snapshot {
            rollout: &self.rollout,
            default_namespace: "n",
            sources: &sources,
            material: rollout::record(&existing.material, &sources, &consumers, now),
            unhurried_until: None,
            unmounted: &[],
            foreign_sources: BTreeMap::new(),
            consumers: &consumers,
            existing,
            bundle_sha256: Some(bundle_digest(&issuer.trust())),
            leaf_sha256: Some(issuer.leaves_digest()),
            started: self.started,
            windows: &[],
            ca_stage: (issuer.stage() != Stage::Stable).then_some(CaStage {
                since: issuer.ca_set.state.since,
                deadline: None,
            }),
            verification: self.rollout.verify.then_some(Verification {
                endpoints: &endpoints,
                records: &self.records,
            }),
        };
        let plan = rollout::plan(&snapshot, now);
        for action in &plan.actions {
            workloads.take(action, now);
            if crashes() {
                self.started = now;
                self.requests.clear();
                self.records.clear();
                return;
            }
        }
        self.requests = plan.probes;
        if plan.status != *existing {
            self.statuses.push(plan.status);
        }
    }

    /// Makes the probes that are due. A pod that never answers can only be inferred, so a probe fails only if it is the
    /// first for its inputs, or if its pod is on record as stale.
    pub fn probe(&mut self, rng: &mut Rng, workloads: &Workloads, now: Timestamp) {
        let stale = &self.statuses[self.statuses.len() - 1].stale;
        for request in self.requests.extract_if(.., |request| request.at <= now) {
            let before = self.records.get(&request.key);
            let may_fail = before.is_none_or(|it| it.input_hash != request.input_hash)
                || stale.iter().any(|it| it.pods.contains(&request.key));
            let files = workloads
                .loaded_by(&request.uid)
                .filter(|_| !(may_fail && rng.u8(..3) == 0));
            let answer = files.map(|files| served(files).into());
            let record = ProbeRecord::after(before, &request.input_hash, answer, now..now);
            self.records.insert(request.key, record);
        }
    }
}

fn served(files: &Files) -> Served {
    let ca_name = |ca: &usize| format!("{CA_PREFIX}{ca}");
    Served {
        sha256: leaf_digest(files),
        names: vec!["any".into()],
        issuer: ca_name(&files.issuer),
        issued_at: Timestamp::from_second(files.serial).unwrap_or_default(),
        urgent_at: Timestamp::MAX,
        not_after: Timestamp::MAX,
        ca_names: Some(files.trust.iter().map(ca_name).collect()),
        ..Served::default()
    }
}

fn source(issuer: &Issuer, index: usize) -> Source {
    let (files, written) = &issuer.secrets[index];
    let bundle = Content {
        sha256: bundle_digest(&files.trust),
        ..Content::default()
    };
    let leaf = Content {
        sha256: leaf_digest(files),
        ca: Some(files.issuer.to_string()),
        ..Content::default()
    };
    Source {
        name: name("Secret", index),
        uid: Some("uid".into()),
        leaf: ContentState::Valid(leaf),
        bundle: match files.trust == issuer.trust() {
            true => ContentState::Valid(bundle),
            false => ContentState::Invalid(bundle),
        },
        written_at: Some(*written),
        ..Source::default()
    }
}
