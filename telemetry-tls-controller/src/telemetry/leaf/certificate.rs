//! The cert-manager Certificate of one entry.

use issuer::cert_manager::DesiredCertificate;
use issuer::policy;
use pki::ValidationErrorKind;
use serde_json::Value;
use shared_api::ConditionType::Issued;
use shared_api::names::key;
use shared_api::reasons::issuing::Issuing;
use shared_api::{DesiredCondition, SecretData};
use tls_secrets::{TlsSecret, expected};

use super::renewal::State;
use crate::telemetry::needs::Needs;
use crate::write::Write;

/// Keeps the Certificate, and says what keeps its pair from being used. `has_pair` is whether the
/// entry's Secret has a valid pair, or is about to.
pub fn keep(state: &State<'_>, spec: Value, has_pair: bool) -> Needs {
    let State {
        snapshot,
        entry,
        cas,
        ..
    } = state;
    let ca_set = cas.ca_set;
    let leaf = &entry.leaf;
    let secret = snapshot
        .issued(entry)
        .filter(|secret| !secret.bytes(key::TLS_CRT).is_empty());
    let signing = &ca_set.signing;
    let is_superseded = ca_set.next.is_none()
        && signing.signer.is_none()
        && secret
            .and_then(|secret| secret.pair().ok())
            .is_some_and(|pair| !state.is_from(signing, &pair));
    let desired = DesiredCertificate {
        owner: &snapshot.owner,
        namespace: snapshot.object.namespace_name(),
        name: &leaf.issued_name(),
        spec,
        requests: &policy::requests(&snapshot.object, &leaf.name),
        renew_for: is_superseded.then(|| signing.certificates.sha256()),
        is_installed: snapshot.has_cert_manager,
        certificate: entry.certificate.as_deref(),
        secret: entry.issued.as_deref(),
    };
    let mut needs = Needs::default();
    match desired.write() {
        Ok(write) => needs.writes.extend(write.map(Write::Certificate)),
        Err(issued) => return Needs::failing(issued),
    }
    if let Some(adopted) = secret.and_then(|_| desired.adopt_secret(snapshot.object.retains())) {
        needs.writes.push(Write::Secret(adopted.into(), Vec::new()));
    }

    let validated = secret.map(|secret| secret.validate(&expected(leaf, cas.trust), state.now));
    let error = validated.as_ref().and_then(|result| result.as_ref().err());
    if let Some(secret) =
        secret.filter(|it| snapshot.issuer().ca_bundle_ref().is_none() && it.bundle().is_empty())
    {
        let is_untrusted = error.is_some_and(|error| error.kind == ValidationErrorKind::Untrusted);
        let message = match secret.bundle_damage() {
            Some(damage) => Some(format!("{damage} Repair the issuer, or set caSecretRef.")),
            None => is_untrusted.then(|| {
                format!(
                    "Secret {} has no ca.crt, so its CA can't be brought in. Set caSecretRef.",
                    desired.name
                )
            }),
        };
        if let Some(message) = message {
            needs.failure = Some(DesiredCondition::new_false(
                Issued,
                Issuing::AwaitingCa,
                message,
            ));
            return needs;
        }
    }
    let valid = validated.as_ref().and_then(|result| result.as_ref().ok());
    // While cert-manager replaces a pair that was good, the consumers have all that they need.
    let is_being_replaced = error.is_none() && signing.signer.is_none();
    let is_served = has_pair && (valid.is_some() || is_being_replaced);
    needs.failure = desired.issued_condition(error.map(|error| error.message.as_str()), is_served);
    needs.note = desired.note();
    if valid.is_some_and(|pair| leaf.client_if_possible && !pair.leaf().usages().client) {
        needs.note.get_or_insert(format!(
            " The issuer allows certificate {} no client use.",
            leaf.name
        ));
    }
    needs
}
