//! Secret `<object>-ca`: writing it, the keys in it that must not be overwritten, and what is left when it is lost.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::Stage;
use pki::{Authorities, Bundle, Certificate, PrivateKey};
use shared_api::names::{self, TLS_SECRET_TYPE, annotation, key};
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::telemetry::{CertManagerIssuers, TelemetryTLS, ca_name};
use shared_api::{DesiredCondition, Event, MetadataExt, SecretData, new_secret};
use tls_secrets::{Owner, TlsSecret, cas_in, has_same_metadata, is_stub};
use trust::group;

use super::membership;
use crate::telemetry::needs::{foreign, foreign_key};
use crate::telemetry::predecessors::Predecessors;
use crate::telemetry::snapshot::Snapshot;
use crate::write::Write;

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
    let min_overlap = object.spec.min_overlap.to_string();
    secret.set_annotation(annotation::MIN_OVERLAP, Some(&min_overlap));
    secret
}

/// The write that stores these CAs, unless they are stored already. If there is a write, `events` are moved into it.
pub fn write(
    snapshot: &Snapshot,
    events: &mut Vec<Event>,
    ca_set: &Authorities,
    predecessors: &Predecessors,
    additional: &Bundle,
) -> Option<Write> {
    let mut secret = claimed(snapshot);
    secret.put_authorities(ca_set);
    match additional.is_empty() {
        true => secret.remove(key::ADDITIONAL_CRT),
        false => secret.put(key::ADDITIONAL_CRT, additional.to_pem()),
    }
    predecessors.put_in(&mut secret);
    let lost = keyless(snapshot, ca_set).map(Certificate::fingerprint);
    secret.set_annotation(annotation::LOST_CA, lost);
    let copied_from = membership::copied_from(snapshot, ca_set).map(|it| it.to_string());
    secret.set_annotation(annotation::SHARED_CA, copied_from.as_deref());
    old_issuers(snapshot, ca_set).put_in(&mut secret);

    let existing = snapshot.ca.as_deref();
    if existing == Some(&secret) {
        return None;
    }
    let mut events = std::mem::take(events);
    if events.is_empty() && existing.is_none_or(|existing| !has_same_metadata(existing, &secret)) {
        let name = format!("Secret {}", snapshot.object.ca_secret_name());
        events.extend(snapshot.healed(name, &ca_set.bundle()));
    }
    Some(Write::Secret(secret.into(), events))
}

/// The cert-manager issuers of the Secrets that are being handed over. They are on record until the move has settled.
///
/// Unrelated Secrets may stay on such an issuer for good. A person clears the record by setting
/// `gridtls.dev/advanceCaRotation` once more after the last stage.
fn old_issuers(snapshot: &Snapshot, ca_set: &Authorities) -> CertManagerIssuers {
    let is_dismissed = snapshot.stored.as_ref().is_some_and(|stored| {
        stored.state.stage == Stage::Stable && stored.state.advance != ca_set.state.advance
    });
    if ca_set.state.is_settled() || is_dismissed || !snapshot.issuer().writes_secrets() {
        return CertManagerIssuers::default();
    }
    let mut issuers = snapshot
        .ca
        .as_deref()
        .map(CertManagerIssuers::left_by)
        .unwrap_or_default();
    for copy in copies_of_lost_annotations(snapshot) {
        issuers.0.extend(CertManagerIssuers::left_by(copy).0);
    }
    let handed_over = snapshot
        .entries
        .iter()
        .filter(|it| it.is_handed_to(&snapshot.object));
    for secret in handed_over.filter_map(|it| it.secret.as_deref()) {
        // The Secrets of a SelfSigned issuer have no CA in common.
        let is_self_signed = secret.leaf().is_ok_and(|it| it.is_root());
        issuers
            .0
            .extend(CertManagerIssuers::issuer_of(secret).filter(|_| !is_self_signed));
        issuers.0.extend(CertManagerIssuers::left_by(secret).0);
    }
    issuers
}

/// Copies two annotations of `<object>-ca` to an entry's Secret, so that a stage knows what to wait for if
/// `<object>-ca` is lost.
pub fn copy_annotations(snapshot: &Snapshot, secret: &mut Secret) {
    let is_here = secret.metadata.namespace == snapshot.object.metadata.namespace;
    let ca = snapshot.ca.as_deref().filter(|_| is_here);
    for key in [annotation::PREDECESSORS, annotation::OLD_ISSUERS] {
        secret.set_annotation(key, ca.and_then(|it| it.annotation(key)));
    }
}

/// The Secrets with those copies, if `<object>-ca` is lost.
pub fn copies_of_lost_annotations(snapshot: &Snapshot) -> impl Iterator<Item = &Secret> {
    snapshot.secrets().filter(|it| {
        snapshot.stored.is_none() && it.metadata.namespace == snapshot.object.metadata.namespace
    })
}

/// A false `Issued` condition, if the Secret must not be written.
pub fn refusal(snapshot: &Snapshot, now: Timestamp) -> Option<DesiredCondition> {
    let secret = snapshot.ca.as_deref()?;
    let name = format_args!("Secret {}", snapshot.object.ca_secret_name());
    if snapshot.owner.may_write(secret) {
        return key_of_another(snapshot, secret, now).map(|key| foreign_key(name, key));
    }
    Some(match &snapshot.ca_secret_owner {
        Some(other) => other.condition(name, &snapshot.object),
        None => foreign(
            name,
            "Rename this object, or delete that Secret if nothing needs it.",
        ),
    })
}

