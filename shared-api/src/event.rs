//! Events, as a pure function can return them.

use kube::runtime::events::{self, EventType};

use crate::Reason;

/// Something that happened to an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub type_: EventType,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    /// Something that went as it should.
    pub fn normal(reason: impl Reason, message: impl Into<String>) -> Self {
        Self {
            type_: EventType::Normal,
            reason: reason.as_str(),
            message: message.into(),
        }
    }

    /// Something that a person should know.
    pub fn warning(reason: impl Reason, message: impl Into<String>) -> Self {
        Self {
            type_: EventType::Warning,
            ..Self::normal(reason, message)
        }
    }
}

impl From<Event> for events::Event {
    fn from(event: Event) -> Self {
        Self {
            type_: event.type_,
            reason: event.reason.into(),
            note: Some(event.message),
            action: "Reconcile".into(),
            secondary: None,
        }
    }
}
