//! What the status of a pod and that of a workload have in common.

use kube::api::DynamicObject;
use serde::Deserialize;

pub fn has_ended(pod: &DynamicObject) -> bool {
    let phase = pod.data.pointer("/status/phase");
    phase.is_some_and(|it| it == "Succeeded" || it == "Failed")
}

/// A condition of a pod or workload.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    pub reason: String,
    pub message: String,
}

impl Condition {
    pub fn find<'a>(conditions: &'a [Self], type_: &str, status: &str) -> Option<&'a Self> {
        conditions
            .iter()
            .find(|it| it.type_ == type_ && it.status == status)
    }
}

/// A reason and a message from someone else's status, as one quotation of bounded length.
pub fn quoted(reason: &str, message: &str) -> Box<str> {
    format!("{:?}", format!("{reason:.60}: {message:.400}")).into()
}
