//! The writes and conditions of one object.

use issuer::Wanted;
use issuer::references::unresolved;
use jiff::Timestamp;
use pki::{Authorities, Bundle};
use shared_api::ConditionType::{Accepted, BundlePublished, Issued, ResolvedRefs};
use shared_api::names::{annotation, key};
use shared_api::reasons::issuing::{Input, Issuing};
use shared_api::telemetry::{CaRotationStatus, OrphanStatus, StageReport, trust_label};
use shared_api::{DesiredCondition, MetadataExt, SecretData, earliest_after};
use tls_secrets::{TlsSecret, has_same_metadata};

use super::ca::{self, NextCaSet, group, secret, takeover};
use super::needs::{Needs, foreign, foreign_key};
use super::rsa_keys::KeyRequest;
use super::snapshot::Snapshot;
use super::{auth_key, bundle, leaf, orphans, references, spec};
use crate::children::ChildKind;
use crate::write::Write;

pub struct Plan {
    pub writes: Vec<Write>,
    /// As they will be once the writes are made.
    pub conditions: Vec<DesiredCondition>,
    pub ca_rotation: Option<CaRotationStatus>,
    pub shared_ca: Option<StageReport>,
    pub orphans: Vec<OrphanStatus>,
    pub rsa_keys: Vec<KeyRequest>,
    pub requeue_at: Option<Timestamp>,
}

/// The CAs are stored before anything that comes from them, so a plan that writes them has no
/// other write.
pub fn decide(snapshot: &Snapshot, now: Timestamp) -> Result<Plan, pki::Error> {
    let resolved = resolve(snapshot, now);
    let status = snapshot.object.status.as_ref();
    let not_stored = |type_| {
        DesiredCondition::new_unknown(
            type_,
            Issuing::NotEvaluated,
            "The CAs are not stored yet. See Issued.",
        )
    };
    let accepted = match spec::harmless_mistake(&snapshot.object, now) {
        Some(message) => DesiredCondition::new_false(Accepted, Input::SpecInvalid, message),
        None => DesiredCondition::new_true(Accepted, "The spec is valid."),
    };
    let mut plan = Plan {
        writes: Vec::new(),
        conditions: vec![accepted, resolved.condition],
        shared_ca: None,
        orphans: Vec::new(),
        rsa_keys: Vec::new(),
        ca_rotation: status.and_then(|status| status.ca_rotation.clone()),
        requeue_at: None,
    };
    let refusal = refuse_ca_secret(snapshot, now);
    if let Some(write) = takeover::copy_ca(snapshot, refusal.is_some()) {
        plan.writes.push(write);
        plan.conditions
            .extend([not_stored(Issued), not_stored(BundlePublished)]);
        return Ok(plan);
    }
    if let Some(refusal) = refusal.or_else(|| takeover::wait(snapshot)) {
        plan.conditions
            .extend([refusal, not_stored(BundlePublished)]);
        return Ok(plan);
    }

    let ca_set = if snapshot.is_ca_writable {
        let mut next = ca::next_ca_set(snapshot, &resolved.wanted, now)?;
        plan.writes
            .extend(ca_write(snapshot, &mut next, &resolved.additional_cas));
        if plan.writes.is_empty() {
            let existing = plan.ca_rotation.as_ref();
            let ca_rotation = trust::status::ca_rotation(&next.ca_set, &next.step, existing, now);
            plan.ca_rotation = Some(ca_rotation);
            plan.requeue_at = next.step.progress.wake_at;
        }
        Some(next.ca_set).filter(|_| plan.writes.is_empty())
    } else {
        snapshot.stored.clone()
    };
    match ca_set {
        Some(ca_set) => keep_material(snapshot, &ca_set, &mut plan, now)?,
        None => plan
            .conditions
            .extend([not_stored(Issued), not_stored(BundlePublished)]),
    }
    Ok(plan)
}

/// What the Secrets and ConfigMaps that the spec names hold.
struct Resolved {
    wanted: Wanted,
    additional_cas: Bundle,
    /// `ResolvedRefs`.
    condition: DesiredCondition,
}

fn resolve(snapshot: &Snapshot, now: Timestamp) -> Resolved {
    let (object, references) = (&snapshot.object, &snapshot.references);
    let (issuer, found) = (snapshot.issuer(), snapshot.found(now));
    let (wanted, ca_failure) = match issuer.wanted(&found) {
        Ok(wanted) => (wanted, None),
        Err(failure) => (Wanted::Unknown, Some(failure)),
    };
    let stored = snapshot.ca.as_ref().map(|it| it.additional_cas());
    let (additional_cas, additional_failure) =
        references.additional_cas(object, stored.unwrap_or_default());
    let not_opted_in = snapshot.not_opted_in.first().map(|leaf| {
        let message = format!(
            "Namespace {} has not opted in to certificate {}. Label it {}=true.",
            leaf.namespace,
            leaf.name,
            trust_label(object.namespace_name())
        );
        unresolved(Input::NamespaceNotTrusting, message)
    });
    let condition = ca_failure
        .or_else(|| issuer.fault(&found))
        .or_else(|| references::password_refs(object).find_map(|it| references.password(it).err()))
        .or(additional_failure)
        .or(not_opted_in)
        .unwrap_or_else(|| {
            DesiredCondition::new_true(ResolvedRefs, "Everything that the spec names is there.")
        });
    Resolved {
        wanted,
        additional_cas,
        condition,
    }
}

