//! The writes that a plan can hold, and carrying them out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;

use issuer::cert_manager::{self, Certificate, CertificateWrite};
use issuer::{HubError, SignError};
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference, Secret};
use kube::api::{ObjectMeta, Patch};
use kube::runtime::controller::Action;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use operator::{ApiError, Error, Kind, Reader, lock, requeue_at};
use serde::Serialize;
use serde_json::json;
use shared_api::ConditionType::{BundlePublished, Issued};
use shared_api::names::annotation;
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::{ConditionStatus, DesiredCondition, Event, MetadataExt};
use tls_secrets::Owner;

use crate::caches::{Caches, Readers};
use crate::children::{Child, ChildKind};
use crate::conflicts::{Fields, WriteHistory, describe};
use crate::new_leaf::NewLeaf;

pub enum Write {
    /// The Events follow the write.
    Secret(Box<Secret>, Vec<Event>),
    /// A Secret whose leaf is yet to be issued.
    Leaf(Box<NewLeaf>),
    ConfigMap(Box<ConfigMap>, Option<Event>),
    Certificate(CertificateWrite),
    Delete(ChildKind, Box<ObjectMeta>),
}

impl Write {
    /// The metadata of the bundle or target that it writes.
    fn bundle(&self) -> Option<&ObjectMeta> {
        match self {
            Self::ConfigMap(it, _) => Some(&it.metadata),
            Self::Secret(it, _) => it.annotation(annotation::BUNDLE_KEYS).map(|_| &it.metadata),
            Self::Leaf(_) | Self::Certificate(_) | Self::Delete(..) => None,
        }
    }

    pub fn child(&self) -> Child {
        match self {
            Self::Secret(secret, _) => Child::of(ChildKind::Secret, &secret.metadata),
            Self::Leaf(leaf) => Child::of(ChildKind::Secret, &leaf.secret.metadata),
            Self::ConfigMap(config_map, _) => Child::of(ChildKind::ConfigMap, &config_map.metadata),
            Self::Certificate(CertificateWrite::Save(it) | CertificateWrite::Renew(it)) => {
                Child::of(ChildKind::Certificate, &it.metadata)
            }
            Self::Delete(kind, meta) => Child::of(*kind, meta),
        }
    }
}

/// The recent writes of each owner, by its ID.
pub type Histories = Mutex<HashMap<String, HashMap<Child, WriteHistory>>>;

/// Makes the writes of one reconcile. One that fails stops no other, and is not tried twice.
pub struct Writer<'a> {
    caches: &'a Caches,
    readers: &'a Readers<'a>,
    histories: &'a Histories,
    owner: Owner,
    object: ObjectReference,
    /// A new object's first writes are not worth remembering.
    is_new: bool,
    /// If it is set, the Events that are no warnings go here, and are not published.
    pub held_events: Option<Vec<Event>>,
    failed: BTreeMap<Child, Failure>,
    /// The bundles and targets that it has tried to write.
    bundles: BTreeSet<Child>,
}

enum Failure {
    Refused(String),
    /// A copy of the bundle could not be created in another namespace. No pod runs on it, so it holds nothing up.
    NotCopied(String),
    /// Another program keeps undoing it, so it waits until then.
    Reverted(String, Timestamp),
    /// With whether the Secret has a leaf that works meanwhile.
    Hub(HubError, bool),
}

impl<'a> Writer<'a> {
    pub fn new<K: Kind>(
        caches: &'a Caches,
        readers: &'a Readers<'a>,
        histories: &'a Histories,
        object: &K,
        is_new: bool,
    ) -> Self {
        let owner = Owner::of(object);
        Self {
            caches,
            readers,
            histories,
            owner,
            object: object.object_ref(&()),
            is_new,
            held_events: None,
            failed: BTreeMap::new(),
            bundles: BTreeSet::new(),
        }
    }

