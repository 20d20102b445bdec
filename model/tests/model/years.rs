//! Scheduled rotations, with the default lives. Every check of `checks.rs` holds in these too.

use std::collections::VecDeque;

use fastrand::Rng;
use pki::rotation::Stage;
use pki::{Authorities, Bundle, Chain};
use shared_api::Condition;
use shared_api::ConditionType::WorkloadsCurrent;
use tls_secrets::{TlsSecret, cas_in};

use crate::actions::{self, Action, App, Request, Target};
use crate::checks::reads_well;
use crate::outside::DAY;
use crate::pods::Files;
use crate::scheduler;
use crate::specs::{Issuer, Team};
use crate::starts::{Detail, Start};
use crate::world::World;

/// How often the client that gridtls can't see fetches the bundle.
const FETCH_DAYS: usize = 60;

#[derive(Clone)]
struct Years {
    start: Start,
    world: World,
    /// The bundle of each of the last days. The first is the oldest that such a client may have.
    bundles: VecDeque<Bundle>,
}

fn clusters() -> [Years; 3] {
    let cluster = |issuer, apps| {
        let detail = Detail::Defaults;
        let start = Start {
            issuer,
            apps,
            detail,
        };
        Years {
            world: start.world(),
            start,
            bundles: VecDeque::new(),
        }
    };
    [
        cluster(Issuer::BuiltIn, &[App::Web, App::Guest]),
        cluster(Issuer::Shared, &[App::Web, App::ClientOfB]),
        cluster(Issuer::Grid, &[App::Web, App::ClientOfB]),
    ]
}

impl Years {
    /// Lets a day pass, and fails if the outside client then refuses a pod.
    #[track_caller]
    fn next_day(&mut self) {
        let world = &mut self.world;
        let bundle = world.store.config_maps.get("a", "app-ca-bundle").unwrap();
        self.bundles.push_back(cas_in(bundle));
        if self.bundles.len() > FETCH_DAYS {
            self.bundles.pop_front();
        }
        assert_eq!(
            scheduler::run_for(world, &mut Rng::with_seed(0), DAY),
            Ok(()),
            "{:?}",
            self.start
        );
        let now = world.store.now;
        for leaf in self.loaded().flat_map(|it| &it.leaf) {
            let is_accepted = self.bundles[0].anchor_of(leaf, now).is_some();
            assert!(
                is_accepted,
                "the outside client fails at {now} in {:?}",
                self.start
            );
        }
    }

    fn loaded(&self) -> impl Iterator<Item = &Files> {
        self.world.deployments.iter().flat_map(|it| it.loaded())
    }

    fn leaves(&self) -> Vec<Chain> {
        let secret = |app: &App| actions::secret(&self.world, Target::Leaf(*app)).unwrap();
        self.start
            .apps
            .iter()
            .map(|app| secret(app).pair().unwrap().chain().clone())
            .collect()
    }

    fn owner(&self) -> Option<Team> {
        match self.start.issuer {
            Issuer::Grid => None,
            Issuer::Shared => Some(Team::Pki),
            _ => Some(Team::A),
        }
    }

    /// The CAs of whoever rotates them.
    fn ca_set(&self) -> Authorities {
        match self.owner() {
            Some(team) => actions::secret(&self.world, Target::Ca(team))
                .unwrap()
                .authorities()
                .unwrap(),
            None => self.world.hub.ca_set.clone(),
        }
    }

    fn ask(&mut self, request: Request) {
        let action = self
            .owner()
            .map_or(Action::AskHub(request), |team| Action::Ask(team, request));
        action.apply(&mut self.world).unwrap();
        scheduler::queue_all(&mut self.world);
    }

    /// Goes to the first day on which the rotation is in that stage.
    fn until(mut self, stage: Stage) -> Self {
        while self.ca_set().state.stage != stage {
            self.next_day();
        }
        self
    }

    fn count(&self, reason: &str) -> usize {
        self.world
            .history
            .reasons
            .iter()
            .filter(|it| **it == reason)
            .count()
    }

    #[track_caller]
    fn assert_rule_never_gave_way(&self) {
        assert_eq!(
            self.count("IssuedEarly") + self.count("CaRotationForced"),
            0,
            "{:?}",
            self.start
        );
    }
}

