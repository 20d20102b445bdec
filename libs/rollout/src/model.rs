//! Pods and workloads, reduced to the fields that a rollout needs.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
pub use shared_api::Name;
use shared_api::workloads::Policy;

/// One way in which a pod takes in a Secret or ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub source: Name,
    /// The one key that it takes. `None` for all of them.
    pub key: Option<String>,
    /// Whether the pod starts without it.
    pub is_optional: bool,
    /// False for an environment variable or a `subPath`, which the kubelet never updates.
    pub is_refreshed: bool,
}

/// A pod's controller, or the pod itself if it has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub api_version: String,
    pub uid: String,
}

/// What is kept of a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub workload: Name,
    pub owner: Owner,
    pub uses: Vec<Use>,
    pub created: Timestamp,
    /// When the first of its running containers started.
    pub started: Option<Timestamp>,
    /// Empty until it is scheduled.
    pub node: String,
    /// Its `gridtls.dev/tls-hash` annotation.
    pub hash: Option<String>,
    /// Its `gridtls.dev/tls-parts` annotation.
    pub parts: String,
    /// Its own `gridtls.dev/rollout`, for a workload that we can't read.
    pub policy: Option<Policy>,
    pub is_ready: bool,
    /// Why a container waits, where waiting longer won't help.
    pub failure: Option<String>,
    /// None of its containers has ever run.
    pub is_pending: bool,
    pub is_terminating: bool,
    /// Its `restartPolicy` is not `Always`, so to end it would lose its work.
    pub runs_to_completion: bool,
    pub network: Network,
}

/// How a Service reaches a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    pub labels: Vec<(String, String)>,
    /// Its primary address comes first. Empty until it has one.
    pub addresses: Vec<IpAddr>,
    /// Its TCP ports that have a name.
    pub ports: Vec<(String, u16)>,
}

/// What is kept of a Deployment, StatefulSet or DaemonSet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub name: Name,
    pub uid: String,
    pub resource_version: String,
    pub uses: Vec<Use>,
    pub template_hash: Option<String>,
    pub policy: Option<Policy>,
    pub wanted: i32,
    pub ready: i32,
    /// An operator controls it, and may revert a change to its template.
    pub is_controlled: bool,
    pub is_paused: bool,
    pub strategy: Strategy,
    /// It is a StatefulSet that updates no pod while another is not ready.
    pub is_ordered: bool,
    /// A pod's replacement may start before that pod is gone.
    pub surges: bool,
    pub progress_deadline: Option<SignedDuration>,
}

/// Which pods a change of the template replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Strategy {
    #[default]
    All,
    /// Those from this ordinal on.
    Partition(i32),
    OnDelete,
}

/// A workload with its pods that use something of ours.
#[derive(Clone, Debug, Default)]
pub struct Consumer {
    pub name: Name,
    /// Absent for a kind that has no template that we know.
    pub workload: Option<Arc<Workload>>,
    pub pods: Vec<Arc<Pod>>,
}
