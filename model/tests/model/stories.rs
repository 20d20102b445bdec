//! Schedules that are written out, for what status and Events must say on the way. Every check holds in them too.

use shared_api::telemetry::{CaRotationStatus, CaStage, TelemetryTLSStatus};
use shared_api::{Component, EnabledControllers};
use telemetry_tls_controller::children::{Child, ChildKind};
use tls_secrets::TlsSecret;

use crate::actions::Action::{self, *};
use crate::actions::App::{self, *};
use crate::actions::{self, Health, Request, Target};
use crate::checks::reads_well;
use crate::pods::Fault;
use crate::schedule::{Step, WORLDS, calm_down};
use crate::specs::{Issuer, Team};
use crate::starts::{Detail, STARTS, Start};
use crate::world::World;

struct Story {
    start: Start,
    world: World,
    /// For the order of the controllers' turns.
    seed: u64,
}

impl Story {
    /// Begins in the cluster with that issuer, that detail and that app.
    fn new(issuer: Issuer, detail: Detail, app: App) -> Self {
        let is_it =
            |it: &Start| (it.issuer, it.detail) == (issuer, detail) && it.apps.contains(&app);
        let place = STARTS.iter().position(is_it).unwrap();
        Self {
            start: STARTS[place],
            world: WORLDS[place].clone(),
            seed: 0,
        }
    }

    #[track_caller]
    fn then(&mut self, actions: &[Action]) {
        for &action in actions {
            let step = Step {
                action,
                killed_after: None,
                seed: self.seed,
            };
            assert_eq!(step.run(&mut self.world), Ok(()), "after {action:?}");
        }
    }

    #[track_caller]
    fn calm_down(&mut self) {
        assert_eq!(calm_down(&mut self.world, self.start), Ok(()));
    }

    fn status(&self, team: Team) -> &TelemetryTLSStatus {
        self.world.object(team).unwrap().status.as_ref().unwrap()
    }

    fn rotation(&self, team: Team) -> &CaRotationStatus {
        self.status(team).ca_rotation.as_ref().unwrap()
    }

    #[track_caller]
    fn assert_waits(&self, team: Team, stage: CaStage, for_whom: &str) {
        let rotation = self.rotation(team);
        let is_named = rotation.waiting_for.iter().any(|it| it.contains(for_whom));
        assert!(rotation.stage == stage && is_named, "{rotation:?}");
    }

    fn leaf(&self, app: App) -> String {
        let secret = actions::secret(&self.world, Target::Leaf(app)).unwrap();
        secret.leaf().unwrap().fingerprint().into()
    }

    fn count(&self, reason: &str) -> usize {
        let reasons = self.world.history.reasons.iter();
        reasons.filter(|it| **it == reason).count()
    }
}

#[test]
fn the_lost_ca_of_an_owner_is_recovered_from_its_users_and_all_move_together() {
    for loss in [
        DeleteSecret(Target::Ca(Team::Pki)),
        RecreateWithoutKey(Team::Pki),
    ] {
        let mut story = Story::new(Issuer::Shared, Detail::None, ClientOfB);
        let old = story.rotation(Team::Pki).trusted_sha256[0].clone();
        let leaf = story.leaf(Web);
        story.then(&[Set(ClientOfB, Fault::Paused), loss, WaitHours(50)]);
        assert_eq!(story.count("CaLost"), 1, "{loss:?}");
        story.assert_waits(Team::Pki, CaStage::Trusting, "TelemetryTLS b/app");
        assert!(story.rotation(Team::Pki).trusted_sha256.contains(&old));
        assert_eq!(story.leaf(Web), leaf);

        story.calm_down();
        assert!(!story.rotation(Team::A).trusted_sha256.contains(&old));
        assert_eq!(
            story.count("IssuedEarly") + story.count("CaRotationForced"),
            0
        );
    }
}

#[test]
fn a_server_that_is_handed_over_keeps_its_leaf_until_a_client_in_another_namespace_trusts_the_new_ca()
 {
    let mut story = Story::new(Issuer::Shared, Detail::FromCertManager, ClientOfB);
    let leaf = story.leaf(Web);
    story.then(&[
        Set(ClientOfB, Fault::Paused),
        HandOverAll(Team::A),
        HandOverAll(Team::B),
        WaitHours(100),
    ]);
    story.assert_waits(Team::A, CaStage::Trusting, "Deployment b/client");
    assert_eq!(story.leaf(Web), leaf);
    story.calm_down();
    assert_ne!(story.leaf(Web), leaf);
}

