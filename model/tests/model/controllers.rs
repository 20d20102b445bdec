//! Runs the controllers' real `observe` and `decide`, and makes their writes in the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use cert_rotation_controller::decide::telemetry as validation;
use cert_rotation_controller::observe::{Observed, Telemetry};
use futures::FutureExt;
use issuer::Signer;
use issuer::cert_manager::CertificateWrite;
use jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::reflector::ObjectRef;
use pki::Bundle;
use rollout::{Name, ProbeRecord, Served, Verification};
use serde_json::json;
use shared_api::telemetry::{TelemetryTLS, TelemetryTLSStatus};
use shared_api::workloads::leaf_digest;
use shared_api::{Condition, DesiredCondition, MetadataExt, earliest_after};
use telemetry_tls_controller::children::{Child, ChildKind};
use telemetry_tls_controller::cleanup;
use telemetry_tls_controller::cluster::Cluster;
use telemetry_tls_controller::telemetry::{decide, observe};
use telemetry_tls_controller::write::Write;
use tls_secrets::TlsSecret;

use crate::checks;
use crate::hub::Site;
use crate::specs::Team;
use crate::store::{DOMAIN, Kind, Names, PODS, Reader, bit};
use crate::world::{Checked, World};
use crate::{flaws, revocations};

/// What a reconcile has read, and when it wants to run again.
#[derive(Default)]
pub struct Outcome {
    pub read: Names,
    pub wake_at: Option<Timestamp>,
}

/// One round of telemetry-tls-controller. It is killed after `limit` writes.
pub fn issue(world: &mut World, team: Team, limit: usize) -> Checked<Outcome> {
    let Some(object) = world.object(team).cloned() else {
        return Ok(Outcome::default());
    };
    let reader = world.store.reader();
    reader.note(bit(object.namespace_name(), world.spec(team).name));
    let mut snapshot = observe(
        &reader,
        cached(telemetry_tls_controller::trim::trim, &object),
    )
    .now_or_never()
    .unwrap()
    .unwrap();
    let read = reader.read.get();
    flaws::apply(world, &mut snapshot);
    let mut plan = decide(&snapshot, world.store.now).unwrap();
    plan.writes
        .retain(|it| Some(it.child()) != world.store.unwritable);
    plan.writes
        .retain(|it| accepted_cas(it).is_none_or(|cas| world.hub.issues(cas)));
    if plan.writes.is_empty() {
        update_status(world, &object, &plan.conditions, |status| {
            let fields = plan.fields;
            status.issuer = Some(fields.issuer);
            status.ca_rotation = fields.ca_rotation;
            status.shared_ca = fields.shared_ca.map(Box::new);
            status.offer = fields.offer.map(Box::new);
            status.users = fields.users;
            status.bundle_copies = fields.bundle_copies;
            status.foreign_secrets = fields.foreign_secrets;
            status.orphans = fields.orphans;
        });
    }
    for write in plan.writes.into_iter().take(limit) {
        world.trace(|| format!("{team:?} writes {}", write.child()));
        let is_from_hub = accepted_cas(&write).is_some();
        let (secret, events) = match write {
            Write::Secret(secret, events) => (*secret, events),
            Write::Leaf(leaf) => leaf.issue().now_or_never().unwrap().unwrap(),
            Write::ConfigMap(bundle, _) => {
                checks::bundle_written(world, &bundle)?;
                world.store.save_config_map(*bundle);
                continue;
            }
            Write::Certificate(write) => {
                let (certificate, is_renewal) = match write {
                    CertificateWrite::Save(it) => (*it, false),
                    CertificateWrite::Renew(it) => (*it, true),
                };
                world
                    .cert_manager
                    .queue
                    .push((certificate.clone().into(), is_renewal));
                world.store.save_certificate(certificate);
                continue;
            }
            Write::Delete(kind, meta) => {
                world.store.delete(&Child::of(kind, &meta));
                continue;
            }
        };
        if is_from_hub {
            revocations::issued(world, Site::East, &secret.leaf().unwrap(), 1);
        }
        checks::secret_written(world, team, &secret, &events)?;
        world.store.save_secret(secret);
    }
    Ok(Outcome {
        read,
        wake_at: plan.requeue_at,
    })
}

/// For a leaf that the hub is asked for: the CAs that it may come from.
fn accepted_cas(write: &Write) -> Option<&Bundle> {
    match write {
        Write::Leaf(leaf) if let Signer::Hub { accepted, .. } = &leaf.signer => Some(accepted),
        _ => None,
    }
}

/// The object as a controller's reflector has it.
fn cached(
    trim: fn(TelemetryTLS) -> Option<TelemetryTLS>,
    object: &TelemetryTLS,
) -> Arc<TelemetryTLS> {
    trim(object.clone()).unwrap().into()
}

