//! One view of the kinds that have certificates or a CA.

use std::str::FromStr;

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube::api::{ApiResource, ObjectMeta};
use serde::{Deserialize, Serialize};
use shared_api::Condition;
use shared_api::ConditionType::{self, Degraded, Ready, WorkloadsCurrent, WorkloadsReady};
use shared_api::grid::GridNetwork;
use shared_api::hub::GridCA;
use shared_api::ingress::IngressTLS;
use shared_api::reasons::issuing::Input;
use shared_api::reasons::validation::Workloads;
use shared_api::telemetry::{CaRotationStatus, CaStage, TelemetryTLS};
use shared_api::verification::{ConsumerStatus, VerificationStatus};
use shared_api::workloads::{CertificateStatus, WorkloadsStatus, leaf_digest};

use crate::cluster::{self, Cluster};

pub fn kinds() -> [ApiResource; 4] {
    [
        cluster::kind::<TelemetryTLS>(),
        cluster::kind::<IngressTLS>(),
        cluster::kind::<GridCA>(),
        cluster::kind::<GridNetwork>(),
    ]
}

/// `NAME` or `KIND/NAME` on the command line.
#[derive(Clone)]
pub struct Name {
    pub kind: ApiResource,
    pub name: String,
}

impl FromStr for Name {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, name) = text.split_once('/').unwrap_or(("telemetrytls", text));
        let kind = match kind.trim_end_matches(".gridtls.dev") {
            "ttls" => "telemetrytls",
            other => other,
        };
        let is_meant = |it: &ApiResource| it.kind.eq_ignore_ascii_case(kind) || it.plural == kind;
        let Some(kind) = kinds().into_iter().find(is_meant) else {
            bail!("the kind must be telemetrytls, ingresstls, gridnetwork or gridca");
        };
        Ok(Self {
            kind,
            name: name.into(),
        })
    }
}

impl Name {
    pub async fn get(&self, cluster: &Cluster) -> Result<Object> {
        cluster.get(&self.kind, &self.name).await
    }
}

#[derive(Deserialize)]
pub struct Object {
    pub kind: String,
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub status: Status,
    /// The objects that use its shared CA, if `status` has looked for them.
    #[serde(skip)]
    pub users: Vec<User>,
}

/// A TelemetryTLS that uses the CA of another.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    pub namespace: String,
    pub name: String,
    pub ready: bool,
    /// What it has told the owner that the stage must wait for.
    pub waiting_for: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    conditions: Vec<Condition>,
    issuer: Option<String>,
    waiting_for: Option<String>,
    certificates: Vec<CertificateStatus>,
    identity: Option<CertificateStatus>,
    pub ca_rotation: Option<CaRotationStatus>,
    pub users: Option<i32>,
    pub workloads: Option<WorkloadsStatus>,
    pub verification: Option<VerificationStatus>,
}

/// What `-o` prints of an object.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary<'a> {
    pub kind: &'a str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
    pub ready: bool,
    /// What needs a person.
    pub problems: Vec<Problem>,
    pub waiting_for: Option<&'a str>,
    pub earliest_expiry: Option<Timestamp>,
    pub issuer: Option<&'a str>,
    pub ca_rotation: Option<&'a CaRotationStatus>,
    pub certificates: &'a [CertificateStatus],
    pub consumers: &'a [ConsumerStatus],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub users: &'a [User],
}

#[derive(Serialize)]
pub struct Problem {
    pub reason: String,
    pub message: String,
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.metadata.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name()),
            None => write!(f, "{} {}", self.kind, self.name()),
        }
    }
}

impl Object {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn condition(&self, type_: ConditionType) -> Option<&Condition> {
        Condition::find(&self.status.conditions, type_)
    }

    pub fn is_unmanaged(&self) -> bool {
        self.condition(Ready)
            .is_some_and(|it| it.is_because(Input::Unmanaged))
    }

    pub fn certificates(&self) -> &[CertificateStatus] {
        match &self.status.identity {
            Some(identity) => std::slice::from_ref(identity),
            None => &self.status.certificates,
        }
    }

    pub fn consumers(&self) -> &[ConsumerStatus] {
        self.status
            .verification
            .as_ref()
            .map_or(&[], |it| &it.consumers)
    }

    pub fn stage(&self) -> CaStage {
        self.status
            .ca_rotation
            .as_ref()
            .map(|it| it.stage)
            .unwrap_or_default()
    }

    pub fn stage_since(&self) -> Option<Timestamp> {
        self.status.ca_rotation.as_ref()?.since
    }

    pub fn left_behind(&self) -> Option<&str> {
        self.status.ca_rotation.as_ref()?.left_behind.as_deref()
    }

