//! What each leaf Secret is to hold.

mod certificate;
mod renewal;

use issuer::Signer;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::Stage;
use pki::{Authorities, Bundle, Certificate, KeyPair, schedule};
use shared_api::ConditionType::Issued;
use shared_api::names::{self, annotation, key};
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::{Event, MetadataExt, SecretData, new_secret};
use tls_secrets::formats::{self, Keystores};
use tls_secrets::{TlsSecret, expected, expected_of_adopted, has_same_metadata, is_stub, template};

use self::renewal::LeafState;
use super::adoption;
use super::needs::Needs;
use super::other_owner::OtherOwner;
use super::rsa_keys::KeyRequest;
use super::snapshot::{Entry, Snapshot};
use crate::children::Child;
use crate::new_leaf::{Cause, NewLeaf, put_trust};
use crate::write::Write;

pub fn keep(
    snapshot: &Snapshot,
    entry: &Entry,
    ca_set: &Authorities,
    trust: &Bundle,
    now: Timestamp,
) -> Result<Needs, pki::Error> {
    let leaf = &entry.leaf;
    let existing = snapshot.existing(entry);
    if !snapshot.issuer().writes_secrets() {
        return Ok(release(snapshot, entry));
    }
    if let Some(theirs) = entry.secret.as_deref().filter(|_| existing.is_none()) {
        return Ok(adoption::keep(snapshot, entry, theirs, ca_set, now));
    }

    let filled = existing.filter(|secret| !is_stub(secret));
    let validated = filled.map(|secret| secret.validate(&expected(leaf, trust), now));
    let mut state = LeafState {
        snapshot,
        entry,
        ca_set,
        trust,
        current: validated.as_ref().and_then(|result| result.as_ref().ok()),
        now,
    };
    let adopted = filled.and_then(|secret| adopted_pair(&state, secret));
    state.current = adopted.as_ref().or(state.current);
    let current = state.current;
    let mut needs = Needs::default();
    if let Some(pair) = current {
        let leaf = pair.leaf();
        needs.requeue_times = vec![
            state.overdue_at(pair),
            schedule::tenth_left(leaf),
            leaf.not_after(),
        ];
    }
    let renewal = if adopted.is_some() {
        None
    } else {
        allowed_renewal(&state, &mut needs)
    };
    if let Some(spec) = snapshot.issuer().certificate_spec(&snapshot.object, leaf) {
        needs.add(certificate::keep(
            &state,
            spec,
            renewal.is_some() || current.is_some(),
        ));
    }

    let keystores = match leaf
        .password_ref()
        .map(|it| snapshot.references.password(it))
    {
        None => Keystores::Absent,
        Some(Ok(password)) => Keystores::WithPassword(password.into()),
        Some(Err(_)) => {
            let message = format!("{} waits for its password. See ResolvedRefs.", name(entry));
            needs.fail(Issuing::AwaitingPassword, message);
            // Its keys change together, unless the PEM would stop working too.
            if filled.is_none()
                || current.is_some_and(|pair| now < schedule::tenth_left(pair.leaf()))
            {
                return Ok(needs);
            }
            Keystores::Unchanged
        }
    };
    let blank = || new_secret(&leaf.namespace, &leaf.secret_name, names::TLS_SECRET_TYPE);
    let mut secret = existing.cloned().unwrap_or_else(blank);
    template::apply(&mut secret, &leaf.secret_template);
    snapshot.owner.adopt(&mut secret, snapshot.object.retains());
    let mark = adopted.as_ref().map(|pair| pair.leaf().fingerprint());
    let Some((signer, reason)) = renewal else {
        if let Some(existing) = filled {
            secret.set_annotation(annotation::ADOPTED_LEAF, mark);
            needs
                .writes
                .extend(without_new_leaf(&state, existing, secret, &keystores)?);
        }
        return Ok(needs);
    };
    secret.set_annotation(annotation::ADOPTED_LEAF, None);
    snapshot
        .issuer()
        .crl(&snapshot.offer, trust)
        .put_in(&mut secret);

    // cert-rotation-controller may not have seen what pods were running on until now.
    let is_takeover = filled.is_none()
        && (existing.is_some()
            || snapshot
                .condition(Issued)
                .is_some_and(|it| it.is_because(Issuing::SecretForeign)));
    if is_takeover {
        secret.set_annotation(annotation::CA_CHANGED_AT, Some(&now.to_string()));
        secret.record_change(key::CA_CRT, now);
    } else if existing.is_some() {
        secret.record_change(key::TLS_CRT, now);
    }
    let required_at = snapshot
        .object
        .annotation(annotation::CERT_ROTATION_REQUIRED_AT);
    secret.set_annotation(annotation::CERT_ROTATION_SERVED, required_at);
    let mut listed = snapshot
        .object
        .status
        .iter()
        .flat_map(|status| &status.certificates);
    let cause = match &validated {
        _ if filled.is_some_and(Secret::has_adopted_leaf) => {
            Cause::Renewal("the last was from an earlier issuer")
        }
        Some(Ok(_)) => Cause::Renewal(reason),
        Some(Err(error)) => Cause::Invalid(error.to_string()),
        None if existing.is_none() && listed.any(|it| it.secret_name == leaf.secret_name) => {
            Cause::Deleted
        }
        None => Cause::First,
    };
    let new_leaf = NewLeaf {
        secret,
        signer,
        request: state.request(),
        cause,
        trust: trust.clone(),
        signing: ca_set.signing.certificates.clone(),
        combined_pem: leaf.formats.combined_pem,
        keystores,
    };
    needs.writes.push(Write::Leaf(new_leaf.into()));
    Ok(needs)
}

