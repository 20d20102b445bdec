//! Whether an entry's leaf is replaced now, and by whom. `trust::leaf` says from which CA it may come.

use issuer::{Request, Signer, policy};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Authority, Bundle, KeyPair, ValidationError, schedule};
use shared_api::reasons::issuing::Issuing;
use tls_secrets::{TlsSecret, expected, expected_of_adopted};
use trust::leaf::{Choice, Facts};

use crate::children::Child;
use crate::telemetry::needs::Needs;
use crate::telemetry::rsa_keys::KeyRequest;
use crate::telemetry::snapshot::{Entry, Snapshot};

/// The CAs that leaves may come from.
pub struct Cas<'a> {
    /// For a member of a group, these include the owner's CAs. See [`trust::group::with_owners_cas`].
    pub ca_set: &'a Authorities,
    /// Every CA of `ca_set`, as a bundle.
    pub trust: &'a Bundle,
    /// Every consumer that gridtls can see trusts the CA that is being brought in.
    pub is_next_trusted: bool,
    /// Those that the stage waits for, in words.
    pub late: Option<String>,
}

pub enum Renewal {
    /// The leaf is not due, or no CA can issue it.
    No,
    /// The leaf's CA can't renew it. The leaf stays, whatever its names, until every consumer trusts the next CA.
    AfterTrusting,
    Now {
        signer: Signer,
        /// Why, as a clause for an Event.
        reason: &'static str,
        /// Some consumers may not trust its CA yet.
        is_early: bool,
    },
}

/// One entry, with its Secret validated.
pub struct State<'a> {
    pub snapshot: &'a Snapshot,
    pub entry: &'a Entry,
    /// Absent if the Secret is missing or empty.
    pub secret: Option<&'a Secret>,
    pub cas: &'a Cas<'a>,
    /// The Secret's pair, validated against the entry.
    pub validated: Option<Result<KeyPair, ValidationError>>,
    /// The pair, if it is within its validity and from one of the CAs. It may lack the entry's names.
    pub usable: Option<KeyPair>,
    pub now: Timestamp,
}

