//! Which pods are probed, when, and what their answers mean.

use serde_json::{Value, json};

use super::*;

/// Leaf `2` is the present one, and `1` was before it. The present bundle has our CAs `x` and `y`.
fn served(leaf: &str, ca_names: Option<&[&str]>) -> Served {
    Served {
        sha256: leaf.repeat(16),
        names: vec!["web".into()],
        urgent_at: at(90_000),
        not_after: at(100_000),
        ca_names: ca_names.map(|names| names.iter().map(ToString::to_string).collect()),
        ..Served::default()
    }
}

/// One pod under `Reload`, which started after its Secret last changed.
struct Probed {
    source: Source,
    endpoint: Endpoint,
    consumer: Consumer,
    records: ProbeRecords,
    status: Option<WorkloadsStatus>,
}

impl Probed {
    fn new(service: Value, edit: Edit) -> Self {
        let consumer = deployment("a", |pod| {
            pod.created = at(150);
            pod.network = Network {
                labels: vec![("app".into(), "a".into())],
                addresses: vec!["192.0.2.1".parse().unwrap(), "2001:db8::1".parse().unwrap()],
                ports: vec![("tls".into(), 8443)],
            };
            edit(pod);
        });
        let endpoint = Endpoint {
            source: Name::new("Secret", "n", "s"),
            service: Some(Service::new(
                &serde_json::from_value(service).unwrap(),
                Some(&shared_api::Port::Number(443)),
            )),
            expected: Some(served("2", Some(&["ours x", "ours y"]))),
            own_ca_prefix: Some("ours ".into()),
            ..Endpoint::default()
        };
        Self {
            source: secret("2", "b"),
            endpoint,
            consumer,
            records: ProbeRecords::new(),
            status: None,
        }
    }

    fn usual() -> Self {
        Self::new(
            json!({"selector": {"app": "a"}, "ports": [{"port": 443}]}),
            |_| {},
        )
    }

    fn plan(&mut self, second: i64) -> Plan {
        let verification = Verification {
            endpoints: std::slice::from_ref(&self.endpoint),
            records: &self.records,
        };
        let extras = Extras {
            verification: Some(verification),
            ..Extras::default()
        };
        let consumers = std::slice::from_ref(&self.consumer);
        let plan = planned_with(
            Policy::Reload,
            &self.source,
            consumers,
            self.status.as_ref(),
            second,
            extras,
        );
        self.status = Some(plan.status.clone());
        plan
    }

    /// Gives that answer to each probe in those seconds. Returns their times, and the last plan.
    fn answer(
        &mut self,
        answer: Option<Served>,
        seconds: std::ops::Range<i64>,
    ) -> (Vec<i64>, Plan) {
        let mut times = Vec::new();
        loop {
            let mut plan = self.plan(times.last().copied().unwrap_or(seconds.start));
            let request = plan.probes.remove(0);
            if request.at >= at(seconds.end) {
                return (times, plan);
            }
            let before = self.records.get(&request.key);
            let record = ProbeRecord::after(
                before,
                &request.input_hash,
                answer.clone().map(Into::into),
                request.at..request.at,
            );
            self.records.insert(request.key, record);
            times.push(request.at.as_second());
        }
    }
}

/// Why the pod is inferred, or else the condition's reason.
fn verdict(plan: &Plan) -> String {
    match plan.verification.reasons.first() {
        Some(inferred) => inferred.reason.clone(),
        None => plan.condition().reason.to_string(),
    }
}

#[test]
fn only_a_running_pod_that_the_service_selects_is_probed_and_at_its_own_address() {
    let service = |more: Value| {
        let mut service =
            json!({"selector": {"app": "a"}, "ports": [{"port": 443, "targetPort": "tls"}]});
        service
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        service
    };
    let cases: [(_, Edit, _); 11] = [
        (json!({}), |_| {}, "192.0.2.1:8443"),
        (
            json!({"ports": [{"port": 443, "targetPort": 9}]}),
            |_| {},
            "192.0.2.1:9",
        ),
        (
            json!({"ports": [], "clusterIP": "None"}),
            |_| {},
            "192.0.2.1:443",
        ),
        (
            json!({"ipFamilies": ["IPv6"]}),
            |_| {},
            "[2001:db8::1]:8443",
        ),
        (
            json!({"ports": [{"port": 443, "protocol": "UDP"}]}),
            |_| {},
            "NoServicePort",
        ),
        (json!({}), |pod| pod.network.ports.clear(), "NoServicePort"),
        (json!({"selector": {"app": "b"}}), |_| {}, "NotServing"),
        (json!({"selector": {}}), |_| {}, "NotServing"),
        (json!({"type": "ExternalName"}), |_| {}, "NotServing"),
        (json!({}), |pod| pod.network.addresses.clear(), "NotRunning"),
        (
            json!({}),
            |pod| pod.is_terminating = true,
            "WorkloadsCurrent",
        ),
    ];
    for (more, edit, expected) in cases {
        let plan = Probed::new(service(more), edit).plan(200);
        let found = plan
            .probes
            .first()
            .map_or(verdict(&plan), |it| it.address.to_string());
        assert_eq!(found, expected);
    }
}

