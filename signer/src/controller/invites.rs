//! The `Controller` of SiteInvite.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use operator::{
    ControllerExt, Error, Manager, ObjectCache, Reflector, Watch, WorkQueue, any_ref, changes_of,
    lock, requeue_at,
};
use shared_api::ConditionType::Ready;
use shared_api::DesiredCondition;
use shared_api::hub::{SiteInvite, invite_secret_name};
use shared_api::reasons::hub::Invite as Reason;
use shared_api::status::StatusPatch;

use super::patch_status;
use crate::hub::Hub;
use crate::invite::{Plan, Snapshot, decide};
use crate::tokens;

/// Few, since each enrollment changes an invite, and the routes need the API server more.
const CONCURRENCY: usize = 4;

struct Context {
    hub: Arc<Hub>,
    objects: Reflector<SiteInvite>,
    secrets: ObjectCache<Secret>,
    queue: WorkQueue,
}

pub async fn run(leader: &Manager, hub: Arc<Hub>) {
    let ctx = Arc::new(Context {
        objects: hub.invites.writing_as(leader),
        hub: hub.clone(),
        secrets: ObjectCache::start(Watch::own_namespace(leader)).await,
        queue: WorkQueue::with_slots(leader, "SiteInvite", CONCURRENCY),
    });
    hub.invites
        .controller(|_| true)
        // The Secret that it has read.
        .reconcile_on(leader.triggers().subscribe())
        // A site's record has the name of its invite.
        .watches_shared_stream(hub.records.touched_objects(), |record| {
            Some(ObjectRef::from_obj(&*record).into_kind_unchecked(()))
        })
        .reconcile_all_on(changes_of(hub.cas_changed.subscribe()))
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |deleted| {
            ctx.secrets.forget(&deleted.erase().into());
        })
        .await;
}

async fn reconcile(invite: Arc<SiteInvite>, ctx: Arc<Context>) -> Result<Action, Error> {
    let result = keep(&invite, &ctx).await;
    // Once it has its token, nothing but its status is read or written.
    if let Err(Error::Api(error)) = &result
        && !error.is_transient()
        && !error.is_conflict()
        && tokens::digest(&invite).is_none()
    {
        let refused = DesiredCondition::new_false(Ready, Reason::WriteRefused, error.summary());
        patch_status(&ctx.objects, &invite, &StatusPatch::conditions([refused])).await?;
    }
    result
}

async fn keep(invite: &SiteInvite, ctx: &Context) -> Result<Action, Error> {
    let site = invite.name_any();
    let secrets = ctx.secrets.reader(&any_ref(invite));
    let secret = match tokens::digest(invite) {
        Some(_) => None,
        None => {
            secrets
                .get(ctx.hub.manager.namespace(), &invite_secret_name(&site))
                .await?
        }
    };
    let record = ctx.hub.records.get(&site);
    let issuer = lock(&ctx.hub.serving).issuer.clone();
    let snapshot = Snapshot {
        invite,
        secret: secret.as_deref(),
        record: record.as_deref(),
        issuer: issuer.as_deref(),
    };
    match decide(&snapshot, Timestamp::now()).map_err(anyhow::Error::from)? {
        Plan::Report(patch, time) => {
            patch_status(&ctx.objects, invite, &patch).await?;
            Ok(requeue_at(time))
        }
        Plan::Delete(stale) => {
            secrets.delete(&stale).await?;
            Ok(Action::await_change())
        }
        Plan::Save(secret) => {
            secrets.save(&secret).await?;
            Ok(Action::requeue(Duration::ZERO))
        }
    }
}

fn error_policy(invite: Arc<SiteInvite>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*invite, error, None)
}
