//! What every issuer answers. The defaults are those of a CA whose key gridtls holds.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Authority, Bundle, Certificate, LeafSpec};
use serde_json::Value;
use shared_api::DesiredCondition;
use shared_api::telemetry::{CaOwner, CaSecretRef, CertificateEntry, Leaf, TelemetryTLS, ca_name};

use crate::entry::{self, Names, OwnNames};
use crate::offer::{Crl, Offer};

/// The CA that an object is to end up with.
pub enum Wanted {
    /// One that gridtls makes, with this validity.
    Generated(SignedDuration),
    /// This one, which is brought in by stages.
    Exactly(Authority),
    /// These CAs. Someone has put their leaves in the Secrets already, so there is no stage `Trusting`.
    InUse(Bundle),
    /// The issuer's CA is not known, so the object keeps those that it has.
    Unknown,
}

/// What the controller has read, for an issuer to find its CA in.
pub struct Found<'a> {
    pub object: &'a TelemetryTLS,
    pub leaves: Vec<&'a Leaf>,
    /// The Secret that [`Issuer::ca_secret`] names.
    pub ca_secret: Option<&'a Secret>,
    /// The Secrets of the entries.
    pub secrets: Vec<&'a Secret>,
    /// The Secrets that cert-manager has written for the entries.
    pub issued: Vec<&'a Secret>,
    pub offer: &'a Offer,
    /// The CAs in Secret `<object>-ca`.
    pub stored: Option<&'a Authorities>,
    pub now: Timestamp,
}

/// One value of `spec.issuer`.
pub trait Issuer: Send + Sync {
    /// Its name in `status.issuer`.
    fn name(&self) -> String;

    // Which CAs are wanted.

    /// The CA to end up with. An error is a false `ResolvedRefs` condition, and the CAs in use then stay.
    fn wanted(&self, found: &Found<'_>) -> Result<Wanted, DesiredCondition>;

    /// The TelemetryTLS or the hub whose shared CA this issuer uses.
    fn ca_owner(&self) -> Option<CaOwner> {
        None
    }

    /// The Secret that it reads its CA from, in the object's namespace.
    fn ca_secret(&self) -> Option<&str> {
        self.ca_bundle_ref().map(|it| it.name.as_str())
    }

    /// That Secret and the data key to read, if the Secret holds only CA certificates to trust.
    fn ca_bundle_ref(&self) -> Option<&CaSecretRef> {
        None
    }

    /// The prefix of the common name of each CA that gridtls makes for the object.
    fn ca_name(&self, object: &TelemetryTLS) -> String {
        let name = object.metadata.name.as_deref().unwrap_or_default();
        ca_name(object.namespace_name(), name)
    }

    /// A false `ResolvedRefs` condition, for a fault that doesn't make [`Self::wanted`] fail.
    fn fault(&self, _found: &Found<'_>) -> Option<DesiredCondition> {
        None
    }

    /// Why a bundle with the CAs in `trust` lacks this issuer's CA, as the message of `BundlePublished`.
    fn missing_ca(&self, _found: &Found<'_>, trust: &Bundle) -> Option<String> {
        let message = "The bundle has only endpoints. See ResolvedRefs.";
        trust.is_empty().then(|| message.into())
    }

    /// The message that refuses a request for a CA rotation. `None` if gridtls makes the CA.
    fn rotation_refusal(&self) -> Option<&'static str> {
        Some("The CA is not built in. Replace it at its issuer.")
    }

    // Which names a leaf gets, and what goes with it.

    /// The names that an entry gets without listing them.
    fn names(&self, _entry: &CertificateEntry, own: OwnNames) -> Names {
        own.of_service()
    }

    /// What goes into an entry's leaf.
    fn leaf_spec(&self, object: &TelemetryTLS, leaf: &Leaf, _offer: &Offer) -> LeafSpec {
        entry::spec_with_common_name(object, leaf)
    }

    /// The names that an entry asks for and may not have.
    fn refused_names(&self, _object: &TelemetryTLS, _leaf: &Leaf, _offer: &Offer) -> Vec<String> {
        Vec::new()
    }

    /// What to do about [`Self::refused_names`], as a sentence.
    fn grant_advice(&self, _object: &TelemetryTLS, _offer: &Offer) -> String {
        String::new()
    }

    /// One more data key for the bundle ConfigMap, and its value. With no value, the key keeps the one that it has.
    fn bundle_key(
        &self,
        _object: &TelemetryTLS,
        _leaf: &Leaf,
        _offer: &Offer,
    ) -> Option<(String, Option<String>)> {
        None
    }

    /// The `ca.crl` for a `ca.crt` with these CAs.
    fn crl<'a>(&self, _offer: &'a Offer, _cas: &Bundle) -> Crl<'a> {
        Crl::Absent
    }

    // Who writes and renews a leaf, and when.

    /// Whether gridtls writes the entries' Secrets. If not, it only reads them.
    fn writes_secrets(&self) -> bool {
        true
    }

    /// Whether gridtls signs each leaf or asks the hub to, and so decides when a leaf is renewed.
    fn signs(&self) -> bool {
        true
    }

    /// The spec of the cert-manager Certificate that an entry needs.
    fn certificate_spec(&self, _object: &TelemetryTLS, _leaf: &Leaf) -> Option<Value> {
        None
    }

    /// Whether its entries need such Certificates.
    fn uses_cert_manager(&self) -> bool {
        false
    }

    /// When a leaf is due to be replaced. `ca_not_after` is its CA's expiry.
    fn leaf_due(
        &self,
        object: &TelemetryTLS,
        leaf: &Certificate,
        ca_not_after: Option<Timestamp>,
    ) -> Timestamp {
        entry::renewal(object).leaf_due(leaf, ca_not_after)
    }

    /// When gridtls is due to start the rotation of that CA.
    fn ca_due(&self, _ca: &Certificate) -> Option<Timestamp> {
        None
    }

    /// When a person should have replaced that CA.
    fn ca_due_by_hand(&self, _object: &TelemetryTLS, _ca: &Certificate) -> Option<Timestamp> {
        None
    }

    /// How long after its due time a certificate counts as late. gridtls answers a request in well under a second.
    fn grace(&self) -> SignedDuration {
        SignedDuration::from_secs(30)
    }

    /// What to do about a certificate that is late or invalid.
    fn advice(&self) -> &'static str {
        "Check telemetry-tls-controller, and see Issued."
    }
}

impl Wanted {
    /// `Exactly` these CAs, or `Unknown` if there are none.
    pub(crate) fn cas(cas: Bundle) -> Self {
        match cas.is_empty() {
            true => Self::Unknown,
            false => Self::Exactly(cas.into()),
        }
    }

    /// All the CAs that are on offer, which the object stores as one.
    pub(crate) fn offered(offer: &Offer) -> Result<Self, DesiredCondition> {
        if let Some(refusal) = &offer.refusal {
            return Err(refusal.clone());
        }
        let cas = offer.ca_set.as_ref().map(Authorities::bundle);
        Ok(Self::cas(cas.unwrap_or_default()))
    }
}
