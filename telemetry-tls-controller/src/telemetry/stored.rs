//! Reads the CAs in Secret `<object>-ca`.

use k8s_openapi::api::core::v1::Secret;
use pki::Authorities;
use shared_api::telemetry::TelemetryTLS;
use tls_secrets::TlsSecret;

use super::ca::secret::is_own;
use super::snapshot::Snapshot;

/// `None` if the Secret is damaged, or was restored from an outdated backup. Either counts as a loss of the CAs.
pub fn cas(object: &TelemetryTLS, secret: &Secret) -> Option<Authorities> {
    let ca_set = secret.authorities().ok()?;
    let status = object
        .status
        .as_ref()
        .and_then(|it| it.ca_rotation.as_ref());
    let is_outdated = status.is_some_and(|it| trust::in_use::is_outdated_copy(&ca_set, it));
    (!is_outdated).then_some(ca_set)
}

/// The same test for an object with no status: a leaf in its own namespace is from a later CA that gridtls made for it.
pub fn is_older_than_leaves(snapshot: &Snapshot) -> bool {
    let (Some(stored), None) = (&snapshot.stored, snapshot.ca_rotation()) else {
        return false;
    };
    let namespace = &snapshot.object.metadata.namespace;
    let here = snapshot
        .secrets()
        .filter(|it| it.metadata.namespace == *namespace);
    let mut issuers = here.filter_map(|it| it.bundle().issuer_of(&it.leaf().ok()?).cloned());
    issuers.any(|ca| {
        ca.issued_at() > stored.state.since
            && !stored.bundle().contains(&ca)
            && is_own(snapshot, &ca)
    })
}
