//! What must hold after every step.
//!
//! 1. Two pods that could talk, and are still meant to, still can, unless the rule gave way and a Warning said so.
//! 2. No object is `Ready`, current and not `Degraded` while one of its pods fails a handshake.
//! 3. No namespace hurries another's stage, or adds to what it trusts.
//! 4. Once the faults stop, all becomes `Stable` and silent.
//! 5. What status says of a pod is true. `truth.rs` has this one.
//! 6. What the site has refused, it goes on refusing. `revocations.rs` has this one.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use pki::rotation::Stage;
use pki::{Authorities, Authority, Bundle, schedule};
use rollup_controller::observe::Observed;
use rollup_controller::view::TelemetryView;
use shared_api::ConditionType::{Degraded, Ready, WorkloadsCurrent};
use shared_api::names::{self, annotation};
use shared_api::reasons::validation::Workloads;
use shared_api::telemetry::{CaStage, TelemetryTLS};
use shared_api::{Condition, ConditionStatus, Event, MetadataExt};
use tls_secrets::{TlsSecret, cas_in};

use crate::excuses::{excuse, excuse_group};
use crate::hub::Hub;
use crate::pods::{Deployment, Fault, Files};
use crate::specs::{Issuer, Spec, TEAMS, Team};
use crate::world::{Checked, World};

/// Check 1.
pub fn handshakes(world: &mut World) -> Checked<()> {
    let mut talking = std::mem::take(&mut world.history.talking);
    talking.retain(|&(one, other)| are_meant_to_talk(world, one, other));
    world.history.talking = talking;
    let now = world.store.now;
    for &(one, other) in &world.history.talking {
        let is_excused = [one, other]
            .iter()
            .any(|it| world.history.excused.contains(it));
        let (one, other) = (&world.deployments[one], &world.deployments[other]);
        // A leaf that expires or is revoked in a pod that can't be restarted is no change of trust. Check 2 covers it.
        let mut failed = failures(one, other, now);
        let is_usable = |own: &Files, peer| !own.has_expired(now) && !own.is_revoked_by(peer);
        if !is_excused && failed.any(|(a, b)| is_usable(a, b) && is_usable(b, a)) {
            return Err(format!(
                "{} and {} can no longer talk",
                one.name, other.name
            ));
        }
    }
    Ok(())
}

/// The files of each two pods whose mutual TLS fails.
fn failures<'a>(
    one: &'a Deployment,
    other: &'a Deployment,
    now: Timestamp,
) -> impl Iterator<Item = (&'a Files, &'a Files)> {
    let pairs = one
        .loaded()
        .flat_map(|a| other.loaded().map(move |b| (a, b)));
    pairs.filter(move |(a, b)| !a.accepts(b, now) || !b.accepts(a, now))
}

fn are_meant_to_talk(world: &World, one: usize, other: usize) -> bool {
    let (one, other) = (&world.deployments[one], &world.deployments[other]);
    let (a, b) = (world.spec(Team::A), world.spec(Team::B));
    let is_cert_managers = |it: &Deployment| {
        let secret = world
            .store
            .secrets
            .get(&it.source.namespace, &it.source.name);
        secret.is_some_and(|it| {
            it.annotation(annotation::CERT_MANAGER_CERTIFICATE)
                .is_some()
        })
    };
    // An object has nothing to do with a Secret that it never had, and no longer asks for.
    let is_strangers = |it: &Deployment| {
        it.team == Team::A
            && it.name.name == "client"
            && !a.has_client
            && peer_is_foreign(world, it)
    };
    // Only the status of an object shows that a namespace which may not use a CA once did.
    let is_shut_out = |it: &Spec| {
        let status = world.object(it.team).and_then(|it| it.status.as_ref());
        world.store.withdrawn.contains(it.namespace()) && status.is_none_or(|it| it.offer.is_none())
    };
    match (one.team, other.team) {
        _ if is_strangers(one) || is_strangers(other) => false,
        (one, other) if one == other => true,
        (Team::A, Team::B) if is_shut_out(a) || is_shut_out(b) || world.history.has_b_forged => {
            false
        }
        (Team::A, Team::Watcher) => true,
        (Team::A, Team::B) => {
            let is_handing_over =
                world.history.is_handing_over && [one, other].into_iter().any(is_cert_managers);
            // A hub is not told of the pods that a deleted object has left.
            let is_on_hub = |it: &Spec| it.issuer == Issuer::Grid && it.is_applied;
            is_handing_over
                || (a.issuer == Issuer::Shared && b.issuer == Issuer::Shared)
                || (is_on_hub(a) && is_on_hub(b))
        }
        _ => false,
    }
}

