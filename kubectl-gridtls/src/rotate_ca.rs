//! `rotate-ca`: starts, advances or aborts a CA rotation, and follows its stages.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use shared_api::ConditionType::Accepted;
use shared_api::names::annotation;
use shared_api::telemetry::{CaOwner, CaStage};

use crate::Outcome;
use crate::cluster::Cluster;
use crate::follow::{Display, STOPPING};
use crate::object::{Name, Object};
use crate::output::{self, Format, Line, Tone};
use crate::request::dry_run::{self, Change};
use crate::request::{self, ask, finish, managed, telemetry};

#[derive(clap::Args)]
pub struct Options {
    /// A TelemetryTLS, or KIND/NAME
    name: Name,

    #[command(flatten)]
    common: request::Options,

    /// Go back to the old CA, from stage Trusting or Reissuing
    #[arg(long, conflicts_with_all = ["advance", "dry_run"])]
    abort: bool,

    /// End the present stage now, without those that it waits for. It asks first
    #[arg(long, conflicts_with = "dry_run")]
    advance: bool,

    /// Don't ask
    #[arg(short, long, requires = "advance")]
    yes: bool,
}

pub async fn run(cluster: &Cluster, options: Options, format: Option<Format>) -> Result<Outcome> {
    let name = &options.name;
    // An edit that was just made may start a rotation by itself, and a request would then add a second.
    let is_current = |it: &Object| {
        it.condition(Accepted)
            .is_none_or(|accepted| accepted.observed_generation == it.metadata.generation)
    };
    let before = cluster.wait(&name.kind, &name.name, is_current).await?;
    managed(&before)?;
    let Some(rotation) = &before.status.ca_rotation else {
        bail!("{before} has no CA of its own to rotate. `kubectl gridtls status` says more.");
    };
    if let Some(owner) = &rotation.owner {
        bail!("{before} only follows the CA rotation of {owner}. Run this command there.");
    }
    if options.abort {
        return abort(cluster, name, &before, format).await;
    }
    if options.advance {
        return advance(cluster, name, &before, options.yes, format).await;
    }
    let is_stable = rotation.stage == CaStage::Stable;
    if is_stable {
        let object = telemetry(cluster, name).await?;
        let issuer = object.as_ref().map(issuer::of);
        match issuer.as_ref().and_then(|it| it.ca_owner()) {
            Some(CaOwner::Object(owner)) => {
                bail!("the CA of {before} is shared. Rotate it on {owner}.")
            }
            Some(CaOwner::Hub) => {
                bail!("the CA of {before} is the hub's. Rotate gridca/workloads there.")
            }
            None => {}
        }
        let is_ours = match issuer {
            Some(issuer) => issuer.rotation_refusal().is_none(),
            None => rotation.next_rotation_at.is_some(),
        };
        ensure!(
            is_ours,
            "gridtls didn't make the CA of {before}. Replace it where it comes from, or remove spec.issuer to have gridtls make one, and the stages follow."
        );
    }
    if options.common.dry_run {
        return dry_run::run(cluster, &[&before], Change::Ca, format).await;
    }
    let mut display = Display::new(format);
    let heading = if is_stable {
        ask(cluster, name, annotation::CA_ROTATION_REQUIRED_AT).await?;
        format!("Rotating the CA of {before}. {STOPPING}")
    } else if rotation.unhurried_until.is_some() {
        ask(cluster, name, annotation::CA_ROTATION_REQUIRED_AT).await?;
        format!("Hurrying the scheduled CA rotation of {before}. {STOPPING}")
    } else {
        format!("Following the CA rotation of {before} that is under way. {STOPPING}")
    };
    display.say(&Line::new(Tone::Heading, heading))?;
    let is_over = |object: &Object| {
        let cas = object
            .status
            .ca_rotation
            .as_ref()
            .map(|it| &it.trusted_sha256);
        object.stage() == CaStage::Stable
            && (cas != Some(&rotation.trusted_sha256) || object.stage_since() != rotation.since)
    };
    let is_aborted = |object: &Object| {
        let mut rotation = object.status.ca_rotation.iter();
        rotation.any(|it| it.aborted.is_some() || (is_over(object) && it.paused_until.is_some()))
    };
    let step = |object: &Object| {
        let workloads = object.status.workloads.as_ref();
        // `bundleSince` is rounded up and `since` down, so an equal time is that of the bundle before.
        let has_last_bundle = workloads.is_none_or(|it| it.bundle_since > object.stage_since());
        let is_done = is_over(object) && has_last_bundle && object.is_rolled_out();
        match is_aborted(object) {
            true => (Vec::new(), true),
            false => (stages(object, is_over(object), is_done), is_done),
        }
    };
    let after = display
        .follow(cluster, name, options.common.timeout, step)
        .await?;
    ensure!(
        !is_aborted(&after),
        "the rotation was aborted, and the old CA goes on signing"
    );
    finish(
        display,
        &after,
        "The CA is replaced, and the old one is no longer trusted.",
        format,
    )
}

