//! Which workloads roll now, and the report of what they all run.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use shared_api::ConditionType::WorkloadsCurrent;
use shared_api::reasons::judging::Currency;
use shared_api::workloads::{MaterialRecord, Policy, Rollout, RolloutRecord, Version, WorkloadsStatus};
use shared_api::{Verdict, names};

use super::currency::Standing;
use super::ledger::next_second;
use super::{Action, Consumer, Name, Neighbour};

/// Changes this close together are one restart.
const DEBOUNCE: SignedDuration = SignedDuration::from_secs(2);

pub struct Snapshot<'a> {
    pub rollout: &'a Rollout,
    /// The namespace that an override means if it names none.
    pub home: &'a str,
    /// This object's sources, as [`super::record`] has just brought them up to date.
    pub material: Vec<MaterialRecord>,
    pub neighbours: BTreeMap<Name, Neighbour>,
    pub consumers: &'a [Consumer],
    /// The last report.
    pub held: &'a WorkloadsStatus,
    /// The digests of what the consumers are to run, as far as they are known.
    pub bundle_sha256: Option<String>,
    pub leaf_sha256: Option<String>,
    /// When this controller began. It gives every object a moment to record what changed while it was away.
    pub started: Timestamp,
}

pub struct Plan {
    pub actions: Vec<Action>,
    /// As it will be once the actions are taken.
    pub status: WorkloadsStatus,
    pub verdict: Verdict,
    pub wakes: Vec<Timestamp>,
}

pub fn plan(snapshot: &Snapshot<'_>, now: Timestamp) -> Plan {
    let own: BTreeMap<_, _> =
        snapshot.material.iter().filter_map(|record| Some((Name::parse(&record.source)?, record))).collect();
    let standings: Vec<_> = snapshot.consumers.iter().map(|consumer| Standing::of(snapshot, &own, consumer)).collect();
    let mut status = WorkloadsStatus { material: snapshot.material.clone(), ..WorkloadsStatus::default() };
    let (mut actions, mut wakes, mut awaited, mut unfit) = (Vec::new(), Vec::new(), Vec::new(), None);

    // Those that are rolling already hold their namespace's places.
    let mut records: Vec<_> = standings.iter().map(|standing| carried_over(snapshot.held, standing, now)).collect();
    let mut places: HashMap<&str, i32> = HashMap::new();
    for (standing, record) in standings.iter().zip(&records) {
        let Some(start) = record.started.as_ref().filter(|_| !standing.is_held()) else { continue };
        let free = places.entry(&standing.consumer.name.namespace).or_insert(snapshot.rollout.max_concurrent);
        *free -= 1;
        wakes.push(standing.stuck_at(start));
        if now >= standing.stuck_at(start) {
            *free = 0;
            status.stuck.push(record.workload.clone());
        }
    }

    for (standing, record) in standings.iter().zip(&mut records) {
        let wants_pods = standing
            .consumer
            .workload
            .as_ref()
            .map_or(!matches!(&*standing.consumer.name.kind, "Pod" | "Job"), |it| it.wanted > 0);
        let is_restarting = record.started.as_ref().is_some_and(|start| start.was_ready)
            && !standing.is_held()
            && !status.stuck.contains(&record.workload);
        if wants_pods && !standing.is_available() && !is_restarting {
            status.unavailable.push(record.workload.clone());
        }
        let Some(changed) = standing.last_change() else { continue };
        status.waiting_for.push(record.workload.clone());
        let settled = changed.max(snapshot.started).checked_add(DEBOUNCE).unwrap_or(changed);
        wakes.extend([settled].into_iter().chain(record.urgent_at));
        if standing.is_untouchable() || standing.is_held() {
            awaited.push(record.workload.clone());
        }
        if let Some(source) = standing.unfit() {
            // No watch of this object tells when another's source is repaired.
            wakes.extend(now.checked_add(DEBOUNCE).ok().filter(|_| !own.contains_key(source)));
            // While an issuer writes one Secret after another, the rest look unfit for a moment.
            unfit = unfit.or((now >= settled).then(|| (record.workload.clone(), source)));
        } else if now < settled || standing.is_untouchable() {
        } else if standing.policy == Policy::Reload {
            actions.extend(standing.reload());
        } else {
            let free = places.entry(&standing.consumer.name.namespace).or_insert(snapshot.rollout.max_concurrent);
            let needs_place = record.started.is_none() && !standing.is_held();
            if !needs_place || *free > 0 || record.urgent_at.is_some_and(|urgent| now >= urgent) {
                *free -= i32::from(needs_place);
                let (start, action) = standing.replace(record.started.as_ref(), now);
                record.started = Some(start);
                actions.extend(action);
            }
        }
    }
    records.retain(|record| {
        record.started.is_some() || (record.urgent_at.is_some() && status.waiting_for.contains(&record.workload))
    });
    status.rollouts = records;
    running(snapshot, &standings, &mut status, now);

    let fails = |reason, message: String| Verdict::fails(WorkloadsCurrent, reason, message);
    let waiting = names::listed(&status.waiting_for);
    let verdict = match unfit {
        _ if status.waiting_for.is_empty() => Verdict::holds(WorkloadsCurrent, "No pod runs older material."),
        _ if !status.stuck.is_empty() => fails(
            Currency::RolloutStuck,
            format!(
                "{} did not become ready on new material. Repair it, or give it the policy None. Still on older material: {waiting}.",
                names::listed(&status.stuck)
            ),
        ),
        Some((workload, source)) => fails(
            Currency::MaterialInvalid,
            format!("{workload} is not rolled while {source} is missing or fails its checks. Repair that."),
        ),
        None if awaited.len() == status.waiting_for.len() => fails(
            Currency::AwaitingConsumers,
            format!("Waiting for {waiting}, whose pods gridtls doesn't replace. Let it finish, resume or restart it."),
        ),
        None => fails(Currency::RollingOut, format!("Moving onto new material: {waiting}.")),
    };
    Plan { actions, status, verdict, wakes }
}