    /// Whether every consumer runs the certificates that status lists, and is as ready as before.
    pub fn is_rolled_out(&self) -> bool {
        let leaves = self.certificates();
        let digest = (!leaves.is_empty()).then(|| leaf_digest(leaves.iter().map(|it| &it.sha256)));
        self.status.workloads.as_ref().is_none_or(|it| {
            let is_done = it.waiting_for.is_empty() || it.awaiting_renewal.is_some();
            is_done && it.rollouts.is_empty() && it.leaf_sha256 == digest
        })
    }

    pub fn summary(&self, now: Timestamp) -> Summary<'_> {
        let rotation = self.status.ca_rotation.as_ref();
        let late = rotation.and_then(|it| it.waiting_for.as_deref());
        Summary {
            kind: &self.kind,
            namespace: self.metadata.namespace.as_deref(),
            name: self.name(),
            ready: self.current_ready().is_some_and(Condition::is_true)
                && self.expiry().is_none_or(|end| now < end),
            problems: self.problems(now),
            waiting_for: self.status.waiting_for.as_deref().or(late),
            earliest_expiry: self.expiry(),
            issuer: self.status.issuer.as_deref(),
            ca_rotation: rotation,
            certificates: self.certificates(),
            consumers: self.consumers(),
            users: &self.users,
        }
    }

    fn expiry(&self) -> Option<Timestamp> {
        let ca = self.status.ca_rotation.as_ref().and_then(|it| it.not_after);
        self.certificates()
            .iter()
            .map(|it| it.not_after)
            .min()
            .or(ca)
    }

    fn current_ready(&self) -> Option<&Condition> {
        self.condition(Ready)
            .filter(|it| it.observed_generation == self.metadata.generation)
    }

    fn problems(&self, now: Timestamp) -> Vec<Problem> {
        let one = |reason: &str, message: &str| {
            vec![Problem {
                reason: reason.into(),
                message: message.into(),
            }]
        };
        let Some(ready) = self.current_ready() else {
            return one(
                "Pending",
                "No controller has reported on this spec yet. If that lasts, check that they run.",
            );
        };
        if self.is_unmanaged() {
            return Vec::new();
        }
        if ready.is_true() && self.expiry().is_some_and(|end| end <= now) {
            return one(
                "ExpiryPassed",
                "A certificate has expired, and status doesn't say so. Check that the controllers run.",
            );
        }
        let ends_by_itself = |it: &Condition| {
            let reasons = [
                Workloads::RollingOut,
                Workloads::AwaitingWindow,
                Workloads::AwaitingRenewal,
            ];
            reasons.into_iter().any(|reason| it.is_because(reason))
        };
        let bad = [
            Some(ready).filter(|it| !it.is_true()),
            self.condition(Degraded).filter(|it| it.is_true()),
            self.condition(WorkloadsCurrent)
                .filter(|it| !it.is_true() && !ends_by_itself(it)),
            self.condition(WorkloadsReady).filter(|it| it.is_false()),
        ];
        let mut problems: Vec<Problem> = Vec::new();
        for condition in bad.into_iter().flatten() {
            if !problems
                .iter()
                .any(|it| it.message.contains(&condition.message))
            {
                problems.extend(one(&condition.reason, &condition.message));
            }
        }
        problems
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_status_that_has_gone_stale_needs_a_person() {
        let reasons = |generation: i64, now: &str, current: &str| {
            let condition = |type_, status, reason| json!({"type": type_, "status": status, "reason": reason, "message": reason, "observedGeneration": 1, "lastTransitionTime": now});
            let end = "2030-01-01T00:00:00Z";
            let status = json!({
                "conditions": [condition("Ready", "True", "Ready"), condition("WorkloadsCurrent", "False", current)],
                "certificates": [{"secretName": "a", "notAfter": end, "dueAt": end, "sha256": ""}],
            });
            let object = json!({"kind": "TelemetryTLS", "metadata": {"generation": generation}, "status": status});
            let problems = Object::deserialize(object)
                .unwrap()
                .problems(now.parse().unwrap());
            String::from_iter(problems.into_iter().map(|it| it.reason))
        };
        let (before, after) = ("2029-01-01T00:00:00Z", "2031-01-01T00:00:00Z");
        assert_eq!(reasons(1, before, "RollingOut"), "");
        assert_eq!(reasons(1, before, "AwaitingWindow"), "");
        assert_eq!(reasons(1, before, "AwaitingRenewal"), "");
        assert_eq!(reasons(1, before, "AwaitingConsumers"), "AwaitingConsumers");
        assert_eq!(reasons(2, before, "RollingOut"), "Pending");
        assert_eq!(reasons(1, after, "RollingOut"), "ExpiryPassed");
    }
}
