//! What a reconcile is to do and to report.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use shared_api::{DesiredCondition, Event};

use crate::inputs::Inputs;
use crate::pending::Pending;

pub struct Plan {
    pub accepted: DesiredCondition,
    pub resolved: DesiredCondition,
    pub enrolled: DesiredCondition,
    /// `Enrolled` by an identity that has not expired. No trouble with the next enrollment makes that untrue.
    pub still_enrolled: Option<DesiredCondition>,
    pub step: Step,
    pub requeue_at: Option<Timestamp>,
}

impl Plan {
    /// The three conditions, where `enrolled` says how the enrollment stands.
    pub fn conditions(&self, mut enrolled: DesiredCondition) -> Vec<DesiredCondition> {
        if let Some(current) = self
            .still_enrolled
            .clone()
            .filter(|current| *current != enrolled)
        {
            let message = format!(
                "{} Enrolling again ({}): {}",
                current.message, enrolled.reason, enrolled.message
            );
            enrolled = DesiredCondition { message, ..current };
        }
        vec![self.accepted.clone(), self.resolved.clone(), enrolled]
    }
}

pub enum Step {
    None,
    /// Saves these in order, then tells of it.
    Save(Vec<Secret>, Option<Event>),
    /// The same, but each try makes new keys, so a first write must not bring the next try at once.
    SelfSign(Vec<Secret>, Event),
    /// Connects, saves the request as unanswered, and sends it.
    Send(Box<Inputs>, Box<Pending>),
}

impl Step {
    /// For a step that must not be repeated at once: what changes when it is worth another try.
    pub fn input_hash(&self) -> Option<String> {
        match self {
            Self::Send(inputs, _) => Some(inputs.input_hash.clone()),
            Self::SelfSign(..) => Some("placeholder".into()),
            Self::None | Self::Save(..) => None,
        }
    }
}
