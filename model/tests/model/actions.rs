//! What people and machines do to the cluster.

use std::sync::Arc;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Bundle};
use rollout::Name;
use shared_api::names::{TLS_SECRET_TYPE, annotation, key};
use shared_api::telemetry::TelemetryTLS;
use shared_api::{MetadataExt, SecretData, new_secret};
use telemetry_tls_controller::children::{Child, ChildKind};
use tls_secrets::TlsSecret;

use crate::excuses;
use crate::outside::{DAY, fill, new_ca};
use crate::pods::{Deployment, Fault};
use crate::revocations::HubAction;
use crate::specs::{Issuer, Team};
use crate::world::World;

/// A Deployment, or the Secret that it mounts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum App {
    Web,
    ClientOfA,
    Guest,
    ClientOfB,
    Watcher,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Leaf(App),
    Ca(Team),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Good,
    EightDaysLeft,
    Expired,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Renew,
    Rotate,
    Abort,
    Advance,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Create(Team),
    Delete(Team),
    /// The object is deleted with its CA's Secret, and made again.
    RecreateWithoutKey(Team),
    Rename(Team),
    /// The guest and the watcher move to the names that a rename has given their Secret and bundle.
    FollowRename,
    RemoveClientEntry,
    AddClientEntry,
    EditNames(Team),
    /// The server's entry gets a common name, or loses it.
    SetCommonName(bool),
    /// Each of ten renewals is served before the next.
    RenewTenTimes,
    /// The server answers no probe for 20 seconds. Meanwhile the controllers restart, and a rotation is asked for.
    PauseAndRotate,
    ChangeIssuer(Team, Issuer),
    /// The company's CA, cert-manager's, or that of the provided Secrets.
    ReplaceCa(Issuer),
    /// A person writes a new pair into a Secret that is provided.
    Provide(App),
    HandOver(App, Health),
    /// Every Secret of the team that is someone else's.
    HandOverAll(Team),
    DeleteSecret(Target),
    /// The Secret is put back as it was when the schedule began.
    Restore(Target),
    Damage(Target, &'static str),
    /// The tenant of namespace `b` puts an expired leaf, marked as adopted, in the guest's Secret.
    ForgeExpiredLeaf,
    /// That tenant adds a CA of its own to a Secret in its namespace.
    ForgeCa(Target),
    Withdraw(Team),
    Grant(Team),
    Ask(Team, Request),
    AskHub(Request),
    Hub(HubAction),
    Set(App, Fault),
    LoseNode(App),
    WaitHours(i32),
}

impl App {
    pub fn all(world: &World) -> Vec<Self> {
        APPS.into_iter()
            .filter(|it| it.place(world).is_some())
            .collect()
    }

    fn place(self, world: &World) -> Option<usize> {
        let (namespace, name) = match self {
            Self::Web => ("a", "web"),
            Self::ClientOfA => ("a", "client"),
            Self::Guest => ("b", "guest"),
            Self::ClientOfB => ("b", "client"),
            Self::Watcher => ("a", "watcher"),
        };
        let mut names = world.deployments.iter().map(|it| &it.name);
        names.position(|it| it.namespace == namespace && it.name == name)
    }
}

pub const APPS: [App; 5] = [
    App::Web,
    App::ClientOfA,
    App::Guest,
    App::ClientOfB,
    App::Watcher,
];

