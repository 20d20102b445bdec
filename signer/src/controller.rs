//! The leader's `Controller`s, for the upkeep of the CA, the invites and the records.

pub mod grid_ca;
pub mod invites;
pub mod records;

use operator::{ApiError, Kind, Reflector};
use serde::Serialize;
use shared_api::status::{StatusPatch, WithStatus};
use shared_api::{Component, EnabledControllers};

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
