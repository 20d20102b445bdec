//! The reflectors and caches that the `Controller`s of this binary share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use issuer::Hub;
use issuer::cert_manager::Certificate;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, ServiceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::ObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Resource, ResourceExt};
use operator::{
    AnyRef, ApiError, ApiExt, Guard, Manager, ObjectCache, Reader, Reflector, Service, Watch,
};
use shared_api::EnabledControllers;
use shared_api::ingress::IngressTLS;
use shared_api::telemetry::{SharedWith, TelemetryTLS};
use tls_secrets::namespaces::{self, keep_opted_in};
use tokio::sync::OnceCell;

use crate::children::{Child, ChildKind, Stored};
use crate::cluster::{Cluster, Read};
use crate::hub::HubCache;
use crate::index::Index;
use crate::owned::OwnerIndex;
use crate::queue::CleanupQueue;
use crate::telemetry::triggers;
use crate::trim::trim;

pub struct Caches {
    pub manager: Manager,
    pub cluster_domain: String,
    pub telemetry: Reflector<TelemetryTLS>,
    /// Absent under `--ingress=false`.
    pub ingress: Option<Reflector<IngressTLS>>,
    /// Those with a trust label.
    pub namespaces: Reflector<Namespace>,
    /// Every namespace, once some object shares a CA or uses the hub's.
    namespace_labels: OnceCell<Store<Namespace>>,
    hub: HubCache,
    /// Has the list of enabled controllers.
    pub config_maps: Reflector<ConfigMap>,
    pub owned: OwnerIndex,
    pub cleanup: CleanupQueue,
    secrets: ObjectCache<Secret>,
    bundles: ObjectCache<ConfigMap>,
    certificates: ObjectCache<Certificate>,
    /// Started once some entry takes its port from its Service.
    services: OnceCell<ObjectCache<Service>>,
}

impl Caches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(manager: Manager, has_ingress: bool, cluster_domain: String) -> Self {
        let install = manager.clone();
        let is_served =
            move |it: &Namespace| install.serves(it.metadata.name.as_deref().unwrap_or_default());
        let (telemetry, namespaces, config_maps) = tokio::join!(
            Reflector::start_with(Watch::all(&manager), trim),
            Reflector::start_with(Watch::all(&manager), move |it| keep_opted_in(it)
                .filter(&is_served)),
            Reflector::start(Watch::own_namespace(&manager).named(EnabledControllers::CONFIG_MAP)),
        );
        let ingress = match has_ingress {
            true => Some(Reflector::<IngressTLS>::start(Watch::all(&manager)).await),
            false => None,
        };

        let telemetry_store = telemetry.store.clone();
        let ingress_store = ingress.as_ref().map(|ingress| ingress.store.clone());
        let needs_cert_manager = move || {
            let uses_it = |it: &TelemetryTLS| issuer::of(it).uses_cert_manager();
            telemetry_store.find(uses_it).is_some() || ingress_store.iter().any(|it| !it.is_empty())
        };
        let cleanup = CleanupQueue::default();
        let owned = OwnerIndex::new(
            telemetry.store.clone(),
            manager.triggers().clone(),
            cleanup.clone(),
        );
        let (secrets, bundles, certificates) = tokio::join!(
            ObjectCache::start_with(Watch::all(&manager), owned.indexer(ChildKind::Secret)),
            ObjectCache::start_with(Watch::all(&manager), owned.indexer(ChildKind::ConfigMap)),
            ObjectCache::start_with(
                Watch::all(&manager).optional(needs_cert_manager),
                owned.indexer(ChildKind::Certificate)
            ),
        );
        Self {
            manager,
            cluster_domain,
            telemetry,
            ingress,
            namespaces,
            namespace_labels: OnceCell::new(),
            hub: HubCache::default(),
            config_maps,
            owned,
            cleanup,
            secrets,
            bundles,
            certificates,
            services: OnceCell::new(),
        }
    }

    pub fn enabled(&self) -> EnabledControllers {
        EnabledControllers::read(
            self.config_maps
                .get(EnabledControllers::CONFIG_MAP)
                .as_deref(),
        )
    }

    pub fn has_cert_manager(&self) -> bool {
        self.certificates.is_installed()
    }

    /// The labels of every namespace. They are watched only once some object shares a CA or uses the hub's.
    async fn namespace_labels(&self) -> &Store<Namespace> {
        let start = async || {
            let watch = Watch::all(&self.manager);
            let reflector =
                Reflector::start_with(watch, |it| Some(namespaces::with_labels_only(it))).await;
            let objects = self.telemetry.store.clone();
            let triggers = self.manager.triggers().clone();
            reflector.on_change(move |change| {
                if let Some(namespace) = change.new.as_ref().or(change.old.as_ref()) {
                    triggers::labels_changed(&objects, &triggers, &namespace.name_any());
                }
                true
            });
            reflector.store
        };
        self.namespace_labels.get_or_init(start).await
    }

    /// Begins a reconcile of one object.
    pub fn readers(&self, object: &AnyRef) -> Readers<'_> {
        Readers {
            caches: self,
            secrets: self.secrets.reader(object),
            config_maps: self.bundles.reader(object),
            certificates: self.certificates.reader(object),
            object: object.clone(),
            services: self.services.get().map(|it| it.reader(object)),
        }
    }

    /// Stops following what a deleted object read.
    pub fn forget(&self, object: &AnyRef) {
        drop(self.readers(object));
    }
}

