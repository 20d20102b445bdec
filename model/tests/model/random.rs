//! Which action a schedule draws, and how often.

use fastrand::Rng;
use shared_api::names::key;

use crate::actions::{Action, App, Health, Request, Target};
use crate::hub::Site;
use crate::pods::Fault;
use crate::revocations::HubAction;
use crate::specs::{Issuer, Team};
use crate::world::World;

impl Action {
    /// One that makes sense in a cluster with these Deployments.
    pub fn random(rng: &mut Rng, world: &World) -> Self {
        use Issuer::*;
        if world.spec(Team::A).verifies && rng.bool() {
            return Self::random_for_probes(rng, world);
        }
        let apps = App::all(world);
        let app = *rng.choice(&apps).unwrap();
        let has_b = apps.contains(&App::ClientOfB);
        let team = if has_b && rng.bool() {
            Team::B
        } else {
            Team::A
        };
        let is_shared = [Team::A, Team::B]
            .iter()
            .any(|it| world.spec(*it).issuer == Shared);
        let any_team = if is_shared && rng.bool() {
            Team::Pki
        } else {
            team
        };
        let target = if rng.bool() {
            Target::Leaf(app)
        } else {
            Target::Ca(any_team)
        };
        let request = rng.choice([
            Request::Rotate,
            Request::Rotate,
            Request::Rotate,
            Request::Abort,
            Request::Advance,
        ]);
        let request = request.unwrap();
        let own = world.spec(team).issuer;
        match rng.u8(..if world.history.is_handing_over {
            60
        } else {
            44
        }) {
            0 => Self::Create(any_team),
            1 | 2 => Self::Delete(any_team),
            3 => Self::RecreateWithoutKey(any_team),
            4 | 5 => Self::Rename(team),
            6 => Self::FollowRename,
            7 => rng
                .choice([Self::RemoveClientEntry, Self::AddClientEntry])
                .unwrap(),
            8 => Self::EditNames(team),
            9..13 => Self::ChangeIssuer(
                team,
                rng.choice([BuiltIn, OwnCa, Shared, Shared, Grid, CertManager, Provided])
                    .unwrap(),
            ),
            13..15 => Self::DeleteSecret(target),
            15 => Self::Restore(target),
            16 => Self::Damage(
                target,
                rng.choice([key::TLS_CRT, key::TLS_KEY, key::CA_CRT])
                    .unwrap(),
            ),
            17 => Self::ForgeExpiredLeaf,
            18 => Self::ForgeCa(
                rng.choice([Target::Leaf(App::Guest), Target::Ca(Team::B)])
                    .unwrap(),
            ),
            19 => Self::Withdraw(team),
            20 => Self::Grant(team),
            21 => Self::Ask(team, Request::Renew),
            22..30 => match own {
                Shared if rng.u8(..4) > 0 => Self::Ask(Team::Pki, request),
                Grid if rng.u8(..4) > 0 => Self::AskHub(request),
                OwnCa | CertManager | Provided if request == Request::Rotate => {
                    Self::ReplaceCa(own)
                }
                _ => Self::Ask(team, request),
            },
            30 => Self::Provide(app),
            31..36 => Self::random_fault(rng, world),
            36 => Self::Set(app, Fault::None),
            37 => Self::LoseNode(app),
            38..43 => Self::WaitHours(rng.choice([2, 25, 25, 50]).unwrap()),
            43 => Self::WaitHours(rng.choice([24 * 85, 24 * 170]).unwrap()),
            44..52 => Self::HandOverAll(team),
            _ => Self::HandOver(
                app,
                rng.choice([Health::Good, Health::EightDaysLeft, Health::Expired])
                    .unwrap(),
            ),
        }
    }

    /// One for a cluster whose objects have their leaves from the hub.
    pub fn random_for_hub(rng: &mut Rng, world: &World) -> Self {
        let other = rng.choice([Site::South, Site::South, Site::North]).unwrap();
        Self::Hub(match rng.u8(..24) {
            0..2 => HubAction::Issue(other),
            2 => HubAction::IssueMany(other),
            3..7 => HubAction::Revoke(other),
            7 => HubAction::Revoke(Site::East),
            8 => HubAction::Invite,
            9 => HubAction::SetBusy(true),
            10 => HubAction::BackUp,
            11..15 => HubAction::Restore,
            15..17 => return Self::AskHub(Request::Rotate),
            17..20 => return Self::WaitHours(rng.choice([25, 50]).unwrap()),
            20 => return Self::Ask(Team::A, Request::Renew),
            _ => return Self::random(rng, world),
        })
    }

    fn random_for_probes(rng: &mut Rng, world: &World) -> Self {
        match rng.u8(..4) {
            0 => Self::SetCommonName(true),
            1 => Self::RenewTenTimes,
            // Where only the probes hold a stage, a server that never answers is taken on trust.
            2 if !world.spec(Team::A).reloads_trust => Self::Set(App::Web, Fault::Silent),
            _ => Self::PauseAndRotate,
        }
    }

    pub fn random_fault(rng: &mut Rng, world: &World) -> Self {
        let faults = [
            Fault::Paused,
            Fault::Paused,
            Fault::Hangs,
            Fault::StartsLate,
            Fault::Unreadable,
        ];
        Self::Set(
            rng.choice(App::all(world)).unwrap(),
            rng.choice(faults).unwrap(),
        )
    }
}