#[test]
fn in_ten_years_only_routine_renewals_restart_a_pod_and_an_outside_client_never_fails() {
    for mut years in clusters() {
        let first = years.ca_set().bundle();
        let mut leaves = years.leaves();
        let mut expected = Vec::from_iter(years.world.deployments.iter().map(|it| it.made));
        let mut has_awaited = false;
        for _ in 0..3653 {
            years.next_day();
            for (place, (old, new)) in leaves.iter_mut().zip(years.leaves()).enumerate() {
                if *old != new {
                    let age = new
                        .leaf()
                        .issued_at()
                        .duration_since(old.leaf().issued_at());
                    assert!(
                        age > DAY * 68,
                        "a leaf was renewed after {age:#} in {:?}",
                        years.start
                    );
                    expected[place] += 1;
                    *old = new;
                }
            }
            let world = &years.world;
            // Nothing needs a person, but in the moment of a renewal.
            if scheduler::next_wake(world)
                .is_none_or(|it| it.duration_since(world.store.now).as_mins() > 0)
            {
                assert!(
                    years
                        .start
                        .teams()
                        .into_iter()
                        .all(|team| reads_well(world, team)),
                    "{:?}",
                    years.start
                );
            }
            let status = world.object(Team::A).unwrap().status.as_ref().unwrap();
            has_awaited |= Condition::find(&status.conditions, WorkloadsCurrent)
                .unwrap()
                .reason
                == "AwaitingRenewal";
        }
        let pods = Vec::from_iter(years.world.deployments.iter().map(|it| it.made));
        assert_eq!(pods, expected, "{:?}", years.start);

        assert!(has_awaited && years.loaded().all(|it| !it.trust.includes(&first)));
        years.assert_rule_never_gave_way();
    }
}

#[test]
fn an_outside_client_has_its_notice_even_if_every_leaf_is_renewed_on_the_first_day() {
    for years in clusters() {
        let mut years = years.until(Stage::Trusting);
        for team in years.start.teams() {
            Action::Ask(team, Request::Renew).apply(&mut years.world);
        }
        scheduler::queue_all(&mut years.world);
        years.next_day();
        assert!(years.loaded().all(|it| it.trust.len() == 2));
        let mut years = years.until(Stage::Reissuing);
        // The new CA signs on its first day too.
        Action::Ask(Team::A, Request::Renew).apply(&mut years.world);
        scheduler::queue_all(&mut years.world);
        years.until(Stage::Stable).assert_rule_never_gave_way();
    }
}

#[test]
fn an_abort_at_any_step_fails_no_handshake_and_the_next_attempt_gives_the_same_notice() {
    for years in clusters() {
        let mut years = years.until(Stage::Trusting);
        let old = years.ca_set().signing;
        let mut stages = Vec::new();
        while years.ca_set().state.stage != Stage::Stable {
            let world = &years.world;
            let next = scheduler::next_wake(world).filter(|it| *it < world.store.now + DAY);
            // The abort comes between any two turns of what happens next.
            for turns in next.iter().flat_map(|_| (0..16).step_by(3)) {
                let mut aborted = years.clone();
                aborted.world.store.now = next.unwrap();
                assert_eq!(
                    scheduler::run_and_kill(&mut aborted.world, &mut Rng::with_seed(1), turns),
                    Ok(())
                );
                let stage = aborted.ca_set().state.stage;
                if stage == Stage::Stable {
                    continue;
                }
                stages.push(stage);
                aborted.ask(Request::Abort);
                assert_eq!(
                    scheduler::run_for(&mut aborted.world, &mut Rng::with_seed(2), DAY / 24),
                    Ok(())
                );

                let now = aborted.world.store.now;
                let is_back = aborted
                    .loaded()
                    .all(|it| old.has_issued(it.leaf.as_ref().unwrap(), now));
                assert!(
                    is_back && aborted.count("CaRotationAborted") == 1,
                    "in {stage} of {:?}",
                    years.start
                );
                while aborted.ca_set().bundle().includes(&old.certificates) {
                    aborted.next_day();
                }
                aborted.assert_rule_never_gave_way();
            }
            years.next_day();
        }
        assert!(stages.contains(&Stage::Trusting) && stages.contains(&Stage::Reissuing));
    }
}

#[test]
fn a_request_hurries_a_scheduled_rotation_and_starts_no_other() {
    for years in clusters() {
        let trusting = years.until(Stage::Trusting);
        for mut years in [trusting.clone(), trusting.until(Stage::Reissuing)] {
            let (old, started) = (years.ca_set().bundle(), years.count("CaRotationStarted"));
            years.ask(Request::Rotate);
            let world = &mut years.world;
            assert_eq!(
                scheduler::run_for(world, &mut Rng::with_seed(0), DAY * 2 + DAY / 24),
                Ok(())
            );

            assert!(
                years
                    .loaded()
                    .all(|it| it.trust.len() == 1 && old.includes(&it.trust)),
                "{:?}",
                years.start
            );
            assert_eq!(
                (
                    years.count("CaRotationHurried"),
                    years.count("CaRotationStarted")
                ),
                (1, started)
            );
            years.assert_rule_never_gave_way();
        }
    }
}
