//! Makes changes and waits for objects, and shows each.

use anyhow::{Result, bail, ensure};
use kube::api::{ObjectMeta, PartialObjectMeta};
use serde::Deserialize;
use shared_api::telemetry::CaRotationStatus;
use shared_api::{Condition, ConditionType, GoDuration, Name};

use super::change::{Action, Change, find};
use crate::cluster::Cluster;
use crate::follow::Display;
use crate::output::{self, Format, Line, Tone};

pub struct Progress<'a> {
    pub cluster: &'a Cluster,
    display: Display,
    timeout: Option<GoDuration>,
}

/// A TelemetryTLS or a Certificate, as far as it is waited for.
#[derive(Deserialize)]
pub struct Reported {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    ca_rotation: Option<CaRotationStatus>,
}

impl Reported {
    /// The condition, if it is about the present spec.
    pub fn condition(&self, type_: ConditionType) -> Option<&Condition> {
        Condition::find(&self.status.conditions, type_)
            .filter(|it| it.observed_generation == self.metadata.generation)
    }

    pub fn has_ever_had(&self, type_: ConditionType) -> bool {
        Condition::find(&self.status.conditions, type_).is_some()
    }

    /// Why not all of these are true, if so.
    pub fn lacks(&self, types: &[ConditionType]) -> Option<String> {
        types.iter().find_map(|type_| match self.condition(*type_) {
            Some(it) => (!it.is_true()).then(|| it.message.clone()),
            None => Some(format!(
                "Its controller has yet to report {}.",
                type_.as_str()
            )),
        })
    }

    pub fn ca_rotation(&self) -> Option<&CaRotationStatus> {
        self.status.ca_rotation.as_ref()
    }
}

impl<'a> Progress<'a> {
    pub fn new(cluster: &'a Cluster, timeout: Option<GoDuration>, format: Option<Format>) -> Self {
        Self {
            cluster,
            display: Display::new(format),
            timeout,
        }
    }

    pub fn say(&mut self, tone: Tone, text: impl AsRef<str>) -> Result<()> {
        self.display.say(&Line::new(tone, text))
    }

    /// Fails if there are obstacles. Else it lists the changes, and unless `is_agreed` asks.
    pub fn confirm(
        &mut self,
        obstacles: &[String],
        changes: &[&Change],
        is_agreed: bool,
    ) -> Result<()> {
        if !obstacles.is_empty() {
            obstacles.iter().for_each(|it| output::note(it));
            bail!("nothing was changed. See to the above, and run this again.");
        }
        if is_agreed || changes.is_empty() {
            return Ok(());
        }
        self.say(
            Tone::Heading,
            format!("In the cluster at {}, this will:", self.cluster.server),
        )?;
        for change in changes {
            self.say(Tone::Plain, format!("  {change}"))?;
        }
        output::confirm("Go on?")
    }

    /// Returns once a deleted object has gone. One that is being deleted is created only after that.
    pub async fn make(&mut self, change: &Change) -> Result<()> {
        let cluster = self.cluster;
        if matches!(change.action, Action::Create(_)) {
            self.wait_until_deleted(&change.object).await?;
        }
        change.make(cluster).await?;
        if change.is_deletion() {
            self.wait_until_deleted(&change.object).await?;
        }
        self.say(Tone::Good, format!("✓ {change}"))
    }

    async fn wait_until_deleted(&mut self, object: &Name) -> Result<()> {
        let waits = |it: &PartialObjectMeta| {
            it.metadata
                .deletion_timestamp
                .as_ref()
                .map(|_| "It is being deleted.".into())
        };
        self.wait(object, waits).await
    }

    /// Waits until `waits_for` gives no reason. It is an error if the object is gone.
    pub async fn wait_for(
        &mut self,
        object: &Name,
        waits_for: impl Fn(&Reported) -> Option<String>,
    ) -> Result<()> {
        self.wait(object, waits_for).await?;
        let exists = find::<PartialObjectMeta>(self.cluster, object)
            .await?
            .is_some();
        ensure!(
            exists,
            "{object} has been deleted meanwhile. Stop whatever does that, and run this again."
        );
        Ok(())
    }

    /// Waits until the object is gone, or `waits_for` gives no reason.
    pub async fn wait<T: serde::de::DeserializeOwned>(
        &mut self,
        object: &Name,
        waits_for: impl Fn(&T) -> Option<String>,
    ) -> Result<()> {
        let cluster = self.cluster;
        let look = async || {
            let reason = find(cluster, object).await?.as_ref().and_then(&waits_for);
            let lines = reason
                .iter()
                .map(|it| Line::new(Tone::Waiting, format!("Waiting for {object}: {it}")));
            Ok((lines.collect(), reason.is_none().then_some(())))
        };
        match self.display.poll(self.timeout, look).await {
            Err(error) if crate::cluster::code(&error).is_none() => {
                bail!("stopped waiting for {object}. Run this again to go on.")
            }
            result => result,
        }
    }
}
