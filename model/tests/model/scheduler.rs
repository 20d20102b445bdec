//! Lets the controllers and the Deployments take turns in a seeded order, and lets time pass.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use crate::checks;
use crate::controllers::{self, Outcome};
use crate::outside::DAY;
use crate::revocations;
use crate::store::{Names, PODS, bit};
use crate::world::{Checked, Flaw, Work, World};

/// No schedule needs this many turns to get through one stretch of time.
const MAX_TURNS: usize = 20_000;

/// Runs all that is queued or falls due within that time.
pub fn run_for(world: &mut World, rng: &mut Rng, length: SignedDuration) -> Checked<()> {
    let end = world.store.now + length;
    for _ in 0..MAX_TURNS {
        if turn(world, rng, usize::MAX)? {
            continue;
        }
        let next = next_wake(world);
        // A rollout waits for a moment after a change, in case another follows.
        if next.is_none_or(|time| time.duration_since(world.store.now).as_secs() > 10) {
            checks::at_rest(world)?;
            if next.is_none_or(|time| time > end) {
                world.store.now = world.store.now.max(end);
                return checks::handshakes(world);
            }
        }
        world.store.now = next.unwrap();
    }
    Err("the controllers never fall silent".into())
}

/// Runs a few turns, and kills the controllers between two writes.
pub fn run_and_kill(world: &mut World, rng: &mut Rng, turns: u8) -> Checked<()> {
    for _ in 0..turns {
        let limit = rng.usize(1..4);
        if !turn(world, rng, limit)? {
            world.store.now += SignedDuration::from_secs(3);
        }
    }
    world.restart_controllers();
    queue_all(world);
    Ok(())
}

pub fn queue_all(world: &mut World) {
    world.tasks.iter_mut().for_each(|it| it.is_queued = true);
}

pub fn next_wake(world: &World) -> Option<Timestamp> {
    world.tasks.iter().filter_map(|it| it.wake_at).min()
}

/// Runs one task, unless none is queued or due.
fn turn(world: &mut World, rng: &mut Rng, limit: usize) -> Checked<bool> {
    let now = world.store.now;
    let changed = std::mem::take(&mut world.store.changed);
    for task in &mut world.tasks {
        task.is_queued |= task.read & changed != 0 || task.wake_at.is_some_and(|time| time <= now);
    }
    let queued = world
        .tasks
        .iter()
        .enumerate()
        .filter(|(_, it)| it.is_queued);
    let count = queued.clone().count();
    if count == 0 {
        return Ok(false);
    }
    let place = queued
        .map(|(place, _)| place)
        .nth(rng.usize(..count))
        .unwrap();
    let outcome = match world.tasks[place].work {
        Work::Issue(team) => controllers::issue(world, team, limit)?,
        Work::Roll(team) => controllers::roll(world, team, limit),
        Work::CleanUp(team, name) => controllers::clean_up(world, team, name, limit),
        Work::CertManager => cert_manager(world),
        Work::Hub => hub(world)?,
        Work::Deployment(place) => deployment(world, place)?,
    };
    let task = &mut world.tasks[place];
    task.is_queued = false;
    task.read = outcome.read;
    task.wake_at = outcome.wake_at.filter(|time| *time > now);
    if world.store.changed != 0 {
        // Two writes may fall in one second, which is all that Kubernetes dates them by.
        world.store.now += SignedDuration::from_secs(rng.i64(0..2));
    }
    Ok(true)
}

fn cert_manager(world: &mut World) -> Outcome {
    Outcome {
        wake_at: world.cert_manager.reconcile(&mut world.store),
        read: match world.store.certificates.all().next() {
            Some(_) => Names::MAX,
            None => crate::store::INDEX,
        },
    }
}

/// The site's trust check, and the hub's reconciles until it has nothing more to write.
fn hub(world: &mut World) -> Checked<Outcome> {
    let now = world.store.now;
    let is_blind = world.flaw == Flaw::NoSitesGate;
    loop {
        let before = world.hub.clone();
        let reader = world.store.reader();
        world.hub.check_trust(&reader, now, is_blind);
        let read = reader.read.get();
        if world.hub.held != before.held {
            revocations::after_trust_check(world)?;
        }
        let (events, wake_at) = world.hub.advance(now);
        checks::hub_advanced(world, &before, &events)?;
        world.hub.publish(&mut world.store);
        if wake_at != Some(now) && world.hub.held == before.held {
            // A site checks in again and again, and so notices a member whose leaves have expired.
            let trust_check = (!world.hub.ca_set.state.is_settled()).then(|| now + DAY * 10);
            let wake_at = wake_at.into_iter().chain(trust_check).min();
            return Ok(Outcome { read, wake_at });
        }
    }
}

fn deployment(world: &mut World, place: usize) -> Checked<Outcome> {
    let deployment = &mut world.deployments[place];
    let own = bit(&deployment.name.namespace, &deployment.name.name);
    let read = own | bit(&deployment.source.namespace, &deployment.source.name);
    if deployment.step(&world.store) {
        world.store.changed |= own | PODS;
        world.trace(|| format!("{} moves on", world.deployments[place].name));
        checks::handshakes(world)?;
    }
    Ok(Outcome {
        read,
        wake_at: world.deployments[place].wake_at(),
    })
}