#[test]
fn of_two_secrets_that_are_handed_over_only_the_one_that_cannot_wait_is_replaced_early() {
    for (health, hours) in [(Health::Expired, 1), (Health::EightDaysLeft, 60)] {
        let mut story = Story::new(Issuer::BuiltIn, Detail::FromCertManager, ClientOfA);
        let leaf = story.leaf(Web);
        story.then(&[
            Set(Web, Fault::Paused),
            HandOver(Web, Health::Good),
            HandOver(ClientOfA, health),
            WaitHours(hours),
        ]);
        story.assert_waits(Team::A, CaStage::Trusting, "Deployment a/web");
        assert_eq!(story.leaf(Web), leaf, "{health:?}");
        assert_eq!(
            (story.count("IssuedEarly"), story.count("CaRotationForced")),
            (1, 0)
        );
        assert!(!reads_well(&story.world, Team::A));
        story.calm_down();
    }
}

#[test]
fn an_expired_leaf_that_a_tenant_marks_as_adopted_is_healed_and_hurries_nothing() {
    let mut story = Story::new(Issuer::BuiltIn, Detail::None, Guest);
    let leaf = story.leaf(Web);
    story.then(&[
        Set(Web, Fault::Paused),
        Ask(Team::A, Request::Rotate),
        ForgeExpiredLeaf,
    ]);
    story.assert_waits(Team::A, CaStage::Trusting, "Deployment a/web");
    assert_eq!(story.leaf(Web), leaf);
    let healed = actions::secret(&story.world, Target::Leaf(Guest)).unwrap();
    assert!(healed.pair_under_own_ca(story.world.store.now).is_some());
    assert_eq!(
        story.count("IssuedEarly") + story.count("CaRotationForced"),
        0
    );
}

#[test]
fn trusting_waits_for_the_secrets_that_still_come_from_the_old_issuer_until_a_person_advances_it() {
    let mut story = Story::new(Issuer::Shared, Detail::FromCertManager, ClientOfB);
    story.then(&[HandOverAll(Team::A), WaitHours(100)]);
    story.assert_waits(
        Team::A,
        CaStage::Trusting,
        "Secret b/client, which still comes from the old issuer",
    );
    story.then(&[Ask(Team::A, Request::Advance)]);
    assert_eq!(story.rotation(Team::A).stage, CaStage::Reissuing);
    assert_eq!(story.count("CaRotationForced"), 1);

    story.then(&[WaitHours(100)]);
    story.assert_waits(Team::A, CaStage::Reissuing, "Secret b/client");
    story.then(&[Ask(Team::A, Request::Advance)]);
    let rotation = story.rotation(Team::A);
    assert!(rotation.stage == CaStage::Stable && rotation.left_behind.is_some());
    assert!(!reads_well(&story.world, Team::A));
    story.then(&[Ask(Team::A, Request::Advance)]);
    assert!(reads_well(&story.world, Team::A));
}

#[test]
fn the_certificates_and_their_secrets_go_after_a_move_from_cert_manager() {
    for issuer in [
        Issuer::Grid,
        Issuer::Shared,
        Issuer::BuiltIn,
        Issuer::OwnCa,
        Issuer::Provided,
    ] {
        let mut story = Story::new(Issuer::CertManager, Detail::None, Web);
        let left = |world: &World| {
            let secret = world.store.secrets.get("a", "web-issued");
            (
                world.store.certificates.get("a", "web-issued").is_some(),
                secret.is_some(),
            )
        };
        assert_eq!(left(&story.world), (true, true));
        story.then(&[ChangeIssuer(Team::A, issuer), WaitHours(100)]);
        assert_eq!(left(&story.world), (false, false), "{issuer:?}");
    }
}

#[test]
fn a_user_shows_the_stage_of_its_group_and_the_owner_counts_it() {
    let mut story = Story::new(Issuer::Shared, Detail::None, ClientOfB);
    story.then(&[
        Set(ClientOfB, Fault::Paused),
        Ask(Team::Pki, Request::Rotate),
    ]);
    story.assert_waits(Team::B, CaStage::Trusting, "Deployment b/client");
    story.assert_waits(Team::A, CaStage::Trusting, "TelemetryTLS pki/internal");
    assert_eq!(story.status(Team::Pki).users, Some(2));
}

#[test]
fn an_owner_waits_for_a_user_that_has_lost_its_grant() {
    let mut story = Story::new(Issuer::Shared, Detail::None, ClientOfB);
    story.then(&[
        Withdraw(Team::B),
        Ask(Team::Pki, Request::Rotate),
        WaitHours(100),
    ]);
    story.assert_waits(
        Team::Pki,
        CaStage::Trusting,
        "TelemetryTLS b/app, which may no longer use",
    );
}

#[test]
fn a_rotation_waits_for_the_pods_of_an_object_that_takes_its_bundle_in_additional_cas() {
    let mut story = Story::new(Issuer::BuiltIn, Detail::None, Watcher);
    story.then(&[
        Set(Watcher, Fault::Paused),
        Ask(Team::A, Request::Rotate),
        WaitHours(100),
    ]);
    story.assert_waits(Team::A, CaStage::Trusting, "Deployment a/watcher");
}

