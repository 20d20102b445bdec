//! What each leaf Secret is to hold.

use issuer::cert_manager::CertManager;
use issuer::{BuiltIn, Issuer, Request, policy};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Authority, Bundle, KeyPair, LeafSpec, Usages, schedule};
use shared_api::ConditionType::Issued;
use shared_api::names::{self, annotation};
use shared_api::reasons::issuing::Issuing;
use shared_api::telemetry::IssuerChoice;
use shared_api::{DesiredCondition, MetadataExt, new_secret};
use tls_secrets::schedule::leaf_due;
use tls_secrets::{Ownership, TlsSecret, expected, has_same_metadata, is_stub};

use super::certificate;
use super::new_leaf::{Cause, NewLeaf, put_trust};
use super::observe::{Entry, Snapshot};
use crate::write::Write;

/// What one Secret needs, or several.
#[derive(Default)]
pub struct Needs {
    pub writes: Vec<Write>,
    /// `Issued`, if it is false.
    pub failure: Option<DesiredCondition>,
    /// A sentence for a true `Issued`.
    pub note: Option<String>,
    pub requeue_times: Vec<Timestamp>,
}

impl Needs {
    pub fn failing(issued: DesiredCondition) -> Self {
        Self {
            failure: Some(issued),
            ..Self::default()
        }
    }

    /// The first failure and the first note count.
    pub fn add(&mut self, other: Self) {
        self.writes.extend(other.writes);
        self.failure = self.failure.take().or(other.failure);
        self.note = self.note.take().or(other.note);
        self.requeue_times.extend(other.requeue_times);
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
) -> Needs {
    let leaf = &entry.leaf;
    let name = format!("Secret {}/{}", leaf.namespace, leaf.secret_name);
    let existing = snapshot.existing(entry);
    if snapshot.is_provided() {
        return release(snapshot, existing);
    }
    if let Some(theirs) = entry.secret.as_deref().filter(|_| existing.is_none()) {
        return Needs::failing(foreign(&name, &handover(snapshot, theirs, trust, now)));
    }

    let filled = existing.filter(|secret| !is_stub(secret));
    let validated = filled.map(|secret| secret.validate(&expected(leaf, trust), now));
    let current = validated.as_ref().and_then(|result| result.as_ref().ok());
    let state = LeafState {
        snapshot,
        entry,
        ca_set,
        trust,
        current,
        now,
    };
    let mut needs = Needs::default();
    let renewal = state.renewal(&mut needs);
    if let Some(pair) = current {
        let leaf = pair.leaf();
        needs.requeue_times = vec![
            state.overdue_at(pair),
            schedule::tenth_left(leaf),
            leaf.not_after(),
        ];
    }
    if let IssuerChoice::CertManager(issuer) = snapshot.object.issuer() {
        needs.add(certificate::keep(
            &state,
            issuer,
            renewal.is_some() || current.is_some(),
        ));
    }
    if renewal.is_none() && filled.is_none() {
        return needs;
    }

    let blank = || new_secret(&leaf.namespace, &leaf.secret_name, names::TLS_SECRET_TYPE);
    let mut secret = existing.cloned().unwrap_or_else(blank);
    snapshot.owner.adopt(&mut secret, snapshot.retains());
    let signing = &ca_set.signing.certificates;
    let Some((issuer, reason)) = renewal else {
        put_trust(&mut secret, current, trust, signing, now);
        if existing != Some(&secret) {
            let is_intact =
                existing.is_some_and(|it| has_same_metadata(it, &secret) && it.bundle() == *trust);
            let event = snapshot.healed(&name, trust).filter(|_| !is_intact);
            needs
                .writes
                .push(Write::Secret(secret.into(), Vec::from_iter(event)));
        }
        return needs;
    };

    // cert-rotation-controller may not have seen what pods were running on until now.
    let is_takeover = filled.is_none() && (existing.is_some() || snapshot.follows_foreign_secret());
    if is_takeover {
        secret.set_annotation(annotation::CA_CHANGED_AT, Some(&now.to_string()));
    }
    if is_takeover || existing.is_some() {
        secret.set_annotation(annotation::MATERIAL_CHANGED_AT, Some(&now.to_string()));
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
        Some(Ok(_)) => Cause::Renewal(reason),
        Some(Err(error)) => Cause::Invalid(error.to_string()),
        None if existing.is_none() && listed.any(|it| it.secret_name == leaf.secret_name) => {
            Cause::Deleted
        }
        None => Cause::First,
    };
    let request = state.request();
    let new_leaf = NewLeaf {
        secret,
        issuer,
        request,
        cause,
        trust: trust.clone(),
        signing: signing.clone(),
    };
    needs.writes.push(Write::Leaf(new_leaf.into()));
    needs
}

/// A Secret that we issued before it was provided is the user's now, and must not go with the object.
fn release(snapshot: &Snapshot, existing: Option<&Secret>) -> Needs {
    let mut needs = Needs::default();
    if let Some(existing) = existing.filter(|it| snapshot.owner.owns(*it)) {
        let mut secret = existing.clone();
        snapshot.owner.adopt(&mut secret, true);
        secret.set_annotation(annotation::WRITTEN_AS, None);
        if secret != *existing {
            needs.writes.push(Write::Secret(secret.into(), Vec::new()));
        }
    }
    needs
}

pub fn foreign_key(name: &str, key: &str) -> DesiredCondition {
    let message = format!(
        "{name} holds a private key in {key} that gridtls didn't make, and is left as it is. Keep that key elsewhere, then delete the Secret."
    );
    DesiredCondition::new_false(Issued, Issuing::SecretForeign, message)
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
    if is_trusted && snapshot.owner.ownership(theirs) == Ownership::Unclaimed {
        let mark = format!("{}={}", annotation::OWNER, snapshot.owner.id);
        return format!(
            "Annotate it {mark}, and its pods move to the new CA in stages. If you delete it instead, the CA changes at once, and handshakes fail until every pod has restarted."
        );
    }
    "Choose another name, or delete it. If you delete it, its pods are restarted onto another CA, and handshakes fail until all of them and their peers trust that CA.".into()
}

/// One entry, with its Secret validated.
pub struct LeafState<'a> {
    pub snapshot: &'a Snapshot,
    pub entry: &'a Entry,
    pub ca_set: &'a Authorities,
    pub trust: &'a Bundle,
    /// The pair in the Secret, if consumers can use it.
    pub current: Option<&'a KeyPair>,
    pub now: Timestamp,
}

