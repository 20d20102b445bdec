//! The writes and conditions of one object.

use jiff::Timestamp;
use pki::{Authorities, Bundle};
use shared_api::ConditionType::{Accepted, BundlePublished, Issued, ResolvedRefs};
use shared_api::names::{self, key};
use shared_api::reasons::issuing::{Input, Issuing};
use shared_api::telemetry::{CaRotationStatus, IssuerChoice, trust_label};
use shared_api::{DesiredCondition, MetadataExt, SecretData, earliest_after, new_secret};
use tls_secrets::{TlsSecret, has_same_metadata, rotation};

use super::leaves::Needs;
use super::observe::Snapshot;
use super::stages::{NewCa, NextCaSet};
use super::{auth_key, bundle, ca_secret, leaves, stages};
use crate::owned::ChildKind;
use crate::write::Write;

pub struct Plan {
    pub writes: Vec<Write>,
    /// As they will be once the writes are made.
    pub conditions: Vec<DesiredCondition>,
    pub ca_rotation: Option<CaRotationStatus>,
    pub requeue_at: Option<Timestamp>,
}

/// The CAs are stored before anything that comes from them, so a plan that writes them has no
/// other write.
pub fn decide(snapshot: &Snapshot, new_ca: NewCa<'_>, now: Timestamp) -> Result<Plan, pki::Error> {
    let (named, resolved) = resolve(snapshot);
    let status = snapshot.object.status.as_ref();
    let not_stored = |type_| {
        DesiredCondition::new_unknown(
            type_,
            Issuing::NotEvaluated,
            "The CAs are not stored yet. See Issued.",
        )
    };
    let mut plan = Plan {
        writes: Vec::new(),
        conditions: vec![
            DesiredCondition::new_true(Accepted, "The spec is valid."),
            resolved,
        ],
        ca_rotation: status.and_then(|status| status.ca_rotation.clone()),
        requeue_at: None,
    };
    if let Some(refusal) = refuse_ca_secret(snapshot, now) {
        plan.conditions
            .extend([refusal, not_stored(BundlePublished)]);
        return Ok(plan);
    }

    let ca_set = if snapshot.is_ca_writable {
        let mut next = stages::next_ca_set(snapshot, named.as_ref(), new_ca, now)?;
        plan.writes.extend(ca_write(snapshot, &mut next));
        if plan.writes.is_empty() {
            plan.ca_rotation = Some(rotation::status(
                &next.ca_set,
                &next.step,
                plan.ca_rotation.as_ref(),
                now,
            ));
            plan.requeue_at = next.step.progress.wake_at;
        }
        Some(next.ca_set).filter(|_| plan.writes.is_empty())
    } else {
        snapshot
            .ca
            .as_ref()
            .and_then(|secret| secret.authorities().ok())
    };
    match ca_set {
        Some(ca_set) => keep_material(snapshot, &ca_set, &mut plan, now)?,
        None => plan
            .conditions
            .extend([not_stored(Issued), not_stored(BundlePublished)]),
    }
    Ok(plan)
}

/// The write of Secret `<object>-ca`, if it needs one.
fn ca_write(snapshot: &Snapshot, next: &mut NextCaSet) -> Option<Write> {
    let name = snapshot.object.ca_secret_name();
    let existing = snapshot.ca.as_deref();
    let blank = || {
        new_secret(
            snapshot.object.namespace_name(),
            &name,
            names::TLS_SECRET_TYPE,
        )
    };
    let mut secret = existing.cloned().unwrap_or_else(blank);
    snapshot.owner.adopt(&mut secret, snapshot.retains());
    secret.put_authorities(&next.ca_set);
    secret.set_annotation(ca_secret::LOST_CA, next.lost_ca.as_deref());
    if existing == Some(&secret) {
        return None;
    }
    let mut events = std::mem::take(&mut next.step.events);
    if events.is_empty() && existing.is_none_or(|existing| !has_same_metadata(existing, &secret)) {
        events.extend(snapshot.healed(&format!("Secret {name}"), &next.ca_set.bundle()));
    }
    Some(Write::Secret(secret.into(), events))
}

/// Adds the bundles, the leaves, the auth key and the deletions to the plan.
fn keep_material(
    snapshot: &Snapshot,
    ca_set: &Authorities,
    plan: &mut Plan,
    now: Timestamp,
) -> Result<(), pki::Error> {
    let trust = ca_set.bundle();
    let (writes, published) = bundle::publish(snapshot, ca_set, now);
    let mut needs = Needs {
        writes,
        requeue_times: outside_dates(snapshot, &trust),
        ..Needs::default()
    };
    for entry in &snapshot.entries {
        needs.add(leaves::keep(snapshot, entry, ca_set, &trust, now));
    }
    needs.add(auth_key::keep(snapshot, &trust)?);

    let not_opted_in = snapshot.not_opted_in.first().map(|leaf| {
        let message = format!(
            "Certificate {} waits for namespace {}. See ResolvedRefs.",
            leaf.name, leaf.namespace
        );
        DesiredCondition::new_false(Issued, Issuing::AwaitingNamespace, message)
    });
    let listed = snapshot.entries.len() + snapshot.not_opted_in.len();
    let unreadable = snapshot
        .unreadable_condition(Issued)
        .filter(|_| listed < snapshot.object.spec.certificates.len());
    let done = match snapshot.is_provided() {
        true => "The Secrets are yours to write.",
        false => "Every certificate is in its Secret.",
    };
    let done =
        DesiredCondition::new_true(Issued, format!("{done}{}", needs.note.unwrap_or_default()));
    let issued = needs
        .failure
        .or(not_opted_in)
        .or(unreadable)
        .unwrap_or(done);

    plan.conditions.extend([issued, published]);
    plan.writes = needs.writes;
    plan.writes.extend(leftovers(snapshot, ca_set));
    plan.requeue_at = earliest_after(now, needs.requeue_times.into_iter().chain(plan.requeue_at));
    Ok(())
}

