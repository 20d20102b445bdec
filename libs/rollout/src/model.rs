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
    /// False if no running program gets a change: for an environment variable, a `subPath`, or a volume that only an
    /// init container mounts.
    pub is_refreshed: bool,
}

/// The object that controls another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub name: Name,
    pub api_version: String,
    pub uid: String,
}

/// The policies that an object's annotations ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Annotated {
    pub policy: Option<Policy>,
    pub on_trust_change: Option<Policy>,
    /// One of the two has a value that is no policy.
    pub is_invalid: bool,
}

/// What is kept of a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    /// Its workload, as far as the pod itself shows that.
    pub workload: Name,
    /// Its controller, or the pod itself if it has none.
    pub owner: Owner,
    /// Only its metadata could be read, and `uses` has all that it may use.
    pub is_unreadable: bool,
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
    /// These count if its workload has none, or is of a kind that we can't read.
    pub annotated: Annotated,
    pub is_ready: bool,
    /// Why a container waits, where waiting longer won't help.
    pub failure: Option<String>,
    /// Why it doesn't start, in the words of its own status.
    pub report: Option<Box<str>>,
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
    pub annotated: Annotated,
    /// Only its metadata could be read.
    pub is_unreadable: bool,
    pub wanted: i32,
    pub ready: i32,
    /// Why it doesn't move, in the words of its own status.
    pub report: Option<Box<str>>,
    /// The operator's object that controls it. That operator may revert a change to its template.
    pub controller: Option<Name>,
    pub is_paused: bool,
    pub strategy: Strategy,
    /// Present for a StatefulSet.
    pub members: Option<Members>,
    /// A pod's replacement may start before that pod is gone.
    pub surges: bool,
    pub progress_deadline: Option<SignedDuration>,
}

/// How a StatefulSet replaces its pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Members {
    /// It updates no pod while another is not ready.
    Ordered,
    /// A change of its template ends its last pod at once, whatever state the others are in.
    Parallel {
        /// By its status, its last update is over and every pod is available.
        is_at_rest: bool,
    },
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
    /// For any other kind: the workload, as an owner reference names it.
    pub owner: Option<Owner>,
    pub pods: Vec<Arc<Pod>>,
}
