//! The writes and the status of one object. There is no I/O, and time is an argument.

use issuer::references::unresolved;
use issuer::{Signer, Wanted};
use jiff::Timestamp;
use pki::{Authorities, Bundle};
use shared_api::ConditionType::{BundlePublished, Issued, ResolvedRefs};
use shared_api::names::key;
use shared_api::reasons::issuing::{Input, Issuing};
use shared_api::status::IssuerFields;
use shared_api::telemetry::{Usage, trust_label};
use shared_api::{DesiredCondition, Port, SecretData, earliest_after};
use tls_secrets::TlsSecret;
use trust::group;

use super::ca::{self, Next, membership, secret, takeover};
use super::leaf::Cas;
use super::needs::Needs;
use super::rsa_keys::KeyRequest;
use super::snapshot::{Entry, Snapshot};
use super::{adoption, auth_key, bundle, leaf, orphans, references, spec, status};
use crate::children::{Child, ChildKind};
use crate::write::Write;

pub struct Plan {
    pub writes: Vec<Write>,
    /// `conditions` and `fields` make up the status. They are written only from a plan that has no writes.
    pub conditions: Vec<DesiredCondition>,
    pub fields: IssuerFields,
    pub rsa_keys: Vec<KeyRequest>,
    pub requeue_at: Option<Timestamp>,
}

/// The CAs are stored before anything that comes from them, so a plan that writes them has no other write.
pub fn decide(snapshot: &Snapshot, now: Timestamp) -> Result<Plan, pki::Error> {
    let object = &snapshot.object;
    let resolved = resolve(snapshot, now);
    let mut plan = Plan {
        writes: Vec::new(),
        conditions: vec![spec::accepted(object, now), resolved.condition],
        fields: IssuerFields::unchanged(object, snapshot.issuer().name()),
        rsa_keys: Vec::new(),
        requeue_at: None,
    };

    let refusal = secret::refusal(snapshot, now);
    if let Some(write) = takeover::copy_ca(snapshot, refusal.is_some()) {
        return Ok(plan.without_cas(Some(write), None));
    }
    if let Some(refusal) = refusal.or_else(|| takeover::wait(snapshot)) {
        return Ok(plan.without_cas(None, Some(refusal)));
    }
    let mut next = ca::next(snapshot, &resolved.wanted, now)?;
    let predecessors = takeover::predecessors(snapshot);
    let Some(write) = secret::write(
        snapshot,
        &mut next.step.events,
        &next.ca_set,
        &predecessors,
        &resolved.additional_cas,
    ) else {
        plan.add_material(snapshot, &next, now)?;
        return Ok(plan);
    };
    let Some(ca_set) = snapshot.stored.clone().filter(|_| !snapshot.is_ca_writable) else {
        return Ok(plan.without_cas(Some(write), None));
    };
    // The write of the CA Secret has failed, so leaves go on coming from the CAs that are stored.
    let step = trust::rotation::Step {
        gate: next.step.gate,
        ..Default::default()
    };
    plan.add_material(snapshot, &Next { ca_set, step }, now)?;
    Ok(plan)
}

impl Plan {
    /// The plan of an object whose CAs aren't stored yet. `issued` says why, unless `write` will store them.
    fn without_cas(mut self, write: Option<Write>, issued: Option<DesiredCondition>) -> Self {
        let message = "The CAs are not stored yet. See Issued.";
        let unknown = |type_| DesiredCondition::new_unknown(type_, Issuing::NotEvaluated, message);
        self.writes.extend(write);
        self.conditions
            .push(issued.unwrap_or_else(|| unknown(Issued)));
        self.conditions.push(unknown(BundlePublished));
        self
    }

