//! Delivers a certificate to one guest cluster.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use operator::{ApiError, ApiExt, Manager};
use pki::{Certificate, KeyPair};
use serde_json::json;
use shared_api::ConditionType::Delivered;
use shared_api::ingress::{DeliverTo, IngressTLS};
use shared_api::names::annotation;
use shared_api::reasons::issuing::{Delivery, IssuingEvent};
use shared_api::{DesiredCondition, Event, MetadataExt, SecretData, names, new_secret};
use tls_secrets::{Owner, TlsSecret};

use super::access::Access;
use super::router::{IngressController, OPERATOR_NAMESPACE, ROUTER_NAMESPACE, has_wildcard};
use crate::conflicts::{Fields, WriteHistory, describe};
use issuer::cert_manager::is_fillable;

/// What to deliver, and where.
#[derive(Clone, PartialEq)]
pub struct DesiredSecret {
    pub access: Access,
    pub pair: KeyPair,
    pub domain: String,
    pub to: DeliverTo,
    pub owner: Owner,
    /// The owner IDs of the objects in the owner's namespace that are for this domain.
    pub same_domain: BTreeSet<String>,
}

impl DesiredSecret {
    /// Whether it was delivered for this domain by an object of the owner's namespace that is gone, as after a rename.
    fn is_from_predecessor(&self, secret: &Secret) -> bool {
        let namespace = |id| Owner::parse::<IngressTLS>(id).map(|(namespace, _)| namespace);
        let id = secret.annotation(annotation::OWNER).unwrap_or_default();
        namespace(id) == namespace(&self.owner.id)
            && !self.same_domain.contains(id)
            && secret
                .leaf()
                .is_ok_and(|it| has_wildcard(&it, &self.domain))
    }
}

pub struct Guest {
    client: Client,
    routers: Api<IngressController>,
    post_params: PostParams,
    patch_params: PatchParams,
    history: WriteHistory,
    router_history: WriteHistory,
    /// Set when a delivery has ended in a conflict with another writer: when to look again.
    pub conflict_until: Option<Timestamp>,
}

impl Guest {
    pub fn new(client: Client, manager: &Manager) -> Self {
        Self {
            routers: Api::namespaced(client.clone(), OPERATOR_NAMESPACE),
            client,
            post_params: manager.post_params(),
            patch_params: manager.patch_params(),
            history: WriteHistory::default(),
            router_history: WriteHistory::default(),
            conflict_until: None,
        }
    }

    /// Makes whatever writes are needed, and returns `Delivered`.
    pub async fn deliver(
        &mut self,
        desired: &DesiredSecret,
        events: &mut Vec<Event>,
    ) -> Result<DesiredCondition, ApiError> {
        if let Some(failure) = self.write_secret(desired, events).await? {
            return Ok(failure);
        }
        if let Some(failure) = self.configure_router(desired, events).await? {
            return Ok(failure);
        }
        let DeliverTo {
            namespace,
            secret_name,
            ..
        } = &desired.to;
        let fingerprint = desired.pair.leaf().fingerprint();
        let message = format!(
            "Secret {namespace}/{secret_name} in the guest holds certificate {fingerprint}."
        );
        Ok(DesiredCondition::new_true(Delivered, message))
    }

    /// Returns `Delivered` if that is false.
    async fn write_secret(
        &mut self,
        desired: &DesiredSecret,
        events: &mut Vec<Event>,
    ) -> Result<Option<DesiredCondition>, ApiError> {
        let DeliverTo {
            namespace,
            secret_name,
            ..
        } = &desired.to;
        let name = format!("Secret {namespace}/{secret_name} in the guest");
        let secrets = Api::<Secret>::namespaced(self.client.clone(), namespace);
        let existing = secrets.read(secret_name).await?;
        if existing.as_ref().is_some_and(|it| {
            !desired.owner.owns(it) && !is_fillable(it) && !desired.is_from_predecessor(it)
        }) {
            let message = format!(
                "{name} is someone else's. Choose another deliverTo.secretName. One that an IngressTLS of this namespace delivered for this domain is taken over once that object is deleted."
            );
            return Ok(Some(DesiredCondition::new_false(
                Delivered,
                Delivery::SecretForeign,
                message,
            )));
        }
        // A renewal changes no name, so it harms no router, whichever domain that serves.
        let old_leaf = existing.as_ref().and_then(|it| it.leaf().ok());
        let is_renewal = old_leaf
            .as_ref()
            .is_some_and(|old| has_wildcard(old, &desired.domain));
        if !is_renewal
            && let Some(mismatch) = self.check_routers(desired, old_leaf.as_ref()).await?
        {
            return Ok(Some(mismatch));
        }
        let blank = || new_secret(namespace, secret_name, names::TLS_SECRET_TYPE);
        let mut secret = existing.clone().unwrap_or_else(blank);
        desired.owner.claim(&mut secret);
        if secret.pair().ok().as_ref() != Some(&desired.pair) {
            secret.put(names::key::TLS_CRT, desired.pair.chain().to_pem());
            secret.put(names::key::TLS_KEY, desired.pair.key().to_pem());
        }

        let now = Timestamp::now();
        let conflict = |message: &str| {
            DesiredCondition::new_false(Delivered, Delivery::WriterConflict, message)
        };
        if existing.as_ref() != Some(&secret) {
            let found = Fields::of(existing.as_ref());
            if self.history.is_conflict(&found, now) {
                let message = describe(
                    &name,
                    secret
                        .metadata
                        .managed_fields
                        .as_deref()
                        .unwrap_or_default(),
                );
                let message = self.history.conflict.insert(message).clone();
                if now < self.history.next_write() {
                    self.conflict_until = Some(self.history.next_write());
                    return Ok(Some(conflict(&message)));
                }
            }
            secrets.save(&self.post_params, &secret).await?;
            self.history.record(&found, &Fields::of(Some(&secret)), now);
            let message = format!(
                "Wrote {name}, valid until {}.",
                desired.pair.leaf().not_after()
            );
            events.push(Event::normal(IssuingEvent::Delivered, message));
        }
        let recent = self.history.recent_conflict(now);
        self.conflict_until = recent.map(|(_, until)| until);
        Ok(recent.map(|(message, _)| conflict(message)))
    }

