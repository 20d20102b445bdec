//! Reads the Secrets and ConfigMaps that a spec names. Every error is `ResolvedRefs`.

use k8s_openapi::api::core::v1::Secret;
use pki::Bundle;
use shared_api::ConditionType::ResolvedRefs;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::CaSecretRef;
use shared_api::{DesiredCondition, SecretData};

/// How a message speaks of the Secret in `caSecretRef`.
pub(crate) const CA_SECRET_REF: &str = "the caSecretRef";

/// One key of the Secret that should have that name. `role` says what the spec names it as.
pub fn secret_value<'a>(
    secret: Option<&'a Secret>,
    name: &str,
    key: &str,
    role: &str,
) -> Result<&'a [u8], DesiredCondition> {
    let value = secret.map(|secret| secret.bytes(key));
    value
        .filter(|it| !it.is_empty())
        .ok_or_else(|| not_found("Secret", name, key, role))
}

/// The CAs in that key of the Secret.
pub fn cas_in_secret(
    secret: Option<&Secret>,
    reference: &CaSecretRef,
    role: &str,
) -> Result<Bundle, DesiredCondition> {
    let pem = secret_value(secret, &reference.name, &reference.key, role)?;
    parse_cas("Secret", reference, pem)
}

/// The CAs in `pem`, which is the value of that key of a Secret or ConfigMap.
pub fn parse_cas(
    kind: &str,
    reference: &CaSecretRef,
    pem: &[u8],
) -> Result<Bundle, DesiredCondition> {
    let CaSecretRef { name, key } = reference;
    Bundle::from_pem(pem).map_err(|error| {
        let message = format!("Key {key} of {kind} {name} is no CA: {error}. Replace it.");
        unresolved(Input::CaUnreadable, message)
    })
}

pub fn not_found(kind: &str, name: &str, key: &str, role: &str) -> DesiredCondition {
    let message = format!("{kind} {name}, {role}, is missing or lacks {key}. Create it.");
    unresolved(Input::RefNotFound, message)
}

pub fn unresolved(reason: Input, message: impl Into<String>) -> DesiredCondition {
    DesiredCondition::new_false(ResolvedRefs, reason, message)
}

/// The message of `BundlePublished` while an issuer outside gridtls has shown no CA.
pub(crate) fn awaited_ca(reference: Option<&CaSecretRef>) -> String {
    let source = match reference {
        Some(reference) => format!("Secret {}", reference.name),
        None => "a ca.crt beside a good certificate, or for caSecretRef".into(),
    };
    format!("The bundle has only endpoints. It waits for {source}.")
}
