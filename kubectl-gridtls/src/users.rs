//! Finds the users of a shared CA. Its owner's status only counts them.

use anyhow::Result;
use kube::ResourceExt;
use shared_api::Condition;
use shared_api::ConditionType::Ready;
use shared_api::telemetry::TelemetryTLS;

use crate::cluster::{self, Cluster};
use crate::object::{Object, User};
use crate::output;

/// Fills in `users` of each object that has any.
pub async fn find(cluster: &Cluster, objects: &mut [Object]) -> Result<()> {
    let has_users = |object: &Object| object.status.users.is_some_and(|count| count > 0);
    if !objects.iter().any(has_users) {
        return Ok(());
    }
    let add = |user: TelemetryTLS| {
        let status = user.status.as_ref();
        let offered_by = status.and_then(|it| it.offer.as_ref()).map(|it| &it.from);
        let mut owners = objects.iter_mut().filter(|it| has_users(it));
        if let Some(owner) = owners.find(|it| Some(&it.to_string()) == offered_by) {
            let ready = status.and_then(|it| Condition::find(&it.conditions, Ready));
            let report = status.and_then(|it| it.shared_ca.as_ref());
            owner.users.push(User {
                namespace: user.namespace_name().into(),
                name: user.name_any(),
                ready: ready.is_some_and(Condition::is_true),
                waiting_for: report.and_then(|it| it.waiting_for.clone()),
            });
        }
    };
    let everywhere = cluster.in_all_namespaces();
    let kind = cluster::kind::<TelemetryTLS>();
    match everywhere.each(&kind, Default::default(), add).await {
        Err(error) if cluster::code(&error) == Some(403) => {
            output::note(
                "The users of a shared CA are only counted, since you may not list TelemetryTLS objects in all namespaces.",
            );
            Ok(())
        }
        result => result,
    }
}
