//! The one way to write an Event.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::api::ObjectMeta;
use shared_api::{Reason, names};

use crate::Context;

const LONGEST_MESSAGE: usize = 1024;

/// Something that happened to an object. A pure function can return it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    once: bool,
}

impl Event {
    /// Something that went as it should.
    pub fn normal(reason: impl Reason, message: impl Into<String>) -> Self {
        Self {
            is_warning: false,
            reason: reason.as_str(),
            message: message.into(),
            once: false,
        }
    }

    /// Something that a person should know.
    pub fn warning(reason: impl Reason, message: impl Into<String>) -> Self {
        Self {
            is_warning: true,
            ..Self::normal(reason, message)
        }
    }

    /// For a state that a restart will see again: while the object has this very Event, it gets no second one.
    pub fn once(self) -> Self {
        Self { once: true, ..self }
    }
}

impl Context {
    /// Logs the Event and writes it on the object. A failure is only logged, since the work that it tells of is done.
    pub async fn emit<K: Resource<DynamicType = ()>>(&self, object: &K, event: Event) {
        self.emit_on(object.object_ref(&()), event).await;
    }

    /// [`Self::emit`], for an object of any kind. `kubectl describe` needs the reference to have its UID.
    pub async fn emit_on(&self, object: ObjectReference, event: Event) {
        let Event {
            is_warning,
            reason,
            message,
            once,
        } = event;
        let (kind, name) = (
            object.kind.as_deref().unwrap_or_default(),
            object.name.as_deref().unwrap_or_default(),
        );
        match is_warning {
            true => tracing::warn!(reason, "{kind} {name}: {message}"),
            false => tracing::info!(reason, "{kind} {name}: {message}"),
        }
        let id = match once {
            true => names::digest(&format!("{:?} {reason} {message}", object.uid)),
            false => format!("{:016x}", fastrand::u64(..)),
        };
        // Kubernetes keeps the Events of cluster-scoped objects in `default`.
        let namespace = object.namespace.clone().unwrap_or_else(|| "default".into());
        let now = Some(Time(Timestamp::now()));
        let manager = Some(self.component().manager().to_owned());
        let event = core::Event {
            metadata: ObjectMeta {
                name: Some(names::derived(name, &format!(".{id}"), names::MAX_NAME)),
                ..ObjectMeta::default()
            },
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            message: Some(message.chars().take(LONGEST_MESSAGE).collect()),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            source: Some(EventSource {
                component: manager.clone(),
                host: None,
            }),
            reporting_component: manager,
            involved_object: object,
            ..core::Event::default()
        };
        match self
            .store()
            .namespaced::<core::Event>(&namespace)
            .save(&event)
            .await
        {
            Err(error) if !error.is_conflict() => tracing::warn!("{error}"),
            _ => {}
        }
    }
}