/// `Issued`, if Secret `<object>-ca` must not be written.
fn refuse_ca_secret(snapshot: &Snapshot, now: Timestamp) -> Option<DesiredCondition> {
    let secret = snapshot.ca.as_deref()?;
    let name = format!("Secret {}", snapshot.object.ca_secret_name());
    if !snapshot.owner.may_write(secret) {
        return Some(leaves::foreign(&name, "Delete it, or rename this object."));
    }
    ca_secret::foreign_key(snapshot, secret, now).map(|key| leaves::foreign_key(&name, key))
}

/// When each certificate that someone else issued turns valid or expires. No watch tells of either.
fn outside_dates(snapshot: &Snapshot, trust: &Bundle) -> Vec<Timestamp> {
    let mut certificates = trust.clone();
    for entry in &snapshot.entries {
        let outside = if snapshot.is_provided() {
            &entry.secret
        } else {
            &entry.issued
        };
        let Some(secret) = outside else { continue };
        certificates = certificates.union(&secret.bundle());
        certificates =
            certificates.union(&Bundle::from_pem(secret.bytes(key::TLS_CRT)).unwrap_or_default());
    }
    certificates
        .iter()
        .flat_map(|certificate| [certificate.not_before(), certificate.not_after()])
        .collect()
}

/// The CAs in `caSecretRef` if they can be read, and `ResolvedRefs`.
fn resolve(snapshot: &Snapshot) -> (Option<Bundle>, DesiredCondition) {
    let named = snapshot.object.issuer().ca_secret_ref().map(|reference| {
        let (name, key) = (&reference.name, &reference.key);
        match snapshot.outside_ca.as_ref().map(|secret| secret.bytes(key)) {
            None | Some([]) => Err(DesiredCondition::new_false(
                ResolvedRefs,
                Input::RefNotFound,
                format!("Secret {name}, the caSecretRef, is missing or lacks {key}. Create it."),
            )),
            Some(pem) => Bundle::from_pem(pem).map_err(|error| {
                DesiredCondition::new_false(
                    ResolvedRefs,
                    Input::CaUnreadable,
                    format!("Key {key} of Secret {name} is no CA: {error}. Replace it."),
                )
            }),
        }
    });
    let not_opted_in = snapshot.not_opted_in.first().map(|leaf| {
        let message = format!(
            "Namespace {} has not opted in to certificate {}. Label it {}=true.",
            leaf.namespace,
            leaf.name,
            trust_label(snapshot.object.namespace_name())
        );
        DesiredCondition::new_false(ResolvedRefs, Input::NamespaceNotTrusting, message)
    });
    let damaged = snapshot.damaged_ca().map(|damage| {
        DesiredCondition::new_false(
            ResolvedRefs,
            Input::CaUnreadable,
            format!("{damage} Write the whole CA there, as PEM."),
        )
    });
    match named.transpose() {
        Ok(named) => (
            named,
            damaged.or(not_opted_in).unwrap_or_else(|| {
                DesiredCondition::new_true(ResolvedRefs, "Everything that the spec names is there.")
            }),
        ),
        Err(condition) => (None, condition),
    }
}

/// The deletions of what the object no longer asks for.
fn leftovers(snapshot: &Snapshot, ca_set: &Authorities) -> Vec<Write> {
    let mut all = snapshot.leftovers.clone();
    // cert-manager goes on renewing the leaves until the CA that takes over from it signs.
    let is_built_in = matches!(snapshot.object.issuer(), IssuerChoice::BuiltIn(_));
    if snapshot.is_provided() || (is_built_in && ca_set.signing.signer.is_some()) {
        for entry in &snapshot.entries {
            all.extend(
                entry
                    .certificate
                    .iter()
                    .map(|it| (ChildKind::Certificate, it.metadata.clone())),
            );
        }
        for entry in &snapshot.entries {
            all.extend(
                entry
                    .issued
                    .iter()
                    .map(|it| (ChildKind::Secret, it.metadata.clone())),
            );
        }
    }
    all.retain(|(kind, meta)| {
        let is_opted_in = meta
            .namespace
            .iter()
            .any(|it| snapshot.bundles.contains_key(it) || snapshot.unreadable.contains(it));
        let is_retained = snapshot.retains() && *kind == ChildKind::Secret && is_opted_in;
        snapshot.owner.wrote(meta) && meta.deletion_timestamp.is_none() && !is_retained
    });
    all.into_iter()
        .map(|(kind, meta)| Write::Delete(kind, meta.into()))
        .collect()
}
