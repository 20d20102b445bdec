//! Secret `<object>-ca`: which CAs are ours, which keys must not be overwritten, and what is left when it is lost.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Bundle, Certificate, PrivateKey};
use shared_api::names::{TLS_SECRET_TYPE, annotation};
use shared_api::telemetry::{TelemetryTLS, ca_name};
use shared_api::{MetadataExt, SecretData, new_secret};
use tls_secrets::{Owner, TlsSecret};

use crate::telemetry::predecessors::Predecessors;
use crate::telemetry::snapshot::Snapshot;

/// On the Secret: the fingerprint of the last CA whose key was lost, so that each loss is told of once.
pub const LOST_CA: &str = "gridtls.dev/lostCa";

/// The Secret as it is, or an empty one, marked as the object's.
pub fn claimed(snapshot: &Snapshot) -> Secret {
    let object = &snapshot.object;
    let blank = || {
        new_secret(
            object.namespace_name(),
            &object.ca_secret_name(),
            TLS_SECRET_TYPE,
        )
    };
    let mut secret = snapshot.ca.as_deref().cloned().unwrap_or_else(blank);
    snapshot.owner.adopt(&mut secret, object.retains());
    secret.set_annotation(
        annotation::MIN_OVERLAP,
        Some(&object.spec.min_overlap.to_string()),
    );
    secret
}

/// The newest CA that we made and should be able to sign with, if its key is gone.
pub fn keyless<'a>(snapshot: &Snapshot, ca_set: &'a Authorities) -> Option<&'a Certificate> {
    let keyless = ca_set
        .next
        .iter()
        .chain([&ca_set.signing])
        .filter(|authority| authority.signer.is_none());
    keyless
        .flat_map(|authority| authority.certificates.iter())
        .find(|ca| is_own(snapshot, ca))
}

/// The entry of the Secret that holds a private key that we didn't make, and that may exist nowhere else.
pub fn foreign_key(snapshot: &Snapshot, secret: &Secret, now: Timestamp) -> Option<&'static str> {
    if snapshot.stored.is_some() {
        return None;
    }
    let recovered = recover(snapshot, now);
    // Our copy of the key in `caSecretRef` is not the only one.
    let named = snapshot.found(now).ca_secret.and_then(|it| it.pair().ok());
    let is_foreign = |(crt, key): &(&str, &str)| {
        let beside = Certificate::from_pem(secret.bytes(crt)).ok();
        let is_ours = |ca: &Certificate| is_own(snapshot, ca);
        match PrivateKey::from_pem(secret.bytes(key)) {
            Ok(key) if named.as_ref().is_some_and(|pair| *pair.key() == key) => false,
            Ok(key) => !beside
                .iter()
                .chain(recovered.iter())
                .any(|ca| is_ours(ca) && ca.matches_key(&key)),
            Err(pki::Error::EncryptedKey) => true,
            // It is one of ours that was damaged, or another CA's of a kind that we can't read.
            Err(_) => !secret.bytes(key).is_empty() && beside.is_some_and(|ca| !is_ours(&ca)),
        }
    };
    [("tls.crt", "tls.key"), ("next.crt", "next.key")]
        .into_iter()
        .find(is_foreign)
        .map(|(_, key)| key)
}

/// The CAs that the leaves in use were given. Whoever can edit a Secret in another namespace must not add one, so
/// a CA counts only if status lists it, or it issued a leaf here.
pub fn recover(snapshot: &Snapshot, now: Timestamp) -> Bundle {
    let mut recovered = Vec::new();
    for entry in snapshot
        .entries
        .iter()
        .filter(|_| snapshot.issuer().writes_secrets())
    {
        let Some(secret) = snapshot.existing(entry) else {
            continue;
        };
        let given = secret.bundle();
        recovered.extend(given.iter().filter(|ca| is_trusted(snapshot, ca)).cloned());
        let pair = secret
            .pair()
            .ok()
            .filter(|_| entry.leaf.namespace == snapshot.object.namespace_name());
        recovered.extend(pair.and_then(|pair| given.anchor_of(pair.chain(), now).cloned()));
    }
    recovered.into_iter().collect()
}

/// Whether we made that CA for the object, or for one whose CA it has taken over.
pub fn is_own(snapshot: &Snapshot, ca: &Certificate) -> bool {
    let predecessors = predecessors(snapshot);
    let predecessors = predecessors
        .with_ca()
        .filter_map(|id| Owner::parse::<TelemetryTLS>(id));
    let names = predecessors.map(|(namespace, name)| ca_name(namespace, name));
    let key = ca.public_key().sha256();
    let is_named = |name| ca.common_name() == Some(pki::common_name(&format!("{name} {key:.8}")));
    names
        .chain([snapshot.issuer().ca_name(&snapshot.object)])
        .any(is_named)
}

/// The deleted objects that this one has taken over from.
pub fn predecessors(snapshot: &Snapshot) -> Predecessors {
    Predecessors::of(snapshot.ca.as_deref().filter(|it| snapshot.owner.owns(*it)))
}

fn is_trusted(snapshot: &Snapshot, ca: &Certificate) -> bool {
    let mut trusted = snapshot.object.trusted_sha256().iter();
    trusted.any(|listed| listed == ca.fingerprint())
}
