//! The writes that a plan can hold, and carrying them out.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Resource;
use kube::api::ObjectMeta;
use scaffold::{Context, Event, Key, Next, Reader, StoreError};
use shared_api::names::annotation;
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::{ConditionType, DesiredCondition, MetadataExt};

use crate::cert_manager::{self, Certificate};

/// On a Secret that is to outlive its owner.
pub const RETAIN: &str = "gridtls.dev/retain";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Certificate,
    ConfigMap,
    Secret,
}

pub enum Change {
    Secret(Box<Secret>),
    ConfigMap(Box<ConfigMap>),
    Certificate(Box<Certificate>),
    /// Asks cert-manager to renew, then stores this Certificate's annotations, which say what for.
    Renew(Box<Certificate>),
    Delete(Kind, Box<ObjectMeta>),
}

pub struct Write {
    pub change: Change,
    /// Told once the change is made.
    pub events: Vec<Event>,
}

impl Write {
    pub fn new(change: Change, events: impl IntoIterator<Item = Event>) -> Self {
        Self {
            change,
            events: events.into_iter().collect(),
        }
    }

    pub fn delete(kind: Kind, meta: ObjectMeta) -> Self {
        let message = format!(
            "Deleted {kind:?} {}, which is no longer asked for.",
            Key::of(&meta)
        );
        Self::new(
            Change::Delete(kind, meta.into()),
            [Event::normal(IssuingEvent::Removed, message)],
        )
    }
}

/// How a plan's writes went, and when to look again.
pub enum Outcome {
    /// Each was made or refused, so there is something to report.
    Done(Next),
    /// The API server is away. Unlike that of an error, this retry doesn't sleep past an expiry.
    Unanswered(Next),
}

/// The object that things are made for.
pub struct Owner {
    /// The value of the owner annotation.
    pub mark: String,
    meta: ObjectMeta,
    reference: Option<k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference>,
}

impl Owner {
    pub fn of<K: Resource<DynamicType = ()>>(object: &K, mark: String) -> Self {
        let meta = ObjectMeta {
            namespace: object.meta().namespace.clone(),
            uid: object.meta().uid.clone(),
            ..ObjectMeta::default()
        };
        Self {
            mark,
            meta,
            reference: object.owner_ref(&()),
        }
    }

    /// Whether the object is this owner's. Its owner reference vouches for one whose annotations were wiped.
    pub fn owns(&self, object: &impl Resource) -> bool {
        let is_referred = object
            .meta()
            .owner_references
            .iter()
            .flatten()
            .any(|held| Some(&held.uid) == self.meta.uid.as_ref());
        object.belongs_to(&self.mark)
            || (is_referred && object.annotation(annotation::OWNER).is_none())
    }

    /// Whether we wrote the object for this owner under this very name. Nothing else is ever deleted.
    pub fn wrote(&self, meta: &ObjectMeta) -> bool {
        is_written_for(&self.mark, meta)
    }

    /// Marks the object as this owner's, to go with it unless `retain`. No reference crosses a namespace.
    pub fn adopt(&self, object: &mut impl Resource, retain: bool) {
        object.claim(&self.mark);
        let name = Key::of(object.meta()).to_string();
        object.set_annotation(annotation::WRITTEN_AS, Some(&name));
        object.set_annotation(RETAIN, retain.then_some("true"));
        let meta = object.meta_mut();
        let wanted = self
            .reference
            .as_ref()
            .filter(|_| !retain && meta.namespace == self.meta.namespace);
        let mut references = meta.owner_references.take().unwrap_or_default();
        let is_to_us = |kind: &str, name: &str| {
            self.reference
                .as_ref()
                .is_some_and(|us| us.kind == kind && us.name == name)
        };
        references.retain(|held| !is_to_us(&held.kind, &held.name) || Some(held) == wanted);
        references.extend(
            wanted
                .filter(|wanted| !references.contains(wanted))
                .cloned(),
        );
        meta.owner_references = (!references.is_empty()).then_some(references);
    }
}

/// [`Owner::wrote`], by the value of the owner annotation.
pub fn is_written_for(owner: &str, meta: &ObjectMeta) -> bool {
    let value = |key: &str| meta.annotations.as_ref()?.get(key).map(String::as_str);
    value(annotation::OWNER) == Some(owner)
        && value(annotation::WRITTEN_AS) == Some(&Key::of(meta).to_string())
}

