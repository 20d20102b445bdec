//! A list of steps: how one is drawn, run, and shrunk to what makes it fail.

use std::fmt;
use std::sync::LazyLock;

use fastrand::Rng;
use jiff::SignedDuration;
use shared_api::ConditionType::{BundlePublished, Issued};
use shared_api::names::annotation;
use shared_api::reasons::issuing::Issuing;
use shared_api::{Condition, MetadataExt};

use crate::actions::{self, APPS, Action, App, Health, Request, Target};
use crate::checks;
use crate::outside::DAY;
use crate::pods::Fault;
use crate::revocations::HubAction;
use crate::scheduler;
use crate::specs::{Issuer, Team};
use crate::starts::{Detail, STARTS, Start};
use crate::world::{Checked, Flaw, World};

pub static WORLDS: LazyLock<[World; STARTS.len()]> = LazyLock::new(|| STARTS.map(Start::world));

#[derive(Clone)]
pub struct Schedule {
    /// A place in [`STARTS`].
    pub start: usize,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub action: Action,
    /// The controllers are killed after this many turns. Otherwise they run until they rest.
    pub killed_after: Option<u8>,
    /// For the order of their turns.
    pub seed: u64,
}

impl Schedule {
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let start = rng.usize(..STARTS.len());
        let world = &WORLDS[start];
        // Most faults show only when a workload is late, and a stage has had time to end without it.
        let mut actions = Vec::from_iter(rng.bool().then(|| Action::random_fault(rng, world)));
        match STARTS[start].detail {
            Detail::Revocations => {
                actions.extend((0..rng.usize(2..9)).map(|_| Action::random_for_hub(rng, world)))
            }
            _ => actions.extend((0..rng.usize(1..6)).map(|_| Action::random(rng, world))),
        }
        actions.extend(rng.bool().then_some(Action::WaitHours(50)));
        let steps = actions.into_iter().map(|action| Step {
            action,
            killed_after: (rng.u8(..3) == 0).then(|| rng.u8(..30)),
            seed: rng.u64(..),
        });
        Self {
            steps: steps.collect(),
            start,
        }
    }

    /// Returns the cluster once it is calm.
    pub fn run(&self, flaw: Flaw, is_traced: bool) -> Checked<World> {
        let mut world = WORLDS[self.start].clone();
        world.flaw = flaw;
        world.is_traced = is_traced;
        let result = self.steps.iter().try_for_each(|step| step.run(&mut world));
        let result = result.and_then(|()| calm_down(&mut world, STARTS[self.start]));
        if is_traced {
            for object in world.store.objects.all() {
                println!(
                    "{:?}: {}",
                    object.metadata.uid,
                    serde_json::json!(object.status)
                );
            }
        }
        result.map(|()| world)
    }

    /// Whether it begins in a cluster that has that gate. To skip the others only saves time.
    pub fn can_show(&self, flaw: Flaw) -> bool {
        let start = STARTS[self.start];
        let has = |test: fn(&Action) -> bool| self.steps.iter().any(|it| test(&it.action));
        match flaw {
            Flaw::None | Flaw::NoTrustingGate | Flaw::NoReissuingGate => true,
            Flaw::NoUsersGate => start.issuer == Issuer::Shared,
            Flaw::NoDeletedUsersGate => {
                start.issuer == Issuer::Shared && has(|it| matches!(it, Action::Delete(_)))
            }
            Flaw::NoOrphansGate => {
                has(|it| matches!(it, Action::RemoveClientEntry | Action::Rename(_)))
            }
            Flaw::NoSitesGate => start.issuer == Issuer::Grid,
            Flaw::NoPeersGate | Flaw::NoOldIssuerGate => {
                start.issuer == Issuer::Shared && start.detail == Detail::FromCertManager
            }
            Flaw::NoWatchersGate => start.apps.contains(&App::Watcher),
        }
    }

    /// The fewest of its steps that still fail, each as plain as it can be.
    pub fn shrunk(mut self, flaw: Flaw) -> Self {
        for place in (0..self.steps.len()).rev() {
            let mut plainer = self.clone();
            plainer.steps[place].killed_after = None;
            let mut shorter = self.clone();
            shorter.steps.remove(place);
            let mut candidates = [shorter, plainer].into_iter();
            self = candidates
                .find(|it| it.run(flaw, false).is_err())
                .unwrap_or(self);
        }
        self
    }
}

impl Step {
    pub fn run(&self, world: &mut World) -> Checked<()> {
        world.trace(|| format!("=== {:?}", self.action));
        let rng = &mut Rng::with_seed(self.seed);
        world.store.now += SignedDuration::from_secs(1);
        if self.action == Action::RenewTenTimes {
            let one = Self {
                action: Action::Ask(Team::A, Request::Renew),
                killed_after: None,
                ..*self
            };
            (1..10).try_for_each(|_| one.run(world))?;
        }
        if self.action.apply(world).is_some() {
            scheduler::queue_all(world);
        }
        match (self.action, self.killed_after) {
            (Action::WaitHours(hours), _) => {
                scheduler::run_for(world, rng, SignedDuration::from_hours(hours.into()))
            }
            (_, Some(turns)) => scheduler::run_and_kill(world, rng, turns),
            (_, None) => scheduler::run_for(world, rng, SignedDuration::from_mins(1)),
        }
    }
}

