//! The consumers that mount nothing, and how each shows what it has. gridtls restarts none of them.

use std::sync::Arc;

use shared_api::reasons::validation::{Inferred, Workloads};
use shared_api::verification::Evidence;

use crate::model::{Name, Pod};
use crate::verify::Endpoint;

/// A webhook, an Ingress, a monitor or the like, or a Service in `rollout.consumers`.
#[derive(Clone, Debug, Default)]
pub struct Unmounted {
    pub name: Name,
    /// It is annotated with the policy `None`.
    pub is_left_alone: bool,
    /// False if it uses only the CAs.
    pub has_certificate: bool,
    pub checks: Vec<Check>,
    /// The fingerprints of the object's CAs that its `caBundle` lacks, whether or not it needs them now.
    pub missing_cas: Vec<String>,
}

/// One thing that must hold of a consumer.
#[derive(Clone, Debug)]
pub enum Check {
    /// A handshake at each host and port shows the endpoint's leaf, or gets no answer.
    Listener(Endpoint, Vec<(String, u16)>),
    /// A handshake with each of these pods that the endpoint's Service selects shows its material.
    Pods(Endpoint, Vec<Arc<Pod>>),
    /// The caller has compared what it holds with the present material.
    Compared(Evidence, Option<Late>),
    /// It lacks the bundle, which ca-injector-controller brings and reports on.
    AwaitsInjector,
    /// Nothing can show what it has, and nothing waits for it.
    Inferred(Inferred),
    /// It should be known what it has, and is not. This is a sentence with the cause and the fix.
    Unknown(String),
}

/// Why a consumer is waited for.
#[derive(Clone, Debug)]
pub struct Late {
    pub reason: Workloads,
    /// In a few words.
    pub summary: &'static str,
    /// The cause and the fix.
    pub message: String,
    pub lacks_ca: bool,
    pub lacks_leaf: bool,
}

impl Late {
    /// For [`Check::Unknown`]. It may lack anything, so it also closes a gate that was open.
    pub(crate) fn unknown(message: String) -> Self {
        Self {
            reason: Workloads::AwaitingConsumers,
            summary: "can't be verified",
            message,
            lacks_ca: true,
            lacks_leaf: true,
        }
    }
}
