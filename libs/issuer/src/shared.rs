//! `shared`: gridtls signs with the CA of another TelemetryTLS.

use pki::LeafSpec;
use shared_api::DesiredCondition;
use shared_api::telemetry::{CaOwner, CertificateEntry, Leaf, SharedIssuer, TelemetryTLS, ca_name};

use crate::entry::{Names, OwnNames};
use crate::issuer::{Found, Issuer, Wanted};
use crate::offer::Offer;
use crate::{entry, grants};

pub struct Shared<'a>(pub &'a SharedIssuer);

impl Issuer for Shared<'_> {
    fn name(&self) -> String {
        format!("shared/{}/{}", self.0.namespace, self.0.name)
    }

    fn wanted(&self, found: &Found<'_>) -> Result<Wanted, DesiredCondition> {
        Wanted::offered(found.offer)
    }

    fn ca_owner(&self) -> Option<CaOwner> {
        Some(CaOwner::Object(self.0.clone()))
    }

    fn ca_name(&self, _: &TelemetryTLS) -> String {
        ca_name(&self.0.namespace, &self.0.name)
    }

    fn rotation_refusal(&self) -> Option<&'static str> {
        Some("The CA is shared. Ask for a rotation on the object that offers it.")
    }

    /// A leaf gets no short name. `db` would be valid in every namespace, and `example.com` is Service `example` of
    /// namespace `com`.
    fn names(&self, _: &CertificateEntry, own: OwnNames) -> Names {
        Names {
            dns: own.qualified,
            uri: Some(own.spiffe_id),
            host: own.host,
            ..Names::default()
        }
    }

    fn leaf_spec(&self, object: &TelemetryTLS, leaf: &Leaf, _: &Offer) -> LeafSpec {
        entry::spec(object, leaf)
    }

    fn refused_names(&self, object: &TelemetryTLS, leaf: &Leaf, offer: &Offer) -> Vec<String> {
        if offer.ca_set.is_none() {
            return Vec::new();
        }
        let namespace = object.namespace_name();
        grants::refused(leaf, namespace, &offer.cluster_domain, &offer.allowed_names)
    }

    fn grant_advice(&self, object: &TelemetryTLS, _: &Offer) -> String {
        format!(
            "{} has not granted that to namespace {}. Remove it, or have it added to sharedWith.allowedNames there.",
            self.0,
            object.namespace_name()
        )
    }
}
