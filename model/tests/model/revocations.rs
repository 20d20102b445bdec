//! Revocations, backups and restores of the hub, and check 6: what a site has refused, it goes on refusing for as long
//! as that certificate is valid, and so does each of its Secrets.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Bundle, Certificate, KeyAlgorithm, LeafSpec};
use shared_api::hub::SiteState;
use shared_api::names::{annotation, key};
use shared_api::{MetadataExt, SecretData};
use tls_secrets::TlsSecret;

use crate::checks;
use crate::excuses;
use crate::hub::Site;
use crate::outside::DAY;
use crate::pods::Deployment;
use crate::specs::Issuer;
use crate::world::{Checked, Leaf, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HubAction {
    /// Another site gets a leaf.
    Issue(Site),
    /// It gets more than a CRL may list.
    IssueMany(Site),
    Revoke(Site),
    /// This site is invited again, if it is revoked.
    Invite,
    SetBusy(bool),
    BackUp,
    /// From the last backup, or else as the hub was when the schedule began.
    Restore,
    /// From a backup that is as new as the site needs.
    RestoreNewest,
}

impl HubAction {
    /// `None` if there was nothing to do it to.
    pub fn apply(self, world: &mut World) -> Option<()> {
        let now = world.store.now;
        let hub = &mut world.hub;
        match self {
            Self::Issue(site) | Self::IssueMany(site) => {
                (!hub.is_revoked(site)).then_some(())?;
                let spec = LeafSpec {
                    common_name: Some("theirs".into()),
                    validity: DAY * 90,
                    ..LeafSpec::default()
                };
                let pair = hub
                    .signing()
                    .issue_pair(&spec, KeyAlgorithm::P256, now)
                    .unwrap();
                let count = if self == Self::Issue(site) { 1 } else { 1500 };
                issued(world, site, pair.leaf(), count);
            }
            Self::Revoke(site) => {
                hub.edit(site).spec.state = SiteState::Revoked;
                // Its CRL is signed before anyone can invite it again.
                let before = hub.clone();
                let (events, _) = hub.advance(now);
                checks::hub_advanced(world, &before, &events).unwrap();
            }
            Self::Invite => {
                hub.is_revoked(Site::East).then_some(())?;
                hub.invite(Site::East);
                // No stage has waited for it, and its leaves are revoked.
                if hub.held.authorities().unwrap().state.since != hub.ca_set.state.since {
                    let history = &mut world.history;
                    let own = history.leaves.iter().filter(|it| it.site == Site::East);
                    history
                        .locked_out
                        .extend(own.map(|it| it.certificate.clone()));
                    excuses::excuse_group(world, None, Some(Issuer::Grid));
                }
            }
            Self::SetBusy(is_busy) => hub.is_busy = is_busy,
            Self::BackUp => hub.backup = hub.state.clone(),
            Self::Restore => hub.restore(&hub.backup.clone(), now),
            Self::RestoreNewest => {
                hub.is_behind.then_some(())?;
                hub.restore(&hub.newest.clone(), now);
            }
        }
        Some(())
    }
}

/// Notes a leaf that the hub has issued.
pub fn issued(world: &mut World, site: Site, leaf: &Certificate, count: u16) {
    world.hub.record(site, leaf, count, world.store.now);
    if !site_refuses(world, leaf) {
        world.history.leaves.push(Leaf {
            site,
            certificate: leaf.clone(),
            is_refused: false,
        });
    }
}

fn refuses(secret: &Secret, cas: &Bundle, leaf: &Certificate) -> bool {
    cas.issuer_of(leaf).is_none() || secret.crls(cas).revoke(leaf)
}

fn site_refuses(world: &World, leaf: &Certificate) -> bool {
    let held = &world.hub.held;
    refuses(
        held,
        &held.authorities().map(|it| it.bundle()).unwrap_or_default(),
        leaf,
    )
}

fn valid(leaves: &[Leaf], now: Timestamp) -> impl Iterator<Item = &Leaf> {
    leaves
        .iter()
        .filter(move |it| it.certificate.is_current(now))
}

/// The first promise, after a trust check that has changed what the site holds.
pub fn after_trust_check(world: &mut World) -> Checked<()> {
    let mut leaves = std::mem::take(&mut world.history.leaves);
    leaves.retain(|it| it.certificate.is_current(world.store.now));
    for leaf in &mut leaves {
        let is_refused = site_refuses(world, &leaf.certificate);
        if leaf.is_refused && !is_refused {
            return Err(format!("the site accepts a leaf of {:?} again", leaf.site));
        }
        leaf.is_refused = is_refused;
    }
    world.history.leaves = leaves;
    Ok(())
}

/// For a moment when no controller has anything to do: each Secret with a CRL lists what the site's does, and the hub
/// has revoked the sites on it.
pub fn at_rest(world: &World) -> Checked<()> {
    let hub = &world.hub;
    let Some(offer) = world
        .store
        .hub
        .as_ref()
        .filter(|it| it.crls.last_revocation().is_some())
    else {
        return Ok(());
    };
    let revoked = || {
        valid(&world.history.leaves, world.store.now)
            .filter(|it| offer.crls.revoke(&it.certificate))
    };
    for Deployment { source, team, .. } in &world.deployments {
        let secret = world.store.secrets.get(&source.namespace, &source.name);
        let spec = world.spec(*team);
        let is_kept = |it: &&Arc<Secret>| {
            spec.issuer == Issuer::Grid
                && spec.is_applied
                && !it.bytes(key::CA_CRL).is_empty()
                && it
                    .annotation(annotation::OWNER)
                    .is_some_and(|it| it.ends_with(spec.name))
        };
        if let Some(secret) = secret.filter(is_kept)
            && revoked().any(|it| !refuses(secret, &secret.bundle(), &it.certificate))
        {
            return Err(format!("{source} accepts a revoked leaf"));
        }
    }
    // The hub can tell whose a serial number is only if its backup has that number.
    let is_on_record = |leaf: &&Leaf| {
        let mut ranges = hub.state.records[leaf.site as usize]
            .spec
            .workload_serials
            .iter();
        ranges.any(|it| it.revoked.is_none() && it.first == Some(leaf.certificate.serial()))
    };
    match revoked()
        .filter(is_on_record)
        .find(|it| !hub.is_revoked(it.site))
    {
        Some(leaf) if !hub.is_revoked(Site::East) => Err(format!("{:?} has come back", leaf.site)),
        _ => Ok(()),
    }
}

/// Once the faults stop: every leaf of a revoked site is refused.
pub fn is_complete(world: &World) -> Checked<()> {
    let mut leaves = valid(&world.history.leaves, world.store.now);
    match leaves.find(|it| world.hub.is_revoked(it.site) && !it.is_refused) {
        Some(leaf) => Err(format!(
            "{:?} is revoked, and a leaf of it is accepted",
            leaf.site
        )),
        None => Ok(()),
    }
}