/// The write of Secret `<object>-ca`, if it needs one.
fn ca_write(snapshot: &Snapshot, next: &mut NextCaSet, additional: &Bundle) -> Option<Write> {
    let name = snapshot.object.ca_secret_name();
    let existing = snapshot.ca.as_deref();
    let mut secret = secret::claimed(snapshot);
    takeover::predecessors(snapshot).put_in(&mut secret);
    secret.put_authorities(&next.ca_set);
    secret.set_annotation(secret::LOST_CA, next.lost_ca.as_deref());
    secret.set_annotation(
        annotation::SHARED_CA,
        group::mark(snapshot, &next.ca_set).as_deref(),
    );
    match additional.is_empty() {
        true => secret.remove(key::ADDITIONAL_CRT),
        false => secret.put(key::ADDITIONAL_CRT, additional.to_pem()),
    }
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
    plan.shared_ca = group::report(snapshot, ca_set, now);
    let ca_set = &group::with_signers(snapshot, ca_set);
    let trust = ca_set.bundle();
    let (writes, published) = bundle::publish(snapshot, ca_set, now)?;
    let refusal = snapshot.offer.refusal.as_ref();
    let mut needs = Needs {
        writes,
        failure: refusal
            .map(|it| DesiredCondition::new_false(Issued, Issuing::CaNotOffered, &it.message)),
        requeue_times: outside_dates(snapshot, &trust, now),
        ..Needs::default()
    };
    for entry in &snapshot.entries {
        needs.add(leaf::keep(snapshot, entry, ca_set, &trust, now)?);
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
    let done = match !snapshot.issuer().writes_secrets() {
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
    plan.rsa_keys = needs.rsa_keys;
    plan.orphans = orphans::status(&snapshot.orphans, snapshot.object.namespace_name(), &trust);
    plan.writes.extend(unneeded_certificates(snapshot, ca_set));
    plan.requeue_at = earliest_after(now, needs.requeue_times.into_iter().chain(plan.requeue_at));
    Ok(())
}

/// `Issued`, if Secret `<object>-ca` must not be written.
fn refuse_ca_secret(snapshot: &Snapshot, now: Timestamp) -> Option<DesiredCondition> {
    let secret = snapshot.ca.as_deref()?;
    let name = format!("Secret {}", snapshot.object.ca_secret_name());
    if !snapshot.owner.may_write(secret) {
        return Some(match &snapshot.ca_owner {
            Some(other) => other.condition(&name, &snapshot.object),
            None => foreign(
                &name,
                "Rename this object, or delete that Secret if nothing needs it.",
            ),
        });
    }
    secret::foreign_key(snapshot, secret, now).map(|key| foreign_key(&name, key))
}

/// When each certificate that someone else issued turns valid or expires. No watch tells of either.
fn outside_dates(snapshot: &Snapshot, trust: &Bundle, now: Timestamp) -> Vec<Timestamp> {
    let found = snapshot.found(now);
    let mut secrets = found.issued;
    secrets.extend(found.ca_secret);
    if !snapshot.issuer().writes_secrets() {
        secrets.extend(found.secrets);
    }
    let mut certificates = trust.clone();
    for secret in secrets {
        certificates = certificates.union(&secret.bundle());
        certificates =
            certificates.union(&Bundle::from_pem(secret.bytes(key::TLS_CRT)).unwrap_or_default());
    }
    certificates
        .iter()
        .flat_map(|certificate| [certificate.not_before(), certificate.not_after()])
        .collect()
}

/// The deletions of the Certificates of an object that has left cert-manager. Their Secrets are orphans then.
fn unneeded_certificates(snapshot: &Snapshot, ca_set: &Authorities) -> Vec<Write> {
    // cert-manager goes on renewing the leaves until the CA that takes over from it signs.
    let is_built_in = snapshot.issuer().signs();
    let has_left =
        !snapshot.issuer().writes_secrets() || (is_built_in && ca_set.signing.signer.is_some());
    let certificates = snapshot
        .entries
        .iter()
        .filter_map(|it| it.certificate.as_deref());
    certificates
        .map(|it| &it.metadata)
        .filter(|meta| has_left && snapshot.owner.wrote(meta) && meta.deletion_timestamp.is_none())
        .map(|meta| Write::Delete(ChildKind::Certificate, meta.clone().into()))
        .collect()
}