    /// Adds the bundles, the leaves and the auth key, and the status that tells of them.
    fn add_material(
        &mut self,
        snapshot: &Snapshot,
        next: &Next,
        now: Timestamp,
    ) -> Result<(), pki::Error> {
        let signers = match membership::owners_cas(snapshot, &next.ca_set) {
            Some(owner_cas) => &group::with_owners_cas(&next.ca_set, owner_cas),
            None => &next.ca_set,
        };
        let cas = Cas {
            ca_set: signers,
            trust: &signers.bundle(),
            is_next_trusted: ca::is_next_trusted(snapshot, next),
            late: next.step.gate.waiting_for(),
        };
        let (writes, published) = bundle::publish(snapshot, signers, now)?;
        let mut needs = Needs {
            writes,
            requeue_times: outside_dates(snapshot, cas.trust, now),
            ..Needs::default()
        };
        if let Some(refusal) = &snapshot.offer.refusal {
            needs.fail(Issuing::CaNotOffered, refusal.message.clone());
        }
        for entry in &snapshot.entries {
            needs.add(leaf::keep(snapshot, entry, &cas, now)?);
        }
        if let Some(failure) = needs.failure.as_mut().filter(|_| needs.awaits_hand_over) {
            failure.message += &adoption::foreseen(snapshot);
        }
        needs.add(auth_key::keep(snapshot, cas.trust)?);
        self.conditions
            .extend([issued(snapshot, &needs), published]);
        self.writes = needs.writes;
        // The hub may give only so many leaves now, and one that still works can wait.
        self.writes
            .sort_by_key(|write| matches!(write, Write::Leaf(leaf) if leaf.is_renewal()));
        self.writes
            .extend(unneeded_certificates(snapshot, signers, now));
        self.rsa_keys = needs.rsa_keys;

        let (report, reported) = membership::report(snapshot, &next.ca_set, now).unzip();
        let mut ca_rotation = status::ca_rotation(snapshot, next, signers, reported, now);
        ca_rotation.deadline = needs
            .deadlines
            .into_iter()
            .chain(ca_rotation.deadline)
            .min();
        let foreign = snapshot
            .entries
            .iter()
            .filter(|it| it.secret.is_some() && snapshot.existing(it).is_none());
        let is_owner = snapshot.object.spec.shared_with.is_some();
        self.fields = IssuerFields {
            issuer: snapshot.issuer().name(),
            ca_rotation: Some(ca_rotation),
            shared_ca: report,
            offer: membership::offer_status(snapshot),
            users: is_owner.then(|| snapshot.group.count()),
            bundle_copies: bundle::copies(snapshot),
            foreign_secrets: foreign
                .map(|it| Child::of_leaf(&it.leaf).to_string())
                .collect(),
            orphans: orphans::status(
                &snapshot.orphans,
                snapshot.object.namespace_name(),
                cas.trust,
            ),
        };
        // A member that may no longer use the CA holds up a stage until its leaves expire.
        let withdrawn = snapshot.group.members.iter().filter(|it| it.is_withdrawn);
        let times = withdrawn
            .filter_map(|it| it.in_use_until)
            .chain(next.step.progress.wake_at);
        self.requeue_at = earliest_after(now, times.chain(needs.requeue_times));
        Ok(())
    }
}

/// What the Secrets and ConfigMaps that the spec names hold.
struct Resolved {
    wanted: Wanted,
    additional_cas: Bundle,
    /// `ResolvedRefs`.
    condition: DesiredCondition,
}

fn resolve(snapshot: &Snapshot, now: Timestamp) -> Resolved {
    let object = &snapshot.object;
    let references = &snapshot.references;
    let found = snapshot.found(now);
    let (wanted, ca_failure) = match snapshot.issuer().wanted(&found) {
        Ok(wanted) => (wanted, None),
        Err(failure) => (Wanted::Unknown, Some(failure)),
    };
    let (additional_cas, additional_failure) =
        references.additional_cas(object, snapshot.additional_cas());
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
        .or_else(|| snapshot.issuer().fault(&found))
        .or_else(|| references::password_refs(object).find_map(|it| references.password(it).err()))
        .or(additional_failure)
        .or(not_opted_in)
        .or_else(|| snapshot.entries.iter().find_map(unknown_port))
        .unwrap_or_else(|| {
            DesiredCondition::new_true(ResolvedRefs, "Everything that the spec names is there.")
        });
    Resolved {
        wanted,
        additional_cas,
        condition,
    }
}

fn unknown_port(entry: &Entry) -> Option<DesiredCondition> {
    let service = entry
        .leaf
        .service
        .as_ref()
        .filter(|_| entry.port.is_none())?;
    let cause = match &service.port {
        Some(Port::Name(name)) => format!("has no TCP port {name}"),
        Some(Port::Number(_)) | None => "doesn't have exactly one TCP port".into(),
    };
    let message = format!(
        "Service {}/{} is missing, or {cause}, so the endpoint of certificate {} is not known. Create it, or set service.port.",
        entry.leaf.namespace, service.name, entry.leaf.name
    );
    Some(unresolved(Input::RefNotFound, message))
}