/// People undo every fault and do what status asks of them. All must then settle.
pub fn calm_down(world: &mut World, start: Start) -> Checked<()> {
    world.trace(|| "=== The faults stop.".into());
    let rng = &mut Rng::with_seed(0);
    let mut repairs = vec![Action::AddClientEntry, Action::SetCommonName(false)];
    for team in start.teams() {
        repairs.extend([Action::Create(team), Action::Grant(team)]);
    }
    repairs.push(Action::Hub(HubAction::SetBusy(false)));
    repairs.extend(APPS.map(|app| Action::Set(app, Fault::None)));
    for repair in repairs {
        repair.apply(world);
    }
    scheduler::queue_all(world);
    for round in 0..12 {
        scheduler::run_for(
            world,
            rng,
            if round == 0 {
                SignedDuration::from_mins(1)
            } else {
                (DAY + DAY / 8).max(unhurried_for(world))
            },
        )?;
        let is_following = world.spec(Team::Watcher).watched == world.spec(Team::A).name;
        if is_following && checks::is_calm(world).is_ok() {
            return Ok(());
        }
        do_as_status_says(world, start, round);
    }
    checks::is_calm(world)
}

/// For how long some stage still waits for routine renewals.
fn unhurried_for(world: &World) -> SignedDuration {
    let rotations = world
        .store
        .objects
        .all()
        .filter_map(|it| it.status.as_ref()?.ca_rotation.as_ref());
    let end = rotations.filter_map(|it| it.unhurried_until).max();
    end.map_or(SignedDuration::ZERO, |end| {
        end.duration_since(world.store.now)
    })
}

fn do_as_status_says(world: &mut World, start: Start, round: usize) {
    let mut actions = Vec::from([HubAction::RestoreNewest, HubAction::Invite].map(Action::Hub));
    if world.spec(Team::Watcher).watched != world.spec(Team::A).name {
        actions.push(Action::FollowRename);
    }
    for (place, app) in start.apps.iter().enumerate() {
        let team = world.deployments[place].team;
        let secret = actions::secret(world, Target::Leaf(*app));
        let status = world.object(team).and_then(|it| it.status.as_ref());
        let issued = status.and_then(|it| Condition::find(&it.conditions, Issued));
        if world.spec(team).issuer == Issuer::Provided {
            actions.extend((!checks::reads_well(world, team)).then_some(Action::Provide(*app)));
        } else if secret
            .as_ref()
            .is_some_and(|it| actions::is_foreign(world, *app, it))
        {
            let is_blocked = issued.is_some_and(|it| it.is_because(Issuing::AdoptionBlocked));
            actions.push(
                match is_blocked
                    && secret.is_some_and(|it| it.annotation(annotation::ADOPT).is_some())
                {
                    true => Action::DeleteSecret(Target::Leaf(*app)),
                    false => Action::HandOver(*app, Health::Good),
                },
            );
        }
    }
    for team in start.teams() {
        let ca = actions::secret(world, Target::Ca(team));
        // The other team may have chosen to stay with cert-manager.
        let has_old_issuer = ca
            .iter()
            .any(|it| it.annotation(annotation::OLD_ISSUERS).is_some());
        if has_old_issuer && round >= 6 {
            actions.push(Action::Ask(team, Request::Advance));
        }
        // A Secret that is damaged or restored is left alone if what it holds may be someone's only key.
        let status = world.object(team).and_then(|it| it.status.as_ref());
        let published = status.and_then(|it| Condition::find(&it.conditions, BundlePublished));
        if round > 0 && published.is_some_and(|it| it.is_because(Issuing::NotEvaluated)) {
            actions.push(Action::DeleteSecret(Target::Ca(team)));
        }
    }
    let status = world.object(Team::A).and_then(|it| it.status.as_ref());
    let report = status.and_then(|it| it.workloads.as_ref());
    if report.is_some_and(|it| it.has_stale_pods()) {
        actions.push(Action::LoseNode(App::Web));
    }
    for action in actions {
        world.trace(|| format!("=== {action:?}"));
        if action.apply(world).is_some() {
            scheduler::queue_all(world);
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Start {
            issuer,
            apps,
            detail,
        } = STARTS[self.start];
        write!(f, "{apps:?} on {issuer:?} ({detail:?})")?;
        for step in &self.steps {
            write!(f, ", {:?}", step.action)?;
            if let Some(turns) = step.killed_after {
                write!(f, " and a kill after {turns} turns")?;
            }
        }
        Ok(())
    }
}
