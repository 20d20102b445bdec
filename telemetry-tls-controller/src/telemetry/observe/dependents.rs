//! Reads who else depends on an object's CAs, so that its stages can wait for them.

use std::collections::{BTreeSet, HashSet};

use kube::runtime::reflector::ObjectRef;
use operator::ApiError;
use pki::{Authorities, Bundle};
use shared_api::names::annotation;
use shared_api::telemetry::{CaOwner, CertManagerIssuers, TelemetryTLS};
use tls_secrets::TlsSecret;
use trust::group::{self, Member};

use crate::children::{Child, Stored};
use crate::cluster::Cluster;
use crate::telemetry::allowance::{Allowance, is_unused};
use crate::telemetry::asked_for::AskedFor;
use crate::telemetry::references::additional_sources;
use crate::telemetry::snapshot::{Group, Importer, Snapshot};

/// Any further Secrets hold the stage without being read.
const MAX_READ_ON_SAME_CA: usize = 50;

/// Reads the members of the object's group, or of the group that it is moving to.
pub async fn group(cluster: &impl Cluster, snapshot: &Snapshot) -> Result<Group, ApiError> {
    let object = &snapshot.object;
    let is_moving = match &snapshot.stored {
        Some(stored) => !stored.state.is_settled(),
        None => object.has_own_stage(),
    };
    let owner = match &object.spec.shared_with {
        Some(_) => Some(CaOwner::of(object)),
        None => snapshot.issuer().ca_owner().filter(|_| is_moving),
    };
    let mut group = Group::default();
    let Some(owner) = owner else {
        return Ok(group);
    };
    // The hub has no `sharedWith`. Its members say in their own status whether they may use its CA.
    let owner_object = owner
        .object()
        .and_then(|it| cluster.object(&it.object_ref()));
    let terms = owner_object
        .as_ref()
        .and_then(|it| it.spec.shared_with.as_deref());
    let is_selected = async |namespace: &str| match terms {
        Some(terms) => {
            cluster
                .has_labels(namespace, |labels| terms.selects(labels))
                .await
        }
        None => true,
    };
    if let Some(terms) = terms {
        group.unreadable = cluster.unlisted_namespaces(terms).await;
    }

    let with_copy = cluster.index().users_of_ca(&owner);
    // One that is deleted or made again while the members are listed counts as deleted.
    let missing = with_copy.iter().filter(|it| cluster.object(it).is_none());
    let were_missing: HashSet<_> = missing.cloned().collect();
    let is_member = |it: &TelemetryTLS| {
        it.metadata.uid != object.metadata.uid && issuer::of(it).ca_owner().as_ref() == Some(&owner)
    };
    for user in cluster.objects(is_member) {
        if group::is_awaited(&user) || with_copy.contains(&ObjectRef::from_obj(&*user)) {
            let mut member = Member::of(&user);
            member.is_withdrawn |= !is_selected(user.namespace_name()).await;
            group.members.push(member);
        }
    }
    group.members.sort_by(|a, b| a.name.cmp(&b.name));

    // An owner that has lost its CAs finds them in its members' copies. One is enough, unless it was tampered with.
    let lost = match snapshot.stored {
        Some(_) => &[],
        None => group::last_trusted(object, &group.members),
    };
    let mut found = Bundle::default();
    let mut allowance = Allowance::new(object.namespace_name());
    let mut with_copy = Vec::from_iter(with_copy);
    with_copy.sort_by_cached_key(|user| is_unused(cluster, &Child::ca_of(user)));
    for user in with_copy {
        let copy = Child::ca_of(&user);
        let is_deleted = were_missing.contains(&user) || cluster.object(&user).is_none();
        let is_needed = is_deleted || found.len() < lost.len();
        if !is_needed || !cluster.has_listed(&copy.namespace) || !is_selected(&copy.namespace).await
        {
            continue;
        }
        let Some(stored) = allowance.read(cluster, &copy).await? else {
            continue;
        };
        let is_in_use = stored.annotation(annotation::UNUSED_SINCE).is_none();
        let cas = stored.cas();
        let is_lost = |ca: &&pki::Certificate| lost.iter().any(|it| it == ca.fingerprint());
        found = found.union(&cas.iter().filter(is_lost).cloned().collect());
        if is_deleted && is_in_use {
            group.deleted.push((
                format!("TelemetryTLS {}/{}", copy.namespace, user.name),
                cas,
            ));
        }
    }
    group.deleted.sort_by(|a, b| a.0.cmp(&b.0));
    group.cas = found;
    Ok(group)
}

