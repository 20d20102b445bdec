//! The writes and conditions of one object.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use pki::{AuthKey, Authorities, Bundle};
use scaffold::material::Material;
use scaffold::{Event, Next};
use shared_api::ConditionType::{Accepted, BundlePublished, Issued, ResolvedRefs};
use shared_api::names::{self, key};
use shared_api::reasons::issuing::{Input, Issuing, IssuingEvent};
use shared_api::telemetry::{
    CaRotationStatus, DeletionPolicy, IssuerChoice, TelemetryTLS, trust_label,
};
use shared_api::workloads::{Policy, Rollout};
use shared_api::{DesiredCondition, GoDuration, MetadataExt, SecretData, new_secret};

use super::observe::Snapshot;
use super::{bundle, ca_secret, leaves, stages};
use crate::write::{Change, Kind, Write, has_same_metadata};

/// A rollout waits for up to three seconds after a change, in case another follows.
const SHORTEST_REFRESH: GoDuration = GoDuration::from_secs(4);

pub struct Plan {
    pub writes: Vec<Write>,
    /// As they will be once the writes are made.
    pub verdicts: Vec<DesiredCondition>,
    pub ca_rotation: Option<CaRotationStatus>,
    /// The CAs are stored before anything that comes from them, so there is nothing to report unless that fails.
    pub is_first_half: bool,
    pub next: Next,
}

/// The plan for an object that is not to be touched.
pub fn refuse(object: &TelemetryTLS, cluster_domain: &str) -> Option<Plan> {
    let accepted = match object.is_managed() {
        true => DesiredCondition::new_false(
            Accepted,
            Input::SpecInvalid,
            mistake(object, cluster_domain)?,
        ),
        false => DesiredCondition::new_false(
            Accepted,
            Input::Unmanaged,
            "managementState is Unmanaged, so nothing is issued, healed or rolled. Set it to Managed to go on.",
        ),
    };
    let rest = [ResolvedRefs, Issued, BundlePublished]
        .map(|type_| DesiredCondition::new_unknown(type_, Issuing::NotEvaluated, "See Accepted."));
    Some(Plan::of(
        object,
        [accepted].into_iter().chain(rest).collect(),
    ))
}

pub fn decide(snapshot: &Snapshot, now: Timestamp) -> Result<Plan, pki::Error> {
    let object = &snapshot.object;
    let (named, resolved) = resolve(snapshot);
    let waits = |type_| {
        DesiredCondition::new_unknown(
            type_,
            Issuing::NotEvaluated,
            "The CAs are not stored yet. See Issued.",
        )
    };
    let mut plan = Plan::of(
        object,
        vec![
            DesiredCondition::new_true(Accepted, "The spec is valid."),
            resolved,
        ],
    );
    if let Some(refusal) = refuse_ca_secret(snapshot, now) {
        plan.verdicts.extend([refusal, waits(BundlePublished)]);
        return Ok(plan);
    }

    let stages::Settled {
        ca_set,
        lost_ca,
        progress,
        waiting_for,
        events,
    } = stages::settle(snapshot, named.as_ref(), now)?;
    let retain = object.spec.deletion_policy == DeletionPolicy::Retain;
    let mut secret = snapshot.ca.as_deref().cloned().unwrap_or_else(|| {
        new_secret(
            object.namespace_name(),
            &object.ca_secret_name(),
            names::TLS_SECRET_TYPE,
        )
    });
    snapshot.owner.adopt(&mut secret, retain);
    secret.put_authorities(&ca_set);
    secret.set_annotation(ca_secret::LOST_CA, lost_ca.as_deref());
    if snapshot.ca.as_deref() != Some(&secret) {
        let is_unmarked = snapshot
            .ca
            .as_ref()
            .is_none_or(|held| !has_same_metadata(&**held, &secret));
        let healed = snapshot.healed(
            &format!("Secret {}", object.ca_secret_name()),
            &ca_set.bundle(),
        );
        let healed = healed.filter(|_| is_unmarked && events.is_empty());
        let events = events.into_iter().chain(healed);
        plan.writes
            .push(Write::new(Change::Secret(secret.into()), events));
        plan.verdicts
            .extend([waits(Issued), waits(BundlePublished)]);
        return Ok(Plan {
            is_first_half: true,
            ..plan
        });
    }

    let trust = ca_set.bundle();
    let (writes, published) = bundle::publish(snapshot, &ca_set, now);
    plan.writes = writes;
    let (mut troubles, mut notes, mut wakes) =
        (Vec::new(), String::new(), Vec::from_iter(progress.wake_at));
    wakes.extend(outside_dates(snapshot, &trust));
    for entry in &snapshot.entries {
        let needs = leaves::keep(snapshot, entry, &ca_set, &trust, now)?;
        plan.writes.extend(needs.writes);
        troubles.extend(needs.trouble);
        notes.extend(needs.note.filter(|_| notes.is_empty()));
        wakes.extend(needs.wakes);
    }
    match auth_key(snapshot, &trust, retain)? {
        Ok(write) => plan.writes.extend(write),
        Err(trouble) => troubles.push(trouble),
    }
    troubles.extend(snapshot.unwelcome.first().map(|leaf| {
        DesiredCondition::new_false(
            Issued,
            Issuing::AwaitingNamespace,
            format!(
                "Certificate {} waits for namespace {}. See ResolvedRefs.",
                leaf.name, leaf.namespace
            ),
        )
    }));
    plan.writes.extend(leftovers(snapshot, &ca_set, retain));

    let done = if snapshot.is_provided() {
        "The Secrets are yours to write."
    } else {
        "Every certificate is in its Secret."
    };
    plan.verdicts.extend([
        troubles
            .into_iter()
            .next()
            .unwrap_or_else(|| DesiredCondition::new_true(Issued, format!("{done}{notes}"))),
        published,
    ]);
    // What our own writes will settle is no wait worth showing.
    let waiting_for = waiting_for.map(|late| {
        if plan.writes.is_empty() {
            late
        } else {
            "the new material to be written".into()
        }
    });
    plan.ca_rotation = Some(scaffold::stages::status(
        &ca_set,
        progress,
        waiting_for,
        plan.ca_rotation.as_ref(),
        now,
    ));
    Ok(Plan {
        next: Next::earliest(now, wakes),
        ..plan
    })
}