#[test]
fn what_is_seen_overrules_and_what_cannot_be_seen_blocks_nothing() {
    let naming = |names: &[&str]| Some(served("2", Some(names)));
    for (answer, expected, is_current) in [
        (Some(served("2", None)), "WorkloadsCurrent", true),
        (
            naming(&["ours y", "theirs", "ours x"]),
            "WorkloadsCurrent",
            true,
        ),
        (Some(served("1", None)), "ServingOldCertificate", false),
        (naming(&["ours x"]), "TrustingOldBundle", false),
        (
            naming(&["ours w", "ours x", "ours y"]),
            "TrustingOldBundle",
            false,
        ),
        (naming(&[]), "NoCaNames", true),
        (naming(&["theirs"]), "OtherCas", true),
        (Some(served("9", None)), "OtherCertificate", true),
        (None, "NoAnswer", true),
    ] {
        let (_, plan) = Probed::usual().answer(answer, 200..260);
        let is_open = plan.status.leaf_sha256.is_some() && !plan.status.has_stale_pods();
        assert_eq!((verdict(&plan).as_str(), is_open), (expected, is_current));
    }

    let mut probed = Probed::usual();
    probed.endpoint.expected = Some(served("2", Some(&["same", "same"])));
    assert_eq!(
        verdict(&probed.answer(naming(&["same"]), 200..260).1),
        "SameCaName"
    );
}

#[test]
fn probes_back_off_until_the_pod_is_confirmed_and_are_then_hourly() {
    let (times, _) = Probed::usual().answer(Some(served("2", None)), 200..8000);
    assert_eq!(times, [200, 3800, 7400]);
    let (times, _) = Probed::usual().answer(Some(served("1", None)), 200..260);
    assert_eq!(times, [200, 201, 202, 204, 208, 216, 231, 246]);
    let (times, _) = Probed::usual().answer(None, 200..8000);
    assert_eq!(times, [200, 201, 202, 204, 216, 264, 456, 1224, 4296, 7896]);
}

#[test]
fn a_stale_pod_stays_stale_while_it_is_silent_and_is_restarted_after_the_timeout() {
    let mut probed = Probed::usual();
    probed.answer(Some(served("2", Some(&["ours x"]))), 200..201);
    probed.records.clear();
    let (_, plan) = probed.answer(None, 300..7400);
    assert_eq!(
        (verdict(&plan), operations(&plan)),
        ("TrustingOldBundle".into(), String::new())
    );
    assert_eq!(operations(&probed.plan(7400)), "Restart a");
}

#[test]
fn a_verified_pod_that_stops_answering_is_probed_with_backoff_and_no_longer_counts() {
    let mut probed = Probed::usual();
    probed.answer(Some(served("2", None)), 200..201);
    let (times, plan) = probed.answer(None, 300..4000);
    assert_eq!(times, [3800, 3801, 3804, 3816, 3864]);
    assert_eq!(
        (plan.verification.verified, &*verdict(&plan)),
        (0, "NoAnswer")
    );
    let (_, plan) = probed.answer(Some(served("2", None)), 4000..4100);
    assert_eq!(plan.verification.verified, 1);
}

#[test]
fn a_pod_that_has_answered_is_waited_for_after_a_restart_of_ours() {
    let mut probed = Probed::usual();
    probed.answer(Some(served("2", None)), 200..201);
    probed.records.clear();
    let (_, plan) = probed.answer(None, 300..320);
    assert!(plan.is_probing && plan.has_lost_pod);
    assert_eq!(verdict(&probed.answer(None, 320..340).1), "NoAnswer");
}

#[test]
fn a_leaf_that_a_pod_was_seen_to_serve_is_known_whatever_has_changed_since() {
    let mut probed = Probed::usual();
    probed.answer(Some(served("2", None)), 200..201);
    for renewal in 3..30 {
        probed.source = secret(&renewal.to_string(), "b");
        probed.endpoint.expected = Some(Served {
            names: vec!["other".into()],
            ..served(&renewal.to_string(), None)
        });
        probed.records.clear();
        probed.plan(300);
    }
    let (_, plan) = probed.answer(Some(served("2", None)), 300..301);
    assert_eq!(verdict(&plan), "ServingOldCertificate");
    assert_eq!(
        Vec::from_iter(plan.served_expiry.into_values()),
        [at(100_000)]
    );
}

#[test]
fn a_leaf_that_is_not_on_record_is_an_old_one_only_if_it_is_like_the_present_one() {
    let cases: [(fn(&mut Served), _); 4] = [
        (|_| {}, "ServingOldCertificate"),
        (|it| it.issuer = "a mesh".into(), "OtherCertificate"),
        (|it| it.names = vec!["other".into()], "OtherCertificate"),
        (|it| it.issued_at = at(51), "OtherCertificate"),
    ];
    for (edit, expected) in cases {
        let mut probed = Probed::usual();
        probed.endpoint.expected = Some(Served {
            issuer: "an intermediate".into(),
            issued_at: at(50),
            ..served("2", Some(&["a root"]))
        });
        let mut answer = Served {
            issuer: "an intermediate".into(),
            ..served("9", None)
        };
        edit(&mut answer);
        assert_eq!(verdict(&probed.answer(Some(answer), 200..201).1), expected);
    }
}

#[test]
fn a_reloaded_pod_is_waited_for_until_it_is_known_to_be_silent() {
    let service = json!({"selector": {"app": "a"}, "ports": [{"port": 443}]});
    let mut probed = Probed::new(service, |pod| pod.parts = "reloaded".into());
    assert_eq!(verdict(&probed.answer(None, 200..220).1), "Probing");
    assert_eq!(verdict(&probed.answer(None, 220..240).1), "NoAnswer");
    probed.endpoint.expected = Some(served("3", None));
    assert_eq!(verdict(&probed.answer(None, 240..250).1), "NoAnswer");
}
