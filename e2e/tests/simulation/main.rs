//! A CA rotation under every schedule that a seed can make.
//!
//! The decisions are the real ones: the stage driver, the issuer's gate, and cert-rotation's revisions, probes and plan.
//! Only the world is simulated. Each tick does one write or one read, so a crash or a stale read can fall between any
//! two.

#![allow(clippy::indexing_slicing, reason = "every index is below SECRETS")]

mod issuer;
mod pods;
mod rollouts;

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use pki::rotation::Stage;
use shared_api::names::annotation::{ABORT_CA_ROTATION, CA_ROTATION_REQUIRED_AT};

use crate::issuer::Issuer;
use crate::pods::Workloads;
use crate::rollouts::Rollouts;

/// Each has one workload, whose pods are both servers and clients.
const SECRETS: usize = 2;

/// What a Secret holds, or a pod has loaded. A CA is a number.
#[derive(Clone, Debug, PartialEq)]
struct Files {
    issuer: usize,
    serial: i64,
    trust: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    /// The gate of this stage is always open.
    NoGate(Stage),
    /// No pod is probed.
    NoWireGate,
    /// The driver is given no `minOverlap`.
    NoOverlap,
}

/// What a schedule has been through.
#[derive(Default)]
struct Coverage {
    /// The chaos lasted beyond `Trusting`.
    is_far: bool,
    was_aborted: bool,
    had_stale_pod: bool,
}

struct World {
    rng: Rng,
    now: Timestamp,
    issuer: Issuer,
    workloads: Workloads,
    rollouts: Rollouts,
    /// When a pod last lacked a CA of the bundle.
    lacked_at: Timestamp,
}

impl World {
    fn new(seed: u64, flaw: Flaw) -> Self {
        let mut rng = Rng::with_seed(seed);
        let now = Timestamp::UNIX_EPOCH;
        let issuer = Issuer::new(&mut rng, flaw, now);
        let mut workloads = Workloads::new(&mut rng);
        for index in 0..SECRETS {
            workloads.run(index, &issuer, now);
        }
        let mut rollouts = Rollouts::new(&mut rng, flaw, now);
        rollouts.reconcile(&issuer, &mut workloads, now, || false);
        Self {
            rng,
            now,
            issuer,
            workloads,
            rollouts,
            lacked_at: now,
        }
    }

    /// One step of anyone. During the chaos, workload `never` stands still.
    fn tick(&mut self, is_chaos: bool, never: usize) {
        let Self {
            rng,
            now,
            issuer,
            workloads,
            rollouts,
            ..
        } = self;
        let index = rng.usize(..SECRETS);
        let longest = if rng.bool() { 100 } else { 4_000 };
        *now += SignedDuration::from_millis(rng.i64(1..longest));
        let is_still = is_chaos && index == never;
        match rng.u8(..if is_chaos { 21 } else { 20 }) {
            0..6 => issuer.write(rng, &rollouts.statuses, *now),
            6..10 => rollouts.reconcile(issuer, workloads, *now, || is_chaos && rng.u8(..6) == 0),
            10..14 => rollouts.probe(rng, workloads, *now),
            14..20 if !is_still => workloads.run(index, issuer, *now),
            20 => match rng.u8(..5) {
                0 => issuer.ask(CA_ROTATION_REQUIRED_AT, *now),
                1 => issuer.ask(ABORT_CA_ROTATION, *now),
                2 if !is_still => workloads.lose_node(index),
                3 => issuer.renew(index, *now),
                _ => {}
            },
            _ => {}
        }
    }

    /// `stage` is that from before this tick.
    fn check(&mut self, stage: Stage) -> Result<(), String> {
        let loaded = || self.workloads.loaded();
        let refuses =
            |client: &&Files| loaded().any(|server| !client.trust.contains(&server.issuer));
        if let Some(client) = loaded().find(refuses) {
            return Err(format!("in {stage}, {client:?} refuses a server"));
        }
        let overlap = self.now.duration_since(self.lacked_at);
        if (stage, self.issuer.stage()) == (Stage::Trusting, Stage::Reissuing)
            && overlap < self.issuer.min_overlap
        {
            return Err(format!("the overlap was only {overlap:#}"));
        }
        let trust = self.issuer.trust();
        if loaded().any(|files| !files.trust.is_superset(&trust)) {
            self.lacked_at = self.now;
        }
        Ok(())
    }
}

/// A stretch of chaos, and then calm, in which the rotation must finish.
fn run(seed: u64, flaw: Flaw) -> Result<Coverage, String> {
    let mut world = World::new(seed, flaw);
    let never = world.rng.usize(..SECRETS * 3);
    let chaos = world.rng.u32(20..200);
    let mut coverage = Coverage::default();
    world.issuer.ask(CA_ROTATION_REQUIRED_AT, world.now);
    for tick in 0..4_000 {
        let stage = world.issuer.stage();
        world.tick(tick < chaos, never);
        world
            .check(stage)
            .map_err(|failure| format!("seed {seed}, tick {tick}: {failure}"))?;
        let issuer = &mut world.issuer;
        coverage.is_far |= tick < chaos && issuer.signing() != 0;
        coverage.was_aborted |= (stage, issuer.stage()) == (Stage::Trusting, Stage::Stable);
        coverage.had_stale_pod |= world
            .rollouts
            .statuses
            .last()
            .is_some_and(|it| it.has_stale_pods());
        if tick < chaos || !issuer.is_idle() {
            continue;
        }
        if issuer.signing() == 0 && coverage.was_aborted {
            issuer.ask(CA_ROTATION_REQUIRED_AT, world.now);
        } else if issuer.signing() == 0 {
            return Err(format!("seed {seed} kept its first CA"));
        } else if world
            .workloads
            .loaded()
            .all(|it| it.issuer == issuer.signing() && it.trust == issuer.trust())
        {
            return Ok(coverage);
        }
    }
    let status = world.rollouts.statuses.last();
    Err(format!(
        "seed {seed} never finished, in {}: {status:#?}",
        world.issuer.stage()
    ))
}

#[test]
fn every_client_trusts_every_server_at_every_step_of_each_schedule() -> Result<(), String> {
    let count = std::env::var("GRIDTLS_SCHEDULES").map_or(Ok(2_000), |text| text.parse());
    let count = count.map_err(|error| format!("GRIDTLS_SCHEDULES: {error}"))?;
    // In these, a leaf is renewed before a reloaded pod was probed, or a stale pod is silent while the bundle changes.
    let rare = [4_101, 4_542, 7_145, 9_840];
    let all = (0..count).chain(rare).map(|seed| run(seed, Flaw::None));
    let all = all.collect::<Result<Vec<_>, _>>()?;
    let counts = [
        all.iter().filter(|it| it.is_far).count(),
        all.iter().filter(|it| it.was_aborted).count(),
        all.iter().filter(|it| it.had_stale_pod).count(),
    ];
    assert!(
        counts.iter().all(|count| *count > all.len() / 10),
        "{counts:?}"
    );
    Ok(())
}

#[test]
fn each_safeguard_makes_a_difference() {
    for (flaw, failure) in [
        (Flaw::NoGate(Stage::Trusting), "refuses"),
        (Flaw::NoGate(Stage::Reissuing), "refuses"),
        (Flaw::NoWireGate, "refuses"),
        (Flaw::NoOverlap, "the overlap"),
    ] {
        let is_caught = (0..200).any(|seed| run(seed, flaw).is_err_and(|it| it.contains(failure)));
        assert!(is_caught, "{flaw:?} makes no difference");
    }
}
