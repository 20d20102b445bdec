//! The two Secrets that an enrollment fills.

use k8s_openapi::api::core::v1::Secret;
use shared_api::ConditionType::Enrolled;
use shared_api::reasons::identity::Enrollment as Reason;
use shared_api::{DesiredCondition, names, new_secret};
use tls_secrets::{Owner, Ownership};

use crate::snapshot::Snapshot;

/// The grid CA's Secret and the identity's, as they are or new, marked as ours.
pub fn targets(snapshot: &Snapshot) -> [Secret; 2] {
    let tls = &snapshot.network.spec.tls;
    let wanted = [
        (&snapshot.grid_ca, &tls.ca_secret_ref, "Opaque"),
        (
            &snapshot.identity,
            &tls.site_secret_ref,
            names::TLS_SECRET_TYPE,
        ),
    ];
    wanted.map(|(existing, reference, type_)| {
        let mut secret = existing
            .as_deref()
            .cloned()
            .unwrap_or_else(|| new_secret(&snapshot.namespace, &reference.name, type_));
        Owner::of(&*snapshot.network).claim(&mut secret);
        secret
    })
}

/// `Enrolled`, if another controller writes one of those two.
pub fn foreign_target(snapshot: &Snapshot) -> Option<DesiredCondition> {
    let owner = Owner::of(&*snapshot.network);
    let mut secrets = [&snapshot.identity, &snapshot.grid_ca]
        .into_iter()
        .flatten();
    let secret = secrets.find(|secret| owner.ownership(&***secret) == Ownership::Foreign)?;
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    let message = format!(
        "Secret {name} is someone else's, and is left as it is. Name another in spec.tls, or delete it."
    );
    Some(DesiredCondition::new_false(
        Enrolled,
        Reason::SecretForeign,
        message,
    ))
}
