//! Whether an entry's leaf is to be replaced, and by which issuer.

use issuer::{Request, Signer, policy};
use jiff::Timestamp;
use pki::{Authorities, Authority, Bundle, KeyPair, schedule};
use shared_api::MetadataExt;
use shared_api::names::annotation;
use shared_api::reasons::issuing::Issuing;
use tls_secrets::{TlsSecret, expected};

use crate::telemetry::needs::Needs;
use crate::telemetry::snapshot::{Entry, Snapshot};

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
        self.trust.is_empty() || authority.has_issued(pair.chain(), self.now)
    }

    /// The issuer of the pair to store in place of the current one, and why.
    pub fn renewal(&self, needs: &mut Needs) -> Option<(Signer, &'static str)> {
        let expected = expected(&self.entry.leaf, self.trust);
        let offered = self
            .snapshot
            .issued(self.entry)
            .and_then(|it| it.validate(&expected, self.now).ok());
        // The CA that is being brought in serves only a leaf that can't wait, or that it has served before.
        let early = self
            .ca_set
            .next
            .iter()
            .filter(|next| self.current.is_none_or(|pair| self.is_from(next, pair)));
        for authority in std::iter::once(&self.ca_set.signing).chain(early) {
            let Some(signer) =
                Signer::of(authority, &self.snapshot.offer, offered.as_ref(), self.now)
            else {
                continue;
            };
            let Some(offered) = signer.pair() else {
                return Some((signer, self.reason_to_reissue(authority)?));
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
                needs.fail(Issuing::IssuedUnusable, message);
                return None;
            }
            return Some((signer, "cert-manager issued it"));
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
            is_revoked: self
                .snapshot
                .offer
                .hub
                .iter()
                .any(|hub| hub.crls.revoke(pair.leaf())),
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
        self.snapshot.issuer().leaf_due(
            &self.snapshot.object,
            pair.leaf(),
            pair.chain().cas_not_after(self.trust, self.now),
        )
    }

    /// When it is reissued even if cert-rotation-controller has not asked.
    pub fn overdue_at(&self, pair: &KeyPair) -> Timestamp {
        schedule::halfway_to_expiry(pair.leaf(), self.due(pair))
    }

    pub fn request(&self) -> Request {
        let (object, leaf) = (&self.snapshot.object, &self.entry.leaf);
        Request {
            spec: self
                .snapshot
                .issuer()
                .leaf_spec(object, leaf, &self.snapshot.offer),
            key_algorithm: leaf.key_algorithm,
            key: self.entry.rsa_key.clone(),
            namespace: object.namespace_name().into(),
            entry: leaf.name.clone(),
            service: leaf.service.as_ref().map(|it| it.name.clone()),
            now: self.now,
        }
    }
}
