//! A StatefulSet of three with `podManagementPolicy: Parallel`, whose Secret is renewed at any moment. Two of its
//! members are never down at once.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use rollout::{Consumer, Content, ContentState, Name, Operation, Pod, Source, Use, parse};
use serde_json::{Value, json};
use shared_api::names::annotation::TLS_HASH;
use shared_api::workloads::{Policy, Rollout, WorkloadsStatus};

struct Set {
    now: Timestamp,
    /// How often the Secret was renewed, and when that last was.
    leaf: (u32, Timestamp),
    template_hash: Option<String>,
    generation: u32,
    /// As its controller last wrote it.
    status: Value,
    /// By ordinal.
    pods: [Option<Pod>; 3],
    made: u32,
    report: WorkloadsStatus,
}

fn secret() -> Name {
    Name::new("Secret", "n", "tls")
}

impl Set {
    fn down(&self) -> usize {
        let ready = self.pods.iter().flatten().filter(|it| it.is_ready);
        self.pods.len() - ready.count()
    }

    /// As Kubernetes does: it makes the missing pods, and ends the last outdated one unless a later one is down.
    fn control(&mut self) {
        for (ordinal, slot) in self.pods.iter_mut().enumerate() {
            self.made += u32::from(slot.is_none());
            slot.get_or_insert_with(|| Pod {
                name: format!("db-{ordinal}"),
                uid: self.made.to_string(),
                uses: vec![Use {
                    source: secret(),
                    ..Use::default()
                }],
                created: self.now,
                hash: self.template_hash.clone(),
                ..Pod::default()
            });
        }
        for slot in self.pods.iter_mut().rev() {
            slot.take_if(|pod| pod.hash != self.template_hash);
            if !slot.as_ref().is_some_and(|pod| pod.is_ready) {
                break;
            }
        }
        let pods = self.pods.iter().flatten();
        let updated = pods.filter(|pod| pod.hash == self.template_hash).count();
        let ready = self.pods.len() - self.down();
        self.status = json!({
            "observedGeneration": self.generation, "updatedReplicas": updated, "readyReplicas": ready, "availableReplicas": ready,
        });
    }

    /// Makes a plan, and returns its actions, which are yet to be taken.
    fn plan(&mut self, policy: Policy) -> Vec<Operation> {
        let annotations = BTreeMap::from_iter(self.template_hash.iter().map(|it| (TLS_HASH, it)));
        let object = json!({
            "metadata": {"namespace": "n", "name": "db", "uid": "db", "resourceVersion": "1", "generation": self.generation},
            "spec": {"replicas": 3, "podManagementPolicy": "Parallel", "template": {"metadata": {"annotations": annotations}}},
            "status": self.status,
        });
        let workload = parse::workload("StatefulSet", &serde_json::from_value(object).unwrap());
        let consumers = [Consumer {
            name: Name::new("StatefulSet", "n", "db"),
            workload: workload.map(Into::into),
            owner: None,
            pods: Vec::from_iter(self.pods.iter().flatten().cloned().map(Into::into)),
        }];
        let sources = [Source {
            name: secret(),
            uid: Some("tls".into()),
            leaf: ContentState::Valid(Content {
                sha256: self.leaf.0.to_string(),
                ..Content::default()
            }),
            written_at: Some(self.leaf.1),
            ..Source::default()
        }];
        let snapshot = rollout::Snapshot {
            rollout: &Rollout {
                policy,
                ..Rollout::default()
            },
            default_namespace: "n",
            sources: &sources,
            material: rollout::record(&self.report.material, &sources, &consumers, self.now),
            unhurried_until: None,
            unmounted: &[],
            foreign_sources: BTreeMap::new(),
            consumers: &consumers,
            existing: &self.report,
            bundle_sha256: None,
            leaf_sha256: None,
            started: Timestamp::UNIX_EPOCH,
            windows: &[],
            ca_stage: None,
            verification: None,
        };
        let plan = rollout::plan(&snapshot, self.now);
        self.report = plan.status;
        plan.actions.into_iter().map(|it| it.operation).collect()
    }

    fn step(&mut self, rng: &mut Rng, policy: Policy) {
        self.now += SignedDuration::from_secs(1);
        if let Some(pod) = &mut self.pods[rng.usize(..3)] {
            pod.is_ready |= rng.u8(..3) == 0;
        }
        let operations = if rng.bool() {
            self.plan(policy)
        } else {
            Vec::new()
        };
        // The StatefulSet may move between a plan and its write.
        if rng.bool() {
            self.control();
        }
        for operation in operations {
            match operation {
                Operation::Restart { hash } => {
                    self.template_hash = Some(hash);
                    self.generation += 1;
                }
                Operation::Evict { uid, .. } => {
                    for slot in &mut self.pods {
                        slot.take_if(|pod| pod.uid == uid);
                    }
                }
                Operation::Reload { .. } => {}
            }
        }
    }
}

#[test]
fn no_renewal_takes_a_second_member_down() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let policy = rng.choice([Policy::Restart, Policy::Evict]).unwrap();
        let mut set = Set {
            now: Timestamp::UNIX_EPOCH,
            leaf: (0, Timestamp::UNIX_EPOCH),
            template_hash: None,
            generation: 1,
            status: json!({}),
            pods: Default::default(),
            made: 0,
            report: WorkloadsStatus::default(),
        };
        while set.down() > 0 || set.report.material.is_empty() {
            set.step(rng, policy);
        }
        for second in 0..500 {
            if second < 100 && rng.u8(..15) == 0 {
                set.leaf = (set.leaf.0 + 1, set.now);
            }
            set.step(rng, policy);
            assert!(set.down() <= 1, "seed {seed}, in second {second}");
        }
        let is_current = |pod: &Pod| set.leaf.0 == 0 || pod.created > set.leaf.1;
        assert!(set.pods.iter().flatten().all(is_current), "seed {seed}");
    }
}
