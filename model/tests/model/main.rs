//! The model test: seeded schedules of what people and machines do, against the controllers' real decisions.
//!
//! The store is in memory, and the certificates are real. `checks.rs` says what must hold after every step. A failure is
//! shrunk to a few steps. `GRIDTLS_SEED` runs one schedule again, and prints each write.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "all of this is a test, though few functions are marked so"
)]

mod actions;
mod checks;
mod controllers;
mod excuses;
mod flaws;
mod hub;
mod members;
mod outside;
mod pods;
mod random;
mod revocations;
mod schedule;
mod scheduler;
mod specs;
mod starts;
mod store;
mod stories;
mod truth;
mod world;
mod years;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::schedule::Schedule;
use crate::world::{FLAWS, Flaw};

const SCHEDULES: u64 = 2_000;

/// The run ends when it has found this many failures.
const MAX_FAILURES: usize = 20;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable)
        .ok()
        .map(|text| text.parse().unwrap())
}

#[test]
fn the_rule_holds_in_every_schedule() {
    if let Some(seed) = number("GRIDTLS_SEED") {
        let schedule = Schedule::random(seed).shrunk(Flaw::None);
        return assert_eq!(schedule.run(Flaw::None, true).err(), None, "{schedule}");
    }
    let count = number("GRIDTLS_SCHEDULES").unwrap_or(SCHEDULES);
    let first = number("GRIDTLS_FIRST_SEED").unwrap_or(0);
    let next = AtomicU64::new(first);
    let failures = Mutex::new(Vec::new());
    let reasons = Mutex::new(BTreeMap::<_, u64>::new());
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| {
            *seed < first + count && failures.lock().unwrap().len() < MAX_FAILURES
        }) {
            let schedule = Schedule::random(seed);
            match schedule.run(Flaw::None, false) {
                Ok(world) => {
                    for reason in world.history.reasons {
                        *reasons.lock().unwrap().entry(reason).or_default() += 1;
                    }
                }
                Err(failure) => {
                    let schedule = schedule.shrunk(Flaw::None);
                    let failure = schedule.run(Flaw::None, false).err().unwrap_or(failure);
                    failures
                        .lock()
                        .unwrap()
                        .push(format!("seed {seed}: {schedule}: {failure}"));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));

    // A model in which little happens would pass too.
    let reasons = reasons.into_inner().unwrap();
    for reason in [
        "Adopted",
        "CaLost",
        "CaRotationAborted",
        "CaRotationFinished",
        "CaRotationForced",
        "Healed",
        "IssuedEarly",
        "LockingOut",
    ] {
        let times = reasons.get(reason).copied().unwrap_or(0);
        assert!(times >= count / 400, "{reason} is too rare: {reasons:?}");
    }
}

#[test]
fn some_schedule_fails_without_each_gate() {
    for flaw in FLAWS {
        let mut schedules = (0..SCHEDULES).map(Schedule::random);
        let found = schedules.position(|it| it.can_show(flaw) && it.run(flaw, false).is_err());
        println!("{flaw:?}: seed {found:?}");
        assert!(found.is_some(), "no schedule fails with {flaw:?}");
    }
}
