//! Moves the consumers of one object onto its present material, by the plan that `rollout` makes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use operator::{AnyRef, ApiError, Error, lock, requeue_at};
use rollout::{Batch, Consumer, ForeignSource, Name, Source, Verification};
use shared_api::ConditionType::WorkloadsCurrent;
use shared_api::reasons::validation::Validity;
use shared_api::verification::VerificationStatus;
use shared_api::workloads::{MaterialRecord, Rollout, WorkloadsStatus, leaf_digest};
use shared_api::{ConditionStatus, DesiredCondition, earliest_after, names};

use crate::caches::Caches;
use crate::decide::Decision;
use crate::referrers::{self, Reconciled};
use crate::rollouts::{Found, RolloutOwner, Rollouts};

pub struct Outcome {
    /// `status.workloads`.
    pub workloads: Option<WorkloadsStatus>,
    pub verification: Option<VerificationStatus>,
    requeue_at: Option<Timestamp>,
    has_failed: bool,
}

impl Outcome {
    /// What the reconcile ends in, once the status is written.
    pub fn result(&self) -> Result<Action, Error> {
        match self.has_failed {
            true => Err(Error::Incomplete {
                by: self.requeue_at,
            }),
            false => Ok(requeue_at(self.requeue_at)),
        }
    }
}

/// Moves the consumers on, and adds `WorkloadsCurrent` to the decision.
pub async fn roll(
    caches: &Caches,
    owner: RolloutOwner<'_>,
    telemetry: Option<Reconciled<'_>>,
    decision: &mut Decision,
    now: Timestamp,
) -> Result<Outcome, ApiError> {
    let mut requeue_times = std::mem::take(&mut decision.requeue_times);
    let Some(rollouts) = &caches.rollouts else {
        return Ok(Outcome {
            workloads: None,
            verification: None,
            requeue_at: earliest_after(now, requeue_times),
            has_failed: false,
        });
    };
    let existing = owner.existing.cloned().unwrap_or_default();
    let own: BTreeSet<_> = decision
        .sources
        .iter()
        .map(|source| source.name.clone())
        .collect();
    let mut unreadable = owner.unreadable.clone();
    unreadable.extend(
        own.iter()
            .map(|it| &it.namespace)
            .filter(|it| caches.manager.is_forbidden(it))
            .cloned(),
    );
    let batch = lock(&rollouts.batches)
        .remove(owner.reference)
        .filter(|it| {
            unreadable.is_empty()
                && it.goes_on(
                    owner.rollout,
                    &decision.sources,
                    decision.ca_stage,
                    &existing,
                    now,
                )
        });
    let observed = async {
        let mut found = rollouts
            .observe(&owner, &own, &decision.servers, batch.as_ref())
            .await?;
        if let Some(telemetry) = telemetry {
            let watched = &rollouts.consumers.referrers;
            found
                .unmounted
                .extend(referrers::find(caches, watched, telemetry, decision, &own, now).await?);
        }
        Ok::<_, ApiError>(found)
    };
    let Found {
        consumers,
        unmounted,
        endpoints,
    } = match observed.await {
        Ok(observed) => observed,
        Err(error) if error.is_transient() => return Err(error),
        Err(error) => {
            tracing::warn!("{error}");
            decision.conditions.push(DesiredCondition::new_unknown(
                WorkloadsCurrent,
                Validity::ReadFailed,
                error.summary(),
            ));
            return Ok(Outcome {
                workloads: owner.existing.cloned(),
                verification: owner.existing_verification.cloned(),
                requeue_at: earliest_after(now, requeue_times),
                has_failed: true,
            });
        }
    };

    let material = match batch {
        Some(_) => existing.material.clone(),
        None => material(&existing, &decision.sources, &consumers, &unreadable, now),
    };
    let leaves = &decision.certificates;
    let leaf_sha256 =
        (!leaves.is_empty()).then(|| leaf_digest(leaves.iter().map(|leaf| &leaf.sha256)));
    let prober = rollouts.verifier.as_ref().map(|verifier| &verifier.prober);
    let records = prober
        .map(|it| it.records(owner.reference))
        .unwrap_or_default();
    let snapshot = rollout::Snapshot {
        rollout: owner.rollout,
        default_namespace: owner.namespace,
        sources: &decision.sources,
        material,
        foreign_sources: foreign_sources(rollouts, caches, &own, &consumers),
        consumers: &consumers,
        unmounted: &unmounted,
        existing: &existing,
        // These open the gates of a CA rotation, which takes a view of every consumer.
        bundle_sha256: decision
            .bundle_sha256
            .clone()
            .filter(|_| unreadable.is_empty()),
        leaf_sha256: leaf_sha256.filter(|_| unreadable.is_empty()),
        started: rollouts.started,
        windows: owner
            .rollout
            .windows
            .as_deref()
            .unwrap_or(&rollouts.windows),
        ca_stage: decision.ca_stage,
        unhurried_until: decision.unhurried_until,
        verification: endpoints.as_deref().map(|endpoints| Verification {
            endpoints,
            records: &records,
        }),
    };
    let mut plan = rollout::plan(&snapshot, now);
    if batch.is_none() {
        if let Some(prober) = prober {
            prober.schedule(owner.reference, std::mem::take(&mut plan.probes));
        }
        caches
            .metrics
            .export_served(owner.reference, &plan.served_expiry);
    }
    let actions = plan.actions.len();
    let has_failed = rollouts
        .act(&mut plan, &consumers, &owner.event_target, &existing)
        .await;
    requeue_times.extend(&plan.requeue_times);
    if let Some(mut batch) = batch {
        decision.conditions.push(batch.condition.clone());
        requeue_times.push(batch.until);
        let outcome = Outcome {
            workloads: Some(batch.add(plan, actions)),
            verification: owner.existing_verification.cloned(),
            requeue_at: earliest_after(now, requeue_times),
            has_failed,
        };
        lock(&rollouts.batches).insert(owner.reference.clone(), batch);
        return Ok(outcome);
    }

    plan.add_causes();
    if let Some(batch) = Batch::after(&plan, &snapshot, now) {
        lock(&rollouts.batches).insert(owner.reference.clone(), batch);
    }
    let mut condition = plan.condition();
    if !unreadable.is_empty() && condition.status != ConditionStatus::False {
        let names = names::listed(&Vec::from_iter(unreadable));
        let message = format!(
            "Namespace {names} can't be read, so what its pods run is unknown. Restore the controller's roles there."
        );
        condition =
            DesiredCondition::new_unknown(WorkloadsCurrent, Validity::NamespaceUnreadable, message);
    }
    decision.conditions.push(condition);
    // After a restart of ours, the counts on record stand while the same pods are probed again.
    let is_settling = plan.is_probing && !plan.has_lost_pod && plan.status == existing;
    let counted = owner.existing_verification.filter(|_| is_settling).cloned();
    Ok(Outcome {
        workloads: Some(plan.status),
        verification: counted.or(Some(plan.verification)),
        requeue_at: earliest_after(now, requeue_times),
        has_failed,
    })
}