/// The reads and writes of one reconcile.
pub struct Readers<'a> {
    caches: &'a Caches,
    pub secrets: Reader<'a, Secret>,
    pub config_maps: Reader<'a, ConfigMap>,
    pub certificates: Reader<'a, Certificate>,
    object: AnyRef,
    /// Absent if that cache had not been started when the reconcile began.
    services: Option<Reader<'a, Service>>,
}

impl Cluster for Readers<'_> {
    async fn secret(&self, namespace: &str, name: &str) -> Read<Secret> {
        self.secrets.get(namespace, name).await
    }

    async fn config_map(&self, namespace: &str, name: &str) -> Read<ConfigMap> {
        self.config_maps.get(namespace, name).await
    }

    async fn certificate(&self, namespace: &str, name: &str) -> Read<Certificate> {
        // This read also has the object reconciled when cert-manager is installed.
        let cached = self.certificates.get(namespace, name).await?;
        if self.has_cert_manager() {
            return Ok(cached);
        }
        // cert-manager may have been installed since the watch last looked.
        let certificate = self.certificates.api(namespace).read(name).await?;
        Ok(certificate.map(Arc::new))
    }

    async fn service(&self, namespace: &str, name: &str) -> Result<Option<ServiceSpec>, ApiError> {
        let service = match &self.services {
            Some(reader) => reader.get(namespace, name).await?,
            None => {
                let manager = &self.caches.manager;
                let start = || ObjectCache::start(Watch::all(manager));
                let reader = self
                    .caches
                    .services
                    .get_or_init(start)
                    .await
                    .reader(&self.object);
                // The next reconcile has one reader for all its Services, and so follows them all.
                manager.triggers().send(&self.object);
                reader.get(namespace, name).await?
            }
        };
        Ok(service.and_then(|it| it.spec.clone()))
    }

    async fn hub(&self) -> Read<Hub> {
        let namespace = self.caches.manager.namespace();
        self.caches.hub.read(&self.secrets, namespace).await
    }

    fn object(&self, object: &ObjectRef<TelemetryTLS>) -> Option<Arc<TelemetryTLS>> {
        self.caches.telemetry.store.get(object)
    }

    fn objects(&self, filter: impl Fn(&TelemetryTLS) -> bool) -> Vec<Arc<TelemetryTLS>> {
        self.caches.telemetry.store.state_filter(filter)
    }

    async fn is_deleted(&self, object: &ObjectRef<TelemetryTLS>) -> Result<bool, ApiError> {
        if self.object(object).is_some() {
            return Ok(false);
        }
        let namespace = object.namespace.as_deref().unwrap_or_default();
        let client = self.caches.manager.client();
        let objects = Api::<Guard<TelemetryTLS>>::namespaced(client, namespace);
        Ok(objects.read(&object.name).await?.is_none())
    }

    fn index(&self) -> impl Deref<Target = Index> {
        self.caches.owned.index()
    }

    fn targets(&self, source: &str) -> BTreeSet<String> {
        namespaces::targets(&self.caches.namespaces.store, source)
    }

    async fn has_labels(
        &self,
        namespace: &str,
        test: impl Fn(&BTreeMap<String, String>) -> bool,
    ) -> bool {
        let namespaces = self.caches.namespace_labels().await;
        let namespace = namespaces.get(&ObjectRef::new(namespace));
        namespace.is_some_and(|it| test(it.labels()))
    }

    async fn unlisted_namespaces(&self, offer: &SharedWith) -> Vec<String> {
        let mut names: Vec<_> = self.caches.namespace_labels().await.state();
        names.retain(|it| {
            let name = it.name_any();
            self.serves(&name) && !self.has_listed(&name) && offer.selects(it.labels())
        });
        names.iter().map(|it| it.name_any()).collect()
    }

    fn serves(&self, namespace: &str) -> bool {
        self.caches.manager.serves(namespace)
    }

    fn has_listed(&self, namespace: &str) -> bool {
        self.serves(namespace) && self.caches.telemetry.has_listed(namespace)
    }

    fn is_forbidden(&self, namespace: Option<&str>) -> bool {
        match namespace {
            Some(namespace) => self.caches.manager.is_forbidden(namespace),
            None => self.caches.manager.has_forbidden_watch(),
        }
    }

    fn trigger(&self, object: &ObjectRef<TelemetryTLS>) {
        let triggers = self.caches.manager.triggers();
        triggers.send(&object.clone().erase().into());
    }

    fn enabled(&self) -> EnabledControllers {
        self.caches.enabled()
    }

    fn has_cert_manager(&self) -> bool {
        self.caches.has_cert_manager()
    }

    fn cluster_domain(&self) -> &str {
        &self.caches.cluster_domain
    }
}

