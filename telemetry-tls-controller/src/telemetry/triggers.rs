//! Triggers a reconcile of one TelemetryTLS when another that it depends on changes.

use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::reflector::Store;
use operator::{Change, Triggers, any_ref};
use shared_api::telemetry::{CaOwner, TelemetryTLS};

/// Triggers the users of a shared CA when its offer changes, and its owner when a user reports on its rotation.
pub fn object_changed(
    objects: &Store<TelemetryTLS>,
    triggers: &Triggers,
    change: &Change<TelemetryTLS>,
) {
    let version =
        |it: &Option<Arc<TelemetryTLS>>| it.as_ref().map(|it| (it.uid(), it.metadata.generation));
    let has_new_spec = version(&change.old) != version(&change.new);
    for object in change.old.iter().chain(&change.new) {
        if has_new_spec && object.spec.shared_with.is_some() {
            let owner = Some(CaOwner::of(object));
            for user in objects.state_filter(|it| issuer::of(it).ca_owner() == owner) {
                triggers.send(&any_ref(&*user));
            }
        }
        trigger_owner(objects, triggers, object);
    }
}

/// Triggers the objects of the namespace that use another's CA, since its labels say whether they may.
pub fn labels_changed(objects: &Store<TelemetryTLS>, triggers: &Triggers, namespace: &str) {
    let is_user =
        |it: &TelemetryTLS| it.namespace_name() == namespace && issuer::of(it).ca_owner().is_some();
    for user in objects.state_filter(is_user) {
        triggers.send(&any_ref(&*user));
        trigger_owner(objects, triggers, &user);
    }
}

fn trigger_owner(objects: &Store<TelemetryTLS>, triggers: &Triggers, user: &TelemetryTLS) {
    let owner = issuer::of(user).ca_owner();
    let owner = owner.and_then(|it| objects.get(&it.object()?.object_ref()));
    if let Some(owner) = owner.filter(|owner| owner.is_rotating()) {
        triggers.send(&any_ref(&*owner));
    }
}
