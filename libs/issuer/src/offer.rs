//! An offer is what an object may use of a shared CA: the CAs and the names for its leaves, or else a refusal. It comes
//! from the CA's owner, which is the hub or a TelemetryTLS with `spec.sharedWith`.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Bundle, Crls, Site};
use shared_api::hub_offer::HubOffer;
use shared_api::names::{annotation, key};
use shared_api::{DesiredCondition, MetadataExt, SecretData};

use crate::request::HubSigner;

/// The offer to one object. It is empty by default, for an object that uses nobody else's CA.
#[derive(Default)]
pub struct Offer {
    /// The owner's CAs, unless there is a refusal. Those of another TelemetryTLS have their keys.
    pub ca_set: Option<Authorities>,
    /// A false `ResolvedRefs` condition, if the object may not use the CA now.
    pub refusal: Option<DesiredCondition>,
    /// The names that the owner grants the object's namespace. `*.` stands for one label.
    pub allowed_names: Vec<String>,
    /// By the owner's status, every consumer in the group trusts the CA that it is bringing in.
    pub is_next_trusted: bool,
    pub cluster_domain: String,
    /// Present under `issuer.grid`, even with a refusal, since the hub's CRLs still count.
    pub hub: Option<Arc<Hub>>,
}

/// What renewal-controller has stored of the hub.
pub struct Hub {
    /// The hub's terms for this whole site. An [`Offer`] is for one object.
    pub offer: HubOffer,
    pub ca_set: Authorities,
    pub crls: Crls,
    /// Absent while the site has no identity.
    pub signer: Option<Arc<dyn HubSigner>>,
    pub crl_pem: String,
    pub(crate) site: Site,
}

impl Hub {
    /// `crl` is the PEM of the CRLs that came with the CAs.
    pub fn new(
        offer: HubOffer,
        ca_set: Authorities,
        crl: &[u8],
        signer: Option<Arc<dyn HubSigner>>,
    ) -> Self {
        let crls = Crls::newest(&ca_set.bundle(), &[crl]);
        Self {
            site: Site::new(&offer.site, &offer.trust_domain),
            crl_pem: crls.to_pem(),
            offer,
            ca_set,
            crls,
            signer,
        }
    }

    /// What follows the `ca.crl` beside a `ca.crt` with those CAs, if the hub has a later CRL for any of them.
    pub fn updated_crls(&self, file: &[u8], cas: &Bundle, now: Timestamp) -> Option<String> {
        let held = Crls::newest(cas, &[file]);
        let updated = held.updated(&self.crls, cas, now);
        (updated != held && updated.cover(cas)).then(|| updated.to_pem())
    }

    /// Why the hub issues nothing to this site, as a sentence.
    pub fn refusal(&self) -> Option<&str> {
        let no_identity =
            "This site has no identity to ask the hub with. Describe its GridNetwork.";
        let no_identity = self.signer.is_none().then_some(no_identity);
        self.offer.refusal.as_deref().or(no_identity)
    }
}

/// What becomes of the `ca.crl` beside a `ca.crt`.
#[derive(Clone, Copy)]
pub enum Crl<'a> {
    /// There is to be no `ca.crl`. If a CA in `ca.crt` had no CRL in it, OpenSSL would refuse that CA's leaves.
    Absent,
    Unchanged,
    Is(&'a str),
}

impl Crl<'_> {
    /// A `ca.crl` that someone else put in the Secret is never removed.
    pub fn put_in(self, secret: &mut Secret) {
        match self {
            Self::Is(pem) => {
                secret.put(key::CA_CRL, pem);
                secret.set_annotation(annotation::CRL, Some("true"));
            }
            Self::Absent if secret.annotation(annotation::CRL).is_some() => {
                secret.remove(key::CA_CRL);
                secret.set_annotation(annotation::CRL, None);
            }
            Self::Absent | Self::Unchanged => {}
        }
    }
}