impl Action {
    /// `None` if there was nothing to do it to.
    pub fn apply(self, world: &mut World) -> Option<()> {
        let now = world.store.now;
        match self {
            Self::Create(team) => create(world, team),
            Self::Delete(team) => delete(world, team),
            Self::RecreateWithoutKey(team) => {
                delete(world, team);
                Self::DeleteSecret(Target::Ca(team)).apply(world);
                create(world, team);
            }
            Self::Rename(team) => {
                // Only a Secret that both objects ask for shows that one continues the other.
                secret(
                    world,
                    Target::Leaf(if team == Team::A {
                        App::Web
                    } else {
                        App::ClientOfB
                    }),
                )?;
                delete(world, team);
                let spec = &mut world.specs[team as usize];
                spec.name = if spec.name == "app" { "renamed" } else { "app" };
                create(world, team);
            }
            Self::FollowRename => {
                let name = world.spec(Team::A).name;
                // Nobody moves before the new object has taken over.
                let web = secret(world, Target::Leaf(App::Web))?;
                let is_ours = web.annotation(annotation::WRITTEN_AS).is_some();
                (!is_ours || !is_foreign(world, App::Web, &web)).then_some(())?;
                if let Some(guest) = App::Guest.place(world) {
                    world.deployments[guest].source.name = format!("a.{name}-guest-tls");
                }
                edit(world, Team::Watcher, |it| it.watched = name);
            }
            Self::RemoveClientEntry | Self::AddClientEntry => {
                App::ClientOfA.place(world)?;
                edit(world, Team::A, |it| {
                    it.has_client = self == Self::AddClientEntry
                });
            }
            Self::EditNames(team) => edit(world, team, |it| it.has_other_name ^= true),
            Self::SetCommonName(has_one) => edit(world, Team::A, |it| it.has_common_name = has_one),
            Self::RenewTenTimes => Self::Ask(Team::A, Request::Renew).apply(world)?,
            Self::PauseAndRotate => {
                let server = &mut world.deployments[App::Web as usize];
                // A longer silence ends the wait, as it is meant to.
                let is_apart = now.duration_since(server.paused_until).as_secs() > 60;
                is_apart.then_some(())?;
                server.paused_until = now + SignedDuration::from_secs(20);
                world.restart_controllers();
                Self::Ask(Team::A, Request::Rotate).apply(world);
            }
            Self::ChangeIssuer(team, issuer) => {
                world.history.is_handing_over = false;
                edit(world, team, |it| it.issuer = issuer);
            }
            Self::ReplaceCa(Issuer::CertManager) => {
                world.cert_manager.ca = new_ca("corporate", now)
            }
            Self::ReplaceCa(Issuer::Provided) => world.provided_ca = new_ca("by hand", now),
            Self::ReplaceCa(_) => put_company_ca(world),
            Self::Provide(app) => {
                let mut secret = secret(world, Target::Leaf(app)).or_else(|| blank(world, app))?;
                let team = world.deployments[app.place(world)?].team;
                (world.spec(team).issuer == Issuer::Provided).then_some(())?;
                fill(&mut secret, &world.provided_ca, names_of(app), now);
                world.store.save_secret(secret);
                // A provided CA is the user's to time.
                excuses::excuse(world, |it| it.team == team);
            }
            Self::HandOver(app, health) => hand_over(world, app, health)?,
            Self::HandOverAll(team) => {
                for app in APPS {
                    if app
                        .place(world)
                        .is_some_and(|it| world.deployments[it].team == team)
                    {
                        hand_over(world, app, Health::Good);
                    }
                }
            }
            Self::DeleteSecret(target) => {
                let secret = secret(world, target)?;
                if matches!(target, Target::Ca(team) if team != Team::Pki && !world.spec(team).is_applied)
                {
                    // That Secret was all that told the owner of a deleted user.
                    excuses::part_teams(world);
                }
                if let Target::Leaf(app) = target {
                    let place = app.place(world)?;
                    let name = world.spec(world.deployments[place].team).name;
                    match secret.annotation(annotation::OWNER) {
                        None => excuses::forget(world, place),
                        Some(_) if !world.spec(world.deployments[place].team).is_applied => {
                            excuses::forget_all(world, place)
                        }
                        // As above: a rename has yet to be seen.
                        Some(owner) => owner.ends_with(name).then_some(())?,
                    }
                }
                world
                    .store
                    .delete(&Child::of(ChildKind::Secret, &secret.metadata));
            }
            Self::Restore(target) => {
                let meta = secret(world, target)?.metadata;
                let is_it = |it: &&Arc<Secret>| {
                    (&it.metadata.namespace, &it.metadata.name) == (&meta.namespace, &meta.name)
                        && it.annotation(annotation::OWNER).is_some()
                };
                let copy = Secret::clone(world.history.backup.iter().find(is_it)?);
                world.store.save_secret(copy);
                let specs = world.specs.clone();
                excuses::excuse(world, |it| {
                    specs[it.team as usize].issuer == Issuer::Provided
                });
            }
            Self::Damage(target, key) => {
                let mut secret = secret(world, target)?;
                secret.put(key, "damaged");
                world.store.save_secret(secret);
            }
            Self::ForgeExpiredLeaf => {
                let mut secret = secret(world, Target::Leaf(App::Guest))?;
                let trust = secret.bundle();
                fill(&mut secret, &world.rogue_ca, Vec::new(), now - DAY * 91);
                secret.put(key::CA_CRT, trust.to_pem());
                let fingerprint = secret.leaf().ok()?.fingerprint().to_owned();
                secret.set_annotation(annotation::ADOPTED_LEAF, Some(&fingerprint));
                world.store.save_secret(secret);
            }
            Self::ForgeCa(target) => forge_ca(world, target)?,
            Self::Withdraw(team) => _ = world.store.withdrawn.insert(world.spec(team).namespace()),
            Self::Grant(team) => _ = world.store.withdrawn.remove(world.spec(team).namespace()),
            Self::Ask(team, request) => {
                let mut object = TelemetryTLS::clone(world.object(team)?);
                object.set_annotation(request.annotation(), Some(&now.to_string()));
                let rotation = object
                    .status
                    .as_ref()
                    .and_then(|it| it.ca_rotation.as_ref());
                if request == Request::Advance
                    && rotation.is_some_and(|it| it.left_behind.is_some())
                {
                    excuses::dismiss_old_issuer(world);
                }
                world.store.save_object(object);
            }
            Self::AskHub(request) => world
                .hub
                .object
                .set_annotation(request.annotation(), Some(&now.to_string())),
            Self::Hub(action) => action.apply(world)?,
            Self::Set(app, fault) => {
                let place = app.place(world)?;
                world.deployments[place].fault = fault;
            }
            Self::LoseNode(app) => {
                let place = app.place(world)?;
                world.deployments[place].lose_node();
            }
            Self::WaitHours(_) => {}
        }
        Some(())
    }
}