impl LeafState<'_> {
    pub fn is_from(&self, authority: &Authority, pair: &KeyPair) -> bool {
        self.trust.is_empty()
            || authority
                .certificates
                .anchor_of(pair.chain(), self.now)
                .is_some()
    }

    /// The issuer of the pair to store in place of the current one, and why.
    fn renewal(&self, needs: &mut Needs) -> Option<(Box<dyn Issuer>, &'static str)> {
        let expected = expected(&self.entry.leaf, self.trust);
        let offered =
            issued(self.snapshot, self.entry).and_then(|it| it.validate(&expected, self.now).ok());
        // The CA that is being brought in serves only a leaf that can't wait, or that it has served before.
        let early = self
            .ca_set
            .next
            .iter()
            .filter(|next| self.current.is_none_or(|pair| self.is_from(next, pair)));
        for authority in std::iter::once(&self.ca_set.signing).chain(early) {
            if let Some(issuer) = BuiltIn::of(authority, self.now) {
                return Some((Box::new(issuer), self.reason_to_reissue(authority)?));
            }
            let Some(offered) = offered
                .as_ref()
                .filter(|pair| self.is_from(authority, pair))
            else {
                continue;
            };
            if self.current == Some(offered) {
                return None;
            }
            if let Some(current) = self.current
                && schedule::is_no_better(self.due(offered), current.leaf(), self.now)
                && self.is_from(authority, current)
            {
                let name = self.entry.leaf.issued_name();
                let message = format!(
                    "The certificate in Secret {name} is due already, and is not used. Have the issuer give longer ones."
                );
                needs.failure = Some(DesiredCondition::new_false(
                    Issued,
                    Issuing::IssuedUnusable,
                    message,
                ));
                return None;
            }
            return Some((
                Box::new(CertManager(offered.clone())),
                "cert-manager issued it",
            ));
        }
        None
    }

    fn reason_to_reissue(&self, authority: &Authority) -> Option<&'static str> {
        let Some(pair) = self.current else {
            return Some("it had none that was valid");
        };
        let is_early = self.ca_set.next.iter().any(|next| self.is_from(next, pair));
        policy::reason_to_reissue(&policy::Input {
            leaf: pair.leaf(),
            request: &self.request(),
            has_current_ca: is_early || self.is_from(authority, pair),
            required_at: self
                .snapshot
                .object
                .annotation(annotation::CERT_ROTATION_REQUIRED_AT),
            served: self
                .entry
                .secret
                .as_ref()?
                .annotation(annotation::CERT_ROTATION_SERVED),
            overdue_at: self.overdue_at(pair),
        })
    }

    fn due(&self, pair: &KeyPair) -> Timestamp {
        let ca = self.trust.issuer_of(pair.leaf());
        leaf_due(
            &self.snapshot.object,
            pair.leaf(),
            ca.map(|ca| ca.not_after()),
        )
    }

    /// When it is reissued even if cert-rotation-controller has not asked.
    fn overdue_at(&self, pair: &KeyPair) -> Timestamp {
        schedule::halfway_to_expiry(pair.leaf(), self.due(pair))
    }

    fn request(&self) -> Request {
        let leaf = &self.entry.leaf;
        let spec = LeafSpec {
            common_name: Some(leaf.name.clone()),
            dns_names: leaf.dns_names.clone(),
            ip_addresses: leaf.ip_addresses.clone(),
            usages: Usages {
                server: leaf.server,
                client: leaf.client_if_possible,
            },
            validity: self.snapshot.object.spec.cert_validity.get(),
            ..LeafSpec::default()
        };
        Request {
            spec,
            key_algorithm: self.snapshot.object.spec.key_algorithm,
            now: self.now,
        }
    }
}
