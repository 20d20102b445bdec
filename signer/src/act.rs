//! The leader's upkeep: carries out the plans for the CA, the invites and the records.

use std::sync::atomic::Ordering;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use scaffold::{Context, Followed, Gauges, Key, Next, Report, Watch, lock, stages};
use shared_api::hub::{GRID_CA, GridCA, GridCASpec, SiteState};
use shared_api::reasons::hub::Invite as Reason;
use shared_api::telemetry::CaStage;
use shared_api::{ConditionType, DesiredCondition, MetadataExt, names};

use crate::watch::Hub;
use crate::{invite, record, rotation};

const WORKERS: usize = 8;

/// Runs for as long as this replica leads.
pub async fn keep(ctx: &Context, hub: &Hub) -> anyhow::Result<()> {
    let leader = Leader {
        ctx,
        hub,
        secrets: ctx
            .follow(Watch::of::<Secret>().in_namespace(ctx.namespace()))
            .await,
        stage: ctx.stage_gauges(),
        ca_expiry: ctx.gauges(
            "gridtls_signer_ca_expiry_timestamp_seconds",
            "When the CA that signs expires",
        ),
        expiry: ctx.gauges(
            "gridtls_signer_site_expiry_timestamp_seconds",
            "When a site's identity expires",
        ),
        late: ctx.gauges(
            "gridtls_signer_site_late",
            "1 for a site that is late to renew",
        ),
    };
    let queues = &hub.queues;
    queues.rotation.wake(Key::new(ctx.namespace(), GRID_CA));
    hub.invites
        .keys()
        .into_iter()
        .for_each(|key| queues.invites.wake(key));
    hub.records
        .keys()
        .into_iter()
        .for_each(|key| queues.records.wake(key));
    tokio::try_join!(
        queues
            .rotation
            .run(ctx, "GridCA", 1, async |key| leader.rotation(&key).await),
        queues
            .invites
            .run(ctx, "SiteInvite", WORKERS, async |key| leader
                .invite(&key)
                .await),
        queues
            .records
            .run(ctx, "SiteEnrollment", WORKERS, async |key| leader
                .record(&key)
                .await),
    )
    .map(drop)
}

struct Leader<'a> {
    ctx: &'a Context,
    hub: &'a Hub,
    secrets: Followed<Secret>,
    stage: Gauges,
    ca_expiry: Gauges,
    expiry: Gauges,
    late: Gauges,
}

impl Leader<'_> {
    async fn rotation(&self, key: &Key) -> anyhow::Result<Next> {
        let Self { ctx, hub, .. } = *self;
        let Some(object) = hub.grid_ca.get(key) else {
            let mut object = GridCA::new(GRID_CA, GridCASpec {});
            object.claim(&names::owner("GridCA", key.namespace(), GRID_CA));
            hub.grid_ca.absorb(
                ctx.store()
                    .namespaced(key.namespace())
                    .save(&object)
                    .await?,
            );
            return Ok(Next::Rest);
        };
        hub.queues.is_stable.store(false, Ordering::Relaxed);
        match rotation::decide(
            &hub.flags,
            &object,
            &hub.authority(),
            &hub.invites.all(),
            Timestamp::now(),
        )? {
            rotation::Plan::Save(secret, events) => {
                hub.ca_secret.absorb(
                    ctx.store()
                        .namespaced(key.namespace())
                        .save(&*secret)
                        .await?,
                );
                for event in events {
                    ctx.emit(&*object, event).await;
                }
                Ok(Next::Rest)
            }
            rotation::Plan::Report(report, stage, next) => {
                let is_stable = stage
                    .as_ref()
                    .is_some_and(|shown| shown.stage == CaStage::Stable);
                hub.queues.is_stable.store(is_stable, Ordering::Relaxed);
                ctx.report(&hub.grid_ca, &object, report).await?;
                self.stage.set(
                    GRID_CA,
                    stage.map(|stage| stages::series(key.labels("GridCA"), &stage)),
                );
                let expiry = hub
                    .grid_ca
                    .get(key)
                    .and_then(|object| object.status.as_ref()?.not_after);
                self.ca_expiry
                    .set(GRID_CA, expiry.map(|time| (Vec::new(), time.as_second())));
                Ok(next)
            }
        }
    }

    async fn invite(&self, key: &Key) -> anyhow::Result<Next> {
        let Self { ctx, hub, .. } = *self;
        let secrets = self.secrets.reader(&hub.queues.invites.subject(key));
        let Some(invite) = hub.invites.get(key) else {
            return Ok(Next::Rest);
        };
        let secret = match crate::tokens::digest(&invite) {
            Some(_) => None,
            None => {
                secrets
                    .get(key.namespace(), &invite::secret_name(key.name()))
                    .await?
            }
        };
        let (record, issuer) = (hub.records.get(key), lock(&hub.serving).issuer.clone());
        let issuer = issuer.as_deref();
        let snapshot = invite::Snapshot {
            invite: &invite,
            secret: secret.as_deref(),
            record: record.as_deref(),
            issuer,
        };
        let (report, next) = match invite::decide(&snapshot, Timestamp::now())? {
            invite::Plan::Report(report, next) => (report, next),
            invite::Plan::Delete(stale) => {
                secrets.delete(&stale).await?;
                return Ok(Next::Rest);
            }
            invite::Plan::Save(secret) => match secrets.save(&secret).await {
                Ok(_) => return Ok(Next::Rest),
                Err(error) if error.is_refused() => {
                    tracing::warn!("{error}");
                    let refused = DesiredCondition::new_false(
                        ConditionType::Ready,
                        Reason::WriteRefused,
                        error.summary(),
                    );
                    (Report::new([refused]), Next::Rest.retry())
                }
                Err(error) => return Err(error.into()),
            },
        };
        ctx.report(&hub.invites, &invite, report).await?;
        Ok(next)
    }

    async fn record(&self, key: &Key) -> anyhow::Result<Next> {
        let (object, now) = (self.hub.records.get(key), Timestamp::now());
        let counted = object
            .as_ref()
            .map(|object| &object.spec)
            .filter(|record| record.state != SiteState::Revoked);
        let labels =
            |state: SiteState| vec![("site", key.name().into()), ("state", state.to_string())];
        self.expiry.set(
            key.name(),
            counted.map(|site| (labels(site.state), site.not_after.as_second())),
        );
        self.late.set(
            key.name(),
            counted.map(|site| (labels(site.state), (now >= record::late_at(site)).into())),
        );
        let Some(object) = object else {
            return Ok(Next::Rest);
        };
        let (verdicts, next) = record::decide(
            key.name(),
            &object.spec,
            self.hub.flags.renewal_grace.get(),
            now,
        );
        self.ctx
            .report(&self.hub.records, &object, Report::new(verdicts))
            .await?;
        Ok(next)
    }
}
