//! Which rule of `pki::schedule` holds for the certificates of a TelemetryTLS.

use jiff::Timestamp;
use pki::Certificate;
use pki::schedule::{Renewal, cert_manager_due};
use shared_api::GoDuration;
use shared_api::telemetry::{IssuerChoice, TelemetryTLS};

/// What the spec asks of its leaves.
pub fn leaf_renewal(object: &TelemetryTLS) -> Renewal {
    Renewal {
        validity: object.spec.cert_validity.get(),
        refresh: object.spec.cert_refresh.map(GoDuration::get),
    }
}

/// When a leaf is due to be replaced. `ca_not_after` is its CA's expiry.
pub fn leaf_due(
    object: &TelemetryTLS,
    leaf: &Certificate,
    ca_not_after: Option<Timestamp>,
) -> Timestamp {
    let renewal = leaf_renewal(object);
    match object.issuer() {
        IssuerChoice::BuiltIn(_)
        | IssuerChoice::OwnCa(_)
        | IssuerChoice::Shared(_)
        | IssuerChoice::Grid => renewal.leaf_due(leaf, ca_not_after),
        IssuerChoice::CertManager(_) => cert_manager_due(leaf, Some(renewal.renew_before())),
        IssuerChoice::Provided(_) => renewal.provided_due(leaf),
    }
}

/// When the rotation of a CA that we made is due to start. Any other is not ours to rotate.
pub fn ca_due(object: &TelemetryTLS, ca: &Certificate) -> Option<Timestamp> {
    let IssuerChoice::BuiltIn(issuer) = object.issuer() else {
        return None;
    };
    let renewal = Renewal {
        validity: issuer.ca_validity.get(),
        refresh: issuer.ca_refresh.map(GoDuration::get),
    };
    Some(renewal.ca_due(ca))
}