#[test]
fn provided_secrets_that_refuse_each_other_do_not_read_well() {
    let mut story = Story::new(Issuer::Provided, Detail::None, ClientOfA);
    story.then(&[ReplaceCa(Issuer::Provided), Provide(Web), WaitHours(2)]);
    assert!(!reads_well(&story.world, Team::A));
    story.then(&[Provide(ClientOfA), WaitHours(2)]);
    assert!(reads_well(&story.world, Team::A));
}

#[test]
fn a_ca_that_was_retired_does_not_come_back_with_an_old_backup() {
    for (issuer, app, owner) in [
        (Issuer::BuiltIn, Guest, Team::A),
        (Issuer::Shared, ClientOfB, Team::Pki),
    ] {
        let mut story = Story::new(issuer, Detail::None, app);
        let retired = story.rotation(owner).trusted_sha256[0].clone();
        story.then(&[
            Ask(owner, Request::Rotate),
            WaitHours(50),
            Restore(Target::Ca(owner)),
        ]);
        assert_eq!(story.count("CaLost"), 1);
        assert!(!story.rotation(Team::A).trusted_sha256.contains(&retired));
        story.calm_down();
        assert_eq!(story.count("IssuedEarly"), 0);
    }
}

#[test]
fn a_lost_key_that_is_restored_in_time_signs_again() {
    let mut story = Story::new(Issuer::BuiltIn, Detail::None, Guest);
    let before = story.rotation(Team::A).trusted_sha256.clone();
    story.then(&[
        DeleteSecret(Target::Ca(Team::A)),
        Restore(Target::Ca(Team::A)),
    ]);
    story.calm_down();
    assert_eq!(story.rotation(Team::A).trusted_sha256, before);
}

/// With cert-rotation-controller, its report on the pods would hold the stage too.
#[test]
fn where_nobody_watches_the_pods_a_stage_waits_for_whatever_lacks_the_new_ca() {
    type Obstacle = fn(&mut World);
    let cases: [(Obstacle, &str); 5] = [
        (
            |it| it.store.unwritable = Some(Child::new(ChildKind::Secret, "b", "a.app-guest-tls")),
            "Secret b/a.app-guest-tls",
        ),
        (
            |it| it.store.unwritable = Some(Child::new(ChildKind::ConfigMap, "a", "app-ca-bundle")),
            "ConfigMap a/app-ca-bundle",
        ),
        (|it| it.store.unreadable = Some("b"), "namespace b"),
        (
            |it| actions::edit(it, Team::A, |spec| spec.lacks_password = true),
            "the password in Secret missing",
        ),
        (
            |it| it.store.enabled = EnabledControllers::parse(Component::CaInjector.binary()),
            "a report from ca-injector-controller",
        ),
    ];
    for (obstacle, named) in cases {
        let mut story = Story::new(Issuer::BuiltIn, Detail::None, Guest);
        story.world.store.enabled = EnabledControllers::parse("");
        obstacle(&mut story.world);
        story.then(&[Ask(Team::A, Request::Rotate), WaitHours(100)]);
        story.assert_waits(Team::A, CaStage::Trusting, named);

        story.world.store.enabled = EnabledControllers::parse("");
        story.world.store.unreadable = None;
        story.world.store.unwritable = None;
        actions::edit(&mut story.world, Team::A, |it| it.lacks_password = false);
        story.then(&[WaitHours(100)]);
        assert_eq!(story.count("CaRotationFinished"), 1, "{named}");
    }
}

#[test]
fn an_entry_that_comes_back_holds_the_stage_until_its_pods_are_reported_on() {
    for seed in 0..20 {
        let mut story = Story::new(Issuer::OwnCa, Detail::None, ClientOfA);
        story.then(&[RemoveClientEntry, ReplaceCa(Issuer::OwnCa), WaitHours(50)]);
        story.seed = seed;
        story.then(&[AddClientEntry, WaitHours(50)]);
        assert_eq!(story.count("CaRotationFinished"), 1);
    }
}

#[test]
fn a_rotation_ends_though_both_of_its_cas_expire_while_it_waits() {
    let mut story = Story::new(Issuer::BuiltIn, Detail::None, Guest);
    story.then(&[
        Set(Guest, Fault::Paused),
        DeleteSecret(Target::Ca(Team::A)),
        WaitHours(24 * 250),
    ]);
    story.calm_down();
}

#[test]
fn a_move_to_a_shared_ca_that_is_aborted_falls_silent() {
    let mut story = Story::new(Issuer::CertManager, Detail::None, ClientOfB);
    story.then(&[
        ChangeIssuer(Team::B, Issuer::Shared),
        Withdraw(Team::B),
        Ask(Team::B, Request::Abort),
    ]);
    assert_eq!(story.count("CaRotationAborted"), 1);
    story.calm_down();
}