/// A line for each stage that has begun.
fn stages(object: &Object, is_over: bool, is_done: bool) -> Vec<Line> {
    let stages = [
        "Trusting: everyone gets the new CA beside the old one",
        "Reissuing: every certificate comes from the new CA",
        "Stable: the old CA is dropped",
    ];
    let begun = match object.stage() {
        CaStage::Stable if !is_over => {
            return vec![Line::new(
                Tone::Waiting,
                "Waiting for the rotation to begin",
            )];
        }
        CaStage::Trusting => 1,
        CaStage::Reissuing => 2,
        CaStage::Stable => 3,
    };
    let mut lines = Vec::new();
    for (number, stage) in (1..=begun).zip(stages) {
        lines.push(match number < begun || is_done {
            true => Line::new(Tone::Good, format!("✓ {number}/3 {stage}")),
            false => Line::new(Tone::Waiting, format!("… {number}/3 {stage}")),
        });
    }
    let waiting_for = object.summary(Timestamp::now()).waiting_for;
    lines.extend(waiting_for.map(|late| Line::plain(format!("Waiting for {late}")).indented()));
    lines
}

async fn abort(
    cluster: &Cluster,
    name: &Name,
    before: &Object,
    format: Option<Format>,
) -> Result<Outcome> {
    ensure!(
        before.stage() != CaStage::Stable,
        "no CA rotation of {before} is under way"
    );
    let aborted = |it: &Object| {
        it.status
            .ca_rotation
            .as_ref()
            .map(|it| (it.paused_until, it.aborted))
    };
    ensure!(
        aborted(before).is_none_or(|(_, is_aborted)| is_aborted.is_none()),
        "the CA rotation of {before} is aborted already"
    );
    ask(cluster, name, annotation::ABORT_CA_ROTATION).await?;
    let has_moved = |it: &Object| (it.stage(), aborted(it)) != (before.stage(), aborted(before));
    let after = cluster.wait(&name.kind, &name.name, has_moved).await?;
    ensure!(
        aborted(&after) != aborted(before),
        "the rotation was not aborted. Look for a CaAbortRefused Event on {before}."
    );
    let message = match after.stage() {
        CaStage::Reissuing => {
            "The rotation is aborted. The old CA signs, and the other leaves the bundle once its certificates are gone."
        }
        CaStage::Stable | CaStage::Trusting => {
            "The rotation is aborted, and the old CA goes on signing."
        }
    };
    finish(Display::new(format), &after, message, format)
}

async fn advance(
    cluster: &Cluster,
    name: &Name,
    before: &Object,
    is_sure: bool,
    format: Option<Format>,
) -> Result<Outcome> {
    let stage = before.stage();
    if stage == CaStage::Stable {
        return dismiss(cluster, name, before, is_sure, format).await;
    }
    let has_moved = |it: &Object| (it.stage(), it.stage_since()) != (stage, before.stage_since());
    if !is_sure {
        let late = before
            .status
            .ca_rotation
            .as_ref()
            .and_then(|it| it.waiting_for.as_deref());
        let late = late.unwrap_or("any client that gridtls can't see");
        output::confirm(&format!(
            "Handshakes may then fail for {late}. End stage {stage} of {before} now?"
        ))?;
        ensure!(
            !has_moved(&name.get(cluster).await?),
            "stage {stage} has ended meanwhile, so nothing was changed"
        );
    }
    ask(cluster, name, annotation::ADVANCE_CA_ROTATION).await?;
    let after = cluster.wait(&name.kind, &name.name, has_moved).await?;
    ensure!(
        has_moved(&after),
        "stage {stage} has not ended yet. The request stands: check that the controllers run."
    );
    finish(
        Display::new(format),
        &after,
        &format!("Stage {stage} has ended, and {} has begun.", after.stage()),
        format,
    )
}

/// `--advance` after the last stage: the Secrets that are still on the old cert-manager issuer no longer count.
async fn dismiss(
    cluster: &Cluster,
    name: &Name,
    before: &Object,
    is_sure: bool,
    format: Option<Format>,
) -> Result<Outcome> {
    let Some(late) = before.left_behind() else {
        bail!("no CA rotation of {before} is under way");
    };
    if !is_sure {
        output::confirm(&format!(
            "The last rotation left behind {late}. Stop counting the Secrets that stay on the old cert-manager issuer?"
        ))?;
    }
    ask(cluster, name, annotation::ADVANCE_CA_ROTATION).await?;
    let is_done = |it: &Object| it.left_behind().is_none();
    let after = cluster.wait(&name.kind, &name.name, is_done).await?;
    if let Some(late) = after.left_behind() {
        bail!("every stage has ended, and handshakes may still fail for {late}");
    }
    finish(
        Display::new(format),
        &after,
        "Nothing is left behind.",
        format,
    )
}