/// The data key under which a damaged Secret holds a private key that we didn't make. That may be its only copy.
fn key_of_another(snapshot: &Snapshot, secret: &Secret, now: Timestamp) -> Option<&'static str> {
    if snapshot.stored.is_some() {
        return None;
    }
    let recovered = recover(snapshot, now);
    // Our copy of the key in `caSecretRef` is not the only one.
    let named = snapshot.found(now).ca_secret.and_then(|it| it.pair().ok());
    let is_foreign = |(crt, key): &(&str, &str)| {
        let beside = Certificate::from_pem(secret.bytes(crt)).ok();
        let mut known = beside.iter().chain(recovered.iter());
        match PrivateKey::from_pem(secret.bytes(key)) {
            Ok(key) if named.as_ref().is_some_and(|pair| *pair.key() == key) => false,
            Ok(key) => !known.any(|ca| is_own(snapshot, ca) && ca.matches_key(&key)),
            Err(pki::Error::EncryptedKey) => true,
            // The key is ours and damaged, or another CA's in a format that we can't read. The certificate tells which.
            Err(_) => {
                !secret.bytes(key).is_empty() && beside.is_some_and(|ca| !is_own(snapshot, &ca))
            }
        }
    };
    let mut parts = [("tls.crt", "tls.key"), ("next.crt", "next.key")].into_iter();
    parts.find(is_foreign).map(|(_, key)| key)
}

/// The CAs that pods were given before the Secret was lost.
///
/// Whoever can edit a Secret or ConfigMap in another namespace must not add one. So a CA counts only if a status lists
/// it, which tenants can't write, or if it is beside a leaf in the object's own namespace.
pub fn recover(snapshot: &Snapshot, now: Timestamp) -> Bundle {
    if !snapshot.issuer().writes_secrets() {
        return Bundle::default();
    }
    let listed = group::last_trusted(&snapshot.object, &snapshot.group.members);
    let bundles = snapshot.bundles.values().flatten().map(|it| cas_in(it));
    let orphans = snapshot.orphans.iter().map(|it| it.stored.cas());
    let secrets = snapshot.secrets().map(Secret::bundle);
    let mut recovered = Vec::new();
    for cas in bundles
        .chain(orphans)
        .chain(secrets)
        .chain([snapshot.group.cas.clone()])
    {
        let is_listed = |ca: &&Certificate| listed.iter().any(|it| it == ca.fingerprint());
        recovered.extend(cas.iter().filter(is_listed).cloned());
    }
    let is_here = |it: &&Secret| it.metadata.namespace == snapshot.object.metadata.namespace;
    for secret in snapshot.secrets().filter(is_here) {
        let given = secret.bundle();
        let anchor = secret
            .pair()
            .ok()
            .and_then(|it| given.anchor_of(it.chain(), now).cloned());
        // With no status to go by, all of its `ca.crt` counts, since a rotation may have been under way.
        if snapshot.object.trusted_sha256().is_empty() {
            recovered.extend(given.iter().filter(|ca| ca.is_current(now)).cloned());
        }
        recovered.extend(anchor);
    }
    recovered.into_iter().collect()
}

/// The `CaLost` Event, if the key of a CA that gridtls made is gone and that has not been reported yet.
pub fn loss(snapshot: &Snapshot, ca_set: &Authorities) -> Option<Event> {
    let secret = snapshot.ca.as_deref();
    let is_recovered = !ca_set.bundle().is_empty();
    let had_ca = || {
        is_recovered
            || !snapshot.object.trusted_sha256().is_empty()
            || secret.is_some_and(|it| !is_stub(it))
            || snapshot.secrets().any(|it| it.pair().is_ok())
    };
    let told = secret.and_then(|it| it.annotation(annotation::LOST_CA));
    let keyless = keyless(snapshot, ca_set).map(Certificate::fingerprint);
    let is_lost = (snapshot.stored.is_none() && had_ca()) || names::is_requested(keyless, told);
    let outcome = match is_recovered {
        true => "Its CA stays trusted until a new one has taken over.",
        false => {
            "No Secret in this namespace has its CA, so the leaves in other namespaces are replaced at once. Handshakes fail until their pods have restarted."
        }
    };
    let name = snapshot.object.ca_secret_name();
    let message =
        || format!("Secret {name} was deleted, damaged or replaced by an older copy. {outcome}");
    is_lost.then(|| Event::warning(IssuingEvent::CaLost, message()))
}

/// The newest CA that we made for this object and should be able to sign with, if its key is gone.
fn keyless<'a>(snapshot: &Snapshot, ca_set: &'a Authorities) -> Option<&'a Certificate> {
    let newest_first = ca_set.next.iter().chain([&ca_set.signing]);
    let keyless = newest_first.filter(|it| it.signer.is_none());
    keyless
        .flat_map(|it| it.certificates.iter())
        .find(|ca| is_own(snapshot, ca))
}

/// Whether we made that CA for the object, or for one whose CA it has taken over. Its common name says so.
pub fn is_own(snapshot: &Snapshot, ca: &Certificate) -> bool {
    let predecessors = predecessors(snapshot);
    let ids = predecessors.with_ca().chain([&snapshot.owner.id]);
    let key = ca.public_key().sha256();
    let common_name = ca.common_name();
    ids.filter_map(|id| Owner::parse::<TelemetryTLS>(id))
        .any(|(namespace, name)| {
            let name = format!("{} {key:.8}", ca_name(namespace, name));
            common_name == Some(pki::common_name(&name))
        })
}

/// The deleted objects that this one has taken over from.
pub fn predecessors(snapshot: &Snapshot) -> Predecessors {
    Predecessors::of(snapshot.ca.as_deref().filter(|it| snapshot.owner.owns(*it)))
}
