//! Whether an entry's leaf is to be replaced, and by which issuer.

use issuer::cert_manager::CertManager;
use issuer::grid::Grid;
use issuer::{BuiltIn, Issuer, Request, policy};
use jiff::Timestamp;
use pki::{Authorities, Authority, Bundle, KeyPair, LeafSpec, Usages, schedule};
use shared_api::ConditionType::Issued;
use shared_api::names::annotation;
use shared_api::reasons::issuing::Issuing;
use shared_api::telemetry::{Leaf, TelemetryTLS};
use shared_api::{DesiredCondition, MetadataExt};
use tls_secrets::schedule::leaf_due;
use tls_secrets::{TlsSecret, expected};

use super::hub::Hub;
use super::leaves::{Needs, issued};
use super::observe::{Entry, Snapshot};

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
    pub fn renewal(&self, needs: &mut Needs) -> Option<(Box<dyn Issuer>, &'static str)> {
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
            if let Some(issuer) = self.hub_issuer(authority) {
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

    /// The hub, if it signs with that CA.
    fn hub_issuer(&self, authority: &Authority) -> Option<Grid> {
        let sharing = &self.snapshot.sharing;
        let hub = sharing.offer.as_ref().and(sharing.hub.as_ref())?;
        hub.issuer(&self.snapshot.object, &self.entry.leaf)
            .filter(|_| hub.ca_set.signing == *authority)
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
                .sharing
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
        leaf_due(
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
        Request {
            spec: leaf_spec(
                &self.snapshot.object,
                self.snapshot
                    .sharing
                    .hub
                    .as_deref()
                    .filter(|_| self.snapshot.sharing.offer.is_some()),
                &self.entry.leaf,
            ),
            key_algorithm: self.entry.leaf.key_algorithm,
            key: self.entry.rsa_key.clone(),
            now: self.now,
        }
    }
}

/// What goes into the entry's leaf. With no `hub`, an object that is to move to it keeps the names that it had.
pub fn leaf_spec(object: &TelemetryTLS, hub: Option<&Hub>, leaf: &Leaf) -> LeafSpec {
    // Under a CA that others use too, an entry's name could be anyone's.
    let has_own_ca = object.issuer().shared().is_none() && hub.is_none();
    let mut dns_names = leaf.optional_dns_names.clone();
    if let Some(hub) = hub {
        dns_names.retain(|name| {
            hub.workload(object, leaf)
                .is_granted(name, &hub.offer.allowed_names)
        });
    }
    let required = leaf
        .dns_names
        .iter()
        .filter(|name| !dns_names.contains(name))
        .cloned();
    dns_names.extend(Vec::from_iter(required));
    let spec = LeafSpec {
        common_name: leaf
            .common_name
            .clone()
            .or(has_own_ca.then(|| leaf.name.clone())),
        organizations: leaf.organizations.clone(),
        dns_names,
        ip_addresses: leaf.ip_addresses.clone(),
        uris: leaf.uris.clone(),
        usages: Usages {
            server: leaf.server,
            client: leaf.client_if_possible,
        },
        validity: object.spec.cert_validity.get(),
    };
    match hub {
        Some(hub) => hub.workload(object, leaf).with_own_names(spec),
        None => spec,
    }
}
