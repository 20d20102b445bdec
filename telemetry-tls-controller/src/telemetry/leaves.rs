//! What each leaf Secret is to hold.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Authority, Bundle, Ca, Curve, KeyPair, LeafSpec, Usages, schedule};
use scaffold::Event;
use scaffold::material::{Material, expected, lifetime};
use serde_json::json;
use shared_api::ConditionType::Issued;
use shared_api::names::{self, annotation, key};
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::telemetry::{
    CertManagerIssuer, DeletionPolicy, IssuerChoice, KeyAlgorithm, TelemetryTLS,
};
use shared_api::{DesiredCondition, MetadataExt, SecretData, new_secret};

use super::observe::{Entry, Snapshot, damaged_ca};
use crate::cert_manager::Order;
use crate::write::{Change, Write, has_same_metadata};

/// What one entry needs.
#[derive(Default)]
pub struct Needs {
    pub writes: Vec<Write>,
    /// `Issued`, if this entry makes it false.
    pub trouble: Option<DesiredCondition>,
    /// A sentence for a true `Issued`.
    pub note: Option<String>,
    pub wakes: Vec<Timestamp>,
}

pub fn curve(object: &TelemetryTLS) -> Curve {
    match object.spec.key_algorithm {
        KeyAlgorithm::P256 => Curve::P256,
        KeyAlgorithm::P384 => Curve::P384,
    }
}

/// What cert-manager wrote for the entry, if the Certificate is ours.
pub fn issued<'a>(snapshot: &Snapshot, entry: &'a Entry) -> Option<&'a Secret> {
    entry.issued.as_deref().filter(|secret| {
        entry
            .certificate
            .as_deref()
            .map_or(snapshot.owner.owns(*secret), |it| snapshot.owner.owns(it))
    })
}

pub fn keep(
    snapshot: &Snapshot,
    entry: &Entry,
    ca_set: &Authorities,
    trust: &Bundle,
    now: Timestamp,
) -> Result<Needs, pki::Error> {
    let (object, leaf, mut needs) = (&snapshot.object, &entry.leaf, Needs::default());
    let name = format!("Secret {}/{}", leaf.namespace, leaf.secret_name);
    let held = snapshot.held(entry);
    if snapshot.is_provided() {
        // One that we issued before is the user's now, and must not go with the object.
        if let Some(held) = held.filter(|held| snapshot.owner.owns(*held)) {
            let mut secret = held.clone();
            snapshot.owner.adopt(&mut secret, true);
            secret.set_annotation(annotation::WRITTEN_AS, None);
            needs
                .writes
                .extend((secret != *held).then(|| Write::new(Change::Secret(secret.into()), None)));
        }
        return Ok(needs);
    }
    if let Some(theirs) = entry.secret.as_deref().filter(|_| held.is_none()) {
        needs.trouble = Some(foreign(&name, &handover(snapshot, theirs, trust, now)));
        return Ok(needs);
    }

    let is_new = held.is_none_or(|secret| secret.is_stub());
    let judged = held
        .filter(|_| !is_new)
        .map(|secret| secret.validate(&expected(leaf, trust), now));
    let current = judged.as_ref().and_then(|judged| judged.as_ref().ok());
    let case = Case {
        snapshot,
        entry,
        ca_set,
        trust,
        current,
        now,
    };
    let mut secret = held
        .cloned()
        .unwrap_or_else(|| new_secret(&leaf.namespace, &leaf.secret_name, names::TLS_SECRET_TYPE));
    let mut events = Vec::new();
    let renewal = case.renewal(&mut needs)?;
    if let Some((pair, why)) = &renewal {
        secret.put_pair(pair, now);
        // cert-rotation-controller may not have seen what pods were running on until now.
        let is_takeover = is_new && (held.is_some() || snapshot.follows_foreign_secret());
        if is_takeover {
            secret.set_annotation(annotation::CA_CHANGED_AT, Some(&now.to_string()));
        }
        if is_takeover || held.is_some() {
            secret.set_annotation(annotation::MATERIAL_CHANGED_AT, Some(&now.to_string()));
        }
        secret.set_annotation(
            annotation::CERT_ROTATION_SERVED,
            object.annotation(annotation::CERT_ROTATION_REQUIRED_AT),
        );
        let until = pair.leaf().not_after();
        let had_one = object
            .status
            .iter()
            .flat_map(|status| &status.certificates)
            .any(|known| known.secret_name == leaf.secret_name);
        events.push(match &judged {
            Some(Err(fault)) => Event::normal(
                IssuingEvent::Healed,
                format!("{name} has a new certificate, until {until}: {fault}."),
            ),
            None if had_one && held.is_none() => Event::normal(
                IssuingEvent::Healed,
                format!("{name} was deleted, and has a new certificate, until {until}."),
            ),
            None => Event::normal(
                IssuingEvent::Issued,
                format!("{name} has its first certificate, until {until}."),
            ),
            Some(Ok(_)) => Event::normal(
                IssuingEvent::Issued,
                format!("{name} has a new certificate, until {until}: {why}."),
            ),
        });
        if !case.is_from(&ca_set.signing, pair) {
            let message = format!(
                "{name} could not wait for the CA rotation. Clients refuse it until they run the new bundle."
            );
            events.push(Event::warning(IssuingEvent::IssuedEarly, message));
        }
    }
    let pair = renewal.as_ref().map(|(pair, _)| pair).or(current);
    needs.wakes.extend(
        pair.into_iter()
            .flat_map(|pair| [case.own_timer(pair), pair.leaf().not_after()]),
    );
    needs
        .wakes
        .extend(pair.map(|pair| schedule::tenth_left(pair.leaf())));
    if let IssuerChoice::CertManager(issuer) = object.issuer() {
        case.order(issuer, pair.is_some(), &mut needs);
    }
    if pair.is_none() && is_new {
        return Ok(needs);
    }

    snapshot.owner.adopt(
        &mut secret,
        object.spec.deletion_policy == DeletionPolicy::Retain,
    );
    let anchor = pair
        .filter(|_| trust.len() > 1)
        .and_then(|pair| trust.anchor_of(pair.chain(), now));
    // In `Reissuing` the new CA comes first, though this leaf may still be waiting for it.
    let first = anchor
        .filter(|ca| ca_set.signing.certificates.contains(ca))
        .cloned()
        .map(Bundle::from);
    secret.put_bundle_with_first(
        trust,
        first.as_ref().unwrap_or(&ca_set.signing.certificates),
        now,
    );
    let is_intact =
        held.is_some_and(|held| has_same_metadata(held, &secret) && held.bundle() == *trust);
    if events.is_empty() && !is_intact {
        events.extend(snapshot.healed(&name, trust));
    }
    needs
        .writes
        .extend((held != Some(&secret)).then(|| Write::new(Change::Secret(secret.into()), events)));
    Ok(needs)
}

