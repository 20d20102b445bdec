//! Reads the CAs in Secret `<object>-ca`.

use k8s_openapi::api::core::v1::Secret;
use pki::Authorities;
use shared_api::telemetry::TelemetryTLS;
use tls_secrets::TlsSecret;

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
