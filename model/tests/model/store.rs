//! The API server: objects, Secrets, ConfigMaps and Certificates, and who must look again after a write.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use issuer::Hub;
use issuer::cert_manager::Certificate;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::core::Status;
use kube::runtime::reflector::ObjectRef;
use operator::ApiError;
use shared_api::EnabledControllers;
use shared_api::names::label::GRID_ISSUER;
use shared_api::telemetry::{SharedWith, TelemetryTLS};
use telemetry_tls_controller::children::{Child, ChildKind};
use telemetry_tls_controller::cluster::{Cluster, Read};
use telemetry_tls_controller::index::{Entry, Index};

pub const DOMAIN: &str = "cluster.local";

/// A set of things that were read or written. Two names may share a bit, which only costs a reconcile.
pub type Names = u128;
pub const INDEX: Names = 1;
pub const HUB: Names = 2;
pub const PODS: Names = 4;

pub fn bit(namespace: &str, name: &str) -> Names {
    let bytes = namespace.bytes().chain(name.bytes());
    let hash = bytes.fold(0u32, |hash, byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    8 << (hash % 125)
}

/// The objects of one kind, each with the time of its last write. There are too few to need a map.
#[derive(Clone)]
pub struct Kind<K>(Vec<(Arc<K>, Timestamp)>);

impl<K> Default for Kind<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Resource> Kind<K> {
    fn position(&self, namespace: &str, name: &str) -> Option<usize> {
        self.0.iter().position(|(it, _)| {
            let meta = it.meta();
            meta.name.as_deref() == Some(name) && meta.namespace.as_deref() == Some(namespace)
        })
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<K>> {
        Some(&self.0[self.position(namespace, name)?].0)
    }

    pub fn written_at(&self, namespace: &str, name: &str) -> Option<Timestamp> {
        Some(self.0[self.position(namespace, name)?].1)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<K>> {
        self.0.iter().map(|(it, _)| it)
    }

    /// Returns its bit.
    fn save(&mut self, mut object: K, now: Timestamp) -> Names {
        let meta = object.meta_mut();
        let namespace = meta.namespace.clone().unwrap();
        let name = meta.name.clone().unwrap();
        meta.uid
            .get_or_insert_with(|| format!("{namespace}/{name} {now}"));
        meta.creation_timestamp.get_or_insert(Time(now));
        match self.position(&namespace, &name) {
            Some(place) => self.0[place] = (object.into(), now),
            None => self.0.push((object.into(), now)),
        }
        bit(&namespace, &name)
    }

    fn delete(&mut self, namespace: &str, name: &str) -> Names {
        if let Some(place) = self.position(namespace, name) {
            self.0.remove(place);
        }
        bit(namespace, name)
    }
}

#[derive(Clone, Default)]
pub struct Store {
    pub now: Timestamp,
    pub objects: Kind<TelemetryTLS>,
    pub secrets: Kind<Secret>,
    pub config_maps: Kind<ConfigMap>,
    pub certificates: Kind<Certificate>,
    pub hub: Option<Arc<Hub>>,
    /// The namespaces that lack the label by which they may use the shared CA and the hub's.
    pub withdrawn: BTreeSet<&'static str>,
    pub enabled: EnabledControllers,
    /// A namespace whose Secrets telemetry-tls-controller may not read.
    pub unreadable: Option<&'static str>,
    /// Something that it may not write.
    pub unwritable: Option<Child>,
    /// What was written since the controllers were last told.
    pub changed: Names,
    index: Index,
}

impl Store {
    pub fn save_object(&mut self, object: TelemetryTLS) {
        self.changed |= self.objects.save(object, self.now);
    }

    pub fn delete_object(&mut self, namespace: &str, name: &str) {
        self.changed |= self.objects.delete(namespace, name);
    }

    pub fn save_secret(&mut self, secret: Secret) {
        self.index(
            &Child::of(ChildKind::Secret, &secret.metadata),
            Entry::of(&secret),
        );
        self.changed |= self.secrets.save(secret, self.now);
    }

    pub fn save_config_map(&mut self, bundle: ConfigMap) {
        self.index(
            &Child::of(ChildKind::ConfigMap, &bundle.metadata),
            Entry::of(&bundle),
        );
        self.changed |= self.config_maps.save(bundle, self.now);
    }

    pub fn save_certificate(&mut self, certificate: Certificate) {
        let child = Child::of(ChildKind::Certificate, &certificate.metadata);
        self.index(&child, Entry::of(&certificate));
        self.changed |= self.certificates.save(certificate, self.now);
    }

    pub fn delete(&mut self, child: &Child) {
        self.index(child, None);
        let (namespace, name) = (&child.namespace, &child.name);
        self.changed |= match child.kind {
            ChildKind::Secret => self.secrets.delete(namespace, name),
            ChildKind::ConfigMap => self.config_maps.delete(namespace, name),
            ChildKind::Certificate => self.certificates.delete(namespace, name),
        };
    }

    fn index(&mut self, child: &Child, entry: Option<Entry>) {
        if self.index.set(child, entry.clone()) != entry {
            self.changed |= INDEX;
        }
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader {
            store: self,
            read: Cell::new(0),
        }
    }
}

/// The reads of one reconcile.
pub struct Reader<'a> {
    store: &'a Store,
    pub read: Cell<Names>,
}

impl Reader<'_> {
    pub fn note(&self, names: Names) {
        self.read.set(self.read.get() | names);
    }

    pub fn get<K: Resource>(&self, kind: &Kind<K>, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.note(bit(namespace, name));
        kind.get(namespace, name).cloned()
    }
}

impl Cluster for Reader<'_> {
    async fn secret(&self, namespace: &str, name: &str) -> Read<Secret> {
        if self.store.unreadable == Some(namespace) {
            let status = Status::failure("forbidden", "Forbidden").with_code(403);
            let error = kube::Error::Api(status.boxed());
            return Err(ApiError::new::<Secret>(
                "read",
                Some(namespace),
                name,
                error,
            ));
        }
        Ok(self.get(&self.store.secrets, namespace, name))
    }

    async fn service(
        &self,
        _: &str,
        _: &str,
    ) -> Result<Option<k8s_openapi::api::core::v1::ServiceSpec>, ApiError> {
        Ok(None)
    }

    async fn config_map(&self, namespace: &str, name: &str) -> Read<ConfigMap> {
        Ok(self.get(&self.store.config_maps, namespace, name))
    }

    async fn certificate(&self, namespace: &str, name: &str) -> Read<Certificate> {
        Ok(self.get(&self.store.certificates, namespace, name))
    }

    async fn hub(&self) -> Read<Hub> {
        self.note(HUB);
        Ok(self.store.hub.clone())
    }

    fn object(&self, object: &ObjectRef<TelemetryTLS>) -> Option<Arc<TelemetryTLS>> {
        self.get(
            &self.store.objects,
            object.namespace.as_ref()?,
            &object.name,
        )
    }

    fn objects(&self, filter: impl Fn(&TelemetryTLS) -> bool) -> Vec<Arc<TelemetryTLS>> {
        let found: Vec<_> = self
            .store
            .objects
            .all()
            .filter(|it| filter(it))
            .cloned()
            .collect();
        for object in &found {
            self.note(bit(
                object.namespace_name(),
                object.metadata.name.as_ref().unwrap(),
            ));
        }
        found
    }

    async fn is_deleted(&self, object: &ObjectRef<TelemetryTLS>) -> Result<bool, ApiError> {
        Ok(self.object(object).is_none())
    }

    fn index(&self) -> impl Deref<Target = Index> {
        self.note(INDEX);
        &self.store.index
    }

    /// Namespace `b` has opted in to `a`.
    fn targets(&self, source: &str) -> BTreeSet<String> {
        let opted_in = (source == "a").then_some("b");
        opted_in
            .into_iter()
            .chain([source])
            .map(String::from)
            .collect()
    }

    async fn has_labels(
        &self,
        namespace: &str,
        test: impl Fn(&BTreeMap<String, String>) -> bool,
    ) -> bool {
        let mut labels = BTreeMap::new();
        if !self.store.withdrawn.contains(namespace) {
            labels.insert(GRID_ISSUER.into(), "true".into());
        }
        test(&labels)
    }

    async fn unlisted_namespaces(&self, _: &SharedWith) -> Vec<String> {
        Vec::new()
    }

    fn serves(&self, _: &str) -> bool {
        true
    }

    fn has_listed(&self, _: &str) -> bool {
        true
    }

    fn is_forbidden(&self, _: Option<&str>) -> bool {
        false
    }

    /// Whoever asks for a child has read the index, and looks again when that changes.
    fn trigger(&self, _: &ObjectRef<TelemetryTLS>) {}

    fn enabled(&self) -> EnabledControllers {
        self.store.enabled.clone()
    }

    fn has_cert_manager(&self) -> bool {
        true
    }

    fn cluster_domain(&self) -> &str {
        DOMAIN
    }
}
