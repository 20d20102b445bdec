//! `grid`: the hub signs, with a CA that every site trusts.

mod client;

use pki::{Bundle, LeafSpec};
use shared_api::DesiredCondition;
use shared_api::hub::WORKLOADS_CA_NAME;
use shared_api::telemetry::{CaOwner, CertificateEntry, Leaf, TelemetryTLS, Usage};

pub use self::client::{Backoff, Client};
use crate::entry::{self, Names, OwnNames};
use crate::grants::Workload;
use crate::issuer::{Found, Issuer, Wanted};
use crate::offer::{Crl, Hub, Offer};

pub(crate) struct Grid;

impl Issuer for Grid {
    fn name(&self) -> String {
        "grid".into()
    }

    fn wanted(&self, found: &Found<'_>) -> Result<Wanted, DesiredCondition> {
        Wanted::offered(found.offer)
    }

    fn ca_owner(&self) -> Option<CaOwner> {
        Some(CaOwner::Hub)
    }

    fn ca_name(&self, _: &TelemetryTLS) -> String {
        WORKLOADS_CA_NAME.into()
    }

    fn rotation_refusal(&self) -> Option<&'static str> {
        Some("The CA is the hub's. Ask for a rotation on its GridCA workloads.")
    }

    /// Another site may have a Service of the same name, so a leaf gets those names only if they are granted.
    fn names(&self, entry: &CertificateEntry, own: OwnNames) -> Names {
        let service = own.of_service();
        Names {
            optional_dns: service.dns,
            host: service.host,
            is_named_by_issuer: entry.service.is_some() || entry.usages.contains(&Usage::Server),
            ..Names::default()
        }
    }

    /// Until the hub makes an offer, an object that is to move to it keeps the names that it had.
    fn leaf_spec(&self, object: &TelemetryTLS, leaf: &Leaf, offer: &Offer) -> LeafSpec {
        match offer.hub.as_ref().filter(|_| offer.ca_set.is_some()) {
            Some(hub) => spec_from(hub, object, leaf),
            None => entry::spec_with_common_name(object, leaf),
        }
    }

    fn refused_names(&self, object: &TelemetryTLS, leaf: &Leaf, offer: &Offer) -> Vec<String> {
        let Some(hub) = &offer.hub else {
            return Vec::new();
        };
        let spec = spec_from(hub, object, leaf);
        workload(hub, object, leaf).refused(&spec, &hub.offer.allowed_names)
    }

    fn grant_advice(&self, _: &TelemetryTLS, offer: &Offer) -> String {
        let site = offer.hub.as_ref().map_or("", |hub| &hub.offer.site);
        format!(
            "The hub has not granted that to site {site}. Remove it, or have it added to the allowedNames of its SiteEnrollment there."
        )
    }

    /// The name that clients in other sites verify.
    fn bundle_key(
        &self,
        object: &TelemetryTLS,
        leaf: &Leaf,
        offer: &Offer,
    ) -> Option<(String, Option<String>)> {
        let hub = offer.hub.as_ref();
        let name = hub.map(|hub| workload(hub, object, leaf).dns_name());
        Some((format!("{}.serverName", leaf.name), name))
    }

    fn crl<'a>(&self, offer: &'a Offer, cas: &Bundle) -> Crl<'a> {
        match &offer.hub {
            Some(hub) if !cas.is_empty() && hub.crls.cover(cas) && hub.ca_set.bundle() == *cas => {
                Crl::Is(&hub.crl_pem)
            }
            _ if offer.ca_set.is_none() => Crl::Unchanged,
            _ => Crl::Absent,
        }
    }

    fn advice(&self) -> &'static str {
        "Check that the hub answers, and see Issued."
    }
}

fn workload<'a>(hub: &'a Hub, object: &'a TelemetryTLS, leaf: &'a Leaf) -> Workload<'a> {
    Workload {
        site: &hub.site,
        namespace: object.namespace_name(),
        entry: &leaf.name,
        service: leaf.service.as_ref().map(|it| it.name.as_str()),
    }
}

/// The leaf as the hub will issue it.
fn spec_from(hub: &Hub, object: &TelemetryTLS, leaf: &Leaf) -> LeafSpec {
    let workload = workload(hub, object, leaf);
    let mut granted = leaf.clone();
    granted
        .optional_dns_names
        .retain(|name| workload.is_granted(name, &hub.offer.allowed_names));
    let mut spec = workload.with_own_names(entry::spec(object, &granted));
    if !hub.offer.replaces_spiffe_id {
        workload.put_own_uri(&mut spec);
    }
    spec
}
