//! The site's part in the hub's workload certificates: it passes on their CAs, and reports how far its objects have
//! followed them. There is no I/O.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use pki::Authorities;
use protocol::CallError;
use protocol::wire::WorkloadTrust;
use shared_api::Condition;
use shared_api::ConditionType::ResolvedRefs;
use shared_api::hub_offer::HubOffer;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::{CaOwner, StageReport, TelemetryTLS, TelemetryTLSStatus};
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

/// For a reflector: an object that uses the hub's CA, with no more than its report.
pub fn keep_follower(object: TelemetryTLS) -> Option<TelemetryTLS> {
    if issuer::of(&object).ca_owner() != Some(CaOwner::Hub) || object.trusted_sha256().is_empty() {
        return None;
    }
    let TelemetryTLS {
        metadata,
        mut spec,
        status,
    } = object;
    let status = status?;
    let resolved = Condition::find(&status.conditions, ResolvedRefs);
    if resolved.is_some_and(|it| it.is_because(Input::NamespaceNotAllowed)) {
        return None;
    }
    spec.certificates = Vec::new();
    Some(TelemetryTLS {
        metadata: ObjectMeta {
            labels: None,
            annotations: None,
            ..metadata
        },
        spec,
        status: Some(TelemetryTLSStatus {
            shared_ca: status.shared_ca,
            ..TelemetryTLSStatus::default()
        }),
    })
}

/// `status.workloadCa`, until a rotation has settled. `is_complete` says whether every namespace could be read.
pub fn report(
    ca_set: &Authorities,
    objects: &[Arc<TelemetryTLS>],
    is_complete: bool,
) -> StageReport {
    let members: Vec<_> = objects.iter().map(|it| Member::of(it)).collect();
    let gate = match is_complete {
        true => group::gate(&members, ca_set, Timestamp::now()),
        false => Gate::closed_by("a namespace that can't be read", Cause::Outdated),
    };
    gate.report(group::digest(ca_set), ca_set.state.since)
}
