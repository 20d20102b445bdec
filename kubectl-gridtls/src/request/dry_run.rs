//! What a renewal or a CA rotation would do to each consumer.

use std::io;

use anyhow::Result;
use kube::ResourceExt;
use serde::Serialize;
use shared_api::Condition;
use shared_api::ConditionType::TrustCurrent;
use shared_api::hub::{SiteEnrollment, SiteState};
use shared_api::verification::{ConsumerState, ConsumerStatus};
use shared_api::workloads::Policy;

use crate::cluster::{self, Cluster};
use crate::object::Object;
use crate::output::{self, Format, Table};
use crate::{Outcome, status};

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Certificates,
    Ca,
}

#[derive(Serialize)]
struct Effect {
    consumer: String,
    action: String,
    verification: String,
}

pub async fn run(
    cluster: &Cluster,
    objects: &[&Object],
    change: Change,
    format: Option<Format>,
) -> Result<Outcome> {
    let mut effects = Vec::new();
    for object in objects {
        if object.kind == "GridCA" {
            let sites = cluster.list(&cluster::kind::<SiteEnrollment>()).await?;
            effects.extend(sites.iter().map(on_site));
        }
        let consumers = object.consumers().iter();
        let affected = consumers.filter(|it| change == Change::Ca || it.has_certificate);
        effects.extend(affected.map(|it| on_workload(it, change)));
    }
    if let Some(format) = format {
        format.write(io::stdout(), &effects)?;
    } else if !effects.is_empty() {
        let mut table = Table::new(&["CONSUMER", "WOULD BE", "VERIFIED"])?;
        for effect in &effects {
            table.row(&[&effect.consumer, &effect.action, &effect.verification])?;
        }
        table.finish()?;
    }
    for object in objects {
        add_notes(object, change, effects.is_empty());
    }
    Ok(Outcome::Fine)
}

/// Says what the table leaves out.
fn add_notes(object: &Object, change: Change, has_no_effect: bool) {
    let status = &object.status;
    if let Some(more) = status
        .verification
        .as_ref()
        .and_then(|it| it.more_consumers)
    {
        output::note(&format!(
            "There are {more} more consumers. `kubectl gridtls scan` lists the users of each Secret."
        ));
    } else if status.verification.is_none() && status.workloads.is_some() {
        output::note(
            "Each workload that uses its Secret would be rolled. `kubectl gridtls scan` lists them.",
        );
    } else if has_no_effect {
        output::note("Nothing would restart.");
    }
    if change == Change::Ca && object.kind != "GridCA" {
        if let Some(users) = status.users.filter(|it| *it > 0) {
            output::note(&format!(
                "The consumers of the {users} object(s) that use this CA would be waited for too."
            ));
        }
        output::note(match status.workloads {
            Some(_) => {
                "Whoever is not listed, or is left alone, has only minOverlap. `kubectl gridtls bundle` prints the CAs for them."
            }
            None => {
                "cert-rotation-controller reports no consumers of it, so its pods have only minOverlap."
            }
        });
    }
}

fn on_workload(consumer: &ConsumerStatus, change: Change) -> Effect {
    let policy = match change {
        Change::Certificates => consumer.policy,
        Change::Ca => consumer.on_trust_change,
    };
    let verb = match policy {
        Policy::None if consumer.evidence.is_some() => "waited for",
        Policy::None => "left alone",
        Policy::Reload => "reloaded",
        Policy::Restart => "restarted",
        Policy::Evict => "evicted",
    };
    let times = match (change, policy, consumer.has_certificate) {
        (Change::Certificates, ..) | (_, Policy::None, _) => "",
        (Change::Ca, _, true) => " 3 times",
        (Change::Ca, _, false) => " twice",
    };
    let reason = consumer.reason.as_deref().unwrap_or_default();
    Effect {
        consumer: consumer.workload.clone(),
        action: format!("{verb}{times}"),
        verification: match consumer.state {
            ConsumerState::Verified => status::how_verified(consumer).into(),
            ConsumerState::Inferred => format!("no: {}", status::why_inferred(reason)),
            ConsumerState::Stale => format!("it is stale already: {reason}"),
        },
    }
}

fn on_site(site: &SiteEnrollment) -> Effect {
    let trust = site
        .status
        .as_ref()
        .and_then(|status| Condition::find(&status.conditions, TrustCurrent));
    let (action, verification) = match trust {
        _ if site.spec.state == SiteState::Revoked => ("locked out", "no: it is revoked".into()),
        Some(trust) if trust.is_true() => ("waited for", "by its own report".into()),
        trust => (
            "waited for",
            format!("no: {}", trust.map_or("Pending", |it| &it.reason)),
        ),
    };
    Effect {
        consumer: format!("site {}", site.name_any()),
        action: action.into(),
        verification,
    }
}