/// `status.workloads.material`.
fn material(
    existing: &WorkloadsStatus,
    sources: &[Source],
    consumers: &[Consumer],
    unreadable: &BTreeSet<String>,
    now: Timestamp,
) -> Vec<MaterialRecord> {
    let mut material = rollout::record(&existing.material, sources, consumers, now);
    // Without these records, a change that is made in the meantime would pass for a first issuance.
    let is_unread = |name: Name| {
        unreadable.contains(&name.namespace) && sources.iter().all(|it| it.name != name)
    };
    let records = existing.material.iter();
    let unread = records.filter(|it| Name::parse(&it.source).is_some_and(is_unread));
    material.extend(unread.cloned());
    material
}

/// The sources of other objects that the same pods use.
fn foreign_sources(
    rollouts: &Rollouts,
    caches: &Caches,
    own: &BTreeSet<Name>,
    consumers: &[Consumer],
) -> BTreeMap<Name, ForeignSource> {
    let pods = consumers.iter().flat_map(|consumer| &consumer.pods);
    let used: BTreeSet<_> = pods
        .flat_map(|pod| &pod.uses)
        .map(|it| &it.source)
        .collect();
    let mut found = BTreeMap::new();
    for source in used.into_iter().filter(|source| !own.contains(source)) {
        let followers = rollouts.consumers.followers(source);
        let all = followers
            .iter()
            .filter_map(|owner| foreign_source(caches, owner, source));
        // Of two objects that name one Secret, the one that has it counts.
        let is_displaced =
            |it: &ForeignSource| it.record.leaf.iter().any(|leaf| leaf.displaced.is_some());
        found.extend(all.min_by_key(is_displaced).map(|it| (source.clone(), it)));
    }
    found
}

/// What another object has on record for one of its sources.
fn foreign_source(caches: &Caches, owner: &AnyRef, source: &Name) -> Option<ForeignSource> {
    let name = source.to_string();
    let find = |workloads: Option<&WorkloadsStatus>, rollout: &Rollout, namespace: &str| {
        let record = workloads?
            .material
            .iter()
            .find(|record| record.source == name)?;
        Some(ForeignSource {
            record: record.clone(),
            rollout: rollout.clone(),
            default_namespace: namespace.into(),
        })
    };
    if let Some(namespace) = &owner.namespace {
        let object = caches
            .telemetry
            .store
            .get(&ObjectRef::new(&owner.name).within(namespace))?;
        return find(
            object.status.as_ref()?.workloads.as_ref(),
            &object.spec.rollout,
            namespace,
        );
    }
    let network = caches.networks.get(&owner.name)?;
    find(
        network.status.as_ref()?.workloads.as_ref(),
        &network.spec.rollout,
        caches.manager.namespace(),
    )
}
