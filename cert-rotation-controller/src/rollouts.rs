//! Finds the consumers of an object's Secrets, and takes the actions of a rollout on them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;
use operator::{AnyRef, ApiError, Manager, Reflector, any_ref, lock};
use rollout::{Batch, Consumer, Endpoint, Name, TOO_MANY_REQUESTS, Unmounted};
use shared_api::grid::GridNetwork;
use shared_api::telemetry::TelemetryTLS;
use shared_api::verification::VerificationStatus;
use shared_api::windows::Window;
use shared_api::workloads::{Rollout, WorkloadsStatus};

use crate::consumers::{Consumers, refusal};
use crate::decide::server::Server;
use crate::declared::Resolver;
use crate::flags::Flags;
use crate::verifier::Verifier;

/// Nothing tells us when a PodDisruptionBudget has room again.
const EVICTION_PAUSE: SignedDuration = SignedDuration::from_secs(3);

pub struct Rollouts {
    pub consumers: Consumers,
    /// Absent under `--verify=false`.
    pub verifier: Option<Verifier>,
    /// For an object that names none.
    pub windows: Arc<[Window]>,
    pub started: Timestamp,
    /// For each object that many workloads wait for.
    pub batches: Mutex<HashMap<AnyRef, Batch>>,
}

/// An object whose certificates have consumers.
pub struct RolloutOwner<'a> {
    pub reference: &'a AnyRef,
    pub event_target: ObjectReference,
    pub rollout: &'a Rollout,
    /// The namespace of an override that names none.
    pub namespace: &'a str,
    pub existing: Option<&'a WorkloadsStatus>,
    pub existing_verification: Option<&'a VerificationStatus>,
    /// The namespaces whose Secrets or bundles could not be read.
    pub unreadable: BTreeSet<String>,
}

/// The consumers of one object.
pub struct Found {
    pub consumers: Vec<Consumer>,
    pub unmounted: Vec<Unmounted>,
    /// Those that the consumers serve. Absent if verification is off.
    pub endpoints: Option<Vec<Endpoint>>,
}

impl Rollouts {
    pub async fn start(
        manager: &Manager,
        networks: &Reflector<GridNetwork>,
        telemetry: &Reflector<TelemetryTLS>,
        flags: &Flags,
    ) -> Self {
        let mut known = Vec::new();
        let mut add = |owner: AnyRef, workloads: Option<&WorkloadsStatus>| {
            let records = workloads.iter().flat_map(|workloads| &workloads.material);
            known.extend(
                records.filter_map(|record| Some((owner.clone(), Name::parse(&record.source)?))),
            );
        };
        for network in networks.store.state() {
            add(
                any_ref(&*network),
                network.status.as_ref().and_then(|it| it.workloads.as_ref()),
            );
        }
        for object in telemetry.store.state() {
            add(
                any_ref(&*object),
                object.status.as_ref().and_then(|it| it.workloads.as_ref()),
            );
        }
        let consumers = Consumers::start(manager, known, telemetry).await;
        let mut verifier = None;
        if flags.verify {
            verifier = Some(Verifier::start(manager, &consumers).await);
        }
        Self {
            consumers,
            verifier,
            windows: flags.windows.clone(),
            started: Timestamp::now(),
            batches: Mutex::default(),
        }
    }

    pub fn forget(&self, owner: &AnyRef) {
        self.consumers.forget(owner);
        lock(&self.batches).remove(owner);
        if let Some(verifier) = &self.verifier {
            verifier.forget(owner);
        }
    }

    /// The consumers of `sources`, but for the referrers.
    pub async fn observe(
        &self,
        owner: &RolloutOwner<'_>,
        sources: &BTreeSet<Name>,
        servers: &[Server],
        batch: Option<&Batch>,
    ) -> Result<Found, ApiError> {
        let verifier = self.verifier.as_ref().filter(|_| owner.rollout.verify);
        let services = verifier.map(|it| it.services(owner.reference));
        let resolver = Resolver {
            namespace: owner.namespace,
            sources,
            servers,
            services: services.as_ref(),
        };
        let declared = resolver.resolve(&owner.rollout.consumers).await?;
        let none = HashSet::new();
        let left_out = batch.map_or(&none, |it| &it.left_out);
        let consumers = self
            .consumers
            .of(owner.reference, sources, &declared.readers, left_out)
            .await?;
        let endpoints = match &services {
            Some(services) => Some(services.endpoints(servers, &consumers).await?),
            None => None,
        };
        Ok(Found {
            unmounted: declared.unmounted(&self.consumers, &consumers),
            consumers,
            endpoints,
        })
    }

    /// Takes the plan's actions, and returns whether any failed in a way that needs a backoff.
    pub async fn act(
        &self,
        plan: &mut rollout::Plan,
        consumers: &[Consumer],
        owner: &ObjectReference,
        existing: &WorkloadsStatus,
    ) -> bool {
        let mut has_failed = false;
        // The namespaces whose free slot a retry has taken.
        let mut taken = BTreeSet::new();
        for action in std::mem::take(&mut plan.actions) {
            let Some(consumer) = consumers.iter().find(|it| it.name == action.workload) else {
                continue;
            };
            if action.is_retry && taken.contains(&action.workload.namespace) {
                plan.undo(&action, existing, None);
                continue;
            }
            let Err(error) = self.consumers.take(&action, consumer, owner).await else {
                taken.extend(action.is_retry.then_some(action.workload.namespace));
                continue;
            };
            let refusal = refusal(&action, &error);
            if refusal
                .as_ref()
                .is_some_and(|it| it.code == TOO_MANY_REQUESTS)
            {
                plan.requeue_times
                    .extend(Timestamp::now().checked_add(EVICTION_PAUSE));
            } else {
                has_failed = true;
                if !error.is_conflict() {
                    tracing::warn!("{error}");
                }
            }
            plan.undo(&action, existing, refusal);
        }
        has_failed
    }
}
