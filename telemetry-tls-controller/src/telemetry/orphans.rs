//! What an object's orphans mean for its status and its CA rotation. `crate::cleanup` finds the workloads that use
//! them.

use k8s_openapi::api::core::v1::Secret;
use operator::ApiError;
use pki::Bundle;
use shared_api::names::annotation;
use shared_api::telemetry::{OrphanStatus, TelemetryTLS};
use tls_secrets::{Owner, TlsSecret};
use trust::{Cause, Gate};

use super::allowance::{Allowance, is_unused};
use super::asked_for::AskedFor;
use crate::children::{Child, Stored, is_child_of};
use crate::cluster::Cluster;

/// How many are listed in status.
const MAX_LISTED: usize = 10;

/// A child of the object or of a predecessor, which no object asks for.
pub struct Orphan {
    pub child: Child,
    pub stored: Stored,
    /// It was written for a predecessor, not for this object.
    pub is_inherited: bool,
}

/// The orphans of the owner with that ID, which is `object` or one of its predecessors.
pub async fn observe(
    cluster: &impl Cluster,
    object: &Owner,
    id: &str,
    asked_for: &AskedFor,
    allowance: &mut Allowance<'_>,
) -> Result<Vec<Orphan>, ApiError> {
    let (namespace, name) = Owner::parse::<TelemetryTLS>(id).unwrap_or_default();
    let owner = Owner::named::<TelemetryTLS>(namespace, name);
    let mut orphans = Vec::new();
    let mut children = Vec::from_iter(cluster.index().children(id));
    children.retain(|child| !asked_for.contains(child));
    children.sort_by_cached_key(|child| is_unused(cluster, child));
    for child in children {
        let stored = match allowance.read(cluster, &child).await {
            Err(error) if error.is_forbidden() => None,
            read => read?,
        };
        if let Some(stored) = stored.filter(|it| is_child_of(&owner, it.metadata())) {
            orphans.push(Orphan {
                child,
                stored,
                is_inherited: id != object.id,
            });
        }
    }
    Ok(orphans)
}

impl Orphan {
    fn used_by(&self) -> Option<&str> {
        self.stored.annotation(annotation::USED_BY)
    }

    fn has_any_of(&self, trust: &Bundle) -> bool {
        // Its `ca.crt` may be damaged.
        let has_leaf = |it: &Secret| it.leaf().is_ok_and(|leaf| trust.issuer_of(&leaf).is_some());
        self.stored.cas().iter().any(|ca| trust.contains(ca))
            || matches!(&self.stored, Stored::Secret(it) if has_leaf(it))
    }

    /// Whether `crate::cleanup` has yet to say who uses the orphan. A predecessor's CA Secret doesn't count: it is not
    /// examined while other orphans remain, and a stage waits for those instead.
    pub fn is_unexamined(&self) -> bool {
        let is_ca = matches!(&self.stored, Stored::Secret(it) if it.authorities().is_ok());
        !is_ca
            && self.used_by().is_none()
            && self.stored.annotation(annotation::UNUSED_SINCE).is_none()
    }
}

/// A gate of the orphans that a stage must wait for. Their pods get neither a new CA nor a new leaf.
pub fn blocking(orphans: &[Orphan], trust: &Bundle) -> Gate {
    let mut gate = Gate::default();
    for orphan in orphans.iter().filter(|it| it.has_any_of(trust)) {
        let cause = match orphan.used_by() {
            Some(users) => Cause::KeptFor(users.into()),
            None if orphan.is_unexamined() => Cause::MayBeInUse,
            None => continue,
        };
        gate.add(Gate::closed_by(&orphan.child, cause));
    }
    gate
}

/// `status.orphans`. One that is a predecessor's, or in a namespace where anyone could have written it, concerns this
/// object only while it has one of its CAs.
pub fn status(orphans: &[Orphan], namespace: &str, trust: &Bundle) -> Vec<OrphanStatus> {
    let is_own = |it: &Orphan| !it.is_inherited && it.child.namespace == namespace;
    let own = orphans
        .iter()
        .filter(|it| is_own(it) || it.has_any_of(trust));
    let in_use = own.filter_map(|orphan| {
        Some(OrphanStatus {
            name: orphan.child.to_string(),
            used_by: format!("{:.1000}", orphan.used_by()?),
        })
    });
    in_use.take(MAX_LISTED).collect()
}
