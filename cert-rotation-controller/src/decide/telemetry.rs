//! The conditions of a TelemetryTLS, and when its certificates and its CA are due.

mod validator;

use jiff::Timestamp;
use pki::Authorities;
use pki::rotation::Stage;
use rollout::CaStage;
use shared_api::ConditionType::CertificatesValid;
use shared_api::names::annotation;
use shared_api::reasons::validation::Validity;
use shared_api::telemetry::{self, TelemetryTLS};
use shared_api::{DesiredCondition, MetadataExt};
use tls_secrets::{Owner, TlsSecret};

use self::validator::Validator;
use super::server::Server;
use super::{Decision, Due, RotationRequest};
use crate::observe::Telemetry;

pub fn decide(snapshot: &Telemetry, now: Timestamp) -> Decision {
    let object = &snapshot.object;
    let owner = Owner::of(&**object);
    let issuer = issuer::of(object);
    let ca_set = snapshot
        .ca
        .as_ref()
        .filter(|secret| owner.owns(&***secret))
        .and_then(|secret| secret.authorities().ok());
    let published = ca_set.as_ref().map(Authorities::bundle).unwrap_or_default();
    // A user of a shared CA or the hub's has the owner's stage only in its status.
    let stage = object
        .status
        .as_ref()
        .and_then(|it| it.ca_rotation.as_ref());
    let is_reissuing = ca_set.iter().any(|it| it.state.stage == Stage::Reissuing)
        || stage.is_some_and(|it| it.stage == telemetry::CaStage::Reissuing);
    let validator = Validator {
        snapshot,
        owner,
        published,
        is_reissuing,
        issuer: &*issuer,
        now,
    };

    let bundle = validator.bundle();
    let mut decision = Decision {
        bundle_sha256: (!bundle.is_empty()).then(|| bundle.sha256()),
        ..Decision::default()
    };
    let mut first_failure = None;
    let mut dues = Vec::new();
    for (leaf, observed) in &snapshot.leaves {
        let mut server = Server::new(object, leaf);
        let outcome = validator.leaf(leaf, observed, &mut server, &mut decision);
        decision.servers.push(server);
        first_failure = first_failure.or(outcome.failure);
        dues.extend(outcome.due);
    }
    let unknown = keep_unreadable(snapshot, &mut decision);
    let condition = first_failure
        .or(unknown)
        .unwrap_or_else(|| valid_condition(&decision));
    decision.conditions.push(condition);

    if let Some(due) = dues.iter().min_by_key(|due| due.at)
        && now >= due.at
        && issuer.signs()
        && !validator.has_open_request()
    {
        decision.requests.push(RotationRequest {
            annotation: annotation::CERT_ROTATION_REQUIRED_AT,
            due: due.at,
            what: due.what.clone(),
        });
    }
    if let Some(ca_set) = &ca_set
        && ca_set.state.stage == Stage::Stable
        && let Some(ca) = ca_set.signing.signer.as_ref().map(|ca| ca.certificate())
        && let Some(due) = issuer.ca_due(ca)
    {
        let due = ca_set.state.after_pause(due);
        decision.requeue_times.push(due);
        dues.push(Due {
            what: "The CA".into(),
            at: due,
            end: ca.not_after(),
        });
        let request = object.annotation(annotation::CA_ROTATION_REQUIRED_AT);
        if now >= due && !ca_set.state.is_pending(request) {
            decision.requests.push(RotationRequest {
                annotation: annotation::CA_ROTATION_REQUIRED_AT,
                due,
                what: "The CA".into(),
            });
        }
    }
    dues.extend(
        ca_set
            .as_ref()
            .and_then(|ca_set| own_ca_due(object, ca_set)),
    );
    decision
        .requests
        .retain(|request| object.annotation(request.annotation) != Some(&request.due.to_string()));

    decision.ca_stage = ca_stage(object);
    decision.unhurried_until = ca_set.as_ref().and_then(|it| it.state.unhurried_until);
    decision.ca_set = ca_set;
    decision.add_schedule_condition(&dues, issuer.grace(), issuer.advice(), now);
    decision.sources.extend(validator.bundles());
    decision
        .sources
        .extend(validator.targets(&snapshot.target_config_maps));
    decision
        .sources
        .extend(validator.targets(&snapshot.target_secrets));
    decision.sources.extend(validator.auth_key());
    decision
}

/// When a CA that gridtls signs with, and can't replace, should be replaced.
fn own_ca_due(object: &TelemetryTLS, ca_set: &Authorities) -> Option<Due> {
    let issuer = issuer::of(object);
    let name = issuer.ca_secret()?;
    let newest = ca_set.newest().signing_ca()?;
    let ca = newest.first_to_expire();
    let end = ca.not_after();
    Some(Due {
        what: format!("The CA in Secret {name}, which expires at {end},"),
        at: issuer.ca_due_by_hand(object, ca)?,
        end,
    })
}

/// The stage that is under way, and its deadline, as telemetry-tls-controller has published them.
pub fn ca_stage(object: &TelemetryTLS) -> Option<CaStage> {
    let rotation = object.status.as_ref()?.ca_rotation.as_ref()?;
    let since = rotation
        .since
        .filter(|_| rotation.stage != telemetry::CaStage::Stable)?;
    Some(CaStage {
        since,
        deadline: rotation.deadline,
    })
}

/// Keeps what status last said of the certificates in namespaces that can't be read, so that their
/// expiry is still alerted on. Returns `CertificatesValid` if the spec has any there.
fn keep_unreadable(snapshot: &Telemetry, decision: &mut Decision) -> Option<DesiredCondition> {
    let is_unreadable =
        |namespace: &Option<String>| namespace.iter().any(|it| snapshot.unreadable.contains(it));
    let listed = snapshot
        .object
        .status
        .iter()
        .flat_map(|status| &status.certificates);
    decision
        .certificates
        .extend(listed.filter(|it| is_unreadable(&it.namespace)).cloned());
    let entry = snapshot
        .object
        .spec
        .certificates
        .iter()
        .find(|it| is_unreadable(&it.namespace))?;
    let message = format!(
        "Certificate {} is in namespace {}, which can't be read. Restore the controller's roles there.",
        entry.name,
        entry.namespace.as_deref()?
    );
    Some(DesiredCondition::new_unknown(
        CertificatesValid,
        Validity::NamespaceUnreadable,
        message,
    ))
}

fn valid_condition(decision: &Decision) -> DesiredCondition {
    let message = match decision.earliest_expiry() {
        Some(end) => format!("Every certificate is valid. The first to expire does so at {end}."),
        None => "There is no certificate to validate.".into(),
    };
    DesiredCondition::new_true(CertificatesValid, message)
}
