//! `status`: a tree for each object, or under `-A` a row.

use std::io;

use anyhow::Result;
use jiff::Timestamp;
use shared_api::Reason;
use shared_api::reasons::validation::Inferred;
use shared_api::telemetry::{CaRotationStatus, CaStage};
use shared_api::verification::{ConsumerState, ConsumerStatus, Evidence};

use crate::cluster::{self, Cluster};
use crate::object::{self, Name, Object, Problem, Summary, User};
use crate::orphans::{self, Orphan};
use crate::output::{self, Format, Line, Table, Tone};
use crate::{Outcome, users};

#[derive(clap::Args)]
pub struct Options {
    /// A TelemetryTLS, or ingresstls/NAME, gridnetwork/NAME or gridca/NAME
    name: Option<Name>,
}

pub async fn run(cluster: &Cluster, options: Options, format: Option<Format>) -> Result<Outcome> {
    let now = Timestamp::now();
    let (mut objects, orphans) = match &options.name {
        Some(name) => (vec![name.get(cluster).await?], Vec::new()),
        None => (list(cluster).await?, orphans::list(cluster).await?),
    };
    users::find(cluster, &mut objects).await?;
    objects.sort_by_cached_key(|object| object.summary(now).earliest_expiry);
    let mut summaries: Vec<_> = objects.iter().map(|object| object.summary(now)).collect();
    summaries.extend(orphans.iter().map(Orphan::summary));
    summaries.sort_by_key(|summary| summary.earliest_expiry);
    match (format, summaries.as_slice()) {
        (Some(format), [one]) if options.name.is_some() => format.write(io::stdout(), one)?,
        (Some(format), all) => format.write(io::stdout(), &all)?,
        (None, []) if cluster.is_all_namespaces => output::note("There are no gridtls objects."),
        (None, []) => output::note(&format!(
            "There are no gridtls objects in namespace {}. Try -A.",
            cluster.namespace
        )),
        (None, all) if cluster.is_all_namespaces => table(all, now)?,
        (None, _) => {
            let mut trees: Vec<_> = objects.iter().map(|object| tree(object, now)).collect();
            trees.extend(orphans.iter().map(|it| orphan_tree(&it.summary(), now)));
            output::print(None, &(), &trees.join(&Line::plain("")))?;
        }
    }
    Ok(Outcome::fine_if(
        summaries.iter().all(|it| it.problems.is_empty()),
    ))
}

/// The objects of each kind that the cluster has and the user may list. It is an error if there is no such kind.
async fn list(cluster: &Cluster) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    let mut refusals = Vec::new();
    let mut is_any_listed = false;
    for kind in object::kinds() {
        if kind.kind == "GridNetwork" && !cluster.is_all_namespaces {
            continue;
        }
        match cluster.list(&kind).await {
            Ok(found) => {
                objects.extend(found);
                is_any_listed = true;
            }
            Err(error) if matches!(cluster::code(&error), Some(403 | 404)) => {
                refusals.push((kind, error))
            }
            Err(error) => return Err(error),
        }
    }
    for (kind, error) in refusals {
        if !is_any_listed {
            return Err(error);
        }
        if cluster::code(&error) == Some(403) {
            output::note(&format!(
                "Any {} is left out, since you may not list them.",
                kind.kind
            ));
        }
    }
    Ok(objects)
}

