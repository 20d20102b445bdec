//! The snapshot that a reconcile decides from.

use std::collections::BTreeSet;
use std::sync::Arc;

use issuer::cert_manager::Certificate;
use k8s_openapi::api::core::v1::Secret;
use operator::{ApiError, Reflector};
use shared_api::hosted_cluster::HostedCluster;
use shared_api::ingress::IngressTLS;
use tls_secrets::Owner;

use super::leftovers::{self, Leftover};
use crate::caches::{Caches, Readers};

pub struct Snapshot {
    pub object: Arc<IngressTLS>,
    pub has_cert_manager: bool,
    pub certificate: Option<Arc<Certificate>>,
    pub secret: Option<Arc<Secret>>,
    pub kubeconfig: Option<Arc<Secret>>,
    pub hosted: Option<Arc<HostedCluster>>,
    pub can_read_hosted: bool,
    /// What an earlier `secretName` left.
    pub leftovers: Vec<Leftover>,
    /// The owner IDs of the objects in its namespace that are for its domain.
    pub same_domain: BTreeSet<String>,
}

pub async fn observe(
    caches: &Caches,
    readers: &Readers<'_>,
    hosted: &Reflector<HostedCluster>,
    object: Arc<IngressTLS>,
) -> Result<Snapshot, ApiError> {
    let namespace = object.namespace_name();
    let name = object.secret_name();
    let kubeconfig = &object.spec.deliver_to.kubeconfig_secret_ref.name;
    let domain = object.domain();
    let is_same = |it: &IngressTLS| it.namespace_name() == namespace && it.domain() == domain;
    let same_domain = caches
        .ingress
        .iter()
        .flat_map(|it| it.store.state_filter(is_same));
    let same_domain = same_domain.map(|it| Owner::of(&*it).id).collect();
    Ok(Snapshot {
        same_domain,
        leftovers: leftovers::find(
            caches,
            readers,
            &Owner::of(&*object),
            namespace,
            Some(&name),
        )
        .await?,
        certificate: readers.certificates.get(namespace, &name).await?,
        has_cert_manager: caches.has_cert_manager(),
        secret: readers.secrets.get(namespace, &name).await?,
        kubeconfig: readers.secrets.get(namespace, kubeconfig).await?,
        hosted: object.hosted_cluster().and_then(|it| hosted.store.get(&it)),
        can_read_hosted: hosted.has_listed(namespace),
        object,
    })
}
