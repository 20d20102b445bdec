//! What each entry's Secret is to hold.

mod certificate;
mod renewal;

use issuer::{Signer, policy};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{KeyPair, keystore, schedule};
use shared_api::names::{self, annotation, key};
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::workloads::DeclaredConsumer;
use shared_api::{Event, MetadataExt, SecretData, new_secret};
use tls_secrets::formats::{self, Keystores};
use tls_secrets::{TlsSecret, has_same_metadata, is_stub, template};

pub use self::renewal::Cas;
use self::renewal::{Renewal, State};
use super::adoption;
use super::ca::secret::copy_annotations;
use super::needs::Needs;
use super::other_owner::OtherOwner;
use super::snapshot::{Entry, Snapshot};
use crate::children::Child;
use crate::new_leaf::{Cause, NewLeaf, put_trust};
use crate::write::Write;

pub fn keep(
    snapshot: &Snapshot,
    entry: &Entry,
    cas: &Cas<'_>,
    now: Timestamp,
) -> Result<Needs, pki::Error> {
    if !snapshot.issuer().writes_secrets() {
        return Ok(release(snapshot, entry));
    }
    let existing = snapshot.existing(entry);
    if let Some(theirs) = entry.secret.as_deref().filter(|_| existing.is_none()) {
        return Ok(adoption::keep(snapshot, entry, theirs, cas.ca_set, now));
    }

    let leaf = &entry.leaf;
    let filled = existing.filter(|secret| !is_stub(secret));
    let mut needs = Needs::default();
    if let Some(secret) = filled.and_then(|it| with_new_crls(snapshot, it, now)) {
        needs.writes.push(Write::Secret(secret.into(), Vec::new()));
        return Ok(needs);
    }
    let state = State::new(snapshot, entry, filled, cas, now);
    let renewal = state.renewal(&mut needs);
    let current = state.served(&renewal);
    if let Some(spec) = snapshot.issuer().certificate_spec(&snapshot.object, leaf) {
        let has_pair = current.is_some() || matches!(renewal, Renewal::Now { .. });
        needs.add(certificate::keep(&state, spec, has_pair));
    }
    let Some(keystores) = keystores(&state, current, &mut needs) else {
        return Ok(needs);
    };

    let blank = || new_secret(&leaf.namespace, &leaf.secret_name, names::TLS_SECRET_TYPE);
    let mut secret = existing.cloned().unwrap_or_else(blank);
    template::apply(&mut secret, &leaf.secret_template);
    snapshot.owner.adopt(&mut secret, snapshot.object.retains());
    copy_annotations(snapshot, &mut secret);
    let object = &snapshot.object;
    DeclaredConsumer::note(
        &object.spec.rollout.consumers,
        object.namespace_name(),
        Some(&leaf.name),
        &mut secret,
    );
    // cert-rotation-controller doesn't check that a leaf with this annotation has the entry's names.
    let is_adopted = matches!(renewal, Renewal::AfterTrusting)
        && (state.valid().is_none() || secret.has_adopted_leaf());
    let adopted = current
        .filter(|_| is_adopted)
        .map(|it| it.leaf().fingerprint());
    secret.set_annotation(annotation::ADOPTED_LEAF, adopted);
    if leaf.alias().is_some() {
        secret.set_annotation(annotation::ADOPTED_ALIAS, None);
    }
    let write = match (renewal, filled) {
        (
            Renewal::Now {
                signer,
                reason,
                is_early,
            },
            _,
        ) => Some(with_new_leaf(
            &state, secret, signer, reason, is_early, keystores,
        )),
        (_, Some(existing)) => with_same_leaf(&state, existing, secret, current, &keystores)?,
        (_, None) => None,
    };
    needs.writes.extend(write);
    Ok(needs)
}

/// The Secret with the hub's new CRLs, if there are any. They get a write of their own, which waits for no leaf and no
/// password.
fn with_new_crls(snapshot: &Snapshot, existing: &Secret, now: Timestamp) -> Option<Secret> {
    let hub = snapshot.offer.hub.as_ref()?;
    let held = existing.bytes(key::CA_CRL);
    if existing.annotation(annotation::CRL).is_none() || held == hub.crl_pem.as_bytes() {
        return None;
    }
    let pem = hub.updated_crls(held, &existing.bundle(), now)?;
    let mut secret = existing.clone();
    secret.put(key::CA_CRL, pem);
    Some(secret)
}

/// What becomes of the Secret's keystores. `None` if the whole Secret waits for their password.
fn keystores(state: &State<'_>, current: Option<&KeyPair>, needs: &mut Needs) -> Option<Keystores> {
    let Some(reference) = state.entry.leaf.password_ref() else {
        return Some(Keystores::Absent);
    };
    if let Ok(password) = state.snapshot.references.password(reference) {
        let adopted = || {
            state
                .entry
                .secret
                .as_ref()?
                .annotation(annotation::ADOPTED_ALIAS)
        };
        let alias = state.entry.leaf.alias().or_else(adopted);
        return Some(Keystores::Kept {
            password: password.into(),
            alias: alias.unwrap_or(keystore::DEFAULT_ALIAS).into(),
        });
    }
    let message = format!("{} waits for its password. See ResolvedRefs.", state.name());
    needs.fail(Issuing::AwaitingPassword, message);
    // The PEM and the keystores change together, unless the leaf is invalid or near its expiry.
    let can_wait = current.is_some_and(|pair| state.now < schedule::tenth_left(pair.leaf()));
    (state.secret.is_some() && !can_wait).then_some(Keystores::Unchanged)
}

