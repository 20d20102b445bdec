//! Takes a gate out, by hiding from telemetry-tls-controller what would keep it closed.

use std::sync::Arc;

use shared_api::workloads::leaf_digest;
use telemetry_tls_controller::telemetry::Snapshot;
use tls_secrets::TlsSecret;

use crate::world::{Flaw, World};

pub fn apply(world: &World, snapshot: &mut Snapshot) {
    let is_owner = snapshot.object.spec.shared_with.is_some();
    match world.flaw {
        Flaw::None | Flaw::NoSitesGate => {}
        Flaw::NoTrustingGate | Flaw::NoReissuingGate => call_pods_current(snapshot, world.flaw),
        Flaw::NoUsersGate if is_owner => snapshot.group.members.clear(),
        Flaw::NoPeersGate if !is_owner => snapshot.group.members.clear(),
        Flaw::NoUsersGate | Flaw::NoPeersGate => {}
        Flaw::NoDeletedUsersGate => snapshot.group.deleted.clear(),
        Flaw::NoOrphansGate => snapshot.orphans.clear(),
        Flaw::NoOldIssuerGate => snapshot.on_old_issuer.clear(),
        Flaw::NoWatchersGate => snapshot.importers.clear(),
    }
}

fn call_pods_current(snapshot: &mut Snapshot, flaw: Flaw) {
    let leaves = snapshot.secrets().filter_map(|it| it.leaf().ok());
    let leaves = leaf_digest(leaves.map(|it| it.fingerprint().to_owned()));
    let (Some(ca_set), Some(status)) = (
        &snapshot.stored,
        &mut Arc::make_mut(&mut snapshot.object).status,
    ) else {
        return;
    };
    let report = status.workloads.get_or_insert_default();
    if flaw == Flaw::NoTrustingGate && ca_set.next.is_some() {
        report.bundle_sha256 = Some(ca_set.bundle().sha256());
        report.bundle_since = Some(ca_set.state.since);
    }
    if flaw == Flaw::NoReissuingGate {
        report.leaf_sha256 = Some(leaves);
        report.current_since = Some(ca_set.state.since);
    }
}
