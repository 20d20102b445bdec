//! Keeps a certificate in one guest cluster. Each guest has a task of its own, so none can delay another.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use pki::{Certificate, KeyPair};
use scaffold::material::Material;
use scaffold::{Backoff, Event, Store, StoreError, Watch, sleep_until};
use serde_json::json;
use shared_api::ConditionType::Delivered;
use shared_api::ingress::DeliverTo;
use shared_api::reasons::issuing::{Delivery, IssuingEvent};
use shared_api::{Component, DesiredCondition, MetadataExt, SecretData, names, new_secret};
use tokio::sync::Notify;

use super::access::Access;
use super::router::{OPERATOR_NAMESPACE, ROUTER_NAMESPACE, Router, has_wildcard};
use crate::cert_manager::is_fillable;

const PASS_LIMIT: Duration = Duration::from_secs(10);

/// What to deliver, and where.
#[derive(Clone, PartialEq)]
pub struct Parcel {
    pub access: Access,
    pub pair: KeyPair,
    pub domain: String,
    pub to: DeliverTo,
    pub owner: String,
}

/// Delivers and heals until it is dropped. `tell` gets the outcome of each try, which quotes nothing that the
/// guest said but a router's name and domain.
pub async fn keep(parcel: Parcel, tell: impl Fn(DesiredCondition, Vec<Event>)) {
    let client = match parcel.access.client() {
        Ok(client) => client,
        Err(_) => return tell(unreachable(), Vec::new()),
    };
    let news = Arc::new(Notify::new());
    let follow = |watch: Watch| {
        let news = news.clone();
        watch.follow(client.clone(), move |_| news.notify_one())
    };
    let (to, failed) = (&parcel.to, news.clone());
    let secret = follow(
        Watch::of::<Secret>()
            .in_namespace(&to.namespace)
            .named(&to.secret_name)
            .on_failure(move || failed.notify_one()),
    );
    let router = async {
        let Some(name) = &to.ingress_controller else {
            return;
        };
        follow(
            Watch::dynamic(Router::resource())
                .in_namespace(OPERATOR_NAMESPACE)
                .named(name)
                .optional(|_| {}),
        )
        .await;
    };
    let store = Store::new(client.clone(), Component::TelemetryTls);
    let deliver = async {
        let mut backoff = Backoff::default();
        loop {
            let mut events = Vec::new();
            let verdict =
                match tokio::time::timeout(PASS_LIMIT, deliver(&store, &parcel, &mut events)).await
                {
                    Ok(Err(error)) if error.is_conflict() => None,
                    Ok(outcome) => Some(outcome.unwrap_or_else(|error| failed_by(&error, to))),
                    Err(_) => Some(unreachable()),
                };
            let reason = verdict.as_ref().map(|verdict| verdict.reason.to_string());
            verdict
                .into_iter()
                .for_each(|verdict| tell(verdict, std::mem::take(&mut events)));
            if reason.as_deref() == Some(Delivered.as_str()) {
                backoff = Backoff::default();
                news.notified().await;
                continue;
            }
            // A guest's user may have no right to see namespaces, so they are watched only while one is waited for.
            let namespace = async {
                if reason.as_deref() != Some("GuestNamespaceMissing") {
                    return std::future::pending().await;
                }
                let appeared = news.clone();
                let on_change = move |change: scaffold::Change<'_>| {
                    matches!(change, scaffold::Change::Seen(_))
                        .then(|| appeared.notify_one())
                        .unwrap_or_default()
                };
                Watch::cluster::<Namespace>()
                    .named(&to.namespace)
                    .follow(client.clone(), on_change)
                    .await;
            };
            tokio::select! {
                () = news.notified() => {}
                () = namespace => {}
                () = sleep_until(backoff.fail(Timestamp::now(), Some(parcel.pair.leaf().not_after()))) => {}
            }
        }
    };
    tokio::join!(secret, router, deliver);
}

