//! `revoke`: revokes a site, and with `--lock-out` follows the rotations that end all trust in its certificates.

use std::io;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use shared_api::ConditionType::{self, LockedOut, Progressing, Ready, RevocationPublished};
use shared_api::hub::{GridCA, SiteEnrollment, SiteState};
use shared_api::reasons::hub::Site as Reason;
use shared_api::{Condition, GoDuration};

use crate::Outcome;
use crate::cluster::{Cluster, kind};
use crate::follow::{Display, STOPPING};
use crate::output::{self, Format, Line, Tone};
use crate::sites::{acceptance, condition, row};

#[derive(clap::Args)]
pub struct Options {
    /// The site's name
    site: String,

    /// Also rotate both CAs, with no minOverlap, so that servers which read no CRL refuse the site too
    #[arg(long)]
    lock_out: bool,

    /// Stop watching the rotations after this long, such as 10m. The signer goes on
    #[arg(long, requires = "lock_out")]
    timeout: Option<GoDuration>,

    /// Don't ask
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(cluster: &Cluster, options: Options, format: Option<Format>) -> Result<Outcome> {
    let site = &options.site;
    let mut record = revoke(cluster, &options).await?;
    let mut display = Display::new(format);
    if options.lock_out {
        ensure!(
            record.spec.lock_out.is_some(),
            "site {site} is revoked, but this hub is too old for --lock-out. Upgrade it, or run rotate-ca on both GridCAs."
        );
        let heading = format!("Rotating the hub's CAs to lock out site {site}. {STOPPING}");
        display.say(&Line::new(Tone::Heading, heading))?;
        record = display
            .poll(options.timeout, async || lock_out(cluster, site).await)
            .await?;
    }

    let published =
        condition(&record, RevocationPublished).context("the site is no longer revoked")?;
    let locked_out = condition(&record, LockedOut).filter(|_| options.lock_out);
    let line =
        |it: &Condition, text| Line::new(if it.is_true() { Tone::Good } else { Tone::Bad }, text);
    let mut lines = vec![line(
        published,
        format!("Site {site} is revoked. {}", published.message),
    )];
    lines.extend(locked_out.map(|it| line(it, it.message.clone())));
    match record.status.as_ref().and_then(|it| it.accepted_until) {
        Some(end) => {
            let fix = if options.lock_out {
                ""
            } else {
                " --lock-out ends that sooner."
            };
            lines.push(Line::plain(acceptance(site, end) + fix));
        }
        None => lines.extend(
            condition(&record, Ready)
                .filter(|_| !options.lock_out)
                .map(|it| Line::plain(&it.message)),
        ),
    }
    lines.iter().try_for_each(|it| display.say(it))?;
    if let Some(format) = format {
        let result = json!({
            "site": row(&record),
            "published": published.is_true(),
            "message": published.message,
            "lockedOut": locked_out.map(Condition::is_true),
        });
        format.write(io::stdout(), &result)?;
    }
    Ok(Outcome::fine_if(
        published.is_true() && locked_out.is_none_or(Condition::is_true),
    ))
}

/// Edits the site's record, and returns it once the signer has signed what it can.
async fn revoke(cluster: &Cluster, options: &Options) -> Result<SiteEnrollment> {
    let (records, site) = (kind::<SiteEnrollment>(), &options.site);
    let spec = cluster.get::<SiteEnrollment>(&records, site).await?.spec;
    let is_revoked = spec.state == SiteState::Revoked;
    let was_asked = is_revoked && spec.lock_out == Some(true);
    let question = match options.lock_out {
        true => (!was_asked)
            .then_some("Every site will restart the users of the hub's CAs. Revoke and lock out"),
        false => (!is_revoked).then_some("Its peers will refuse it and its workloads. Revoke"),
    };
    if let Some(question) = question.filter(|_| !options.yes) {
        output::confirm(&format!("{question} site {site}?"))?;
    }
    let lock_out = (options.lock_out || was_asked).then_some(true);
    let patch = json!({"spec": {"state": SiteState::Revoked, "lockOut": lock_out}});
    cluster.patch(&records, site, patch).await?;

    let is_answered = |it: &SiteEnrollment| settled(it, RevocationPublished, Reason::Publishing);
    let record = cluster.wait(&records, site, is_answered).await?;
    ensure!(
        is_answered(&record),
        "the site is marked as revoked, but the signer has not published that. Check that it runs."
    );
    Ok(record)
}

/// A line for each rotation that is under way, and the record once there is nothing more to wait for.
async fn lock_out(cluster: &Cluster, site: &str) -> Result<(Vec<Line>, Option<SiteEnrollment>)> {
    let record: SiteEnrollment = cluster.get(&kind::<SiteEnrollment>(), site).await?;
    let mut lines = Vec::new();
    for ca in cluster.list::<GridCA>(&kind::<GridCA>()).await? {
        let name = ca.metadata.name.unwrap_or_default();
        let conditions = ca.status.unwrap_or_default().conditions;
        let progressing = Condition::find(&conditions, Progressing).filter(|it| it.is_true());
        let unready = Condition::find(&conditions, Ready).filter(|it| it.is_false());
        for (condition, tone) in [(progressing, Tone::Waiting), (unready, Tone::Bad)] {
            lines.extend(
                condition.map(|it| Line::new(tone, format!("GridCA {name}: {}", it.message))),
            );
        }
    }
    let is_over =
        settled(&record, LockedOut, Reason::RotatingCa) || record.spec.state != SiteState::Revoked;
    Ok((lines, is_over.then_some(record)))
}

/// Whether the signer has written that condition for the present spec, and with another reason than `passing`.
fn settled(record: &SiteEnrollment, type_: ConditionType, passing: Reason) -> bool {
    let condition = condition(record, type_);
    condition.is_some_and(|it| {
        it.observed_generation == record.metadata.generation && !it.is_because(passing)
    })
}
