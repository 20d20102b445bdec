//! The site's part in the hub's workload certificates: it passes on their CAs, and reports how far its objects have
//! followed them. There is no I/O.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::ObjectMeta;
use pki::Authorities;
use protocol::CallError;
use protocol::wire::WorkloadTrust;
use serde::Deserialize;
use shared_api::hub_offer::HubOffer;
use shared_api::telemetry::{CaOwner, StageReport, TelemetryTLS};
use tls_secrets::TlsSecret;
use trust::group::{self, Member};
use trust::{Cause, Gate};

use crate::decide::RenewalConfig;
use crate::observe::Snapshot;

/// Puts what the hub offers in [`HubOffer::SECRET`].
pub fn put_offer(
    secret: &mut Secret,
    offered: &WorkloadTrust,
    snapshot: &Snapshot,
    config: &RenewalConfig,
) -> Result<(), CallError> {
    let ca_set = offered.check(&config.grid_cas)?;
    secret.put_authorities(&ca_set);
    secret.put_crls(&ca_set.bundle(), offered.crl.as_deref().unwrap_or_default());
    let tls = &snapshot.network.spec.tls;
    let offer = HubOffer {
        url: config.url.to_string(),
        site: config.site.name.clone(),
        trust_domain: config.site.trust_domain.clone(),
        identity_secret: tls.site_secret_ref.name.clone(),
        ca_secret: tls.ca_secret_ref.name.clone(),
        allowed_names: offered.allowed_names.clone(),
        replaces_spiffe_id: offered.replaces_spiffe_id,
        refusal: None,
    };
    offer.write(secret);
    Ok(())
}

/// The Secret with the reason why the hub issues nothing now, unless it never had an offer.
pub fn withdrawn(secret: &Secret, why: &str) -> Option<Secret> {
    let mut secret = secret.clone();
    let offer = HubOffer {
        refusal: Some(why.into()),
        ..HubOffer::read(&secret)?
    };
    offer.write(&mut secret);
    Some(secret)
}

/// A TelemetryTLS, as this controller caches it.
#[derive(Clone, Debug, Deserialize, Resource)]
#[serde(from = "TelemetryTLS")]
#[resource(inherit = TelemetryTLS)]
pub struct Follower {
    metadata: ObjectMeta,
    /// Absent unless the object is in the hub's group.
    pub member: Option<Member>,
}

impl From<TelemetryTLS> for Follower {
    fn from(object: TelemetryTLS) -> Self {
        Self {
            member: is_member(&object).then(|| Member::of(&object)),
            metadata: ObjectMeta {
                labels: None,
                annotations: None,
                ..object.metadata
            },
        }
    }
}

/// Whether a rotation of the hub's workload CA waits for the object.
fn is_member(object: &TelemetryTLS) -> bool {
    issuer::of(object).ca_owner() == Some(CaOwner::Hub) && group::is_awaited(object)
}

/// `status.workloadCa`, until a rotation has settled. `is_complete` says whether every namespace could be read.
pub fn report(
    ca_set: &Authorities,
    followers: &[Arc<Follower>],
    is_complete: bool,
    now: Timestamp,
) -> StageReport {
    let members: Vec<_> = followers
        .iter()
        .filter_map(|it| it.member.clone())
        .collect();
    let gate = match is_complete {
        true => group::gate(&members, ca_set, now),
        false => Gate::closed_by("a namespace that can't be read", Cause::Outdated),
    };
    gate.report(group::digest(ca_set), ca_set.state.since)
}
