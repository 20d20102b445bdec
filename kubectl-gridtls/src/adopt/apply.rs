//! `adopt --apply`: checks a plan, records the way back, and takes its steps.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use kube::api::PartialObjectMeta;
use shared_api::ConditionType::{
    Accepted, BundlePublished, CaInjected, Issued, Ready, ResolvedRefs,
};
use shared_api::reasons::issuing::Issuing;

use super::change::find;
use super::checks;
use super::plan::Plan;
use super::progress::{Progress, Reported};
use super::record::{Record, Recorded};
use crate::Outcome;
use crate::output::Tone;

pub async fn run(
    mut progress: Progress<'_>,
    plan: &Plan,
    mut obstacles: Vec<String>,
    file: &Path,
    is_agreed: bool,
) -> Result<Outcome> {
    let cluster = progress.cluster;
    for note in &plan.notes {
        progress.say(Tone::Plain, note)?;
    }
    let record = Record::read(file, &cluster.server)?;
    // An earlier run may have been stopped while it waited for these.
    let mut awaited = BTreeSet::from_iter(plan.objects.iter().map(|it| it.name.clone()));
    for Recorded { name, .. } in record.iter().flat_map(|it| &it.objects) {
        awaited.extend(
            find::<PartialObjectMeta>(cluster, name)
                .await?
                .map(|_| name.clone()),
        );
    }
    if awaited.is_empty() {
        progress.say(Tone::Plain, "There is nothing to move.")?;
        return Ok(Outcome::Fine);
    }
    let changes = Vec::from_iter(plan.steps().map(|it| &it.change));
    if obstacles.is_empty() {
        obstacles = checks::refusals(cluster, changes.iter().copied()).await?;
    }
    progress.confirm(&obstacles, &changes, is_agreed)?;
    let mut record = record.unwrap_or_else(|| Record::new(&cluster.server));
    record.add(plan);
    record.write(file)?;
    progress.say(
        Tone::Heading,
        "Moving to gridtls. If this is stopped, run it again.",
    )?;

    for step in plan.objects.iter().flat_map(|it| &it.preparation) {
        progress.make(&step.change).await?;
    }
    for object in &plan.objects {
        progress.wait_for(&object.name, is_unprepared).await?;
    }
    for step in plan.objects.iter().flat_map(|it| &it.hand_over) {
        progress.make(&step.change).await?;
    }
    for object in &awaited {
        progress.wait_for(object, is_unfinished).await?;
    }
    for deleted in changes
        .iter()
        .filter(|it| it.is_deletion())
        .map(|it| &it.object)
    {
        let is_back = find::<PartialObjectMeta>(cluster, deleted).await?.is_some();
        ensure!(
            !is_back,
            "{deleted} has come back. Stop whatever makes it, and run this again."
        );
    }
    let done = match plan.objects.is_empty() {
        true => "There is nothing more to move, and what has moved is ready.",
        false => "The move is done, and the pods are being rolled onto new certificates.",
    };
    progress.say(
        Tone::Good,
        format!(
            "{done} To go back: kubectl gridtls adopt --undo {}",
            file.display()
        ),
    )?;
    Ok(Outcome::Fine)
}

/// Why the object could not issue yet, if its Secrets were handed over now.
fn is_unprepared(object: &Reported) -> Option<String> {
    let issued = object.condition(Issued);
    let cannot_begin = issued.filter(|it| !it.is_true() && object.ca_rotation().is_none());
    let is_refused = issued.filter(|it| it.is_because(Issuing::NameNotAllowed));
    let message = cannot_begin.or(is_refused).map(|it| it.message.clone());
    object.lacks(&[Accepted, ResolvedRefs]).or(message)
}

/// `CaInjected` and `Ready` come from controllers that may be disabled.
fn is_unfinished(object: &Reported) -> Option<String> {
    // That message is from before the hand-over, and advises what has been done.
    if object
        .condition(Issued)
        .is_some_and(|it| it.is_because(Issuing::SecretForeign))
    {
        return Some(
            "A Secret is not taken over yet. If that lasts, see kubectl gridtls status.".into(),
        );
    }
    let optional = Vec::from_iter(
        [CaInjected, Ready]
            .into_iter()
            .filter(|it| object.has_ever_had(*it)),
    );
    object
        .lacks(&[Issued, BundlePublished])
        .or_else(|| object.lacks(&optional))
}
