//! Triggers a reconcile of one TelemetryTLS when another that it depends on changes.

use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::reflector::Store;
use operator::{Change, Triggers, any_ref};
use shared_api::telemetry::{CaOwner, TelemetryTLS};
use trust::group::{self, Member};

use super::references::additional_sources;
use crate::index::Index;

type Objects = Store<TelemetryTLS>;

pub fn object_changed(
    objects: &Objects,
    index: &Index,
    triggers: &Triggers,
    change: &Change<TelemetryTLS>,
) {
    let trigger_all = |filter: &dyn Fn(&TelemetryTLS) -> bool| {
        for object in objects.state_filter(filter) {
            triggers.send(&any_ref(&*object));
        }
    };
    let has_new_spec = differs(change, |it| (it.uid(), it.metadata.generation));
    let has_new_offer = has_new_spec || differs(change, is_next_trusted);
    let has_new_report = has_new_spec || differs(change, Member::of);
    for object in change.old.iter().chain(&change.new) {
        if object.spec.shared_with.is_some() && has_new_offer {
            let owner = Some(CaOwner::of(object));
            trigger_all(&|it| issuer::of(it).ca_owner() == owner);
        }
        let owner = issuer::of(object).ca_owner();
        if let Some(owner) = owner_of(objects, object)
            && owner.is_rotating()
            && (has_new_report || differs(change, group::is_awaited))
        {
            triggers.send(&any_ref(&*owner));
        }
        // Members that are moving to the group wait for each other.
        if owner.is_some() && has_new_report && (has_new_spec || object.has_own_stage()) {
            trigger_all(&|it| it.has_own_stage() && issuer::of(it).ca_owner() == owner);
        }
        // A stage waits for the pods of an object that takes its CAs in `additionalCAs`.
        if additional_sources(object)
            .iter()
            .any(|it| index.get(it).is_some_and(|it| !it.owner.is_empty()))
        {
            trigger_all(&TelemetryTLS::is_rotating);
        }
    }
}

/// Triggers the owner of a shared CA that an object has joined or left.
pub fn users_changed(objects: &Objects, triggers: &Triggers, change: &Change<TelemetryTLS>) {
    if differs(change, |it| {
        (it.uid(), it.metadata.generation, group::is_awaited(it))
    }) {
        let users = change.old.iter().chain(&change.new);
        for owner in users.filter_map(|it| owner_of(objects, it)) {
            triggers.send(&any_ref(&*owner));
        }
    }
}

/// Triggers the namespace's members of any group, since its labels say whether they may use the CA. It also triggers
/// each owner, whose stage may wait for them.
pub fn labels_changed(objects: &Objects, triggers: &Triggers, namespace: &str) {
    let is_user =
        |it: &TelemetryTLS| it.namespace_name() == namespace && issuer::of(it).ca_owner().is_some();
    for user in objects.state_filter(is_user) {
        triggers.send(&any_ref(&*user));
        if let Some(owner) = owner_of(objects, &user) {
            triggers.send(&any_ref(&*owner));
        }
    }
}

fn differs<T: PartialEq>(change: &Change<TelemetryTLS>, part: impl Fn(&TelemetryTLS) -> T) -> bool {
    change.old.as_deref().map(&part) != change.new.as_deref().map(&part)
}

fn is_next_trusted(object: &TelemetryTLS) -> bool {
    let mut rotation = object.status.iter().flat_map(|it| &it.ca_rotation);
    rotation.any(|it| it.is_next_trusted())
}

fn owner_of(objects: &Objects, user: &TelemetryTLS) -> Option<Arc<TelemetryTLS>> {
    objects.get(&issuer::of(user).ca_owner()?.object()?.object_ref())
}
