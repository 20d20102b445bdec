//! Reads all that one reconcile decides from.

mod dependents;
mod offer;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use operator::ApiError;
use shared_api::names::annotation;
use shared_api::telemetry::{Leaf, TelemetryTLS};
use shared_api::{MetadataExt, Port};
use tls_secrets::{Owner, TlsSecret, limits};

use super::allowance::Allowance;
use super::asked_for::AskedFor;
use super::orphans::{self, Orphan};
use super::other_owner::{OtherOwner, State, read_ca};
use super::predecessors::Predecessors;
use super::references::References;
use super::snapshot::{Entry, Snapshot};
use super::stored;
use crate::children::{Child, ChildKind, reference};
use crate::cluster::Cluster;

const HTTPS_PORT: i32 = 443;

pub async fn observe(
    cluster: &impl Cluster,
    object: Arc<TelemetryTLS>,
) -> Result<Snapshot, ApiError> {
    let namespace = object.namespace_name();
    let asked_for = AskedFor::by(&object, cluster);
    let mut owner = Owner::of(&*object);
    let ca = cluster.secret(namespace, &object.ca_secret_name()).await?;
    let ca_secret_owner = OtherOwner::of(ca.as_deref(), &owner, cluster).await?;
    let predecessors = Predecessors::of(ca.as_deref().filter(|it| owner.owns(*it)));
    let mut allowance = Allowance::new(namespace);
    let mut orphans =
        orphans::observe(cluster, &owner, &owner.id, &asked_for, &mut allowance).await?;
    for id in predecessors.ids() {
        orphans.extend(
            inherit(
                cluster,
                &mut owner,
                id,
                &predecessors,
                &asked_for,
                &mut allowance,
            )
            .await?,
        );
    }
    let mut auth = None;
    if let Some(name) = object.auth_secret_name() {
        auth = cluster.secret(namespace, &name).await?;
    }

    // Another namespace that can't be read must not hold up the rest.
    let mut unreadable = BTreeSet::new();
    let mut skip = |target: &str, error: ApiError| {
        if !error.concerns_one_namespace() || target == namespace {
            return Err(error);
        }
        unreadable.insert(target.to_owned());
        Ok(())
    };
    let mut entries = Vec::new();
    for leaf in &asked_for.leaves {
        match cluster.secret(&leaf.namespace, &leaf.secret_name).await {
            Ok(secret) => {
                entries.push(entry(cluster, &object, &owner, &asked_for, leaf, secret).await?)
            }
            Err(error) => skip(&leaf.namespace, error)?,
        }
    }
    let secrets = entries
        .iter()
        .flat_map(|it| it.secret.iter().chain(&it.issued));
    for target in limits::namespaces_over_limit(secrets.map(Arc::as_ref)) {
        skip(
            &target,
            ApiError::over_limit(limits::ACTION, limits::DETAIL),
        )?;
        entries.retain(|it| it.leaf.namespace != target);
    }
    let mut bundles = BTreeMap::new();
    let mut target_config_maps = Vec::new();
    let mut target_secrets = Vec::new();
    for target in &asked_for.namespaces {
        match cluster
            .config_map(target, &object.bundle_name(target))
            .await
        {
            Ok(bundle) => drop(bundles.insert(target.clone(), bundle)),
            Err(error) => skip(target, error)?,
        }
        let get = |name: String| async move { cluster.config_map(target, &name).await };
        match targets::read(cluster, &object, &owner, ChildKind::ConfigMap, target, get).await {
            Ok(read) => target_config_maps.extend(read),
            Err(error) => skip(target, error)?,
        }
        let get = |name: String| async move { cluster.secret(target, &name).await };
        match targets::read(cluster, &object, &owner, ChildKind::Secret, target, get).await {
            Ok(read) => target_secrets.extend(read),
            Err(error) => skip(target, error)?,
        }
    }

    let other_owners = entries.iter().filter_map(|it| it.other_owner.as_ref());
    let other_successors = other_owners
        .chain(&ca_secret_owner)
        .filter_map(|it| Some((it.id.clone(), other_successor(cluster, &object, it)?)))
        .collect();
    let mut snapshot = Snapshot {
        enabled: cluster.enabled(),
        has_cert_manager: cluster.has_cert_manager(),
        stored: ca.as_ref().and_then(|it| stored::cas(&object, it)),
        is_ca_writable: true,
        references: References::read(cluster, &object).await?,
        offer: offer::read(cluster, &object).await?,
        group: Default::default(),
        importers: Vec::new(),
        on_old_issuer: Vec::new(),
        auth_owner: OtherOwner::of(auth.as_deref(), &owner, cluster).await?,
        not_opted_in: asked_for.not_opted_in,
        unreadable,
        other_successors,
        object,
        owner,
        ca,
        ca_secret_owner,
        auth,
        entries,
        bundles,
        target_config_maps,
        target_secrets,
        orphans,
    };
    if stored::is_older_than_leaves(&snapshot) {
        snapshot.stored = None;
    }
    snapshot.group = dependents::group(cluster, &snapshot).await?;
    snapshot.on_old_issuer = dependents::on_old_issuer(cluster, &snapshot, &asked_for.children);
    let on_same_ca = dependents::on_same_ca(cluster, &snapshot).await?;
    snapshot.on_old_issuer.extend(on_same_ca);
    let mut ca_sets = snapshot.stored.iter().chain(&snapshot.offer.ca_set);
    if snapshot.object.is_rotating() || ca_sets.any(|it| !it.state.is_settled()) {
        snapshot.importers =
            dependents::importers(cluster, &snapshot.object, asked_for.children).await?;
    }
    Ok(snapshot)
}

