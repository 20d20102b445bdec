//! The garbage collector deletes the Certificate and the Secret of an IngressTLS in any order, so
//! cert-manager may write the Secret once more. This deletes it again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use kube::runtime::reflector::ObjectRef;
use operator::{ApiError, lock};
use shared_api::ingress::IngressTLS;
use tls_secrets::Owner;

use super::leftovers;
use crate::caches::{Caches, Readers};
use crate::children::ChildKind;

/// How long after an IngressTLS's deletion cert-manager may still finish an issuance for it.
const LATE_ISSUANCE: SignedDuration = SignedDuration::from_mins(10);

/// The objects that we saw deleted, and until when each is looked after. One that we never saw may
/// be on its way back from a backup.
#[derive(Clone, Default)]
pub struct LateSecrets(Arc<Mutex<HashMap<ObjectRef<IngressTLS>, Timestamp>>>);

impl LateSecrets {
    pub fn start(caches: &Caches) -> Self {
        let this = Self::default();
        let Some(ingress) = &caches.ingress else {
            return this;
        };
        let deleted = this.0.clone();
        ingress.on_change(move |change| {
            let Some(object) = change.new.as_ref().or(change.old.as_ref()) else {
                return true;
            };
            let reference = ObjectRef::from_obj(&**object);
            let until = Timestamp::now()
                .checked_add(LATE_ISSUANCE)
                .unwrap_or_default();
            match change.new.is_none() || object.metadata.deletion_timestamp.is_some() {
                true => lock(&deleted).insert(reference, until),
                false => lock(&deleted).remove(&reference),
            };
            true
        });
        this
    }

    /// Those of one namespace.
    pub fn of(&self, namespace: &str) -> Vec<ObjectRef<IngressTLS>> {
        let now = Timestamp::now();
        let mut deleted = lock(&self.0);
        deleted.retain(|_, until| now < *until);
        let is_here = |it: &&ObjectRef<_>| it.namespace.as_deref() == Some(namespace);
        deleted.keys().filter(is_here).cloned().collect()
    }
}

/// Returns the first error. One that fails stops no other.
pub async fn delete(
    caches: &Caches,
    readers: &Readers<'_>,
    objects: &[ObjectRef<IngressTLS>],
) -> Result<(), ApiError> {
    let mut result = Ok(());
    for object in objects {
        result = result.and(delete_one(caches, readers, object).await);
    }
    result
}

async fn delete_one(
    caches: &Caches,
    readers: &Readers<'_>,
    object: &ObjectRef<IngressTLS>,
) -> Result<(), ApiError> {
    let namespace = object.namespace.as_deref().unwrap_or_default();
    let owner = Owner::named::<IngressTLS>(namespace, &object.name);
    for leftover in leftovers::find(caches, readers, &owner, namespace, None).await? {
        if let Some(secret) = leftover.unadopted_secret(&owner) {
            readers.delete(ChildKind::Secret, secret).await?;
        }
    }
    Ok(())
}
