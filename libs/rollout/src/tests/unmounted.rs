//! What the answers of an Ingress's address mean.

use std::sync::Arc;

use super::*;

fn served(leaf: &str) -> Served {
    Served {
        sha256: leaf.repeat(16),
        urgent_at: at(900),
        not_after: at(1000),
        ..Served::default()
    }
}

/// An Ingress whose Secret has leaf `2`.
struct Ingress {
    consumer: Unmounted,
    records: ProbeRecords,
    status: Option<WorkloadsStatus>,
}

impl Ingress {
    fn new(addresses: &[&str]) -> Self {
        let endpoint = Endpoint {
            source: Name::new("Secret", "n", "s"),
            expected: Some(served("2")),
            ..Endpoint::default()
        };
        let addresses = addresses.iter().map(|it| (it.to_string(), 443)).collect();
        Self {
            consumer: Unmounted {
                name: Name::new("Ingress", "n", "web"),
                checks: vec![Check::Listener(endpoint, addresses)],
                ..Unmounted::default()
            },
            records: ProbeRecords::new(),
            status: None,
        }
    }

    fn plan(&mut self, second: i64) -> Plan {
        let extras = Extras {
            verification: Some(Verification {
                endpoints: &[],
                records: &self.records,
            }),
            unmounted: std::slice::from_ref(&self.consumer),
            ..Extras::default()
        };
        let mut plan = planned_with(
            Policy::Restart,
            &secret("2", "a"),
            &[],
            self.status.as_ref(),
            second,
            extras,
        );
        plan.add_causes();
        self.status = Some(plan.status.clone());
        plan
    }

    /// Its state once each address has shown that leaf, or nothing for five seconds, and whether its leaf counts as run.
    fn answers(&mut self, leaves: &[Option<&str>]) -> (String, bool) {
        for (request, leaf) in self.plan(200).probes.into_iter().zip(leaves) {
            let answer = leaf.map(|it| Arc::new(served(it)));
            let record = ProbeRecord::after(
                self.records.get(&request.key),
                &request.input_hash,
                answer,
                at(200)..at(205),
            );
            self.records.insert(request.key, record);
        }
        let plan = self.plan(205);
        let consumer = &plan.verification.consumers[0];
        let state = format!(
            "{} {}",
            consumer.state,
            consumer.reason.as_deref().unwrap_or_default()
        );
        assert_eq!(
            plan.status.waiting_for.is_empty(),
            plan.status.leaf_sha256.is_some()
        );
        (state.trim().into(), plan.status.leaf_sha256.is_some())
    }
}

const STALE: &str = "Stale serves an old certificate";

#[test]
fn every_address_that_answers_must_show_the_present_leaf() {
    assert_eq!(Ingress::new(&["a"]).plan(200).status.leaf_sha256, None);
    let cases: [(&[_], &[_], _, _); 5] = [
        (&["a"], &[Some("2")], "Verified", true),
        (&[], &[], "Inferred NoAddress", true),
        (&["a", "b"], &[Some("2"), None], "Inferred NoAnswer", true),
        (&["a", "b"], &[Some("2"), Some("1")], STALE, false),
        // The controller's default certificate.
        (&["a"], &[Some("d")], STALE, false),
    ];
    for (addresses, leaves, state, is_run) in cases {
        assert_eq!(
            Ingress::new(addresses).answers(leaves),
            (state.into(), is_run),
            "{leaves:?}"
        );
    }
}

#[test]
fn a_stale_one_stays_so_through_silence_and_a_restart_unless_it_is_left_alone() {
    let mut it = Ingress::new(&["a"]);
    it.answers(&[Some("1")]);
    it.records.clear();
    assert_eq!(it.answers(&[None]), (STALE.into(), false));
    assert_eq!(it.plan(900).status.stuck, ["Ingress n/web"]);
    it.consumer.is_left_alone = true;
    assert_eq!(it.answers(&[Some("1")]), ("Stale left alone".into(), true));
}

#[test]
fn one_that_cannot_be_verified_closes_a_gate_that_was_open() {
    let mut it = Ingress::new(&[]);
    assert!(it.plan(200).status.bundle_sha256.is_some());
    it.consumer
        .checks
        .push(Check::Unknown("It is missing.".into()));
    let status = it.plan(201).status;
    assert_eq!((status.bundle_sha256, status.leaf_sha256), (None, None));
}
