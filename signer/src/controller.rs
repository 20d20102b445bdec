//! The leader's `Controller`s, for the upkeep of the CA, the invites and the records.

mod grid_ca;
mod invites;
mod records;

use std::sync::Arc;

use operator::{ApiError, Kind, Manager, Reflector};
use serde::Serialize;
use shared_api::status::{StatusPatch, WithStatus};
use shared_api::{Component, EnabledControllers};

use crate::hub::Hub;

/// How many objects of one kind are reconciled at once.
const CONCURRENCY: u16 = 8;

/// Runs for as long as this replica leads.
pub async fn run(leader: Manager, hub: Arc<Hub>) -> anyhow::Result<()> {
    tokio::join!(
        grid_ca::run(&leader, hub.clone()),
        invites::run(&leader, hub.clone()),
        records::run(&leader, hub)
    );
    Ok(())
}

async fn patch_status<K: Kind + WithStatus>(
    objects: &Reflector<K>,
    object: &K,
    patch: &StatusPatch<impl Serialize + Sync>,
) -> Result<bool, ApiError> {
    let generation = object.meta().generation;
    let patches = |latest: &K| {
        patch.to_patches(
            Component::Signer,
            &EnabledControllers::default(),
            latest,
            generation,
        )
    };
    objects.apply_status(object, patches).await
}