pub fn foreign(name: &str, fix: &str) -> DesiredCondition {
    DesiredCondition::new_false(
        Issued,
        Issuing::SecretForeign,
        format!("{name} is someone else's, and is left as it is. {fix}"),
    )
}

/// How someone else's leaf Secret can become ours, and what that does to the pods that use it.
fn handover(snapshot: &Snapshot, theirs: &Secret, trust: &Bundle, now: Timestamp) -> String {
    let is_trusted = theirs
        .pair()
        .is_ok_and(|pair| trust.anchor_of(pair.chain(), now).is_some());
    if is_trusted && theirs.is_unclaimed() {
        let mark = format!("{}={}", annotation::OWNER, snapshot.owner.mark);
        return format!(
            "Annotate it {mark}, and its pods move to the new CA in stages. If you delete it instead, the CA changes at once, and handshakes fail until every pod has restarted."
        );
    }
    "Choose another name, or delete it. If you delete it, its pods are restarted onto another CA, and handshakes fail until all of them and their peers trust that CA.".into()
}

struct Case<'a> {
    snapshot: &'a Snapshot,
    entry: &'a Entry,
    ca_set: &'a Authorities,
    trust: &'a Bundle,
    /// The pair in the Secret, if consumers can use it.
    current: Option<&'a KeyPair>,
    now: Timestamp,
}

