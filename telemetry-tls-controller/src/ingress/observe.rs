//! The snapshot that a pass decides from.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, ObjectMeta};
use scaffold::{Context, HostedClusters, StoreError};
use shared_api::ingress::IngressTLS;

use super::leftovers::{self, Leftover};
use crate::cert_manager::Certificate;
use crate::watch::Watches;
use crate::write::Readers;

pub struct Snapshot {
    pub object: Arc<IngressTLS>,
    pub has_cert_manager: bool,
    pub certificate: Option<Arc<Certificate>>,
    pub secret: Option<Arc<Secret>>,
    pub kubeconfig: Option<Arc<Secret>>,
    pub hosted: Option<Arc<Hosted>>,
    /// What an earlier `secretName` left.
    pub leftovers: Vec<Leftover>,
}

/// What is kept of a HostedCluster.
pub struct Hosted {
    pub meta: ObjectMeta,
    pub ingress_domain: Option<String>,
}

impl Hosted {
    pub fn read(object: DynamicObject) -> Option<Self> {
        let domain = object
            .data
            .pointer("/spec/configuration/ingress/domain")
            .and_then(|domain| domain.as_str());
        let ObjectMeta {
            uid,
            resource_version,
            ..
        } = object.metadata;
        let meta = ObjectMeta {
            uid,
            resource_version,
            ..ObjectMeta::default()
        };
        Some(Self {
            meta,
            ingress_domain: domain.map(Into::into),
        })
    }
}

pub async fn observe(
    ctx: &Context,
    watches: &Watches,
    hosted: &HostedClusters<Hosted>,
    readers: &Readers<'_>,
    object: Arc<IngressTLS>,
) -> Result<Snapshot, StoreError> {
    let (home, name) = (object.namespace_name(), object.secret_name());
    let leftovers = leftovers::find(watches, readers, &object.owner(), home, Some(&name)).await?;
    Ok(Snapshot {
        has_cert_manager: watches.has_cert_manager(),
        certificate: readers.certificates.get(home, &name).await?,
        secret: readers.secrets.get_surely(home, &name).await?,
        kubeconfig: readers
            .secrets
            .get(home, &object.spec.deliver_to.kubeconfig_secret_ref.name)
            .await?,
        hosted: hosted.of(ctx, &object).await,
        leftovers,
        object,
    })
}