/// A workload's record, without a rollout that has ended.
fn carried_over(held: &WorkloadsStatus, standing: &Standing<'_>, now: Timestamp) -> RolloutRecord {
    let workload = standing.consumer.name.to_string();
    let before = held.rollouts.iter().find(|record| record.workload == workload);
    let is_running = |start: &_| standing.policy != Policy::None && !standing.is_done(start);
    let urgent = standing.missed().filter_map(|part| part.version.replaced_urgent_at);
    RolloutRecord {
        urgent_at: urgent
            .chain(before.and_then(|record| record.urgent_at).filter(|_| !standing.stale.is_empty()))
            .min(),
        started: before
            .and_then(|record| record.started.clone())
            .map(|start| standing.resized(start, now))
            .filter(is_running),
        workload,
    }
}

/// Fills in the digests that every consumer runs. One that turns out not to be run after all is taken back.
fn running(snapshot: &Snapshot<'_>, standings: &[Standing<'_>], status: &mut WorkloadsStatus, now: Timestamp) {
    let (held, now) = (snapshot.held, next_second(now));
    let digest = |is_bundle: bool, wanted: &Option<String>, held: &Option<String>| {
        let is_displaced =
            |version: &Option<Version>| version.as_ref().is_some_and(|version| version.displaced.is_some());
        let is_missed = standings.iter().flat_map(Standing::missed).any(|part| part.is_bundle == is_bundle);
        let is_settled =
            !snapshot.material.iter().any(|record| is_displaced(if is_bundle { &record.bundle } else { &record.leaf }));
        match wanted {
            _ if is_missed => held.clone().filter(|_| held != wanted),
            Some(_) if is_settled => wanted.clone(),
            _ => held.clone(),
        }
    };
    status.bundle_sha256 = digest(true, &snapshot.bundle_sha256, &held.bundle_sha256);
    status.leaf_sha256 = digest(false, &snapshot.leaf_sha256, &held.leaf_sha256);
    let same_bundle = status.bundle_sha256 == held.bundle_sha256;
    let same_both = same_bundle && status.leaf_sha256 == held.leaf_sha256;
    status.bundle_since =
        status.bundle_sha256.as_ref().map(|_| held.bundle_since.filter(|_| same_bundle).unwrap_or(now));
    status.current_since = status.leaf_sha256.as_ref().map(|_| held.current_since.filter(|_| same_both).unwrap_or(now));
}