/// The objects that take one of `children` in `additionalCAs`, and those that take theirs in turn.
pub async fn importers(
    cluster: &impl Cluster,
    object: &TelemetryTLS,
    mut children: BTreeSet<Child>,
) -> Result<Vec<Importer>, ApiError> {
    let mut others = cluster
        .objects(|it| !it.additional_cas().is_empty() && it.metadata.uid != object.metadata.uid);
    others.sort_by_cached_key(|it| group::name_of(it));
    let mut importers = Vec::new();
    while let Some(place) = others.iter().position(|it| {
        additional_sources(it)
            .iter()
            .any(|it| children.contains(it))
    }) {
        let object = others.remove(place);
        children.extend(AskedFor::by(&object, cluster).bundles);
        let cas = match cluster
            .secret(object.namespace_name(), &object.ca_secret_name())
            .await
        {
            Ok(Some(secret)) => secret.additional_cas().union(&Stored::Secret(secret).cas()),
            Ok(None) => continue,
            // It holds the stage, and must not stop the rest.
            Err(error) if error.concerns_one_namespace() => Bundle::default(),
            Err(error) => return Err(error),
        };
        importers.push(Importer { object, cas });
    }
    Ok(importers)
}

/// Other Secrets that still come from a cert-manager issuer which the object's adopted Secrets came from.
pub fn on_old_issuer(
    cluster: &impl Cluster,
    snapshot: &Snapshot,
    asked_for: &BTreeSet<Child>,
) -> Vec<Child> {
    let issuers = snapshot.ca.as_deref().map(CertManagerIssuers::left_by);
    let Some(issuers) = issuers.filter(|it| !it.0.is_empty()) else {
        return Vec::new();
    };
    // If the object stays with cert-manager, Secrets that gridtls owns count as moved, whatever their issuer's name.
    let stays = snapshot.issuer().uses_cert_manager();
    let mut secrets = cluster
        .index()
        .issued_by(&issuers, |entry| !stays || entry.owner.is_empty());
    secrets.retain(|it| !asked_for.contains(it));
    secrets
}

/// During a rotation: the Secrets that cert-manager still issues from a CA that the object is leaving, by an issuer that the
/// object's own `gridtls.dev/oldIssuers` names. Their pods would get no new CA.
pub async fn on_same_ca(
    cluster: &impl Cluster,
    snapshot: &Snapshot,
) -> Result<Vec<Child>, ApiError> {
    let issuers = CertManagerIssuers::left_by(&*snapshot.object);
    let is_rotating = |it: &&Authorities| !issuers.0.is_empty() && !it.state.is_settled();
    let Some(stored) = snapshot.stored.as_ref().filter(is_rotating) else {
        return Ok(Vec::new());
    };
    let ours = stored.bundle();
    let is_left_behind = |theirs: Bundle| {
        theirs.iter().any(|ca| ours.contains(ca)) && !theirs.includes(&stored.newest().certificates)
    };
    let mut unread = cluster
        .index()
        .issued_by(&issuers, |it| it.owner.is_empty());
    let first = Vec::from_iter(unread.drain(..unread.len().min(MAX_READ_ON_SAME_CA)));
    let mut secrets = Vec::new();
    for child in first {
        let is_awaited = match cluster.secret(&child.namespace, &child.name).await {
            Ok(secret) => secret.is_some_and(|it| is_left_behind(it.bundle())),
            Err(error) if error.concerns_one_namespace() => true,
            Err(error) => return Err(error),
        };
        secrets.extend(is_awaited.then_some(child));
    }
    Ok([secrets, unread].concat())
}
