//! The `Controller` of SiteEnrollment.

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use operator::{
    ControllerExt, Error, Gauges, Manager, Reflector, WorkQueue, changes_of, lock, requeue_at,
};
use shared_api::ConditionType::TrustCurrent;
use shared_api::hub::{SiteEnrollment, SiteState};
use shared_api::reasons::hub::Site;
use shared_api::{ConditionStatus, Reason};

use super::patch_status;
use crate::hub::Hub;
use crate::record::{Grid, decide, late_at};
use crate::revocation::recovery;

/// A site waits for its identity, and none for this status. So in a burst it leaves the API server to the routes.
const CONCURRENCY: usize = 2;

struct Context {
    leader: Manager,
    objects: Reflector<SiteEnrollment>,
    queue: WorkQueue,
    hub: Arc<Hub>,
    expiry_metric: Gauges,
    late_metric: Gauges,
    behind_metric: Gauges,
}

pub async fn run(leader: &Manager, hub: Arc<Hub>) {
    let ctx = Arc::new(Context {
        leader: leader.clone(),
        objects: hub.records.writing_as(leader),
        queue: WorkQueue::with_slots(leader, "SiteEnrollment", CONCURRENCY),
        hub: hub.clone(),
        behind_metric: leader.gauges(
            "gridtls_signer_site_behind",
            "1 for a site that lacks the grid's present CAs, or has stopped asking for them",
        ),
        expiry_metric: leader.gauges(
            "gridtls_signer_site_expiry_timestamp_seconds",
            "When a site's identity expires",
        ),
        late_metric: leader.gauges(
            "gridtls_signer_site_late",
            "1 for a site that is late to renew",
        ),
    });
    hub.records
        .controller(|_| true)
        .reconcile_all_on(changes_of(hub.cas_changed.subscribe()))
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            ctx.expiry_metric.set(&deleted.name, None);
            ctx.late_metric.set(&deleted.name, None);
            ctx.behind_metric.set(&deleted.name, None);
        })
        .await;
}

async fn reconcile(object: Arc<SiteEnrollment>, ctx: Arc<Context>) -> Result<Action, Error> {
    let site = object.name_any();
    let record = &object.spec;
    let now = Timestamp::now();
    let labels = vec![("site", site.clone()), ("state", record.state.to_string())];
    let labels = Some(labels).filter(|_| record.state != SiteState::Revoked);
    ctx.expiry_metric.set(
        &site,
        labels.clone().map(|it| (it, record.not_after.as_second())),
    );
    ctx.late_metric.set(
        &site,
        labels.map(|it| (it, (now >= late_at(record)).into())),
    );

    let (ca, workloads) = {
        let serving = lock(&ctx.hub.serving);
        (serving.issuer.clone(), serving.workloads.clone())
    };
    if let Some(updated) = ca
        .as_ref()
        .and_then(|ca| recovery::update(&object, &ca.crls, None, now))
    {
        // This triggers the next reconcile.
        ctx.hub.save_restored(&ctx.leader, &object, updated).await?;
        return Ok(Action::await_change());
    }
    let grid = Grid {
        flags: &ctx.hub.flags,
        ca: ca.as_deref(),
        workload_crls: workloads.as_ref().map(|it| &it.crls),
    };
    let (patch, time) = decide(&object, &grid, now);
    let trust = patch.conditions.iter().find(|it| it.type_ == TrustCurrent);
    let is_behind = trust.map(|it| {
        it.status == ConditionStatus::False && it.reason != Site::AwaitingRenewal.as_str()
    });
    ctx.behind_metric.set(
        &site,
        is_behind.map(|it| (vec![("site", site.clone())], it.into())),
    );
    patch_status(&ctx.objects, &object, &patch).await?;
    Ok(requeue_at(time))
}

fn error_policy(object: Arc<SiteEnrollment>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue
        .backoff(&*object, error, Some(object.spec.not_after))
}
