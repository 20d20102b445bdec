//! Check 5: what status says of a pod is true, at a moment when no controller has anything to do.

use pki::Chain;
use shared_api::Condition;
use shared_api::ConditionType::{CertificatesValid, WorkloadsCurrent};

use crate::pods::Files;
use crate::specs::Team;
use crate::world::{Checked, World};

pub fn of_pods(world: &World) -> Checked<()> {
    let status = world.object(Team::A).and_then(|it| it.status.as_ref());
    let Some(status) = status.filter(|_| world.store.enabled.has_rollouts()) else {
        return Ok(());
    };
    // Every cluster has the server first.
    let server = &world.deployments[0];
    let answers = server.answers(world.store.now);
    let verified = status.verification.as_ref().map_or(0, |it| it.verified);
    if verified > 0 && !answers {
        return Err("a pod that doesn't answer counts as verified".into());
    }

    let is_true =
        |type_| Condition::find(&status.conditions, type_).is_some_and(Condition::is_true);
    // A reload is taken on trust, unless a probe shows what became of it.
    let is_inferred = !server.rereads && !server.has_init_container && !answers;
    let stored = Files::read(&world.store, &server.source).and_then(|it| it.leaf);
    // A pod has a later leaf if an old Secret was restored.
    let issued_at = |leaf: &Option<Chain>| leaf.as_ref().map(|it| it.leaf().issued_at());
    let is_old = |it: &Files| {
        it.leaf != stored && (stored.is_none() || issued_at(&it.leaf) <= issued_at(&stored))
    };
    let has_old_leaf = server.loaded().any(is_old);
    if has_old_leaf && !is_inferred && is_true(CertificatesValid) && is_true(WorkloadsCurrent) {
        return Err(format!(
            "{} has an old leaf, and reads as current",
            server.name
        ));
    }
    Ok(())
}