impl Request {
    fn annotation(self) -> &'static str {
        match self {
            Self::Renew => annotation::CERT_ROTATION_REQUIRED_AT,
            Self::Rotate => annotation::CA_ROTATION_REQUIRED_AT,
            Self::Abort => annotation::ABORT_CA_ROTATION,
            Self::Advance => annotation::ADVANCE_CA_ROTATION,
        }
    }
}

fn create(world: &mut World, team: Team) {
    if !std::mem::replace(&mut world.specs[team as usize].is_applied, true) {
        world.store.save_object(world.spec(team).object());
    }
}

fn delete(world: &mut World, team: Team) {
    for place in 0..world.deployments.len() {
        let Deployment { source, .. } = &world.deployments[place];
        let is_missing = world
            .store
            .secrets
            .get(&source.namespace, &source.name)
            .is_none();
        if world.deployments[place].team == team && is_missing {
            excuses::forget_all(world, place);
        }
    }
    let spec = &mut world.specs[team as usize];
    spec.is_applied = false;
    world.store.delete_object(spec.namespace(), spec.name);
}

pub fn edit(world: &mut World, team: Team, change: impl FnOnce(&mut crate::specs::Spec)) {
    change(&mut world.specs[team as usize]);
    let Some(existing) = world.object(team) else {
        return;
    };
    let mut object = TelemetryTLS::clone(existing);
    object.spec = world.spec(team).object().spec;
    if object.spec != existing.spec {
        object.metadata.generation = object.metadata.generation.map(|it| it + 1);
        world.store.save_object(object);
    }
}

pub fn secret(world: &World, target: Target) -> Option<Secret> {
    let name = match target {
        Target::Leaf(app) => world.deployments[app.place(world)?].source.clone(),
        Target::Ca(team) => {
            let spec = world.spec(team);
            Name::new("Secret", spec.namespace(), &format!("{}-ca", spec.name))
        }
    };
    let secret = world.store.secrets.get(&name.namespace, &name.name)?;
    Some(Secret::clone(secret))
}

fn blank(world: &World, app: App) -> Option<Secret> {
    let Name {
        kind,
        namespace,
        name,
    } = &world.deployments[app.place(world)?].source;
    (kind == "Secret").then(|| new_secret(namespace, name, TLS_SECRET_TYPE))
}

/// Every name that the app's entry can ask for.
pub fn names_of(app: App) -> Vec<String> {
    let names: &[_] = match app {
        App::Web => &[
            "web",
            "web.a",
            "web.a.svc",
            "web.a.svc.cluster.local",
            "other.a.svc",
        ],
        App::ClientOfB => &["other.b.svc"],
        App::ClientOfA | App::Guest | App::Watcher => &[],
    };
    names.iter().map(|it| it.to_string()).collect()
}

pub fn put_company_ca(world: &mut World) {
    let now = world.store.now;
    let ca = new_ca("company", now);
    for namespace in ["a", "b"] {
        let mut secret = new_secret(namespace, "company", TLS_SECRET_TYPE);
        secret.put(key::TLS_CRT, ca.certificate().to_pem());
        secret.put(key::TLS_KEY, ca.key().to_pem());
        world.store.save_secret(secret);
    }
}

/// Whether the app's Secret is nobody's, or another object's.
pub fn is_foreign(world: &World, app: App, secret: &Secret) -> bool {
    let team = app.place(world).map(|it| world.deployments[it].team);
    let owner = secret.annotation(annotation::OWNER).zip(team);
    owner.is_none_or(|(owner, team)| !owner.ends_with(world.spec(team).name))
}

fn hand_over(world: &mut World, app: App, health: Health) -> Option<()> {
    let mut secret = secret(world, Target::Leaf(app))?;
    if secret.annotation(annotation::WRITTEN_AS).is_some() || !is_foreign(world, app, &secret) {
        return None;
    }
    let age = match health {
        Health::Good => None,
        Health::EightDaysLeft => Some(DAY * 82),
        Health::Expired => Some(DAY * 91),
    };
    let ca = &world.cert_manager.ca;
    if let Some(age) = age.filter(|_| secret.bundle().contains(ca.certificate())) {
        fill(&mut secret, ca, names_of(app), world.store.now - age);
    }
    let team = world.deployments[app.place(world)?].team;
    secret.set_annotation(annotation::ADOPT, Some(world.spec(team).name));
    world.store.save_secret(secret);
    Some(())
}

fn forge_ca(world: &mut World, target: Target) -> Option<()> {
    let now = world.store.now;
    let mut secret = secret(world, target)?;
    let rogue = Bundle::from(world.rogue_ca.certificate().clone());
    match secret.authorities() {
        Ok(ca_set) => {
            let cas = ca_set.bundle().union(&rogue);
            secret.put_authorities(&Authorities::first(cas.into(), now + DAY, None, None));
            // A tenant can always break its own object.
            world.history.has_b_forged = true;
        }
        Err(_) => secret.put(key::CA_CRT, secret.bundle().union(&rogue).to_pem()),
    }
    world.store.save_secret(secret);
    Some(())
}
