//! The clusters that schedules begin in.

use fastrand::Rng;
use jiff::Timestamp;
use rollout::Name;

use crate::actions::{Action, App, names_of, put_company_ca};
use crate::hub::{Hub, Site};
use crate::outside::{CertManager, DAY, cert_managers_secret, fill, new_ca};
use crate::pods::Deployment;
use crate::revocations::HubAction;
use crate::scheduler;
use crate::specs::{Issuer, Spec, TEAMS, Team};
use crate::store::Store;
use crate::world::{Flaw, History, Task, Work, World};

#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub issuer: Issuer,
    pub apps: &'static [App],
    pub detail: Detail,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    None,
    /// Team B has yet to apply its object.
    BComesLater,
    /// The Secrets are cert-manager's, and are yet to be handed over.
    FromCertManager,
    /// The pods are reloaded, and the server never rereads its files.
    NeverRereads,
    /// The same, but a new CA is reloaded too, and only the probes hold a stage.
    NeverRereadsTrust,
    /// The pods are reloaded and not probed, and only an init container of the server mounts its Secret.
    InitContainer,
    /// Most steps are revocations, backups and restores of the hub.
    Revocations,
    /// Every life is the default, and the server is probed. No random schedule lasts long enough for that.
    Defaults,
}

pub const STARTS: [Start; 14] = {
    use App::*;
    const fn start(issuer: Issuer, apps: &'static [App], detail: Detail) -> Start {
        Start {
            issuer,
            apps,
            detail,
        }
    }
    [
        start(Issuer::BuiltIn, &[Web, Guest], Detail::None),
        start(Issuer::BuiltIn, &[Web, Watcher], Detail::None),
        start(Issuer::BuiltIn, &[Web, ClientOfA], Detail::NeverRereads),
        start(Issuer::BuiltIn, &[Web, ClientOfA], Detail::FromCertManager),
        start(Issuer::Shared, &[Web, ClientOfB], Detail::None),
        start(
            Issuer::Shared,
            &[Web, ClientOfA, ClientOfB],
            Detail::BComesLater,
        ),
        start(Issuer::Shared, &[Web, ClientOfB], Detail::FromCertManager),
        start(Issuer::Grid, &[Web, ClientOfB], Detail::None),
        start(
            Issuer::CertManager,
            &[Web, ClientOfA, ClientOfB],
            Detail::None,
        ),
        start(Issuer::OwnCa, &[Web, ClientOfA], Detail::None),
        start(Issuer::Provided, &[Web, ClientOfA], Detail::None),
        start(
            Issuer::BuiltIn,
            &[Web, ClientOfA],
            Detail::NeverRereadsTrust,
        ),
        start(Issuer::BuiltIn, &[Web, ClientOfA], Detail::InitContainer),
        start(Issuer::Grid, &[Web, ClientOfB], Detail::Revocations),
    ]
};

impl Start {
    /// The cluster, once all its pods run.
    pub fn world(self) -> World {
        let now = Timestamp::UNIX_EPOCH + DAY * 20_000;
        let mut store = Store::default();
        store.now = now;
        let mut world = World {
            store,
            specs: TEAMS.map(Spec::new),
            deployments: self.apps.iter().map(|app| self.deployment(*app)).collect(),
            cert_manager: CertManager {
                ca: new_ca("corporate", now),
                queue: Vec::new(),
            },
            hub: Hub::new(now),
            provided_ca: new_ca("by hand", now),
            rogue_ca: new_ca("pki/internal CA", now),
            tasks: self.tasks(),
            probes: Default::default(),
            started: now,
            history: History {
                is_handing_over: self.detail == Detail::FromCertManager,
                ..History::default()
            },
            flaw: Flaw::None,
            is_traced: false,
        };
        put_company_ca(&mut world);
        for spec in &mut world.specs {
            spec.has_default_ca = self.detail == Detail::Defaults;
        }
        world.specs[Team::B as usize].issuer = self.issuer;
        let a = &mut world.specs[Team::A as usize];
        a.issuer = self.issuer;
        a.has_client = self.apps.contains(&App::ClientOfA);
        a.has_guest = self.apps.contains(&App::Guest);
        a.reloads = self.reloads();
        a.reloads_trust = self.detail == Detail::NeverRereadsTrust;
        a.verifies = (a.reloads && self.detail != Detail::InitContainer) || a.has_default_ca;
        for (place, app) in self.apps.iter().enumerate() {
            Action::Provide(*app).apply(&mut world);
            if self.detail == Detail::FromCertManager {
                let Name {
                    namespace, name, ..
                } = &world.deployments[place].source;
                let mut secret = cert_managers_secret(namespace, name);
                fill(
                    &mut secret,
                    &world.cert_manager.ca,
                    names_of(*app),
                    now - DAY,
                );
                world.store.save_secret(secret);
            }
        }
        for team in self.teams() {
            if team != Team::B || self.detail != Detail::BComesLater {
                Action::Create(team).apply(&mut world);
            }
        }
        scheduler::run_for(&mut world, &mut Rng::with_seed(0), DAY).unwrap();
        assert!(
            !world.history.talking.is_empty(),
            "no two pods talk in {self:?}"
        );
        if self.issuer == Issuer::Grid {
            HubAction::Issue(Site::South).apply(&mut world);
        }
        HubAction::BackUp.apply(&mut world);
        world.history.reasons.clear();
        world.history.backup = world.store.secrets.all().cloned().collect();
        world
    }

    fn reloads(self) -> bool {
        use Detail::*;
        [NeverRereads, NeverRereadsTrust, InitContainer].contains(&self.detail)
    }

    pub fn teams(self) -> Vec<Team> {
        let mut teams = vec![Team::Pki, Team::A];
        teams.extend(self.apps.contains(&App::ClientOfB).then_some(Team::B));
        teams.extend(self.apps.contains(&App::Watcher).then_some(Team::Watcher));
        teams
    }

    fn deployment(self, app: App) -> Deployment {
        let secret = |namespace, name| Name::new("Secret", namespace, name);
        let mut deployment = match app {
            App::Web => Deployment::new(Team::A, "web", secret("a", "web")),
            App::ClientOfA => Deployment::new(Team::A, "client", secret("a", "client")),
            App::Guest => Deployment::new(Team::A, "guest", secret("b", "a.app-guest-tls")),
            App::ClientOfB => Deployment::new(Team::B, "client", secret("b", "client")),
            App::Watcher => {
                let bundle = Name::new("ConfigMap", "a", "trust");
                Deployment::new(Team::Watcher, "watcher", bundle)
            }
        };
        deployment.rereads = app != App::Web || !self.reloads();
        deployment.has_init_container = app == App::Web && self.detail == Detail::InitContainer;
        deployment
    }

    fn tasks(self) -> Vec<Task> {
        let mut work = vec![Work::CertManager, Work::Hub];
        work.extend((0..self.apps.len()).map(Work::Deployment));
        for team in self.teams() {
            let name = Spec::new(team).name;
            work.extend([
                Work::Issue(team),
                Work::Roll(team),
                Work::CleanUp(team, name),
            ]);
            work.extend((name == "app").then_some(Work::CleanUp(team, "renamed")));
        }
        let task = |work| Task {
            work,
            is_queued: true,
            read: 0,
            wake_at: None,
        };
        work.into_iter().map(task).collect()
    }
}
