//! One pass for each kind: judge, ask for what is due, roll, and report.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kube::Resource;
use kube::api::ApiResource;
use rollout::{ForeignSource, Name, TOO_MANY_REQUESTS};
use scaffold::{Context, Event, Gauges, Key, Next, Report, Subject};
use serde_json::json;
use shared_api::Component;
use shared_api::reasons::validation::RotationEvent;
use shared_api::telemetry::TelemetryTLS;
use shared_api::workloads::{Rollout, WorkloadsStatus, leaf_digest};

use crate::decide::{self, Decision};
use crate::peers::Peers;
use crate::watch::Watches;
use crate::{Flags, consumers, observe};

const WORKERS: usize = 8;
/// Nothing tells us when a PodDisruptionBudget has room again.
const EVICTION_PAUSE: SignedDuration = SignedDuration::from_secs(3);

pub async fn run(ctx: &Context, flags: &Flags, watches: &Watches) -> anyhow::Result<()> {
    let peers = watches
        .peers
        .clone()
        .map(|sites| Peers::new(ctx, sites, flags.probe_interval.get()));
    let expiry = ctx.gauges(
        "gridtls_certificate_expiry_timestamp_seconds",
        "When the certificate in a Secret expires",
    );
    let due = ctx.gauges(
        "gridtls_certificate_due_timestamp_seconds",
        "When the certificate in a Secret is due to be replaced",
    );
    let stuck = ctx.gauges(
        "gridtls_rollouts_stuck",
        "Workloads that did not become ready on new material",
    );
    let controller = Controller {
        ctx,
        flags,
        watches,
        peers,
        started: Timestamp::now(),
        expiry,
        due,
        stuck,
    };
    tokio::try_join!(
        watches
            .site
            .queue
            .run(ctx, "GridNetwork", 1, async |_| controller.identity().await),
        watches
            .telemetry
            .queue
            .run(ctx, "TelemetryTLS", WORKERS, async |key| controller
                .telemetry(&key)
                .await),
        watches
            .ingress
            .queue
            .run(ctx, "IngressTLS", WORKERS, async |key| controller
                .ingress(&key)
                .await),
        async {
            if let Some(peers) = &controller.peers {
                peers.run(ctx).await
            } else {
                Ok(())
            }
        },
    )
    .map(drop)
}

struct Controller<'a> {
    ctx: &'a Context,
    flags: &'a Flags,
    watches: &'a Watches,
    peers: Option<Peers>,
    started: Timestamp,
    expiry: Gauges,
    due: Gauges,
    stuck: Gauges,
}

/// An object whose certificates have consumers.
struct Rolled<'a, K> {
    object: &'a K,
    subject: &'a Subject,
    rollout: &'a Rollout,
    default_namespace: &'a str,
    existing: Option<&'a WorkloadsStatus>,
}

