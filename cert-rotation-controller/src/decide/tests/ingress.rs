use serde_json::json;
use shared_api::ConditionType::{CertificatesValid, RotationOnSchedule};
use shared_api::ingress::IngressTLS;

use super::*;
use crate::decide::ingress::decide;

fn object() -> IngressTLS {
    let object = json!({
        "metadata": {"name": "shop", "namespace": "n"},
        "spec": {
            "domain": "apps.example.com",
            "issuerRef": {"kind": "ClusterIssuer", "name": "public"},
            "deliverTo": {"kubeconfigSecretRef": {"name": "guest", "key": "kubeconfig"}},
        },
    });
    serde_json::from_value(object).unwrap()
}

#[test]
fn the_conditions_follow_the_secret_and_the_time() {
    // A public issuer gives no ca.crt.
    let issued = |name| secret(Some(&leaf(&root_ca(), name, hour(0))), &[]);
    let good = Some(issued("*.apps.example.com"));
    let narrow = Some(issued("a.apps.example.com"));
    let empty = Some(Secret::default());
    let cases = [
        (&None, 1, "SecretMissing", "NotEvaluated"),
        (&empty, 1, "CertificateUnreadable", "NotEvaluated"),
        (
            &narrow,
            1,
            "CertificateDnsNameMissing",
            "RotationOnSchedule",
        ),
        // It is due by hour 60, and cert-manager then has 15 minutes.
        (&good, 60, "CertificatesValid", "RotationOnSchedule"),
        (&good, 61, "CertificatesValid", "RotationOverdue"),
        (&good, 90, "CertificateExpired", "RotationOverdue"),
    ];
    for (secret, at, validity, schedule) in cases {
        let decision = decide(&object(), &observed("tls", secret.clone()), hour(at));
        assert_eq!(reason(&decision, CertificatesValid), validity, "hour {at}");
        assert_eq!(reason(&decision, RotationOnSchedule), schedule, "hour {at}");
        assert!(decision.requests.is_empty());
    }
}

#[test]
fn it_is_requeued_when_it_becomes_overdue_and_when_it_expires() {
    let pair = leaf(&root_ca(), "*.apps.example.com", hour(0));
    let observed = observed("tls", Some(secret(Some(&pair), &[])));
    let decision = decide(&object(), &observed, hour(1));
    let overdue = decision.certificates[0].due_at + SignedDuration::from_mins(15);
    assert!(decision.requeue_times.contains(&overdue));
    assert!(decision.requeue_times.contains(&hour(90)));
}
