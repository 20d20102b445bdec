//! The `Controller` of SiteEnrollment.

use std::sync::Arc;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::{Action, Config};
use operator::{Error, Gauges, Manager, Reflector, Retries, requeue_at};
use shared_api::hub::{SiteEnrollment, SiteState};
use shared_api::status::StatusPatch;

use super::{CONCURRENCY, patch_status};
use crate::hub::Hub;
use crate::record::{decide, late_at};

struct Context {
    objects: Reflector<SiteEnrollment>,
    retries: Retries<SiteEnrollment>,
    renewal_grace: SignedDuration,
    expiry_metric: Gauges,
    late_metric: Gauges,
}

pub async fn run(leader: &Manager, hub: Arc<Hub>) {
    let ctx = Arc::new(Context {
        objects: hub.records.writing_as(leader),
        retries: Retries::new(leader, "SiteEnrollment"),
        renewal_grace: hub.flags.renewal_grace.get(),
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
        .with_config(Config::default().concurrency(CONCURRENCY))
        .run(reconcile, error_policy, ctx.clone())
        .for_each(async |result| {
            if let Some(deleted) = ctx.retries.record_and_take_deleted(result) {
                ctx.expiry_metric.set(&deleted.name, None);
                ctx.late_metric.set(&deleted.name, None);
            }
        })
        .await;
}

async fn reconcile(object: Arc<SiteEnrollment>, ctx: Arc<Context>) -> Result<Action, Error> {
    let _timer = ctx.retries.throttle_and_time(&object).await;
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

    let (conditions, time) = decide(&site, record, ctx.renewal_grace, now);
    patch_status(&ctx.objects, &object, &StatusPatch::conditions(conditions)).await?;
    Ok(requeue_at(time))
}

fn error_policy(object: Arc<SiteEnrollment>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.retries
        .backoff(&object, error, Some(object.spec.not_after))
}