fn name(entry: &Entry) -> Child {
    Child::of_leaf(&entry.leaf)
}

/// A pair from an earlier issuer that is served on, whatever its names, since pods may not trust its successor yet.
fn adopted_pair(state: &LeafState<'_>, secret: &Secret) -> Option<KeyPair> {
    if state.ca_set.state.stage != Stage::Trusting {
        return None;
    }
    // A leaf from a shared CA or the hub lacks the short names that any other issuer is asked for.
    let object = &state.snapshot.object;
    let path = format!("/ns/{}/{}", object.namespace_name(), state.entry.leaf.name);
    let has_own_uri =
        |leaf: Certificate| leaf.uris().first().is_some_and(|uri| uri.ends_with(&path));
    let has_left_shared_ca =
        state.ca_set.signing.signer.is_none() && secret.leaf().is_ok_and(has_own_uri);
    if !secret.has_adopted_leaf() && !has_left_shared_ca {
        return None;
    }
    secret
        .validate(&expected_of_adopted(state.trust), state.now)
        .ok()
}

/// [`LeafState::renewal`], unless the leaf may not be issued, or not yet.
fn allowed_renewal(state: &LeafState<'_>, needs: &mut Needs) -> Option<(Signer, &'static str)> {
    let LeafState {
        snapshot,
        entry,
        current,
        ..
    } = state;
    let issuer = snapshot.issuer();
    if let Some(refused) = issuer
        .refused_names(&snapshot.object, &entry.leaf, &snapshot.offer)
        .first()
    {
        let advice = issuer.grant_advice(&snapshot.object, &snapshot.offer);
        let message = format!(
            "Certificate {} asks for {refused}. {advice}",
            entry.leaf.name
        );
        needs.fail(Issuing::NameNotAllowed, message);
        return None;
    }
    let Some((signer, reason)) = state.renewal(needs) else {
        if current.is_none() && issuer.signs() {
            let message = format!(
                "{} needs a certificate, and no CA can sign. See ResolvedRefs.",
                name(entry)
            );
            needs.fail(Issuing::AwaitingCa, message);
        }
        return None;
    };
    if signer.pair().is_none() && entry.leaf.key_algorithm.is_rsa() {
        needs.rsa_keys.push(KeyRequest::of(entry));
        if entry.rsa_key.is_none() {
            if current.is_none() {
                needs.fail(
                    Issuing::GeneratingKey,
                    format!("An RSA key is being made for {}.", name(entry)),
                );
            }
            return None;
        }
    }
    Some((signer, reason))
}

/// The write of a Secret that keeps its pair, if it needs one.
fn without_new_leaf(
    state: &LeafState<'_>,
    existing: &Secret,
    mut secret: Secret,
    keystores: &Keystores,
) -> Result<Option<Write>, pki::Error> {
    let LeafState {
        snapshot,
        entry,
        trust,
        ..
    } = *state;
    put_trust(
        &mut secret,
        state.current,
        trust,
        &state.ca_set.signing.certificates,
        state.now,
    );
    let is_intact = *existing == secret
        || (has_same_metadata(existing, &secret) && existing.bundle() == *trust);
    formats::put_in_secret(&mut secret, entry.leaf.formats.combined_pem, keystores)?;
    snapshot
        .issuer()
        .crl(&snapshot.offer, trust)
        .put_in(&mut secret);
    if *existing == secret {
        return Ok(None);
    }
    let has_new_formats =
        existing.annotation(annotation::FORMATS) != secret.annotation(annotation::FORMATS);
    let event = match is_intact {
        true => has_new_formats.then(|| {
            let message = format!(
                "The other formats in {} were brought up to date.",
                name(entry)
            );
            Event::normal(IssuingEvent::FormatsWritten, message)
        }),
        false => snapshot.healed(&name(entry), trust),
    };
    Ok(Some(Write::Secret(secret.into(), Vec::from_iter(event))))
}

/// A Secret that we issued before it was provided is the user's now, and must not go with the object.
fn release(snapshot: &Snapshot, entry: &Entry) -> Needs {
    let mut needs = Needs::default();
    let is_orphan = entry
        .other_owner
        .as_ref()
        .is_some_and(OtherOwner::has_let_go);
    if let Some(existing) = entry
        .secret
        .as_deref()
        .filter(|it| is_orphan || snapshot.owner.owns(*it))
    {
        let mut secret = existing.clone();
        snapshot.owner.adopt(&mut secret, true);
        secret.set_annotation(annotation::WRITTEN_AS, None);
        if secret != *existing {
            needs.writes.push(Write::Secret(secret.into(), Vec::new()));
        }
    }
    needs
}
