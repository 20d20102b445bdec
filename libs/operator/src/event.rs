//! Writes Events. kube's own `Recorder` would merge two that differ only in their notes.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::PostParams;
use kube::runtime::events::{Event, EventType};
use kube::{Api, Client};

use crate::ApiExt;

/// Logs Events and writes them. A failure is only logged, since the work that it tells of is done.
#[derive(Clone)]
pub struct Recorder {
    pub(crate) client: Client,
    pub(crate) reporter: &'static str,
}

impl Recorder {
    /// `kubectl describe` needs the reference to have a UID.
    pub async fn publish(&self, event: impl Into<Event>, object: ObjectReference) {
        self.create(event.into(), object, fastrand::u64(..)).await;
    }

    /// For a state that will be seen again: while the object has this very Event, it gets no other.
    pub async fn publish_once(&self, event: impl Into<Event>, object: ObjectReference) {
        let event = event.into();
        let mut hasher = DefaultHasher::new();
        (&object.uid, &event.reason, &event.note).hash(&mut hasher);
        self.create(event, object, hasher.finish()).await;
    }

    async fn create(&self, event: Event, object: ObjectReference, id: u64) {
        let kind = object.kind.as_deref().unwrap_or_default();
        let name = object.name.as_deref().unwrap_or_default();
        let note = event.note.unwrap_or_default();
        match event.type_ {
            EventType::Normal => tracing::info!(reason = event.reason, "{kind} {name}: {note}"),
            EventType::Warning => tracing::warn!(reason = event.reason, "{kind} {name}: {note}"),
        }
        // Kubernetes keeps the Events of cluster-scoped objects in `default`.
        let namespace = object.namespace.as_deref().unwrap_or("default");
        let events = Api::<core::Event>::namespaced(self.client.clone(), namespace);
        let stem = format!("{name:.200}");
        let now = Some(Time(Timestamp::now()));
        let mut event = core::Event {
            type_: Some(format!("{:?}", event.type_)),
            reason: Some(event.reason),
            message: Some(format!("{note:.1024}")),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            source: Some(EventSource {
                component: Some(self.reporter.into()),
                host: None,
            }),
            reporting_component: Some(self.reporter.into()),
            involved_object: object,
            ..core::Event::default()
        };
        event.metadata.name = Some(format!("{}.{id:016x}", stem.trim_end_matches(['-', '.'])));
        let params = PostParams {
            dry_run: false,
            field_manager: Some(self.reporter.into()),
        };
        if let Err(error) = events.save(&params, &event).await
            && !error.is_conflict()
        {
            tracing::warn!("{error}");
        }
    }
}