fn table(summaries: &[Summary<'_>], now: Timestamp) -> Result<()> {
    let mut table = Table::new(&[
        "NAMESPACE",
        "NAME",
        "READY",
        "EXPIRES",
        "CA",
        "PROBLEM",
        "WAITING FOR",
    ])?;
    for it in summaries {
        table.row(&[
            it.namespace.unwrap_or_default(),
            &format!("{}/{}", it.kind.to_lowercase(), it.name),
            if it.ready { "True" } else { "False" },
            &it.earliest_expiry
                .map(|end| output::relative(end, now))
                .unwrap_or_default(),
            &it.ca_rotation
                .map(|rotation| rotation.stage.to_string())
                .unwrap_or_default(),
            it.problems.first().map_or("", |problem| &problem.reason),
            it.waiting_for.unwrap_or_default(),
        ])?;
    }
    table.finish()
}

fn tree(object: &Object, now: Timestamp) -> Vec<Line> {
    let summary = object.summary(now);
    let (tone, state) = match (summary.ready, summary.problems.is_empty()) {
        _ if object.is_unmanaged() => (Tone::Plain, "unmanaged"),
        (true, true) => (Tone::Good, "ready"),
        (true, false) => (Tone::Waiting, "ready, and needs attention"),
        (false, _) => (Tone::Bad, "not ready"),
    };
    let mut branches = problems(&summary);
    branches.extend(
        summary
            .ca_rotation
            .map(|rotation| ca(rotation, summary.issuer, now)),
    );
    let certificates = summary.certificates.iter().map(|it| {
        let namespace = it
            .namespace
            .as_ref()
            .map(|namespace| format!("{namespace}/"))
            .unwrap_or_default();
        let (expiry, due) = (
            output::expiry(it.not_after, now),
            output::relative(it.due_at, now),
        );
        let tone = if now < it.not_after {
            Tone::Plain
        } else {
            Tone::Bad
        };
        vec![Line::new(
            tone,
            format!(
                "Secret {namespace}{}: {expiry}, due for renewal {due}",
                it.secret_name
            ),
        )]
    });
    for (heading, items) in [
        ("Certificates", certificates.collect()),
        ("Consumers", consumers(object)),
    ] {
        if !Vec::is_empty(&items) {
            branches.push(Line::new(Tone::Heading, heading).tree(items));
        }
    }
    if let Some(count) = object.status.users {
        let heading = Line::new(Tone::Heading, format!("Users of its CA: {count}"));
        branches.push(heading.tree(object.users.iter().map(user).collect()));
    }
    Line::new(tone, format!("{object}: {state}")).tree(branches)
}

fn user(user: &User) -> Vec<Line> {
    let (tone, state) = match &user.waiting_for {
        Some(late) => (Tone::Waiting, format!("waits for {late}")),
        None if user.ready => (Tone::Good, "ready".into()),
        None => (Tone::Bad, "not ready".into()),
    };
    let User {
        namespace, name, ..
    } = user;
    vec![Line::new(
        tone,
        format!("TelemetryTLS {namespace}/{name}: {state}"),
    )]
}

fn orphan_tree(orphan: &Summary<'_>, now: Timestamp) -> Vec<Line> {
    let Summary { kind, name, .. } = orphan;
    let namespace = orphan.namespace.unwrap_or_default();
    let expiry = orphan
        .earliest_expiry
        .map(|end| format!(", {}", output::expiry(end, now)));
    let heading = format!(
        "{kind} {namespace}/{name}: not renewed{}",
        expiry.unwrap_or_default()
    );
    Line::new(Tone::Bad, heading).tree(problems(orphan))
}

fn problems(summary: &Summary<'_>) -> Vec<Vec<Line>> {
    let line = |it: &Problem| Line::new(Tone::Bad, format!("{}: {}", it.reason, it.message));
    summary.problems.iter().map(|it| vec![line(it)]).collect()
}

fn ca(rotation: &CaRotationStatus, issuer: Option<&str>, now: Timestamp) -> Vec<Line> {
    let mut facts = vec![format!("stage {}", rotation.stage)];
    facts.extend(rotation.not_after.map(|end| output::expiry(end, now)));
    facts.extend(
        rotation
            .next_rotation_at
            .map(|time| format!("next rotation {}", output::relative(time, now))),
    );
    let issuer = issuer
        .map(|issuer| format!(" ({issuer})"))
        .unwrap_or_default();
    let wait = (rotation.stage != CaStage::Stable)
        .then(|| vec![Line::new(Tone::Waiting, rotation.to_string())]);
    Line::new(Tone::Heading, format!("CA{issuer}: {}", facts.join(", ")))
        .tree(wait.into_iter().collect())
}

/// A line for each consumer that status names.
pub fn consumers(object: &Object) -> Vec<Vec<Line>> {
    let mut lines: Vec<_> = object.consumers().iter().map(consumer).collect();
    match (&object.status.verification, &object.status.workloads) {
        (Some(verification), _) => lines.extend(
            verification
                .more_consumers
                .map(|more| Line::plain(format!("and {more} more"))),
        ),
        (None, Some(workloads)) => lines.extend(
            workloads
                .waiting_for
                .iter()
                .map(|it| Line::new(Tone::Waiting, format!("{it}: stale"))),
        ),
        (None, None) => {}
    }
    lines.into_iter().map(|line| vec![line]).collect()
}

fn consumer(consumer: &ConsumerStatus) -> Line {
    let ConsumerStatus {
        workload, reason, ..
    } = consumer;
    let reason = reason.as_deref().unwrap_or_default();
    match consumer.state {
        ConsumerState::Verified => Line::new(
            Tone::Good,
            format!("{workload}: verified {}", how_verified(consumer)),
        ),
        ConsumerState::Inferred => Line::plain(format!(
            "{workload}: inferred to be current ({})",
            why_inferred(reason)
        )),
        ConsumerState::Stale => Line::new(Tone::Waiting, format!("{workload}: stale ({reason})")),
    }
}

/// What shows that a consumer is current.
pub fn how_verified(consumer: &ConsumerStatus) -> &'static str {
    match consumer.evidence {
        None | Some(Evidence::Handshake) => "by a handshake",
        Some(Evidence::CaBundle) => "by its caBundle",
        Some(Evidence::OperatorCopy) => "by Prometheus Operator's copy",
    }
}

/// The usual reasons in words. docs/conditions.md explains every one.
pub fn why_inferred(reason: &str) -> &str {
    let known = [
        (Inferred::NotServing, "no entry's service selects it"),
        (Inferred::NoAnswer, "it answers no handshake"),
        (Inferred::NoCaNames, "it doesn't say which CAs it trusts"),
        (
            Inferred::NoServicePort,
            "the Service is missing, or has no such port",
        ),
        (Inferred::NoAddress, "its status has no address"),
        (Inferred::NoCopy, "no Prometheus has a copy for it"),
        (
            Inferred::ReadByController,
            "nothing shows what its controller has loaded",
        ),
        (Inferred::NotRunning, "no pod runs yet"),
        (Inferred::Probing, "a probe is under way"),
    ];
    known
        .iter()
        .find(|(it, _)| it.as_str() == reason)
        .map_or(reason, |(_, words)| words)
}