impl Readers<'_> {
    pub async fn metadata(&self, child: &Child) -> Result<Option<ObjectMeta>, ApiError> {
        Ok(self.get(child).await?.map(|it| it.metadata().clone()))
    }

    /// Changes nothing but the metadata, and only if that is of the latest version. Returns it as it was stored, unless
    /// the child is gone.
    pub async fn save_metadata(
        &self,
        child: &Child,
        meta: ObjectMeta,
    ) -> Result<Option<ObjectMeta>, ApiError> {
        fn with<K: Resource + Clone>(object: &K, meta: ObjectMeta) -> K {
            let mut object = object.clone();
            *object.meta_mut() = meta;
            object
        }
        let saved = match self.get(child).await? {
            Some(Stored::Secret(it)) => Stored::Secret(self.secrets.save(&with(&*it, meta)).await?),
            Some(Stored::ConfigMap(it)) => {
                Stored::ConfigMap(self.config_maps.save(&with(&*it, meta)).await?)
            }
            Some(Stored::Certificate(it)) => {
                Stored::Certificate(self.certificates.save(&with(&*it, meta)).await?)
            }
            None => return Ok(None),
        };
        Ok(Some(saved.metadata().clone()))
    }

    /// The field managers of an object, which the caches don't keep.
    pub async fn managed_fields(&self, child: &Child) -> Vec<ManagedFieldsEntry> {
        let Child {
            kind,
            namespace,
            name,
        } = child;
        let meta = match kind {
            ChildKind::Secret => self
                .secrets
                .api(namespace)
                .get(name)
                .await
                .map(|it| it.metadata),
            ChildKind::ConfigMap => self
                .config_maps
                .api(namespace)
                .get(name)
                .await
                .map(|it| it.metadata),
            ChildKind::Certificate => self
                .certificates
                .api(namespace)
                .get(name)
                .await
                .map(|it| it.metadata),
        };
        meta.unwrap_or_default().managed_fields.unwrap_or_default()
    }

    pub async fn delete(&self, kind: ChildKind, meta: &ObjectMeta) -> Result<(), ApiError> {
        match kind {
            ChildKind::Secret => self.secrets.delete(meta).await,
            ChildKind::ConfigMap => self.config_maps.delete(meta).await,
            ChildKind::Certificate => self.certificates.delete(meta).await,
        }
    }
}