/// Returns the orphans of a predecessor. If its CA was copied too, this adds it to `owner.predecessors`, so that its
/// Secrets count as this object's.
async fn inherit(
    cluster: &impl Cluster,
    owner: &mut Owner,
    id: &str,
    predecessors: &Predecessors,
    asked_for: &AskedFor,
    allowance: &mut Allowance<'_>,
) -> Result<Vec<Orphan>, ApiError> {
    let is_back = reference(id).is_some_and(|it| cluster.object(&it).is_some());
    if is_back || cluster.index().children(id).is_empty() {
        return Ok(Vec::new());
    }
    let theirs = read_ca(cluster, owner.namespace(), id).await?;
    if predecessors.with_ca().any(|it| it == id)
        && theirs.is_none_or(|it| predecessors.has_ca_of(id, &it))
    {
        owner.predecessors.push(id.into());
    }
    orphans::observe(cluster, owner, id, asked_for, allowance).await
}

async fn entry(
    cluster: &impl Cluster,
    object: &TelemetryTLS,
    owner: &Owner,
    asked_for: &AskedFor,
    leaf: &Leaf,
    secret: Option<Arc<Secret>>,
) -> Result<Entry, ApiError> {
    let mut entry = Entry {
        other_owner: OtherOwner::of(secret.as_deref(), owner, cluster).await?,
        leaf: leaf.clone(),
        secret,
        certificate: None,
        issued: None,
        written_by: None,
        rsa_key: None,
        port: port(cluster, leaf).await?,
    };
    if let Some(secret) = entry
        .secret
        .as_deref()
        .filter(|_| entry.is_handed_to(object))
        && let Some(name) = secret.annotation(annotation::CERT_MANAGER_CERTIFICATE)
        && let Some(certificate) = cluster.certificate(&leaf.namespace, name).await?
        && certificate.secret_name() == Some(&leaf.secret_name)
    {
        entry.written_by = Some(name.into());
    }
    let namespace = object.namespace_name();
    let name = leaf.issued_name();
    if asked_for.contains(&Child::new(ChildKind::Certificate, namespace, &name)) {
        entry.issued = cluster.secret(namespace, &name).await?;
        entry.certificate = cluster.certificate(namespace, &name).await?;
    }
    Ok(entry)
}

/// The port of the entry's endpoint. Its Service is read only if the spec gives no number.
async fn port(cluster: &impl Cluster, leaf: &Leaf) -> Result<Option<i32>, ApiError> {
    let Some(service) = &leaf.service else {
        return Ok(Some(HTTPS_PORT));
    };
    if let Some(Port::Number(number)) = service.port {
        return Ok(Some(number));
    }
    let spec = match cluster.service(&leaf.namespace, &service.name).await {
        // The certificate needs no port, and must not wait for one.
        Err(error) if error.is_forbidden() => None,
        read => read?,
    };
    Ok(Port::number(service.port.as_ref(), spec.as_ref()))
}

/// Another object of the namespace that has the CA of `deleted` too, or asks for one of its Secrets, and that would
/// rotate that CA by itself.
fn other_successor(
    cluster: &impl Cluster,
    object: &TelemetryTLS,
    deleted: &OtherOwner,
) -> Option<String> {
    let ca_set = deleted.ca.as_ref()?.authorities().ok()?;
    if deleted.state == State::Asks || ca_set.signing.signer.is_none() {
        return None;
    }
    let cas = ca_set.bundle();
    let children = cluster.index().children(&deleted.id);
    let neighbours = cluster.objects(|it| {
        it.metadata.namespace == object.metadata.namespace
            && it.metadata.name != object.metadata.name
            && issuer::of(it).rotation_refusal().is_none()
    });
    let other = neighbours.iter().find(|it| {
        let fingerprints = cas.iter().map(|ca| ca.fingerprint());
        fingerprints.eq(it.trusted_sha256())
            || !AskedFor::by(it, cluster).children.is_disjoint(&children)
    })?;
    Some(other.name_any())
}
