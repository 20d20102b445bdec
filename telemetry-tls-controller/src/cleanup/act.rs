//! Makes the writes of the clean-up, and publishes their Events.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use operator::ApiError;

use super::decide::{Write, record_object};
use super::observe::Snapshot;
use crate::caches::{Caches, Readers};
use crate::children::{Child, ChildKind};
use crate::telemetry::asked_for::AskedFor;
use crate::write::removed;

/// Has the children record what the object says, and brings the snapshot up to date.
pub async fn record(readers: &Readers<'_>, snapshot: &mut Snapshot) -> Result<(), ApiError> {
    let mut result = Ok(());
    for (child, metadata) in record_object(snapshot) {
        let orphan = snapshot.orphans.get_mut(&child).map(|it| &mut it.metadata);
        match (
            readers.save_metadata(&child, metadata).await,
            orphan.or(snapshot.asked_for.get_mut(&child)),
        ) {
            (Ok(Some(saved)), Some(existing)) => existing.metadata = saved,
            (saved, _) => result = result.and(saved.map(drop)),
        }
    }
    result
}

/// Returns the first error. A write that fails stops no other, but for the deletion of the CA.
pub async fn write_all(
    caches: &Caches,
    readers: &Readers<'_>,
    snapshot: &Snapshot,
    writes: Vec<Write>,
) -> Result<(), ApiError> {
    let recorder = caches.manager.recorder();
    let mut result = Ok(());
    for write in writes {
        match write {
            Write::Metadata(child, metadata, event) => {
                let saved = readers.save_metadata(&child, *metadata).await;
                if let (Ok(Some(_)), Some(event)) = (&saved, event) {
                    recorder.publish(event, reference(snapshot, &child)).await;
                }
                result = result.and(saved.map(drop));
            }
            Write::Delete(child, _)
                if result.is_err() && child == Child::ca_of(&snapshot.owner) => {}
            Write::Delete(child, metadata) => {
                // The object may have come back, or have been edited, while its namespaces were listed.
                let object = caches.telemetry.store.get(&snapshot.owner);
                if object
                    .iter()
                    .any(|it| snapshot.is_deleted || AskedFor::by(it, readers).contains(&child))
                {
                    continue;
                }
                match (readers.delete(child.kind, &metadata).await, object) {
                    (Ok(()), Some(object)) => {
                        recorder
                            .publish(removed(&child), object.object_ref(&()))
                            .await
                    }
                    (Ok(()), None) => tracing::info!("{}", removed(&child).message),
                    (error, _) => result = result.and(error),
                }
            }
        }
    }
    result
}

/// An orphan, as the subject of an Event. Its owner may be gone, and its users may not read the owner's namespace.
pub fn reference(snapshot: &Snapshot, child: &Child) -> ObjectReference {
    let api_version = match child.kind {
        ChildKind::Certificate => "cert-manager.io/v1",
        ChildKind::ConfigMap | ChildKind::Secret => "v1",
    };
    let orphan = snapshot.orphans.get(child);
    ObjectReference {
        api_version: Some(api_version.into()),
        kind: Some(child.kind.to_string()),
        namespace: Some(child.namespace.clone()),
        name: Some(child.name.clone()),
        uid: orphan.and_then(|it| it.metadata.metadata.uid.clone()),
        ..ObjectReference::default()
    }
}