/// Check 2, for a moment when no controller has anything to do. It also notes who can talk now.
pub fn at_rest(world: &mut World) -> Checked<()> {
    handshakes(world)?;
    crate::truth::of_pods(world)?;
    crate::revocations::at_rest(world)?;
    let now = world.store.now;
    let count = world.deployments.len();
    let mut is_all_well = true;
    for pair in (0..count).flat_map(|one| (one + 1..count).map(move |other| (one, other))) {
        if !are_meant_to_talk(world, pair.0, pair.1) {
            continue;
        }
        let (one, other) = (&world.deployments[pair.0], &world.deployments[pair.1]);
        let could_talk = world.history.talking.contains(&pair);
        if is_abandoned(world, pair.0) || is_abandoned(world, pair.1) {
            is_all_well = false;
            continue;
        }
        for (a, b) in failures(one, other, now) {
            is_all_well = false;
            // Two teams that have never talked are meant to once both have arrived on one CA.
            let has_arrived = |team| {
                reads_well(world, team) && world.object(team).is_some_and(|it| !it.has_own_stage())
            };
            let is_one_group =
                || has_same_issuer(a, b) && has_arrived(one.team) && has_arrived(other.team);
            if !could_talk && one.team != other.team && !is_one_group() {
                continue;
            }
            // An object answers for its own expired or revoked leaf, and can't know of another's.
            for (own, peer, ours, theirs) in [(one, other, a, b), (other, one, b, a)] {
                let is_withdrawn = world
                    .store
                    .withdrawn
                    .contains(world.spec(peer.team).namespace());
                let mut leaf = theirs.leaf.iter().map(|it| it.leaf());
                let is_revoked = theirs.is_revoked_by(ours)
                    || leaf.any(|it| world.history.locked_out.contains(it));
                let is_peers_fault = own.team != peer.team
                    && (theirs.has_expired(now) || is_revoked || is_withdrawn);
                let is_unseen = own.team == Team::Watcher
                    || world.history.is_handing_over && peer_is_foreign(world, peer);
                // A reload is taken on trust where no probe is answered.
                let is_inferred = [one, other]
                    .iter()
                    .any(|it| !it.rereads && it.fault == Fault::Silent);
                if !is_peers_fault && !is_unseen && !is_inferred && reads_well(world, own.team) {
                    return Err(format!(
                        "{:?} reads well while {} can't talk to {}",
                        own.team, own.name, peer.name
                    ));
                }
            }
        }
        if !could_talk && begin_to_talk(world, one, other) {
            world.history.talking.push(pair);
        }
    }
    if is_all_well && !world.history.excused.is_empty() && has_settled(world) {
        world.history.excused.clear();
    }
    Ok(())
}

/// Whether the Deployment is on something that no object asks for, and that is deleted or was left behind by a
/// rotation. An orphan's own Warning tells of that.
fn is_abandoned(world: &World, place: usize) -> bool {
    let Deployment { source, team, .. } = &world.deployments[place];
    let is_excused = |place| world.history.excused.contains(&place);
    let name = world.spec(Team::A).name;
    if *team == Team::Watcher {
        return world.spec(*team).watched != name && is_excused(0);
    }
    match world.store.secrets.get(&source.namespace, &source.name) {
        Some(secret) => {
            let is_forgotten = world
                .history
                .talking
                .iter()
                .all(|it| it.0 != place && it.1 != place);
            (is_excused(place) || is_forgotten) && secret.annotation(annotation::USED_BY).is_some()
        }
        None => source.name.ends_with("-guest-tls") && !source.name.contains(name),
    }
}