/// The `Issued` condition. It has the reason of the first failure, and always lists every name that is refused.
fn issued(snapshot: &Snapshot, needs: &Needs) -> DesiredCondition {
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
    match (needs.failure.clone(), refused_names(snapshot)) {
        (Some(mut failure), Some(refused)) => {
            failure.message += &format!(" {refused}");
            failure
        }
        (None, Some(refused)) => {
            DesiredCondition::new_false(Issued, Issuing::NameNotAllowed, refused)
        }
        (failure, None) => failure.or(not_opted_in).or(unreadable).unwrap_or_else(|| {
            let done = match snapshot.issuer().writes_secrets() {
                true => "Every certificate is in its Secret.",
                false => "The Secrets are yours to write.",
            };
            let note = needs.note.as_deref().unwrap_or_default();
            let usages = unnamed_server(snapshot).unwrap_or_default();
            DesiredCondition::new_true(Issued, format!("{done}{note}{usages}"))
        }),
    }
}

/// A sentence on the first entry that asks for server use and doesn't get it.
fn unnamed_server(snapshot: &Snapshot) -> Option<String> {
    let asks = |name: &String| {
        let mut entries = snapshot.object.spec.certificates.iter();
        entries.any(|it| it.name == *name && it.usages.contains(&Usage::Server))
    };
    let mut leaves = snapshot.entries.iter().map(|it| &it.leaf);
    let leaf = leaves.find(|it| !it.server && asks(&it.name))?;
    Some(format!(
        " Certificate {} has no name, so it is only for client use. For server use, give it a commonName.",
        leaf.name
    ))
}

/// Every name that the shared CA or the hub may not give, and what to do, as sentences.
fn refused_names(snapshot: &Snapshot) -> Option<String> {
    let mut sentences = String::new();
    for entry in &snapshot.entries {
        let refused = snapshot.refused_names(entry);
        if !refused.is_empty() {
            sentences += &format!(
                "Certificate {} asks for {}. ",
                entry.leaf.name,
                refused.join(", ")
            );
        }
    }
    let advice = || {
        snapshot
            .issuer()
            .grant_advice(&snapshot.object, &snapshot.offer)
    };
    (!sentences.is_empty()).then(|| sentences + &advice())
}

/// When a certificate that someone else issued next turns valid or expires. No watch tells of either.
fn outside_dates(snapshot: &Snapshot, trust: &Bundle, now: Timestamp) -> Vec<Timestamp> {
    let found = snapshot.found(now);
    let mut secrets = found.issued;
    secrets.extend(found.ca_secret);
    if !snapshot.issuer().writes_secrets() {
        secrets.extend(found.secrets);
    }
    let next_date = |certificates: &Bundle| {
        let dates = certificates
            .iter()
            .flat_map(|it| [it.not_before(), it.not_after()]);
        earliest_after(now, dates)
    };
    let mut dates = Vec::from_iter(next_date(trust));
    for secret in secrets {
        let chain = Bundle::from_pem(secret.bytes(key::TLS_CRT)).unwrap_or_default();
        dates.extend([secret.bundle(), chain].iter().filter_map(next_date));
    }
    dates
}

/// The deletions of the Certificates of an object that has left cert-manager. Their Secrets are orphans then.
fn unneeded_certificates(snapshot: &Snapshot, ca_set: &Authorities, now: Timestamp) -> Vec<Write> {
    let issuer = snapshot.issuer();
    // cert-manager goes on renewing the leaves until the CA that signs can do without it.
    let can_sign = || Signer::of(&ca_set.signing, &snapshot.offer, None, now).is_some();
    let has_left = || !issuer.uses_cert_manager() && (!issuer.writes_secrets() || can_sign());
    let certificates = snapshot
        .entries
        .iter()
        .filter_map(|it| it.certificate.as_deref());
    certificates
        .map(|it| &it.metadata)
        .filter(|meta| {
            snapshot.owner.wrote(meta) && meta.deletion_timestamp.is_none() && has_left()
        })
        .map(|meta| Write::Delete(ChildKind::Certificate, meta.clone().into()))
        .collect()
}