    /// Returns `Delivered` if that is false.
    async fn configure_router(
        &mut self,
        desired: &DesiredSecret,
        events: &mut Vec<Event>,
    ) -> Result<Option<DesiredCondition>, ApiError> {
        let Some(name) = &desired.to.ingress_controller else {
            return Ok(None);
        };
        let missing = |message| {
            Ok(Some(DesiredCondition::new_false(
                Delivered,
                Delivery::IngressControllerMissing,
                message,
            )))
        };
        let Some(router) = self.routers.read(name).await? else {
            return missing(format!(
                "The guest has no IngressController {name} yet. Create it, or correct deliverTo."
            ));
        };
        let mismatch = router.mismatch(desired.pair.leaf(), &desired.domain);
        if mismatch.is_some() || router.uses(&desired.to.secret_name) {
            return Ok(mismatch);
        }
        if router.awaits_domain(Timestamp::now()) {
            return missing(format!(
                "IngressController {name} in the guest has no domain yet. It is waited for."
            ));
        }
        let now = Timestamp::now();
        let fields = |secret: Option<&str>| {
            Fields::of(Some(&json!({"spec": {"defaultCertificate": secret}})))
        };
        let found = fields(router.default_certificate());
        if self.router_history.is_conflict(&found, now) && now < self.router_history.next_write() {
            self.conflict_until = Some(self.router_history.next_write());
            let managers = router
                .metadata
                .managed_fields
                .as_deref()
                .unwrap_or_default();
            let message = describe(&format!("IngressController {name} in the guest"), managers);
            return Ok(Some(DesiredCondition::new_false(
                Delivered,
                Delivery::WriterConflict,
                message,
            )));
        }
        let patch = json!({
            "metadata": {"uid": router.metadata.uid, "resourceVersion": router.metadata.resource_version},
            "spec": {"defaultCertificate": {"name": desired.to.secret_name}},
        });
        let result = self
            .routers
            .patch(name, &self.patch_params, &Patch::Merge(&patch))
            .await;
        result.map_err(|error| router_error("update", name, error))?;
        self.router_history
            .record(&found, &fields(Some(&desired.to.secret_name)), now);
        let message = format!("Set the default certificate of IngressController {name}.");
        events.push(Event::normal(IssuingEvent::Configured, message));
        Ok(None)
    }

    /// `Delivered`, if writing the Secret would hand a router that uses it a certificate for another domain.
    async fn check_routers(
        &self,
        desired: &DesiredSecret,
        old_leaf: Option<&Certificate>,
    ) -> Result<Option<DesiredCondition>, ApiError> {
        let to = &desired.to;
        if to.namespace != ROUTER_NAMESPACE {
            return Ok(None);
        }
        let mut affected = Vec::new();
        if let Some(name) = &to.ingress_controller {
            affected.extend(self.routers.read(name).await?);
        }
        // Someone else may have pointed a router at the Secret. A guest need not have the kind, nor
        // let us list it.
        if let Some(old_leaf) = old_leaf {
            let listed = self.routers.list(&ListParams::default()).await;
            match listed.map_err(|error| router_error("list", "*", error)) {
                Ok(all) => affected.extend(all.into_iter().filter(|it| it.is_served_by(old_leaf))),
                Err(error) if error.is_refused() => {}
                Err(error) => return Err(error),
            }
        }
        affected.retain(|router| router.uses(&to.secret_name));
        Ok(affected
            .iter()
            .find_map(|router| router.mismatch(desired.pair.leaf(), &desired.domain)))
    }
}

fn router_error(verb: &str, name: &str, error: kube::Error) -> ApiError {
    ApiError::new::<IngressController>(verb, Some(OPERATOR_NAMESPACE), name, error)
}

/// `Delivered` after a failed request. It quotes nothing that the guest said.
pub fn failure(error: &ApiError, to: &DeliverTo) -> DesiredCondition {
    tracing::warn!(
        kubeconfig = to.kubeconfig_secret_ref.name,
        "in the guest: {}",
        error.to_string().escape_debug()
    );
    match error.code() {
        Some(404) => {
            let message = format!(
                "The guest has no namespace {} yet. Create it, or correct deliverTo.",
                to.namespace
            );
            DesiredCondition::new_false(Delivered, Delivery::GuestNamespaceMissing, message)
        }
        Some(code @ (400..=407 | 413 | 422)) => {
            let message = format!(
                "The guest answers {code} to the user in Secret {}. Replace it, or give that user the right.",
                to.kubeconfig_secret_ref.name
            );
            DesiredCondition::new_false(Delivered, Delivery::GuestRefused, message)
        }
        _ => unreachable(),
    }
}

pub fn unreachable() -> DesiredCondition {
    DesiredCondition::new_false(
        Delivered,
        Delivery::GuestUnreachable,
        "The guest's API server doesn't answer, or isn't trusted. Check it, and the kubeconfig.",
    )
}
