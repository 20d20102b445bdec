//! How release 0.1.0 marked the Secrets, ConfigMaps and Certificates that it wrote, where that differs from today.

use kube::{Resource, ResourceExt};
use shared_api::MetadataExt;
use shared_api::names::{annotation, label};

/// Whether only an owner reference says that the object was written for the owner with that UID. 0.1.0 didn't always
/// record the name that it wrote under.
pub fn is_marked_by_reference_only(object: &impl Resource, owner_uid: &str) -> bool {
    let references = object.owner_references();
    references.iter().any(|it| it.uid == owner_uid)
        && object.annotation(annotation::WRITTEN_AS).is_none()
}

/// Whether 0.1.0 was the last to write an object in its owner's namespace. It left those to the garbage collector, so
/// one that outlives its owner was orphaned on purpose, or restored.
pub fn was_left_to_garbage_collector(object: &impl Resource) -> bool {
    object.annotation(annotation::WRITTEN_AS).is_some() && object.label(label::OWNER_UID).is_none()
}

/// A copy that 0.1.0 wrote has its owner's UID as an annotation. Today that is a label.
pub(crate) fn remove_uid_annotation(object: &mut impl Resource) {
    object.set_annotation(label::OWNER_UID, None);
}