impl<'a> State<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        entry: &'a Entry,
        secret: Option<&'a Secret>,
        cas: &'a Cas<'a>,
        now: Timestamp,
    ) -> Self {
        // A Secret that also trusts another issuer's CA has no `ca.crl`.
        let validate = |secret: &Secret, expected| {
            let pair = secret.validate(&expected, now)?;
            match &snapshot.offer.hub {
                Some(hub) => pki::check_revocation(pair, &hub.crls),
                None => Ok(pair),
            }
        };
        let validated = secret.map(|it| validate(it, expected(&entry.leaf, cas.trust)));
        let usable = match &validated {
            Some(Ok(pair)) => Some(pair.clone()),
            _ => secret.and_then(|it| validate(it, expected_of_adopted(cas.trust)).ok()),
        };
        Self {
            snapshot,
            entry,
            secret,
            cas,
            validated,
            usable,
            now,
        }
    }

    pub fn name(&self) -> Child {
        Child::of_leaf(&self.entry.leaf)
    }

    /// The Secret's pair, if it is all that the entry asks for.
    pub fn valid(&self) -> Option<&KeyPair> {
        self.validated.as_ref()?.as_ref().ok()
    }

    /// The pair that consumers can go on using.
    pub fn served(&self, renewal: &Renewal) -> Option<&KeyPair> {
        match renewal {
            Renewal::AfterTrusting => self.usable.as_ref(),
            Renewal::No | Renewal::Now { .. } => self.valid(),
        }
    }

    /// With no CA known, as under a public issuer, any pair is from the right one.
    pub fn is_from(&self, ca: &Authority, pair: &KeyPair) -> bool {
        self.cas.trust.is_empty() || ca.has_issued(pair.chain(), self.now)
    }

    /// Decides whether the leaf is replaced. It adds to `needs` when to requeue, and what keeps a leaf from being
    /// issued.
    pub fn renewal(&self, needs: &mut Needs) -> Renewal {
        let State {
            snapshot,
            entry,
            cas,
            now,
            ..
        } = *self;
        if let Some(pair) = &self.usable {
            let leaf = pair.leaf();
            let times = [
                self.overdue_at(pair),
                schedule::tenth_left(leaf),
                leaf.not_after(),
            ];
            needs.requeue_times.extend(times);
            needs.requeue_times.extend(cas.ca_set.state.unhurried_until);
        }
        let issued = snapshot.issued(entry);
        let issued = issued.and_then(|it| it.validate(&expected(&entry.leaf, cas.trust), now).ok());
        let facts = Facts {
            current: self.usable.as_ref().map(KeyPair::chain),
            is_next_trusted: cas.is_next_trusted,
            now,
        };
        let signer_of = |ca: &Authority| Signer::of(ca, &snapshot.offer, issued.as_ref(), now);
        let (signer, reason, is_early) = match trust::leaf::choose(cas.ca_set, &facts, signer_of) {
            Choice::KeepUntil(time) => {
                self.wait_until(time, needs);
                return Renewal::AfterTrusting;
            }
            _ if !snapshot.refused_names(entry).is_empty() => return Renewal::No,
            Choice::From(ca, signer) => match self.reason(ca, &signer, needs) {
                Some(reason) => (signer, reason, false),
                None => return Renewal::No,
            },
            Choice::Early(_, signer) => (signer, "the last was about to expire", true),
            Choice::Nobody => {
                if self.valid().is_none() && snapshot.issuer().signs() {
                    let name = self.name();
                    let message = format!(
                        "{name} needs a certificate, and no CA can sign. See ResolvedRefs."
                    );
                    needs.fail(Issuing::AwaitingCa, message);
                }
                return Renewal::No;
            }
        };
        if signer.pair().is_none() && !self.has_key(needs) {
            return Renewal::No;
        }
        Renewal::Now {
            signer,
            reason,
            is_early,
        }
    }

    fn wait_until(&self, time: Timestamp, needs: &mut Needs) {
        needs.requeue_times.push(time);
        // A deadline overrides every rollout window, so a Secret in another namespace must not set one.
        if self.entry.leaf.namespace == self.snapshot.object.namespace_name() {
            needs.deadlines.push(time);
        }
        if self.valid().is_none() {
            let name = self.name();
            needs.note = Some(format!(
                " {name} gets all of its entry's names in stage Reissuing."
            ));
        }
    }

    /// Whether the key of the new leaf can be had now. An RSA key is made outside the reconcile, and is asked for here.
    fn has_key(&self, needs: &mut Needs) -> bool {
        if !issuer::key_algorithm(self.entry.leaf.key_algorithm).is_rsa() {
            return true;
        }
        needs.rsa_keys.push(KeyRequest::of(self.entry));
        if self.entry.rsa_key.is_none() && self.valid().is_none() {
            let message = format!("An RSA key is being made for {}.", self.name());
            needs.fail(Issuing::GeneratingKey, message);
        }
        self.entry.rsa_key.is_some()
    }

    /// Why a leaf from `ca` is to replace the Secret's, if it is.
    fn reason(&self, ca: &Authority, signer: &Signer, needs: &mut Needs) -> Option<&'static str> {
        let Some(current) = self.valid() else {
            return Some("it had none that was valid");
        };
        let has_current_ca = self.is_from(ca, current);
        let Some(issued) = signer.pair() else {
            let secret = self.secret?;
            let requests = policy::requests(&self.snapshot.object, &self.entry.leaf.name);
            return policy::reason_to_reissue(&policy::Input {
                leaf: current.leaf(),
                request: &self.request(),
                has_current_ca: has_current_ca || self.may_keep_other_ca(ca),
                is_requested: requests.iter().any(|it| it.is_open(secret)),
                overdue_at: self.overdue_at(current),
            });
        };
        if issued == current {
            return None;
        }
        if has_current_ca && schedule::is_no_better(self.due(issued), current.leaf(), self.now) {
            let name = self.entry.leaf.issued_name();
            let message = format!(
                "The certificate in Secret {name} is due already, and is not used. Have the issuer give longer ones."
            );
            needs.fail(Issuing::IssuedUnusable, message);
            return None;
        }
        Some("cert-manager issued it")
    }

    /// Whether a leaf that is not from `ca` stays until it is due: nobody is in a hurry, or an abort has gone back to
    /// a CA that was taken out of a `caBundle`.
    fn may_keep_other_ca(&self, ca: &Authority) -> bool {
        let ca_set = self.cas.ca_set;
        let status = self.snapshot.object.status.as_ref();
        let report = status.and_then(|it| it.workloads.as_ref());
        let mut missing = report.iter().flat_map(|it| &it.missing_cas);
        ca_set.state.is_unhurried(self.now)
            || (ca_set.is_aborted() && missing.any(|it| Some(it.as_str()) == ca.fingerprint()))
    }

    fn due(&self, pair: &KeyPair) -> Timestamp {
        let ca_not_after = pair.chain().cas_not_after(self.cas.trust, self.now);
        let issuer = self.snapshot.issuer();
        issuer.leaf_due(&self.snapshot.object, pair.leaf(), ca_not_after)
    }

    /// When the leaf is reissued even if cert-rotation-controller has not asked.
    fn overdue_at(&self, pair: &KeyPair) -> Timestamp {
        schedule::halfway_to_expiry(pair.leaf(), self.due(pair))
    }

    pub fn request(&self) -> Request {
        let object = &self.snapshot.object;
        let leaf = &self.entry.leaf;
        Request {
            spec: self
                .snapshot
                .issuer()
                .leaf_spec(object, leaf, &self.snapshot.offer),
            key_algorithm: issuer::key_algorithm(leaf.key_algorithm),
            key: self.entry.rsa_key.clone(),
            namespace: object.namespace_name().into(),
            entry: leaf.name.clone(),
            service: leaf.service.as_ref().map(|it| it.name.clone()),
            now: self.now,
        }
    }
}