impl Controller<'_> {
    async fn identity(&self) -> anyhow::Result<Next> {
        let (ctx, site) = (self.ctx, &self.watches.site);
        let secrets = self.watches.secrets.reader(&site.subject);
        let Some(network) = site.network() else {
            self.peers.iter().for_each(|peers| peers.present(None));
            return Ok(self.forget("GridNetwork", &site.subject));
        };
        let (snapshot, now) = (
            observe::identity(self.watches, &secrets, ctx.namespace(), network.clone()).await?,
            Timestamp::now(),
        );
        let decide::identity::IdentityDecision {
            mut decision,
            credentials,
        } = decide::identity::decide(&snapshot, &ctx.roster(), now);
        self.peers
            .iter()
            .for_each(|peers| peers.present(credentials.clone()));
        let existing = network
            .status
            .as_ref()
            .and_then(|status| status.workloads.as_ref());
        let rolled = Rolled {
            object: &*network,
            subject: &site.subject,
            rollout: &network.spec.rollout,
            default_namespace: ctx.namespace(),
            existing,
        };
        let (workloads, next) = self.roll(rolled, &mut decision, now).await?;
        self.export(
            "GridNetwork",
            &site.subject.key,
            &decision,
            workloads.as_ref(),
        );
        let report = Report::new(decision.conditions)
            .field("identity", decision.certificates.first())
            .field("workloads", workloads);
        ctx.report(&site.networks, &network, report).await?;
        Ok(next)
    }

    async fn telemetry(&self, key: &Key) -> anyhow::Result<Next> {
        let Self { ctx, watches, .. } = *self;
        let subject = watches.telemetry.queue.subject(key);
        let (secrets, config_maps) = (
            watches.secrets.reader(&subject),
            watches
                .rollouts
                .as_ref()
                .map(|(_, maps)| maps.reader(&subject)),
        );
        let Some(object) = watches
            .telemetry
            .get(key)
            .filter(|object| object.is_managed())
        else {
            return Ok(self.forget("TelemetryTLS", &subject));
        };
        let is_new = ctx.roster().has(Component::TelemetryTls)
            && object
                .status
                .as_ref()
                .is_none_or(|status| status.issuer.is_none() && status.conditions.is_empty());
        if let Some(later) = watches
            .telemetry
            .queue
            .lull(&object.metadata)
            .filter(|_| is_new)
        {
            return Ok(later);
        }
        let snapshot = observe::telemetry(
            watches,
            &secrets,
            config_maps.as_ref(),
            object.clone(),
            &self.flags.cluster_domain,
        )
        .await?;
        let now = Timestamp::now();
        let mut decision = decide::telemetry::decide(&snapshot, now);
        if let Some(decide::RotationRequest {
            annotation,
            due,
            what,
        }) = decision.requests.first()
        {
            let meta = &object.metadata;
            let patch = json!({"metadata": {"uid": meta.uid, "resourceVersion": meta.resource_version, "annotations": {*annotation: due}}});
            let objects = ctx
                .store()
                .dynamic(&ApiResource::erase::<TelemetryTLS>(&()), key.namespace());
            watches
                .telemetry
                .cache
                .absorb_kept(objects.merge(key.name(), "", &patch).await?);
            ctx.emit(
                &*object,
                Event::normal(
                    RotationEvent::RotationRequested,
                    format!("{what} is due, so {annotation} was set."),
                ),
            )
            .await;
        }
        let existing = object
            .status
            .as_ref()
            .and_then(|status| status.workloads.as_ref());
        let rolled = Rolled {
            object: &*object,
            subject: &subject,
            rollout: &object.spec.rollout,
            default_namespace: object.namespace_name(),
            existing,
        };
        let (workloads, next) = self.roll(rolled, &mut decision, now).await?;
        self.export("TelemetryTLS", key, &decision, workloads.as_ref());
        ctx.report(
            &watches.telemetry.cache,
            &object,
            listing(decision).field("workloads", workloads),
        )
        .await?;
        Ok(next)
    }

    async fn ingress(&self, key: &Key) -> anyhow::Result<Next> {
        let subject = self.watches.ingress.queue.subject(key);
        let secrets = self.watches.secrets.reader(&subject);
        let Some(object) = self.watches.ingress.get(key) else {
            return Ok(self.forget("IngressTLS", &subject));
        };
        let (secret, now) = (
            observe::read(&secrets, object.namespace_name(), &object.secret_name()).await?,
            Timestamp::now(),
        );
        let decision = decide::ingress::decide(&object, &secret, now);
        let next = Next::earliest(now, decision.requeue_times.iter().copied());
        self.export("IngressTLS", key, &decision, None);
        self.ctx
            .report(&self.watches.ingress.cache, &object, listing(decision))
            .await?;
        Ok(next)
    }

    /// Moves the consumers on, adds `WorkloadsCurrent` to the decision, and returns `status.workloads`.
    async fn roll<K: Resource<DynamicType = ()>>(
        &self,
        rolled: Rolled<'_, K>,
        decision: &mut Decision,
        now: Timestamp,
    ) -> anyhow::Result<(Option<WorkloadsStatus>, Next)> {
        let Rolled {
            object,
            subject,
            rollout,
            default_namespace,
            existing,
        } = rolled;
        let Some((finder, _)) = &self.watches.rollouts else {
            return Ok((
                None,
                Next::earliest(now, decision.requeue_times.iter().copied()),
            ));
        };
        let (existing, own) = (
            existing.cloned().unwrap_or_default(),
            BTreeSet::from_iter(decision.sources.iter().map(|source| source.name.clone())),
        );
        let consumers = finder.of(self.ctx, subject, own.clone()).await?;
        let used = consumers
            .iter()
            .flat_map(|consumer| &consumer.pods)
            .flat_map(|pod| &pod.uses)
            .map(|it| &it.source);
        let others: BTreeSet<_> = used.filter(|source| !own.contains(source)).collect();
        // Of two objects that name one Secret, the one that has it counts.
        let foreign_source = |source: &Name| {
            let all = finder
                .others(subject, source)
                .into_iter()
                .filter_map(|key| self.foreign_source(&key, source));
            let is_displaced = |it: &ForeignSource| {
                it.record
                    .leaf
                    .as_ref()
                    .is_some_and(|leaf| leaf.displaced.is_some())
            };
            Some((source.clone(), all.min_by_key(is_displaced)?))
        };
        let leaves = &decision.certificates;
        let snapshot = rollout::Snapshot {
            rollout,
            default_namespace,
            sources: &decision.sources,
            material: rollout::record(&existing.material, &decision.sources, &consumers, now),
            foreign_sources: others
                .into_iter()
                .filter_map(foreign_source)
                .collect::<BTreeMap<_, _>>(),
            consumers: &consumers,
            existing: &existing,
            bundle_sha256: decision.bundle_sha256.clone(),
            leaf_sha256: (!leaves.is_empty())
                .then(|| leaf_digest(leaves.iter().map(|leaf| &leaf.sha256))),
            started: self.started,
        };
        let mut plan = rollout::plan(&snapshot, now);

        let mut has_failed = false;
        // The namespaces whose free slot a retry has taken.
        let mut taken = BTreeSet::new();
        for action in std::mem::take(&mut plan.actions) {
            let Some(consumer) = consumers.iter().find(|it| it.name == action.workload) else {
                continue;
            };
            if action.is_retry && taken.contains(&action.workload.namespace) {
                plan.undo(&action, &existing, None);
                continue;
            }
            let Err(error) = finder
                .carry_out(self.ctx, object.object_ref(&()), consumer, &action)
                .await
            else {
                taken.extend(action.is_retry.then_some(action.workload.namespace));
                continue;
            };
            let refusal = consumers::refusal(&action, &error);
            if refusal
                .as_ref()
                .is_some_and(|refusal| refusal.code == TOO_MANY_REQUESTS)
            {
                plan.requeue_times
                    .extend(Timestamp::now().checked_add(EVICTION_PAUSE));
            } else {
                has_failed = true;
                if !error.is_conflict() {
                    tracing::warn!("{error}");
                }
            }
            plan.undo(&action, &existing, refusal);
        }
        decision.conditions.push(plan.condition());
        let next = Next::earliest(
            now,
            plan.requeue_times
                .into_iter()
                .chain(decision.requeue_times.iter().copied()),
        );
        Ok((
            Some(plan.status),
            if has_failed { next.retry() } else { next },
        ))
    }

    /// What another object has on record for one of its sources.
    fn foreign_source(&self, key: &Key, source: &Name) -> Option<ForeignSource> {
        let find =
            |workloads: Option<&WorkloadsStatus>, rollout: &Rollout, default_namespace: &str| {
                let record = workloads?
                    .material
                    .iter()
                    .find(|record| record.source == source.to_string())?;
                Some(ForeignSource {
                    record: record.clone(),
                    rollout: rollout.clone(),
                    default_namespace: default_namespace.into(),
                })
            };
        match self.watches.telemetry.get(key) {
            Some(object) => find(
                object.status.as_ref()?.workloads.as_ref(),
                &object.spec.rollout,
                object.namespace_name(),
            ),
            None => {
                let network = self.watches.site.network()?;
                find(
                    network.status.as_ref()?.workloads.as_ref(),
                    &network.spec.rollout,
                    self.ctx.namespace(),
                )
            }
        }
    }

    fn forget(&self, kind: &str, subject: &Subject) -> Next {
        self.watches
            .rollouts
            .iter()
            .for_each(|(finder, _)| finder.forget(subject));
        self.export(kind, &subject.key, &Decision::default(), None);
        Next::Rest
    }

    fn export(
        &self,
        kind: &str,
        key: &Key,
        decision: &Decision,
        workloads: Option<&WorkloadsStatus>,
    ) {
        let owner = format!("{kind} {key}");
        let labels =
            |secret: &String| [key.labels(kind), vec![("secret", secret.clone())]].concat();
        let certificates = || decision.certificates.iter();
        self.expiry.set(
            &owner,
            certificates().map(|it| (labels(&it.secret_name), it.not_after.as_second())),
        );
        self.due.set(
            &owner,
            certificates().map(|it| (labels(&it.secret_name), it.due_at.as_second())),
        );
        let stuck = workloads
            .map(|workloads| workloads.stuck.len().try_into().unwrap_or(i64::MAX))
            .filter(|count| *count > 0);
        self.stuck
            .set(&owner, stuck.map(|count| (key.labels(kind), count)));
    }
}

fn listing(decision: Decision) -> Report {
    let earliest = decision.earliest_expiry();
    Report::new(decision.conditions)
        .field("certificates", decision.certificates)
        .field("earliestExpiry", earliest)
}
