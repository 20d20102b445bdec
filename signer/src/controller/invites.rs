//! The `Controller` of SiteInvite.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::ObjectRef;
use operator::{Error, Manager, ObjectCache, Reflector, Retries, Watch, any_ref, lock, requeue_at};
use shared_api::ConditionType::Ready;
use shared_api::DesiredCondition;
use shared_api::hub::SiteInvite;
use shared_api::reasons::hub::Invite as Reason;
use shared_api::status::StatusPatch;

use super::{CONCURRENCY, patch_status};
use crate::hub::Hub;
use crate::invite::{Plan, Snapshot, decide, secret_name};
use crate::tokens;

struct Context {
    hub: Arc<Hub>,
    objects: Reflector<SiteInvite>,
    secrets: ObjectCache<Secret>,
    retries: Retries<SiteInvite>,
}

pub async fn run(leader: &Manager, hub: Arc<Hub>) {
    let ctx = Arc::new(Context {
        objects: hub.invites.writing_as(leader),
        hub: hub.clone(),
        secrets: ObjectCache::start(Watch::own_namespace(leader)).await,
        retries: Retries::new(leader, "SiteInvite"),
    });
    let bundle_changes = stream::unfold(hub.bundle_changed.subscribe(), async |mut receiver| {
        receiver.changed().await.ok()?;
        Some(((), receiver))
    });
    hub.invites
        .controller(|_| true)
        // The Secret that it has read.
        .reconcile_on(leader.triggers().subscribe())
        // A site's record has the name of its invite.
        .watches_shared_stream(hub.records.touched_objects(), |record| {
            Some(ObjectRef::from_obj(&*record).into_kind_unchecked(()))
        })
        .reconcile_all_on(bundle_changes)
        .with_config(Config::default().concurrency(CONCURRENCY))
        .run(reconcile, error_policy, ctx.clone())
        .for_each(async |result| {
            if let Some(deleted) = ctx.retries.finish(result) {
                ctx.secrets.forget(&deleted.erase().into());
            }
        })
        .await;
}

async fn reconcile(invite: Arc<SiteInvite>, ctx: Arc<Context>) -> Result<Action, Error> {
    let _timer = ctx.retries.start(&invite).await;
    let site = invite.name_any();
    let secrets = ctx.secrets.reader(&any_ref(&*invite));
    let secret = match tokens::digest(&invite) {
        Some(_) => None,
        None => {
            secrets
                .get(ctx.hub.manager.namespace(), &secret_name(&site))
                .await?
        }
    };
    let record = ctx.hub.records.get(&site);
    let issuer = lock(&ctx.hub.serving).issuer.clone();
    let snapshot = Snapshot {
        invite: &invite,
        secret: secret.as_deref(),
        record: record.as_deref(),
        issuer: issuer.as_deref(),
    };
    let result = match decide(&snapshot, Timestamp::now()).map_err(anyhow::Error::from)? {
        Plan::Report(patch, time) => {
            patch_status(&ctx.objects, &invite, &patch).await?;
            return Ok(requeue_at(time));
        }
        Plan::Delete(stale) => secrets.delete(&stale).await,
        Plan::Save(secret) => secrets.save(&secret).await.map(drop),
    };
    if let Err(error) = &result
        && error.is_refused()
    {
        let refused = DesiredCondition::new_false(Ready, Reason::WriteRefused, error.summary());
        patch_status(&ctx.objects, &invite, &StatusPatch::conditions([refused])).await?;
    }
    result?;
    Ok(Action::requeue(Duration::ZERO))
}

fn error_policy(invite: Arc<SiteInvite>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.retries.backoff(&invite, error, None)
}
