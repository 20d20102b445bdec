//! What the Secret of the grid's CAs holds after an answer of the signer. There is no I/O.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::Certificate;
use shared_api::SecretData;
use shared_api::names::key;
use tls_secrets::TlsSecret;
use trust::retired::{self, Cas};

/// Stores the CAs on offer, with the one that signs first, unless they go back to a CA that the site has retired.
/// Returns whether they do. `leaf` is the site's identity.
pub fn put_cas(secret: &mut Secret, offered: Cas<'_>, leaf: &Certificate, now: Timestamp) -> bool {
    let bundle = secret.bundle();
    let first = Certificate::from_pem(secret.bytes(key::CA_CRT)).ok();
    // An identity may outlast the time in which its CA signs.
    let signing = match bundle.issuer_of(leaf) {
        Some(issuer) if retired::is_noted(secret, issuer) => first.as_ref(),
        issuer => issuer,
    };
    let held = Cas {
        signing,
        bundle: &bundle,
        aborted: None,
    };
    if retired::goes_back(secret, held, offered) {
        return true;
    }
    if let (Some(old), Some(new)) = (held.signing, offered.signing)
        && old != new
        && !retired::is_noted(secret, old)
    {
        retired::note(secret, [old.fingerprint()]);
    }
    if bundle != *offered.bundle || offered.signing.is_some_and(|ca| Some(ca) != first.as_ref()) {
        let first = offered.signing.into_iter().cloned().collect();
        secret.put_bundle_with_first(offered.bundle, &first, now);
    }
    false
}