/// Whether gridtls knows nothing of the Deployment's pods, since their Secret is someone else's.
fn peer_is_foreign(world: &World, peer: &Deployment) -> bool {
    let secret = world
        .store
        .secrets
        .get(&peer.source.namespace, &peer.source.name);
    secret.is_none_or(|it| it.annotation(annotation::WRITTEN_AS).is_none())
}

/// Whether both leaves come from CAs that gridtls made for one object, or for the hub.
fn has_same_issuer(a: &Files, b: &Files) -> bool {
    let issuer = |files: &Files| {
        let name = files.leaf.as_ref()?.leaf().issuer();
        Some(name.rsplit_once(' ')?.0.to_owned()).filter(|it| it.ends_with(" CA"))
    };
    issuer(a).is_some() && issuer(a) == issuer(b)
}

/// Whether two Deployments talk now, would after a restart, and are both known to gridtls.
fn begin_to_talk(world: &World, one: &Deployment, other: &Deployment) -> bool {
    let now = world.store.now;
    let is_member = |it: &Deployment| {
        let spec = world.spec(it.team);
        spec.is_applied && !world.store.withdrawn.contains(spec.namespace())
    };
    let is_known = one.team == other.team
        || world.history.is_handing_over
        || (is_member(one) && is_member(other) && world.spec(Team::Pki).is_applied);
    let all = |it: &Deployment| {
        let stored = Files::read(&world.store, &it.source)?;
        it.loaded().next()?;
        Some(Vec::from_iter(it.loaded().cloned().chain([stored])))
    };
    let (true, Some(ours), Some(theirs)) = (is_known, all(one), all(other)) else {
        return false;
    };
    ours.iter().all(|a| {
        theirs
            .iter()
            .all(|b| a.accepts(b, now) && b.accepts(a, now))
    })
}

fn has_settled(world: &World) -> bool {
    let is_current = |it: &Deployment| {
        let stored = Files::read(&world.store, &it.source);
        it.loaded().next().is_some() && it.loaded().all(|files| Some(files) == stored.as_ref())
    };
    let mut ca_sets = world
        .store
        .secrets
        .all()
        .filter_map(|it| it.authorities().ok());
    world.deployments.iter().all(is_current)
        && world.hub.ca_set.state.is_settled()
        && ca_sets.all(|it| it.state.is_settled())
}

/// Whether rollup-controller finds the object `Ready` and not `Degraded`, and its workloads are current or in no hurry.
pub fn reads_well(world: &World, team: Team) -> bool {
    let Some(object) = world.object(team) else {
        return false;
    };
    let plan = rollup_controller::decide::decide(
        &TelemetryView::from(TelemetryTLS::clone(object)).snapshot(),
        &Default::default(),
        world.store.now,
    );
    let is = |type_, status| {
        plan.conditions
            .iter()
            .any(|it| it.type_ == type_ && it.status == status)
    };
    let conditions = object.status.as_ref().map_or(&[][..], |it| &it.conditions);
    is(Ready, ConditionStatus::True)
        && is(Degraded, ConditionStatus::False)
        && Condition::find(conditions, WorkloadsCurrent)
            .is_some_and(|it| it.is_true() || it.is_because(Workloads::AwaitingRenewal))
}

/// Check 3, and the three cases in which the rule may give way, for a Secret that is about to be written.
pub fn secret_written(
    world: &mut World,
    team: Team,
    secret: &Secret,
    events: &[Event],
) -> Checked<()> {
    let now = world.store.now;
    let (namespace, name) = (secret.namespace().unwrap(), secret.name_any());
    trusts_no_rogue(world, secret, || {
        secret
            .authorities()
            .map_or_else(|_| secret.bundle(), |it| it.bundle())
    })?;
    let existing = world.store.secrets.get(&namespace, &name).cloned();
    if warns(events, "IssuedEarly") {
        let old = existing.as_ref().and_then(|it| it.pair_under_own_ca(now));
        let could_wait = old.is_some_and(|it| {
            now.as_second() + 1 < schedule::tenth_left(it.leaf()).as_second()
                && secret.bundle().anchor_of(it.chain(), now).is_some()
        });
        if could_wait {
            return Err(format!(
                "the leaf in Secret {namespace}/{name} was replaced early, and could have waited"
            ));
        }
        excuse(world, |it| {
            // The guest's Secret has another name after a rename.
            let is_guests = name.ends_with("-guest-tls") && it.name.name == "guest";
            is_guests || (it.source.namespace == namespace && it.source.name == name)
        });
    }
    // No CA could be recovered, so every leaf is unusable.
    if warns(events, "CaLost") && secret.authorities().is_ok_and(|it| it.bundle().len() == 1) {
        excuse_group(world, Some(team), None);
    }
    if warns(events, "CaRotationForced") {
        let before = existing.and_then(|it| it.authorities().ok());
        let object = world.object(team).unwrap();
        if before.is_some_and(|before| !may_end_early(&**object, &before, now)) {
            return Err(format!("the stage of {team:?} was hurried"));
        }
        let issuer = (team == Team::Pki).then_some(Issuer::Shared);
        excuse_group(world, Some(team), issuer);
    }
    for event in events {
        world.trace(|| format!("  {}: {}", event.reason, event.message));
        world.history.reasons.push(event.reason);
    }
    Ok(())
}

