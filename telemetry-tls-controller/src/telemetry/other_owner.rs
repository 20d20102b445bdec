//! Another TelemetryTLS, whose owner annotation is on a Secret that this one asks for.

use std::fmt::Display;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use operator::ApiError;
use shared_api::ConditionType::Issued;
use shared_api::names::annotation;
use shared_api::reasons::issuing::Issuing;
use shared_api::telemetry::{TelemetryTLS, ca_secret_name};
use shared_api::{DesiredCondition, MetadataExt};
use tls_secrets::{Owner, TlsSecret};

use super::asked_for::AskedFor;
use super::spec;
use crate::children::{Child, ChildKind, is_child_of, reference};
use crate::cluster::{Cluster, Read};

pub struct OtherOwner {
    /// The value of the owner annotation.
    pub id: String,
    pub object: ObjectRef<TelemetryTLS>,
    pub state: State,
    /// The other object is in this object's namespace, and the Secret was written for it under this very name.
    pub is_neighbour: bool,
    /// The other object's CA Secret, if that is in this object's namespace and is not damaged.
    pub ca: Option<Arc<Secret>>,
}

/// Whether the other object still wants the Secret.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// It asks for the Secret. This also covers an object that can't be read, is unmanaged or has an invalid spec.
    Asks,
    NoLongerAsks,
    Deleted,
}

impl OtherOwner {
    /// `None` unless the Secret is another TelemetryTLS's.
    pub async fn of(
        secret: Option<&Secret>,
        us: &Owner,
        cluster: &impl Cluster,
    ) -> Result<Option<Self>, ApiError> {
        let Some(secret) = secret.filter(|it| !us.owns(*it)) else {
            return Ok(None);
        };
        let id = secret.annotation(annotation::OWNER).unwrap_or_default();
        let Some(object) = reference::<TelemetryTLS>(id).filter(|_| id != us.id) else {
            return Ok(None);
        };
        let namespace = object.namespace.as_deref().unwrap_or_default();
        let child = Child::of(ChildKind::Secret, &secret.metadata);
        let them = Owner::named::<TelemetryTLS>(namespace, &object.name);
        let has_written = is_child_of(&them, &secret.metadata);
        let is_refused = |it: &TelemetryTLS| spec::refusal(it, cluster.cluster_domain()).is_some();
        let state = match cluster.object(&object) {
            Some(it) if AskedFor::by(&it, cluster).contains(&child) => State::Asks,
            Some(it) if has_written && is_refused(&it) => State::Asks,
            Some(_) => State::NoLongerAsks,
            None if cluster.has_listed(namespace) && cluster.is_deleted(&object).await? => {
                State::Deleted
            }
            None if has_written => State::Asks,
            None => State::NoLongerAsks,
        };
        let ca = read_ca(cluster, us.namespace(), id).await?;
        Ok(Some(Self {
            id: id.into(),
            is_neighbour: has_written && us.namespace() == namespace,
            ca: ca.filter(|it| it.authorities().is_ok()),
            object,
            state,
        }))
    }

    /// Whether the other object has given up the Secret, so that this one takes it over without `gridtls.dev/adopt`.
    pub fn has_let_go(&self) -> bool {
        self.is_neighbour && self.state != State::Asks
    }

    /// `Issued`, which says whose the Secret is and what happens next.
    pub fn condition(&self, secret: impl Display, us: &TelemetryTLS) -> DesiredCondition {
        let namespace = self.object.namespace.as_deref().unwrap_or_default();
        let owner = format!("TelemetryTLS {namespace}/{}", self.object.name);
        let message = match self.state {
            State::Asks if self.is_neighbour => format!(
                "{secret} belongs to {owner}, and is left as it is. It is taken over once that object is deleted or no longer asks for it. If that object is to keep it, choose another name here."
            ),
            State::Asks => {
                format!(
                    "{secret} belongs to {owner}, and is left as it is. Choose another name here."
                )
            }
            State::NoLongerAsks | State::Deleted => format!(
                "{secret} was written for {owner}, and is left as it is. Annotate it {}={}, with any other such Secret here, and they are taken over with no failed handshake. Or choose another name here.",
                annotation::ADOPT,
                us.name_any()
            ),
        };
        DesiredCondition::new_false(Issued, Issuing::SecretForeign, message)
    }
}

/// The Secret with the CAs of the object with that ID, if it is in this namespace. No key is taken from another.
pub async fn read_ca(cluster: &impl Cluster, namespace: &str, id: &str) -> Read<Secret> {
    let Some(object) = reference::<TelemetryTLS>(id) else {
        return Ok(None);
    };
    let secret = cluster
        .secret(namespace, &ca_secret_name(&object.name))
        .await?;
    Ok(secret.filter(|it| it.annotation(annotation::OWNER) == Some(id)))
}