impl Case<'_> {
    fn is_from(&self, authority: &Authority, pair: &KeyPair) -> bool {
        self.trust.is_empty()
            || authority
                .certificates
                .anchor_of(pair.chain(), self.now)
                .is_some()
    }

    /// The pair to store in place of the current one, and why.
    fn renewal(&self, needs: &mut Needs) -> Result<Option<(KeyPair, &'static str)>, pki::Error> {
        let offered = issued(self.snapshot, self.entry).and_then(|secret| {
            secret
                .validate(&expected(&self.entry.leaf, self.trust), self.now)
                .ok()
        });
        // The CA that is being brought in serves only a leaf that can't wait, or that it has served before.
        let early = self
            .ca_set
            .next
            .as_ref()
            .filter(|next| self.current.is_none_or(|pair| self.is_from(next, pair)));
        for authority in [Some(&self.ca_set.signing), early].into_iter().flatten() {
            let can_sign = |ca: &&Ca| {
                ca.certificate().not_after().duration_since(self.now) > SignedDuration::from_secs(1)
            };
            if let Some(ca) = authority.signer.as_ref().filter(can_sign) {
                let Some(why) = self.why_reissue(authority) else {
                    return Ok(None);
                };
                return Ok(Some((
                    ca.issue_pair(&self.spec(), curve(&self.snapshot.object), self.now)?,
                    why,
                )));
            }
            let Some(offered) = offered
                .as_ref()
                .filter(|pair| self.is_from(authority, pair))
            else {
                continue;
            };
            let Some(current) = self.current else {
                return Ok(Some((offered.clone(), "")));
            };
            if current == offered {
                return Ok(None);
            }
            let is_due = schedule::is_no_better(self.due(offered), current.leaf(), self.now)
                && self.is_from(authority, current);
            if is_due {
                let name = self.entry.leaf.issued_name();
                let message = format!(
                    "The certificate in Secret {name} is due already, and is not used. Have the issuer give longer ones."
                );
                needs.trouble = Some(DesiredCondition::new_false(
                    Issued,
                    Issuing::IssuedUnusable,
                    message,
                ));
            }
            return Ok((!is_due).then(|| (offered.clone(), "cert-manager issued it")));
        }
        Ok(None)
    }

    fn why_reissue(&self, authority: &Authority) -> Option<&'static str> {
        let (object, spec) = (&self.snapshot.object, self.spec());
        let Some(pair) = self.current else {
            return Some("");
        };
        let (leaf, served) = (
            pair.leaf(),
            self.entry
                .secret
                .as_ref()?
                .annotation(annotation::CERT_ROTATION_SERVED),
        );
        let is_as_asked = (leaf.dns_names(), leaf.ip_addresses(), leaf.usages())
            == (&spec.dns_names, &spec.ip_addresses, spec.usages)
            && leaf.common_name() == spec.common_name
            && leaf.key_algorithm() == Some(curve(object));
        let is_early = self
            .ca_set
            .next
            .as_ref()
            .is_some_and(|next| self.is_from(next, pair));
        let causes = [
            (
                !is_early && !self.is_from(authority, pair),
                "another CA signs now",
            ),
            (!is_as_asked, "the spec asks for another"),
            (
                names::is_requested(
                    object.annotation(annotation::CERT_ROTATION_REQUIRED_AT),
                    served,
                ),
                "a rotation was requested",
            ),
            (self.now >= self.own_timer(pair), "the last was overdue"),
        ];
        causes
            .into_iter()
            .find_map(|(holds, why)| holds.then_some(why))
    }

    fn due(&self, pair: &KeyPair) -> Timestamp {
        let (leaf, ca) = (pair.leaf(), self.trust.issuer_of(pair.leaf()));
        self.snapshot.object.leaf_due(
            lifetime(leaf),
            leaf.fingerprint(),
            ca.map(|ca| ca.not_after()),
        )
    }

    /// When it is reissued even if cert-rotation-controller has not asked.
    fn own_timer(&self, pair: &KeyPair) -> Timestamp {
        schedule::halfway_to_expiry(pair.leaf(), self.due(pair))
    }

    fn spec(&self) -> LeafSpec {
        let leaf = &self.entry.leaf;
        LeafSpec {
            common_name: Some(leaf.name.clone()),
            dns_names: leaf.dns_names.clone(),
            ip_addresses: leaf.ip_addresses.clone(),
            usages: Usages {
                server: leaf.server,
                client: leaf.client_if_possible,
            },
            validity: self.snapshot.object.spec.cert_validity.get(),
            ..LeafSpec::default()
        }
    }

    /// Keeps the Certificate, and says what keeps its pair from being used.
    fn order(&self, issuer: &CertManagerIssuer, has_pair: bool, needs: &mut Needs) {
        let (object, owner, leaf) = (
            &self.snapshot.object,
            &self.snapshot.owner,
            &self.entry.leaf,
        );
        let secret = issued(self.snapshot, self.entry)
            .filter(|secret| !secret.bytes(key::TLS_CRT).is_empty());
        let judged = secret.map(|secret| secret.validate(&expected(leaf, self.trust), self.now));
        let signing = &self.ca_set.signing;
        let is_superseded = |pair: KeyPair| {
            !self.is_from(signing, &pair) && self.ca_set.next.is_none() && signing.signer.is_none()
        };
        let usages = [
            ("digital signature", true),
            ("server auth", leaf.server),
            ("client auth", leaf.client_if_possible),
        ];
        let is_nameless = leaf.dns_names.is_empty() && leaf.ip_addresses.is_empty();
        let order = Order {
            owner,
            namespace: object.namespace_name(),
            name: &leaf.issued_name(),
            spec: json!({
                "issuerRef": issuer.issuer_ref,
                "commonName": is_nameless.then_some(&leaf.name),
                "dnsNames": leaf.dns_names,
                "ipAddresses": leaf.ip_addresses,
                "usages": usages.iter().filter(|(_, wanted)| *wanted).map(|(usage, _)| usage).collect::<Vec<_>>(),
                "duration": go(object.spec.cert_validity.get()),
                "renewBefore": go(object.renew_before()),
                "privateKey": {"algorithm": "ECDSA", "size": if curve(object) == Curve::P256 { 256 } else { 384 }, "encoding": "PKCS8", "rotationPolicy": "Always"},
            }),
            request: object.annotation(annotation::CERT_ROTATION_REQUIRED_AT),
            renew_for: secret
                .and_then(|secret| secret.pair().ok())
                .is_some_and(is_superseded)
                .then(|| signing.certificates.sha256()),
            is_installed: self.snapshot.has_cert_manager,
            certificate: self.entry.certificate.as_deref(),
            secret: self.entry.issued.as_deref(),
        };
        match order.place() {
            Ok(write) => needs.writes.extend(write),
            Err(trouble) => return needs.trouble = Some(trouble),
        }
        if let Some(held) = secret.filter(|secret| owner.owns(*secret)) {
            let mut adopted = held.clone();
            owner.adopt(
                &mut adopted,
                object.spec.deletion_policy == DeletionPolicy::Retain,
            );
            needs.writes.extend(
                (adopted != *held).then(|| Write::new(Change::Secret(adopted.into()), None)),
            );
        }
        let fault = judged.as_ref().and_then(|judged| judged.as_ref().err());
        let has_no_ca = issuer.ca_secret_ref.is_none()
            && secret.is_some_and(|secret| secret.bundle().is_empty());
        if let Some(damage) = secret.and_then(damaged_ca).filter(|_| has_no_ca) {
            let message = format!("{damage} Repair the issuer, or set caSecretRef.");
            return needs.trouble = Some(DesiredCondition::new_false(
                Issued,
                Issuing::AwaitingCa,
                message,
            ));
        }
        if has_no_ca && fault.is_some_and(|fault| fault.kind == pki::ValidationErrorKind::Untrusted)
        {
            let message = format!(
                "Secret {} has no ca.crt, so its CA can't be brought in. Set caSecretRef.",
                order.name
            );
            return needs.trouble = Some(DesiredCondition::new_false(
                Issued,
                Issuing::AwaitingCa,
                message,
            ));
        }
        let is_good = has_pair && judged.as_ref().is_some_and(Result::is_ok);
        // While cert-manager replaces a pair that was good, the consumers have all that they need.
        let is_served = is_good || (has_pair && fault.is_none() && signing.signer.is_none());
        needs.trouble = needs
            .trouble
            .take()
            .or_else(|| order.verdict(fault.map(|fault| fault.message.as_str()), is_served));
        let is_server_only = judged
            .iter()
            .flatten()
            .any(|pair| leaf.client_if_possible && !pair.leaf().usages().client);
        let server_only = is_server_only.then(|| {
            format!(
                " The issuer allows certificate {} no client use.",
                leaf.name
            )
        });
        needs.note = order.setback().or(server_only);
    }
}

/// As Go prints a duration, so that a spec that cert-manager's webhook has rewritten still compares equal.
fn go(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(1);
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, s) => format!("{s}s"),
        (0, m, s) => format!("{m}m{s}s"),
        (h, m, s) => format!("{h}h{m}m{s}s"),
    }
}
