//! Which pods are no longer expected to talk, after something that gridtls can't make safe.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use pki::rotation::Stage;
use shared_api::MetadataExt;
use shared_api::names::annotation;
use tls_secrets::TlsSecret;

use crate::pods::Deployment;
use crate::specs::{Issuer, Team};
use crate::world::World;

/// Excuses the Deployments of that team, and of every team on that issuer.
pub fn excuse_group(world: &mut World, team: Option<Team>, issuer: Option<Issuer>) {
    let specs = world.specs.clone();
    excuse(world, |it| {
        Some(it.team) == team || Some(specs[it.team as usize].issuer) == issuer
    });
}

pub fn excuse(world: &mut World, filter: impl Fn(&Deployment) -> bool) {
    let places = 0..world.deployments.len();
    let places = places.filter(|it| filter(&world.deployments[*it]));
    world.history.excused.extend(places);
}

/// Someone else's Secret was deleted. gridtls knows who used it only if an object's status has named it, and it never
/// knows with whom those pods talked in other namespaces.
pub fn forget(world: &mut World, place: usize) {
    let team = world.deployments[place].team;
    let status = world.object(team).and_then(|it| it.status.as_ref());
    let name = world.deployments[place].source.to_string();
    let is_named = status.is_some_and(|it| it.foreign_secrets.contains(&name));
    world.history.talking.retain(|&(one, other)| {
        let is_one_team = world.deployments[one].team == world.deployments[other].team;
        ![one, other].contains(&place) || (is_one_team && is_named)
    });
}

/// Nothing is left that shows what the Deployment's pods have loaded.
pub fn forget_all(world: &mut World, place: usize) {
    let talking = &mut world.history.talking;
    talking.retain(|&(one, other)| one != place && other != place);
}

/// A person says that the Secrets which are still on the old issuer have nothing to do with those that have left it.
pub fn dismiss_old_issuer(world: &mut World) {
    let has_moved = |it: &Arc<Secret>| {
        it.annotation(annotation::OLD_ISSUERS).is_some()
            && it
                .authorities()
                .is_ok_and(|it| it.state.stage == Stage::Stable)
    };
    if world.store.secrets.all().any(has_moved) {
        part_teams(world);
    }
}

/// The pods of different teams are no longer expected to talk, until they do again.
pub fn part_teams(world: &mut World) {
    let teams: Vec<_> = world.deployments.iter().map(|it| it.team).collect();
    let talking = &mut world.history.talking;
    talking.retain(|&(one, other)| teams[one] == teams[other]);
}