async fn deliver(
    store: &Store,
    parcel: &Parcel,
    events: &mut Vec<Event>,
) -> Result<DesiredCondition, StoreError> {
    let DeliverTo {
        namespace,
        secret_name: name,
        ingress_controller: router,
        ..
    } = &parcel.to;
    let (secrets, leaf) = (store.namespaced::<Secret>(namespace), parcel.pair.leaf());
    let held = secrets.get(name).await?;
    if held
        .as_ref()
        .is_some_and(|held| !held.belongs_to(&parcel.owner) && !is_fillable(held))
    {
        let message = format!(
            "Secret {namespace}/{name} in the guest is someone else's. Delete it, or choose another deliverTo.secretName."
        );
        return Ok(DesiredCondition::new_false(
            Delivered,
            Delivery::SecretForeign,
            message,
        ));
    }
    // A renewal changes no name, so it harms no router, whichever domain that serves.
    let old_leaf = held.as_ref().and_then(|held| held.leaf().ok());
    let is_renewal = old_leaf
        .as_ref()
        .is_some_and(|old| has_wildcard(old, &parcel.domain));
    if !is_renewal && let Some(mismatch) = check_routers(store, parcel, old_leaf.as_ref()).await? {
        return Ok(mismatch);
    }
    let mut secret = held
        .clone()
        .unwrap_or_else(|| new_secret(namespace, name, names::TLS_SECRET_TYPE));
    secret.claim(&parcel.owner);
    if secret.pair().ok().as_ref() != Some(&parcel.pair) {
        secret.put(names::key::TLS_CRT, parcel.pair.chain().to_pem());
        secret.put(names::key::TLS_KEY, parcel.pair.key().to_pem());
    }
    if held.as_ref() != Some(&secret) {
        secrets.save(&secret).await?;
        let message = format!(
            "Wrote Secret {namespace}/{name} in the guest, valid until {}.",
            leaf.not_after()
        );
        events.push(Event::normal(IssuingEvent::Delivered, message));
    }

    if let Some(router) = router {
        let routers = store.dynamic::<Router>(&Router::resource(), OPERATOR_NAMESPACE);
        let Some(held) = routers.get(router).await? else {
            let message = format!(
                "The guest has no IngressController {router} yet. Create it, or correct deliverTo."
            );
            return Ok(DesiredCondition::new_false(
                Delivered,
                Delivery::IngressControllerMissing,
                message,
            ));
        };
        if let Some(mismatch) = held.mismatch(leaf, &parcel.domain) {
            return Ok(mismatch);
        }
        if !held.uses(name) {
            if held.awaits_domain(Timestamp::now()) {
                let message = format!(
                    "IngressController {router} in the guest has no domain yet. It is waited for."
                );
                return Ok(DesiredCondition::new_false(
                    Delivered,
                    Delivery::IngressControllerMissing,
                    message,
                ));
            }
            let checked = json!({"uid": held.metadata.uid, "resourceVersion": held.metadata.resource_version});
            routers
                .merge(
                    router,
                    "",
                    &json!({"metadata": checked, "spec": {"defaultCertificate": {"name": name}}}),
                )
                .await?;
            events.push(Event::normal(
                IssuingEvent::Configured,
                format!("Set the default certificate of IngressController {router}."),
            ));
        }
    }
    Ok(DesiredCondition::new_true(
        Delivered,
        format!(
            "Secret {namespace}/{name} in the guest holds certificate {}.",
            leaf.fingerprint()
        ),
    ))
}

/// `Delivered`, if writing the Secret would hand a router that uses it a certificate for another domain.
async fn check_routers(
    store: &Store,
    parcel: &Parcel,
    old_leaf: Option<&Certificate>,
) -> Result<Option<DesiredCondition>, StoreError> {
    let to = &parcel.to;
    if to.namespace != ROUTER_NAMESPACE {
        return Ok(None);
    }
    let routers = store.dynamic::<Router>(&Router::resource(), OPERATOR_NAMESPACE);
    let mut affected = Vec::new();
    if let Some(name) = &to.ingress_controller {
        affected.extend(routers.get(name).await?);
    }
    // Someone else may have pointed a router at the Secret. A guest need not have the kind, nor let us list it.
    if let Some(old_leaf) = old_leaf {
        match routers
            .list(|router| affected.extend(router.is_served_by(old_leaf).then_some(router)))
            .await
        {
            Err(error) if !error.is_refused() => return Err(error),
            _ => {}
        }
    }
    affected.retain(|router| router.uses(&to.secret_name));
    Ok(affected
        .iter()
        .find_map(|router| router.mismatch(parcel.pair.leaf(), &parcel.domain)))
}

fn failed_by(error: &StoreError, to: &DeliverTo) -> DesiredCondition {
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

fn unreachable() -> DesiredCondition {
    DesiredCondition::new_false(
        Delivered,
        Delivery::GuestUnreachable,
        "The guest's API server doesn't answer, or isn't trusted. Check it, and the kubeconfig.",
    )
}
