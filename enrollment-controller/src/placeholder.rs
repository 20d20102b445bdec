//! The self-signed identity of a cluster that has joined no grid.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::{Ca, KeyAlgorithm, Site};
use shared_api::MetadataExt;
use shared_api::names::annotation;
use tls_secrets::{Owner, TlsSecret};

use crate::snapshot::Snapshot;
use crate::targets::targets;

const SITE: &str = "local";

/// Nobody renews it, and its CA's key is not kept.
const LIFETIME: SignedDuration = SignedDuration::from_hours(87_600);

/// Whether it may be made: not over anything that someone else put there, nor while a real one may be on its way.
pub fn is_wanted(snapshot: &Snapshot) -> bool {
    let owner = Owner::of(&*snapshot.network);
    let is_free = [&snapshot.identity, &snapshot.grid_ca]
        .into_iter()
        .flatten()
        .all(|secret| owner.owns(&**secret));
    snapshot.network.spec.tls.self_signed && snapshot.pending.is_none() && is_free
}

/// The grid CA's Secret, then the identity's.
pub fn issue(snapshot: &Snapshot, now: Timestamp) -> Result<Vec<Secret>, pki::Error> {
    let ca = Ca::generate("gridtls placeholder CA", KeyAlgorithm::P256, LIFETIME, now)?;
    let site = Site::new(SITE, &snapshot.network.spec.trust_domain);
    let pair = ca.issue_pair(&site.leaf_spec(LIFETIME), KeyAlgorithm::P256, now)?;
    let [mut grid_ca, mut identity] = targets(snapshot);
    grid_ca.put_bundle(&ca.certificate().clone().into(), now);
    identity.put_pair(&pair, now);
    identity.set_annotation(annotation::PLACEHOLDER, Some(pair.leaf().fingerprint()));
    if grid_ca.metadata.name == identity.metadata.name {
        identity.put_bundle(&grid_ca.bundle(), now);
        return Ok(vec![identity]);
    }
    Ok(vec![grid_ca, identity])
}