#[test]
fn what_a_stage_waits_for_outlasts_the_loss_of_the_ca_secret() {
    let mut story = Story::new(Issuer::BuiltIn, Detail::None, Guest);
    story.then(&[Rename(Team::A), RecreateWithoutKey(Team::A), WaitHours(50)]);
    story.assert_waits(Team::A, CaStage::Trusting, "Secret b/a.app-guest-tls");

    let mut story = Story::new(Issuer::Shared, Detail::FromCertManager, ClientOfB);
    story.then(&[
        HandOverAll(Team::A),
        RecreateWithoutKey(Team::A),
        WaitHours(50),
    ]);
    story.assert_waits(Team::A, CaStage::Trusting, "Secret b/client");

    let mut story = Story::new(Issuer::BuiltIn, Detail::None, Watcher);
    let (rotate, advance) = (
        Ask(Team::A, Request::Rotate),
        Ask(Team::A, Request::Advance),
    );
    story.then(&[
        Set(Watcher, Fault::Paused),
        rotate,
        advance,
        DeleteSecret(Target::Ca(Team::A)),
    ]);
    assert!(story.rotation(Team::A).left_behind.is_some());
}

#[test]
fn a_rename_in_a_rotation_and_its_revert_after_it_change_no_key() {
    let mut story = Story::new(Issuer::BuiltIn, Detail::NeverRereads, ClientOfA);
    story.then(&[Ask(Team::A, Request::Rotate)]);
    let (leaf, cas) = (
        story.leaf(Web),
        story.rotation(Team::A).trusted_sha256.clone(),
    );
    story.then(&[Rename(Team::A)]);
    assert_eq!(
        (story.leaf(Web), &story.rotation(Team::A).trusted_sha256),
        (leaf, &cas)
    );

    story.calm_down();
    let (leaf, cas) = (
        story.leaf(Web),
        story.rotation(Team::A).trusted_sha256.clone(),
    );
    story.then(&[Rename(Team::A)]);
    assert_eq!(
        (story.leaf(Web), &story.rotation(Team::A).trusted_sha256),
        (leaf, &cas)
    );
    assert_eq!(
        (story.count("CaRotationFinished"), story.count("CaLost")),
        (1, 0)
    );
}

#[test]
fn a_stage_waits_for_a_secret_that_is_someone_elses() {
    let mut story = Story::new(Issuer::BuiltIn, Detail::FromCertManager, ClientOfA);
    story.world.store.enabled = EnabledControllers::parse("");
    story.then(&[HandOver(Web, Health::Good), WaitHours(100)]);
    story.assert_waits(
        Team::A,
        CaStage::Trusting,
        "Secret a/client, which is someone else's",
    );
}

#[test]
fn a_move_to_a_shared_ca_waits_while_the_offer_is_withdrawn() {
    let mut story = Story::new(Issuer::OwnCa, Detail::None, ClientOfA);
    story.then(&[
        ChangeIssuer(Team::A, Issuer::Shared),
        Withdraw(Team::A),
        WaitHours(100),
    ]);
    story.assert_waits(
        Team::A,
        CaStage::Trusting,
        "an offer from TelemetryTLS pki/internal",
    );
}

#[test]
fn a_user_that_a_rotation_has_passed_over_leaves_the_old_ca_in_stages() {
    let mut story = Story::new(Issuer::Shared, Detail::BComesLater, ClientOfA);
    // The rename loses the status by which the owner knew to wait for it.
    story.then(&[
        Ask(Team::Pki, Request::Rotate),
        Withdraw(Team::A),
        Rename(Team::A),
        WaitHours(50),
    ]);
    story.calm_down();
    assert_eq!(story.count("Healed"), 0);
}

#[test]
fn a_server_that_never_rereads_is_known_to_be_stale_whatever_is_forgotten() {
    let losses: [&[_]; 2] = [&[RenewTenTimes], &[Rename(Team::A)]];
    for loss in losses {
        let mut story = Story::new(Issuer::BuiltIn, Detail::NeverRereads, Web);
        story.then(&[SetCommonName(true)]);
        story.then(loss);
        assert_eq!(
            story.status(Team::A).verification.as_ref().unwrap().stale,
            1
        );
    }
}

#[test]
fn an_old_ca_that_is_restored_while_its_object_is_deleted_replaces_no_leaf() {
    let mut story = Story::new(Issuer::BuiltIn, Detail::None, Guest);
    story.then(&[
        Ask(Team::A, Request::Rotate),
        WaitHours(50),
        Delete(Team::A),
        Restore(Target::Ca(Team::A)),
    ]);
    story.calm_down();
    assert_eq!(story.count("CaLost"), 1);
}
