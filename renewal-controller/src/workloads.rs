//! The site's part in the hub's workload certificates: it passes on their CAs, and reports how far its objects have
//! followed them. There is no I/O.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::ObjectMeta;
use pki::{Authorities, Bundle};
use protocol::CallError;
use protocol::wire::WorkloadTrust;
use serde::Deserialize;
use shared_api::hub_offer::HubOffer;
use shared_api::telemetry::{CaOwner, StageReport, TelemetryTLS};
use tls_secrets::TlsSecret;
use trust::group::{self, Member};
use trust::retired::{self, Cas};
use trust::{Cause, Gate};

/// Puts what the hub offers in [`HubOffer::SECRET`]. The Secret keeps its CAs if the offer goes back to earlier ones,
/// unless the site has had a new invite since. Returns whether it does.
///
/// `terms` has what the site itself knows of the offer, and `grid_cas` are the CAs of its identity.
pub fn put_offer(
    secret: &mut Secret,
    offered: &WorkloadTrust,
    terms: HubOffer,
    grid_cas: &Bundle,
) -> Result<bool, CallError> {
    let ca_set = offered.check(grid_cas)?;
    let taken_with = HubOffer::read(secret).and_then(|it| it.token_sha256);
    let has_new_invite = taken_with.is_some() && taken_with != terms.token_sha256;
    let held = secret.authorities().ok().filter(|_| !has_new_invite);
    let goes_back = held.is_some_and(|held| goes_back(secret, &held, &ca_set));
    if !goes_back {
        secret.put_authorities(&ca_set);
    }
    let offer = HubOffer {
        allowed_names: offered.allowed_names.clone(),
        replaces_spiffe_id: offered.replaces_spiffe_id,
        awaits_report: offered.awaits_report && !goes_back,
        ..terms
    };
    offer.write(secret);
    Ok(goes_back)
}

/// Whether the offer has a retired CA, or other CAs from an earlier stage. Some sites may be a stage further.
fn goes_back(secret: &Secret, held: &Authorities, offered: &Authorities) -> bool {
    let [held_bundle, offered_bundle] = [held, offered].map(Authorities::bundle);
    let held_cas = Cas {
        bundle: &held_bundle,
        signing: held.signing.certificates.iter().next(),
        aborted: None,
    };
    let offered_cas = Cas {
        bundle: &offered_bundle,
        signing: offered.signing.certificates.iter().next(),
        aborted: offered.state.aborted_ca.as_deref(),
    };
    (offered.state.since < held.state.since && offered_bundle != held_bundle)
        || retired::goes_back(secret, held_cas, offered_cas)
}

/// Updates the Secret's CRLs, as [`TlsSecret::put_crls`] does.
pub fn put_crls(secret: &mut Secret, offered: &str, now: Timestamp) -> bool {
    let cas = secret.authorities().map(|it| it.bundle());
    secret.put_crls(&cas.unwrap_or_default(), offered, now)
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