/// Whether two objects have the same metadata, but for the note of their name, which an older release didn't write.
pub fn has_same_metadata(existing: &impl Resource, wanted: &impl Resource) -> bool {
    let mut existing = existing.meta().clone();
    let name = Key::of(&existing).to_string();
    existing
        .annotations
        .get_or_insert_default()
        .entry(annotation::WRITTEN_AS.into())
        .or_insert(name);
    existing == *wanted.meta()
}

/// The reads and writes of one pass.
pub struct Readers<'a> {
    pub secrets: Reader<'a, Secret>,
    pub config_maps: Reader<'a, ConfigMap>,
    pub certificates: Reader<'a, Certificate>,
}

impl Readers<'_> {
    pub async fn metadata(&self, kind: Kind, key: &Key) -> Result<Option<ObjectMeta>, StoreError> {
        let (namespace, name) = (key.namespace(), key.name());
        Ok(match kind {
            Kind::Secret => self
                .secrets
                .get(namespace, name)
                .await?
                .map(|it| it.metadata.clone()),
            Kind::ConfigMap => self
                .config_maps
                .get(namespace, name)
                .await?
                .map(|it| it.metadata.clone()),
            Kind::Certificate => self
                .certificates
                .get(namespace, name)
                .await?
                .map(|it| it.metadata.clone()),
        })
    }

    /// Makes the writes in order. One that the API server turns down fails its condition in `verdicts`, and stops no other.
    pub async fn carry_out<K: Resource<DynamicType = ()>>(
        &self,
        ctx: &Context,
        object: &K,
        writes: Vec<Write>,
        verdicts: &mut [DesiredCondition],
        next: Next,
    ) -> Result<Outcome, StoreError> {
        let mut refused = Vec::new();
        for Write { change, events } in writes {
            match self.make(ctx, &change).await {
                Ok(()) => {
                    for event in events {
                        ctx.emit(object, event).await;
                    }
                }
                Err(error) if error.is_conflict() => return Err(error),
                Err(error) => {
                    tracing::warn!("{error}");
                    if error.code().is_none() {
                        return Ok(Outcome::Unanswered(next.retry()));
                    }
                    let is_bundle = matches!(
                        change,
                        Change::ConfigMap(_) | Change::Delete(Kind::ConfigMap, _)
                    );
                    let type_ = if is_bundle {
                        ConditionType::BundlePublished
                    } else {
                        ConditionType::Issued
                    };
                    refused.push(DesiredCondition::new_false(
                        type_,
                        Issuing::WriteRefused,
                        error.summary(),
                    ));
                }
            }
        }
        for verdict in verdicts {
            refused
                .iter()
                .find(|refusal| refusal.type_ == verdict.type_)
                .inspect(|refusal| verdict.clone_from(refusal));
        }
        Ok(Outcome::Done(if refused.is_empty() {
            next
        } else {
            next.retry()
        }))
    }

    pub async fn make(&self, ctx: &Context, change: &Change) -> Result<(), StoreError> {
        match change {
            Change::Secret(secret) => self.secrets.save(secret).await.map(drop),
            Change::ConfigMap(config_map) => self.config_maps.save(config_map).await.map(drop),
            Change::Certificate(certificate) => self.certificates.save(certificate).await.map(drop),
            Change::Renew(certificate) => {
                let key = Key::of(&certificate.metadata);
                let certificates = ctx.store().namespaced::<Certificate>(key.namespace());
                let asked = certificates
                    .merge(
                        key.name(),
                        "status",
                        &cert_manager::issuing(certificate, Timestamp::now()),
                    )
                    .await?;
                // cert-manager is at work on it by now, so its resourceVersion is no condition to write on.
                let marks = serde_json::json!({"metadata": {"uid": asked.metadata.uid, "annotations": certificate.metadata.annotations}});
                self.certificates
                    .absorb(certificates.merge(key.name(), "", &marks).await?);
                Ok(())
            }
            Change::Delete(Kind::Secret, meta) => self.secrets.delete(meta).await,
            Change::Delete(Kind::ConfigMap, meta) => self.config_maps.delete(meta).await,
            Change::Delete(Kind::Certificate, meta) => self.certificates.delete(meta).await,
        }
    }
}