/// The write that gives the Secret a new leaf.
fn with_new_leaf(
    state: &State<'_>,
    mut secret: Secret,
    signer: Signer,
    reason: &'static str,
    is_early: bool,
    keystores: Keystores,
) -> Write {
    let State {
        snapshot,
        entry,
        cas,
        now,
        ..
    } = *state;
    let status = snapshot.object.status.as_ref();
    let name = state.name().to_string();
    let was_foreign =
        entry.secret.is_none() && status.is_some_and(|it| it.foreign_secrets.contains(&name));
    // cert-rotation-controller may not have seen what pods ran on before: an empty Secret, or someone else's.
    if was_foreign || (entry.secret.is_some() && state.secret.is_none()) {
        secret.set_annotation(annotation::CA_CHANGED_AT, Some(&now.to_string()));
        secret.record_change(key::CA_CRT, now);
    } else if entry.secret.is_some() {
        secret.record_change(key::TLS_CRT, now);
    } else if cas.ca_set.next.is_some() {
        // The Secret was deleted with its record of the bundle's change, and its pods may still lack the new CA.
        secret.record_change(key::CA_CRT, now);
    }
    for request in policy::requests(&snapshot.object, &entry.leaf.name) {
        request.mark(&mut secret);
    }
    snapshot
        .issuer()
        .crl(&snapshot.offer, cas.trust)
        .put_in(&mut secret);

    let mut listed = status.iter().flat_map(|status| &status.certificates);
    let cause = match &state.validated {
        _ if state.secret.is_some_and(Secret::has_adopted_leaf) && state.usable.is_some() => {
            Cause::Renewal("the last was from an earlier issuer")
        }
        Some(Ok(_)) => Cause::Renewal(reason),
        Some(Err(error)) => Cause::Invalid(error.to_string()),
        None if entry.secret.is_none()
            && listed.any(|it| it.secret_name == entry.leaf.secret_name) =>
        {
            Cause::Deleted
        }
        None => Cause::First,
    };
    let warning = if was_foreign {
        Some(format!(
            "{name} was someone else's and was deleted, so its leaf is from another CA now. Its pods and their peers refuse each other until all of them trust that CA."
        ))
    } else {
        let late = cas
            .late
            .as_ref()
            .map(|late| format!(" It was waiting for {late}."));
        let late = late.unwrap_or_default();
        is_early.then(|| {
            format!("{name} could not wait for the CA rotation. Clients refuse it until they run the new bundle.{late}")
        })
    };
    Write::Leaf(Box::new(NewLeaf {
        secret,
        signer,
        request: state.request(),
        cause,
        warning: warning.map(|it| Event::warning(IssuingEvent::IssuedEarly, it)),
        trust: cas.trust.clone(),
        signing: cas.ca_set.signing.certificates.clone(),
        combined_pem: entry.leaf.formats.combined_pem,
        keystores,
    }))
}

/// The write of a Secret that keeps its pair, if it needs one.
fn with_same_leaf(
    state: &State<'_>,
    existing: &Secret,
    mut secret: Secret,
    current: Option<&KeyPair>,
    keystores: &Keystores,
) -> Result<Option<Write>, pki::Error> {
    let State {
        snapshot,
        entry,
        cas,
        now,
        ..
    } = *state;
    put_trust(
        &mut secret,
        current,
        cas.trust,
        &cas.ca_set.signing.certificates,
        now,
    );
    let is_intact = *existing == secret
        || (has_same_metadata(existing, &secret) && existing.bundle() == *cas.trust);
    formats::put_in_secret(&mut secret, entry.leaf.formats.combined_pem, keystores)?;
    snapshot
        .issuer()
        .crl(&snapshot.offer, cas.trust)
        .put_in(&mut secret);
    if *existing == secret {
        return Ok(None);
    }
    let has_new_formats =
        existing.annotation(annotation::FORMATS) != secret.annotation(annotation::FORMATS);
    let name = Child::of_leaf(&entry.leaf);
    let event = match is_intact {
        true => has_new_formats.then(|| {
            let message = format!("The other formats in {name} were brought up to date.");
            Event::normal(IssuingEvent::FormatsWritten, message)
        }),
        false => snapshot.healed(name, cas.trust),
    };
    Ok(Some(Write::Secret(secret.into(), Vec::from_iter(event))))
}

/// Under `issuer.provided`, a Secret that we issued earlier becomes the user's, and must not be deleted with the
/// object.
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