fn update_status(
    world: &mut World,
    object: &TelemetryTLS,
    conditions: &[DesiredCondition],
    edit: impl FnOnce(&mut TelemetryTLSStatus),
) {
    let mut status = object.status.clone().unwrap_or_default();
    edit(&mut status);
    for desired in conditions {
        let condition = Condition {
            type_: desired.type_.as_str().into(),
            status: desired.status,
            reason: desired.reason.clone(),
            message: desired.message.clone(),
            last_transition_time: Timestamp::UNIX_EPOCH,
            observed_generation: object.metadata.generation,
        };
        match status
            .conditions
            .iter_mut()
            .find(|it| it.type_ == condition.type_)
        {
            Some(existing) => *existing = condition,
            None => status.conditions.push(condition),
        }
    }
    if object.status.as_ref() != Some(&status) {
        world.store.save_object(TelemetryTLS {
            metadata: object.metadata.clone(),
            spec: object.spec.clone(),
            status: Some(status),
        });
    }
}

fn observed<K: Resource<DynamicType = ()>>(
    reader: &Reader<'_>,
    kind: &Kind<K>,
    namespace: &str,
    name: &str,
) -> Observed<K> {
    Observed {
        name: Name::new(&K::kind(&()), namespace, name),
        object: reader.get(kind, namespace, name),
        written_at: kind.written_at(namespace, name),
    }
}

/// One round of cert-rotation-controller. It is killed after `limit` writes.
pub fn roll(world: &mut World, team: Team, limit: usize) -> Outcome {
    let object = world
        .object(team)
        .filter(|_| world.store.enabled.has_rollouts());
    let Some(object) = object.cloned() else {
        return Outcome::default();
    };
    let store = &world.store;
    let (now, namespace) = (store.now, object.namespace_name());
    let reader = store.reader();
    reader.note(bit(namespace, world.spec(team).name));
    let leaves = issuer::leaves(&object, DOMAIN).into_iter().map(|leaf| {
        let secret = observed(&reader, &store.secrets, &leaf.namespace, &leaf.secret_name);
        (leaf, secret)
    });
    let targets = reader.targets(namespace);
    let names = object.bundle_targets().iter().flat_map(|it| &it.config_map);
    let named = names.flat_map(|it| targets.iter().map(|namespace| (namespace, &it.name)));
    let snapshot = Telemetry {
        object: cached(cert_rotation_controller::trim::trim, &object),
        leaves: leaves.collect(),
        ca: reader.get(&store.secrets, namespace, &object.ca_secret_name()),
        outside_ca: None,
        auth: None,
        bundles: targets
            .iter()
            .map(|it| observed(&reader, &store.config_maps, it, &object.bundle_name(it)))
            .collect(),
        target_config_maps: named
            .map(|(namespace, name)| observed(&reader, &store.config_maps, namespace, name))
            .collect(),
        target_secrets: Vec::new(),
        unreadable: Default::default(),
    };
    let mut decision = validation::decide(&snapshot, now);
    let mut consumers = Vec::new();
    for deployment in &world.deployments {
        if decision.sources.iter().any(|it| deployment.uses(&it.name)) {
            reader.note(bit(&deployment.name.namespace, &deployment.name.name));
            consumers.push(deployment.consumer());
        }
    }
    let read = reader.read.get();
    if let Some(request) = decision.requests.first() {
        let mut object = TelemetryTLS::clone(&object);
        object.set_annotation(request.annotation, Some(&request.due.to_string()));
        world.store.save_object(object);
        return Outcome {
            read,
            wake_at: None,
        };
    }

    let mut endpoints = Vec::new();
    for server in decision
        .servers
        .iter()
        .filter(|_| object.spec.rollout.verify)
    {
        let service = json!({"selector": {"app": "web"}, "ports": [{"port": 443}]});
        endpoints.extend(server.own_endpoint(serde_json::from_value(service).ok().as_ref()));
    }
    let no_report = Default::default();
    let status = object.status.as_ref();
    let existing = status
        .and_then(|it| it.workloads.as_ref())
        .unwrap_or(&no_report);
    let fingerprints = decision.certificates.iter().map(|it| &it.sha256);
    let snapshot = rollout::Snapshot {
        rollout: &object.spec.rollout,
        default_namespace: namespace,
        sources: &decision.sources,
        material: rollout::record(&existing.material, &decision.sources, &consumers, now),
        unmounted: &[],
        foreign_sources: BTreeMap::new(),
        consumers: &consumers,
        existing,
        bundle_sha256: decision.bundle_sha256.clone(),
        leaf_sha256: (fingerprints.len() > 0).then(|| leaf_digest(fingerprints)),
        started: world.started,
        windows: &[],
        ca_stage: decision.ca_stage,
        unhurried_until: decision.unhurried_until,
        verification: object.spec.rollout.verify.then_some(Verification {
            endpoints: &endpoints,
            records: &world.probes,
        }),
    };
    let mut plan = rollout::plan(&snapshot, now);
    for action in plan.actions.iter().take(limit) {
        world.trace(|| format!("{team:?} rolls {}", action.workload));
        let mut deployments = world.deployments.iter_mut();
        let deployment = deployments.find(|it| it.name == action.workload).unwrap();
        deployment.take(&action.operation, &world.store);
        world.store.changed |= bit(&action.workload.namespace, &action.workload.name);
    }
    for request in &plan.probes {
        let files = world
            .deployments
            .iter()
            .find_map(|it| it.served_by(&request.uid, now));
        let served = files.and_then(|files| {
            let ca_names = files.trust.iter().map(|ca| ca.subject()).collect();
            Some(Served::new(files.leaf.as_ref()?, Some(ca_names)).into())
        });
        // A probe is made as soon as it would learn something, and those that would not are left out.
        let before = world.probes.get(&request.key);
        let is_known = before.is_some_and(|it| {
            let last = it.served.clone().filter(|_| !it.has_failed());
            it.input_hash == request.input_hash && last == served
        });
        if is_known && request.at > now {
            decision
                .requeue_times
                .extend(plan.is_probing.then_some(request.at));
            continue;
        }
        let record = ProbeRecord::after(before, &request.input_hash, served, now..now);
        world.probes.insert(request.key.clone(), record);
        world.store.changed |= bit("a", "web");
    }
    let pauses = world.deployments.iter().map(|it| it.paused_until);
    decision.requeue_times.extend(pauses);
    plan.add_causes();
    decision.conditions.push(plan.condition());
    if plan.actions.len() < limit {
        update_status(world, &object, &decision.conditions, |status| {
            status.certificates = decision.certificates;
            status.workloads = Some(plan.status);
            status.verification = Some(plan.verification);
        });
    }
    let times = decision.requeue_times.into_iter().chain(plan.requeue_times);
    Outcome {
        read,
        wake_at: earliest_after(now, times),
    }
}

