//! Finds the object that controls a pod's ReplicaSet, ReplicationController or Job.

use std::collections::HashMap;
use std::sync::Mutex;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ReplicationController;
use kube::{Api, Resource};
use operator::{AnyRef, ApiError, Kind, Manager, lock};
use rollout::{Name, Owner, parse};

/// The controller of each owner, by that owner's UID.
pub type Controllers = HashMap<String, Option<Owner>>;

/// The answers so far, for each object that has asked. An owner is read once, and not watched.
#[derive(Default)]
pub struct Owners(Mutex<HashMap<AnyRef, Controllers>>);

impl Owners {
    /// The controllers of `owners`. One that is gone or may not be read is left out, and is tried again next time.
    pub async fn controllers(
        &self,
        manager: &Manager,
        asker: &AnyRef,
        owners: HashMap<&String, &Name>,
    ) -> Result<Controllers, ApiError> {
        let mut known = lock(&self.0).remove(asker).unwrap_or_default();
        known.retain(|uid, _| owners.contains_key(uid));
        for (uid, name) in owners {
            if known.contains_key(uid) {
                continue;
            }
            let controller = match name.kind.as_str() {
                "ReplicaSet" => controller_of::<ReplicaSet>(manager, name, uid).await,
                "ReplicationController" => {
                    controller_of::<ReplicationController>(manager, name, uid).await
                }
                "Job" => controller_of::<Job>(manager, name, uid).await,
                _ => continue,
            };
            match controller {
                Ok(controller) => _ = known.insert(uid.clone(), controller),
                Err(error) if error.is_not_found() => {}
                Err(error) if error.is_forbidden() => tracing::warn!("{error}"),
                Err(error) => return Err(error),
            }
        }
        if !known.is_empty() {
            lock(&self.0).insert(asker.clone(), known.clone());
        }
        Ok(known)
    }

    pub fn forget(&self, asker: &AnyRef) {
        lock(&self.0).remove(asker);
    }
}

async fn controller_of<K: Kind + Resource<Scope = NamespaceResourceScope>>(
    manager: &Manager,
    name: &Name,
    uid: &String,
) -> Result<Option<Owner>, ApiError> {
    let object = Api::<K>::namespaced(manager.client(), &name.namespace)
        .get_metadata(&name.name)
        .await
        .map_err(|error| ApiError::new::<K>("read", Some(&name.namespace), &name.name, error))?;
    let is_same = object.metadata.uid.as_ref() == Some(uid);
    Ok(parse::controller(&object.metadata).filter(|_| is_same))
}
