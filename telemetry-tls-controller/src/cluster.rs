//! What the reconciles of TelemetryTLS and of `crate::cleanup` read. The controller answers from its caches. The tests
//! in `model/` answer from memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use issuer::Hub;
use issuer::cert_manager::Certificate;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceSpec};
use kube::runtime::reflector::ObjectRef;
use operator::ApiError;
use shared_api::EnabledControllers;
use shared_api::telemetry::{SharedWith, TelemetryTLS};

use crate::children::{Child, ChildKind, Stored};
use crate::index::Index;

/// The result of reading one object, which may not exist.
pub type Read<K> = Result<Option<Arc<K>>, ApiError>;

/// A read-only view of the cluster. A reconcile is triggered again when a Secret, ConfigMap or Certificate that it has
/// read changes.
#[expect(
    async_fn_in_trait,
    reason = "no caller needs a future that is Send for every implementation"
)]
pub trait Cluster {
    async fn secret(&self, namespace: &str, name: &str) -> Read<Secret>;

    async fn config_map(&self, namespace: &str, name: &str) -> Read<ConfigMap>;

    async fn certificate(&self, namespace: &str, name: &str) -> Read<Certificate>;

    async fn service(&self, namespace: &str, name: &str) -> Result<Option<ServiceSpec>, ApiError>;

    /// A Secret, ConfigMap or Certificate.
    async fn get(&self, child: &Child) -> Result<Option<Stored>, ApiError> {
        let (namespace, name) = (&child.namespace, &child.name);
        Ok(match child.kind {
            ChildKind::Secret => self.secret(namespace, name).await?.map(Stored::Secret),
            ChildKind::ConfigMap => self
                .config_map(namespace, name)
                .await?
                .map(Stored::ConfigMap),
            ChildKind::Certificate => self
                .certificate(namespace, name)
                .await?
                .map(Stored::Certificate),
        })
    }

    /// What the hub offers this site. `None` if it has never made an offer.
    async fn hub(&self) -> Read<Hub>;

    fn object(&self, object: &ObjectRef<TelemetryTLS>) -> Option<Arc<TelemetryTLS>>;

    fn objects(&self, filter: impl Fn(&TelemetryTLS) -> bool) -> Vec<Arc<TelemetryTLS>>;

    /// Whether the API server has no such object. [`Self::object`] can't tell: it also returns `None` for an object
    /// that can't be parsed or read.
    async fn is_deleted(&self, object: &ObjectRef<TelemetryTLS>) -> Result<bool, ApiError>;

    /// The metadata of every Secret, ConfigMap and Certificate that concerns us. Drop it before the next read.
    fn index(&self) -> impl Deref<Target = Index>;

    /// `source`, and the namespaces that have opted in to its bundles and certificates.
    fn targets(&self, source: &str) -> BTreeSet<String>;

    /// Whether the namespace exists, and its labels pass the test.
    async fn has_labels(
        &self,
        namespace: &str,
        test: impl Fn(&BTreeMap<String, String>) -> bool,
    ) -> bool;

    /// The namespaces that this `spec.sharedWith` selects, and whose TelemetryTLS objects can't be listed.
    async fn unlisted_namespaces(&self, offer: &SharedWith) -> Vec<String>;

    /// Whether this install serves the namespace.
    fn serves(&self, namespace: &str) -> bool;

    /// Whether it serves the namespace, and has listed its objects.
    fn has_listed(&self, namespace: &str) -> bool;

    /// Whether the API server forbids one of our watches in that namespace, or with `None` in any.
    fn is_forbidden(&self, namespace: Option<&str>) -> bool;

    /// Asks for a reconcile of that object.
    fn trigger(&self, object: &ObjectRef<TelemetryTLS>);

    fn enabled(&self) -> EnabledControllers;

    fn has_cert_manager(&self) -> bool;

    fn cluster_domain(&self) -> &str;
}