    pub fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }

    pub fn has_failed(&self, child: &Child) -> bool {
        self.failed.contains_key(child)
    }

    /// Makes the writes in order, and returns whether there were any to try. An error means that the
    /// API server is away.
    pub async fn write_all(&mut self, mut writes: Vec<Write>) -> Result<bool, Error> {
        writes.retain(|write| !self.has_failed(&write.child()));
        let has_writes = !writes.is_empty();
        for write in writes {
            let child = write.child();
            let bundle = write.bundle();
            let is_new_copy = bundle.is_some_and(|it| it.uid.is_none())
                && child.namespace != self.owner.namespace();
            self.bundles.extend(bundle.map(|_| child.clone()));
            match self.write(&child, write).await {
                Ok(()) => {}
                // The next round reads it again.
                Err(Error::Api(error)) if error.is_conflict() => tracing::debug!("{error}"),
                Err(Error::Api(error)) if error.code().is_none() => return Err(error.into()),
                Err(error) => {
                    tracing::warn!("{error:#}");
                    let message = match error {
                        Error::Api(error) => error.summary(),
                        error => format!("Cannot issue the certificate of {child}: {error:#}."),
                    };
                    let failure = match is_new_copy {
                        true => Failure::NotCopied(message),
                        false => Failure::Refused(message),
                    };
                    self.failed.insert(child, failure);
                }
            }
        }
        Ok(has_writes)
    }

    /// Makes `conditions` false where a write failed, and returns what the reconcile ends in.
    pub fn finish(
        self,
        conditions: &mut [DesiredCondition],
        mut requeue: Option<Timestamp>,
    ) -> Result<Action, Error> {
        let now = Timestamp::now();
        let mut failed = self.failed;
        let mut histories = lock(self.histories);
        if let Some(own) = histories.get_mut(&self.owner.id) {
            own.retain(|_, history| history.is_remembered(now));
            for (child, history) in own.iter() {
                if let Some((message, until)) = history.recent_conflict(now) {
                    failed
                        .entry(child.clone())
                        .or_insert(Failure::Reverted(message.into(), until));
                }
            }
            if own.is_empty() {
                histories.remove(&self.owner.id);
            }
        }
        let mut is_refused = false;
        for (child, failure) in failed.into_iter().rev() {
            let type_ = if child.kind == ChildKind::ConfigMap || self.bundles.contains(&child) {
                BundlePublished
            } else {
                Issued
            };
            let failure = match failure {
                Failure::Refused(message) => {
                    is_refused = true;
                    DesiredCondition::new_false(type_, Issuing::WriteRefused, message)
                }
                Failure::NotCopied(message) => {
                    is_refused = true;
                    for condition in conditions.iter_mut().filter(|it| it.type_ == type_) {
                        condition.message +=
                            &format!(" Namespace {} has no copy yet. {message}", child.namespace);
                    }
                    continue;
                }
                Failure::Reverted(message, until) => {
                    requeue = Some(requeue.map_or(until, |time| time.min(until)));
                    DesiredCondition::new_false(type_, Issuing::WriterConflict, message)
                }
                Failure::Hub(
                    HubError {
                        reason,
                        message,
                        retry_at,
                    },
                    is_renewal,
                ) => {
                    requeue = Some(requeue.map_or(retry_at, |time| time.min(retry_at)));
                    // A hub that is away does no harm yet. `Degraded` tells when a leaf is overdue.
                    if !is_renewal || reason != Issuing::HubUnreachable {
                        DesiredCondition::new_false(
                            type_,
                            reason,
                            format!("{child} waits. {message}"),
                        )
                    } else if conditions
                        .iter()
                        .any(|it| it.type_ == type_ && it.status == ConditionStatus::True)
                    {
                        DesiredCondition::new_true(
                            type_,
                            format!("{child} waits to be renewed. {message}"),
                        )
                    } else {
                        continue;
                    }
                }
            };
            if let Some(condition) = conditions.iter_mut().find(|it| it.type_ == type_) {
                *condition = failure;
            }
        }
        match is_refused {
            true => Err(Error::Incomplete { by: requeue }),
            false => Ok(requeue_at(requeue)),
        }
    }

    async fn write(&mut self, child: &Child, write: Write) -> Result<(), Error> {
        let readers = self.readers;
        let events = match write {
            Write::Secret(secret, events) => {
                self.save(&readers.secrets, child, &secret, events).await?
            }
            Write::Leaf(leaf) => self.issue(child, *leaf).await?,
            Write::ConfigMap(config_map, event) => {
                let events = Vec::from_iter(event);
                self.save(&readers.config_maps, child, &config_map, events)
                    .await?
            }
            Write::Certificate(CertificateWrite::Save(certificate)) => {
                self.save(&readers.certificates, child, &certificate, Vec::new())
                    .await?
            }
            Write::Certificate(CertificateWrite::Renew(certificate)) => {
                let result = self.renew(&certificate).await;
                readers.certificates.invalidate(&certificate.metadata);
                result.map_err(|it| {
                    ApiError::new::<Certificate>("update", Some(&child.namespace), &child.name, it)
                })?;
                let message = format!("Asked cert-manager to renew Certificate {}.", child.name);
                vec![Event::normal(IssuingEvent::RenewalRequested, message)]
            }
            Write::Delete(kind, meta) => {
                readers.delete(kind, &meta).await?;
                vec![removed(child)]
            }
        };
        let recorder = self.caches.manager.recorder();
        for event in events {
            match &mut self.held_events {
                Some(held) if event.type_ == EventType::Normal => held.push(event),
                _ => recorder.publish(event, self.object.clone()).await,
            }
        }
        Ok(())
    }

    /// Has the leaf issued and saves its Secret. Returns the Events to publish.
    async fn issue(&mut self, child: &Child, leaf: NewLeaf) -> Result<Vec<Event>, Error> {
        let secrets = &self.readers.secrets;
        // No key is made for a write that has to wait.
        let found = secrets.get(&child.namespace, &child.name).await?;
        if self.backs_off(child, &Fields::of(found.as_deref())).await {
            return Ok(Vec::new());
        }
        let is_renewal = leaf.is_renewal();
        match leaf.issue().await {
            Ok((secret, events)) => self.save(secrets, child, &secret, events).await,
            Err(SignError::Hub(error)) => {
                self.failed
                    .insert(child.clone(), Failure::Hub(error, is_renewal));
                Ok(Vec::new())
            }
            Err(error) => Err(anyhow::Error::from(error).into()),
        }
    }

    /// Saves the object. Returns `events`, or none if the write has to wait.
    async fn save<K: Kind + Resource<Scope = NamespaceResourceScope> + Serialize>(
        &mut self,
        reader: &Reader<'_, K>,
        child: &Child,
        desired: &K,
        events: Vec<Event>,
    ) -> Result<Vec<Event>, Error> {
        let found = reader.get(&child.namespace, &child.name).await?;
        let is_remembered = found.is_some() || !self.is_new;
        let found = Fields::of(found.as_deref());
        if self.backs_off(child, &found).await {
            return Ok(Vec::new());
        }
        let now = Timestamp::now();
        self.caches.owned.expect(child, &self.owner);
        reader.save(desired).await?;
        if is_remembered {
            self.history(child, |it| {
                it.record(&found, &Fields::of(Some(desired)), now)
            });
        }
        Ok(events)
    }

    /// Whether another program keeps undoing our writes to the child, and it is too soon for the next.
    async fn backs_off(&mut self, child: &Child, found: &Fields) -> bool {
        let now = Timestamp::now();
        let is_conflict = lock(self.histories)
            .get(&self.owner.id)
            .and_then(|histories| histories.get(child))
            .is_some_and(|history| history.is_conflict(found, now));
        if !is_conflict {
            return false;
        }
        let managers = self.readers.managed_fields(child).await;
        let message = describe(&child.to_string(), &managers);
        self.history(child, |history| history.conflict = Some(message.clone()));
        let next_write = self.history(child, |history| history.next_write());
        if now < next_write {
            self.failed
                .insert(child.clone(), Failure::Reverted(message, next_write));
        }
        now < next_write
    }

    fn history<T>(&self, child: &Child, use_it: impl FnOnce(&mut WriteHistory) -> T) -> T {
        let mut histories = lock(self.histories);
        use_it(
            histories
                .entry(self.owner.id.clone())
                .or_default()
                .entry(child.clone())
                .or_default(),
        )
    }

    async fn renew(&self, certificate: &Certificate) -> kube::Result<()> {
        let api = self
            .readers
            .certificates
            .api(&certificate.namespace().unwrap_or_default());
        let name = certificate.name_any();
        let params = self.caches.manager.patch_params();
        let issuing = cert_manager::issuing(certificate, Timestamp::now());
        api.patch_status(&name, &params, &Patch::Merge(&issuing))
            .await?;
        // cert-manager is at work on it by now, so its resourceVersion is no condition to write on.
        let ObjectMeta {
            uid, annotations, ..
        } = &certificate.metadata;
        let patch = json!({"metadata": {"uid": uid, "annotations": annotations}});
        api.patch(&name, &params, &Patch::Merge(&patch))
            .await
            .map(drop)
    }
}

/// The Event for a child that has been deleted.
pub fn removed(child: &Child) -> Event {
    let message = format!("Deleted {child}, which is no longer asked for.");
    Event::normal(IssuingEvent::Removed, message)
}

/// `Issued` for an object whose reconcile could not read what it needs, after publishing that
/// as an Event. `None` if the API server is away or merely busy.
pub async fn read_failure<K: Kind>(
    caches: &Caches,
    object: &K,
    error: &ApiError,
) -> Option<DesiredCondition> {
    if error.is_transient() {
        return None;
    }
    if error.is_over_limit() {
        return Some(DesiredCondition::new_false(
            Issued,
            Issuing::OverLimit,
            error.summary(),
        ));
    }
    let event = Event::warning(IssuingEvent::ReadFailed, error.summary());
    caches
        .manager
        .recorder()
        .publish_once(event, object.object_ref(&()))
        .await;
    Some(DesiredCondition::new_unknown(
        Issued,
        Issuing::ReadFailed,
        error.summary(),
    ))
}