/// One round of the clean-up. It is killed after `limit` writes.
pub fn clean_up(world: &mut World, team: Team, name: &str, limit: usize) -> Outcome {
    use cleanup::decide::Write;

    let owner = ObjectRef::new(name).within(world.spec(team).namespace());
    let reader = world.store.reader();
    let neighbours = &mut Default::default();
    let observed = cleanup::observe::observe(&reader, neighbours, &owner, None);
    let snapshot = observed.now_or_never().unwrap().unwrap();
    let mut outcome = Outcome {
        read: reader.read.get(),
        wake_at: None,
    };
    let Some(mut snapshot) = snapshot else {
        return outcome;
    };
    for (child, orphan) in &mut snapshot.orphans {
        outcome.read |= PODS;
        let source = Name::new(&child.kind.to_string(), &child.namespace, &child.name);
        let users = world.deployments.iter().filter(|it| it.uses(&source));
        orphan.users.extend(users.map(|it| it.name.to_string()));
    }
    let recorded = cleanup::decide::record_object(&snapshot).into_iter();
    let mut writes: Vec<_> = recorded
        .map(|(child, meta)| Write::Metadata(child, meta.into(), None))
        .collect();
    if writes.is_empty() {
        let plan = cleanup::decide::decide(&snapshot, world.store.now);
        outcome.wake_at = earliest_after(world.store.now, plan.requeue_times);
        writes = plan.writes;
    }
    for write in writes.into_iter().take(limit) {
        match write {
            Write::Metadata(child, meta, _) => save_metadata(world, &child, *meta),
            Write::Delete(child, _) => {
                world.trace(|| format!("the clean-up deletes {child}"));
                world.store.delete(&child);
            }
        }
    }
    outcome
}

fn save_metadata(world: &mut World, child: &Child, meta: ObjectMeta) {
    fn with<K: Resource + Clone>(kind: &Kind<K>, child: &Child, meta: ObjectMeta) -> K {
        let mut object = K::clone(kind.get(&child.namespace, &child.name).unwrap());
        *object.meta_mut() = meta;
        object
    }
    let store = &mut world.store;
    match child.kind {
        ChildKind::Secret => store.save_secret(with(&store.secrets, child, meta)),
        ChildKind::ConfigMap => store.save_config_map(with(&store.config_maps, child, meta)),
        ChildKind::Certificate => {
            let certificate = with(&store.certificates, child, meta);
            world
                .cert_manager
                .queue
                .push((certificate.clone().into(), false));
            store.save_certificate(certificate);
        }
    }
}