pub fn bundle_written(world: &World, bundle: &ConfigMap) -> Checked<()> {
    trusts_no_rogue(world, bundle, || cas_in(bundle))
}

pub fn hub_advanced(world: &mut World, before: &Hub, events: &[Event]) -> Checked<()> {
    if warns(events, "CaRotationForced") {
        if !may_end_early(&before.object, &before.ca_set, world.store.now) {
            return Err("the hub's stage was hurried".into());
        }
        excuse_group(world, None, Some(Issuer::Grid));
    }
    for event in events {
        world.trace(|| format!("  the hub: {}: {}", event.reason, event.message));
        world.history.reasons.push(event.reason);
    }
    Ok(())
}

fn warns(events: &[Event], reason: &str) -> bool {
    events
        .iter()
        .any(|it| it.reason == reason && it.type_ == EventType::Warning)
}

fn trusts_no_rogue(
    world: &World,
    written: &impl Resource,
    cas: impl Fn() -> Bundle,
) -> Checked<()> {
    let namespace = written.meta().namespace.as_deref().unwrap();
    match namespace != "b" && cas().contains(world.rogue_ca.certificate()) {
        true => Err(format!(
            "namespace b has added a CA to {namespace}/{}",
            written.name_any()
        )),
        false => Ok(()),
    }
}

/// Whether a person has asked to end the stage, or one of its CAs is at its end.
fn may_end_early(object: &impl Resource, ca_set: &Authorities, now: Timestamp) -> bool {
    let advance = object.annotation(annotation::ADVANCE_CA_ROTATION);
    let is_ending = |cas: &Authority| {
        cas.certificates
            .iter()
            .all(|ca| now >= schedule::tenth_left(ca))
    };
    names::is_requested(advance, ca_set.state.advance.as_deref())
        || is_ending(&ca_set.signing)
        || match ca_set.state.stage {
            Stage::Stable => false,
            Stage::Trusting => ca_set.next.iter().any(is_ending),
            Stage::Reissuing => ca_set.previous_expiry().is_some_and(|end| now >= end),
        }
}

/// Whether an object is in a stage, by its status.
pub fn is_rotating(world: &World) -> bool {
    let is_stable = |it: &TelemetryTLS| {
        let rotation = it.status.as_ref().and_then(|it| it.ca_rotation.as_ref());
        rotation.is_some_and(|it| it.stage == CaStage::Stable)
    };
    world.hub.is_behind
        || !world.hub.ca_set.state.is_settled()
        || !world.store.objects.all().all(|it| is_stable(it))
}

/// Check 4.
pub fn is_calm(world: &World) -> Checked<()> {
    if is_rotating(world) {
        return Err("a rotation never ends".into());
    }
    for team in TEAMS.into_iter().filter(|it| world.spec(*it).is_applied) {
        if !reads_well(world, team) {
            return Err(format!("{team:?} never reads well"));
        }
    }
    crate::revocations::is_complete(world)?;
    match world.deployments.iter().find(|it| it.loaded().count() != 1) {
        Some(deployment) => Err(format!("{} never has just one pod", deployment.name)),
        None => Ok(()),
    }
}