/// `Issued`, if Secret `<object>-ca` must not be written.
fn refuse_ca_secret(snapshot: &Snapshot, now: Timestamp) -> Option<DesiredCondition> {
    let secret = snapshot.ca.as_deref()?;
    let name = format!("Secret {}", snapshot.object.ca_secret_name());
    if !snapshot.may_write(secret) {
        return Some(leaves::foreign(&name, "Delete it, or rename this object."));
    }
    ca_secret::foreign_key(snapshot, secret, now).map(|key| foreign_key(&name, key))
}

fn foreign_key(name: &str, key: &str) -> DesiredCondition {
    let message = format!(
        "{name} holds a private key in {key} that gridtls didn't make, and is left as it is. Keep that key elsewhere, then delete the Secret."
    );
    DesiredCondition::new_false(Issued, Issuing::SecretForeign, message)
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

impl Plan {
    fn of(object: &TelemetryTLS, verdicts: Vec<DesiredCondition>) -> Self {
        let ca_rotation = object
            .status
            .as_ref()
            .and_then(|status| status.ca_rotation.clone());
        Self {
            writes: Vec::new(),
            verdicts,
            ca_rotation,
            is_first_half: false,
            next: Next::Rest,
        }
    }
}

/// What the API server can't see to be wrong.
fn mistake(object: &TelemetryTLS, cluster_domain: &str) -> Option<String> {
    let Rollout {
        policy, overrides, ..
    } = &object.spec.rollout;
    let is_rolled = *policy != Policy::None || overrides.iter().any(|it| it.policy != Policy::None);
    let is_issued = !matches!(object.issuer(), IssuerChoice::Provided(_));
    if is_rolled
        && is_issued
        && object
            .spec
            .cert_refresh
            .is_some_and(|refresh| refresh < SHORTEST_REFRESH)
    {
        return Some(format!(
            "certRefresh is so short that each certificate would be replaced before its consumers are rolled. Make it at least {SHORTEST_REFRESH}."
        ));
    }
    for entry in &object.spec.certificates {
        if let Some(address) = entry
            .ip_addresses
            .iter()
            .find(|address| address.parse::<IpAddr>().is_err())
        {
            return Some(format!(
                "ipAddresses of certificate {} has {address}, which is no address. Correct it.",
                entry.name
            ));
        }
    }
    let (home, leaves) = (object.namespace_name(), object.leaves(cluster_domain));
    if let Some((leaf, name)) = leaves.iter().find_map(|leaf| {
        Some((
            leaf,
            leaf.dns_names.iter().find(|name| !pki::is_dns_name(name))?,
        ))
    }) {
        return Some(format!(
            "Certificate {} would have the name {name}, which is no DNS name. Correct dnsNames or service.",
            leaf.name
        ));
    }
    let mut secrets: Vec<_> = [Some(object.ca_secret_name()), object.auth_secret_name()]
        .into_iter()
        .flatten()
        .map(|name| (home, name))
        .collect();
    secrets.extend(
        leaves
            .iter()
            .map(|leaf| (leaf.namespace.as_str(), leaf.secret_name.clone())),
    );
    if let IssuerChoice::CertManager(issuer) = object.issuer() {
        secrets.extend(leaves.iter().map(|leaf| (home, leaf.issued_name())));
        secrets.extend(
            issuer
                .ca_secret_ref
                .iter()
                .map(|reference| (home, reference.name.clone())),
        );
    } else if object
        .issuer()
        .ca_secret_ref()
        .is_some_and(|reference| reference.name == object.ca_secret_name())
    {
        secrets.push((home, object.ca_secret_name()));
    }
    let mut seen = BTreeSet::new();
    let (_, name) = secrets.iter().find(|secret| !seen.insert(*secret))?;
    Some(format!(
        "Secret {name} would have two roles. Give it another name in secretName, authKey or caSecretRef."
    ))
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
    let unwelcome = snapshot.unwelcome.first().map(|leaf| {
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
            damaged.or(unwelcome).unwrap_or_else(|| {
                DesiredCondition::new_true(ResolvedRefs, "Everything that the spec names is there.")
            }),
        ),
        Err(verdict) => (None, verdict),
    }
}

fn auth_key(
    snapshot: &Snapshot,
    trust: &Bundle,
    retain: bool,
) -> Result<Result<Option<Write>, DesiredCondition>, pki::Error> {
    let (Some(name), held) = (snapshot.object.auth_secret_name(), snapshot.auth.as_deref()) else {
        return Ok(Ok(None));
    };
    if held.is_some_and(|held| !snapshot.may_write(held)) {
        return Ok(Err(leaves::foreign(
            &format!("Secret {name}"),
            "Delete it, or choose another name.",
        )));
    }
    let mut secret = held
        .cloned()
        .unwrap_or_else(|| new_secret(snapshot.object.namespace_name(), &name, "Opaque"));
    snapshot.owner.adopt(&mut secret, retain);
    let mut event = None;
    let key = match AuthKey::from_pem(secret.bytes(key::PRIVATE_KEY)) {
        Ok(key) => key,
        Err(pki::Error::NotEd25519 | pki::Error::EncryptedKey) => {
            return Ok(Err(foreign_key(
                &format!("Secret {name}"),
                key::PRIVATE_KEY,
            )));
        }
        Err(_) => {
            let key = AuthKey::generate()?;
            secret.put(key::PRIVATE_KEY, key.private_pem());
            event = Some(Event::normal(
                IssuingEvent::AuthKeyCreated,
                format!("Secret {name} has a new auth key."),
            ));
            key
        }
    };
    if !key.matches_public_pem(secret.bytes(key::PUBLIC_KEY)) {
        secret.put(key::PUBLIC_KEY, key.public_pem());
        event.get_or_insert(Event::normal(
            IssuingEvent::Healed,
            format!("The public key in Secret {name} has been put right."),
        ));
    }
    let is_unmarked = held.is_none_or(|held| !has_same_metadata(held, &secret));
    let event = event.or_else(|| {
        snapshot
            .healed(&format!("Secret {name}"), trust)
            .filter(|_| is_unmarked)
    });
    Ok(Ok(
        (held != Some(&secret)).then(|| Write::new(Change::Secret(secret.into()), event))
    ))
}

fn leftovers(snapshot: &Snapshot, ca_set: &Authorities, retain: bool) -> Vec<Write> {
    let mut all = snapshot.leftovers.clone();
    // cert-manager goes on renewing the leaves until the CA that takes over from it signs.
    if snapshot.is_provided()
        || (matches!(snapshot.object.issuer(), IssuerChoice::BuiltIn(_))
            && ca_set.signing.signer.is_some())
    {
        all.extend(snapshot.entries.iter().filter_map(|entry| {
            Some((
                Kind::Certificate,
                entry.certificate.as_ref()?.metadata.clone(),
            ))
        }));
        all.extend(
            snapshot
                .entries
                .iter()
                .filter_map(|entry| Some((Kind::Secret, entry.issued.as_ref()?.metadata.clone()))),
        );
    }
    let is_welcome = |meta: &kube::api::ObjectMeta| {
        meta.namespace
            .as_ref()
            .is_some_and(|namespace| snapshot.bundles.contains_key(namespace))
    };
    all.retain(|(kind, meta)| {
        snapshot.owner.wrote(meta)
            && meta.deletion_timestamp.is_none()
            && !(retain && *kind == Kind::Secret && is_welcome(meta))
    });
    all.into_iter()
        .map(|(kind, meta)| Write::delete(kind, meta))
        .collect()
}
