//! One owner's orphans, and the other TelemetryTLS objects that need them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::ResourceExt;
use kube::api::PartialObjectMeta;
use kube::runtime::reflector::ObjectRef;
use operator::ApiError;
use pki::{Bundle, Chain, schedule};
use shared_api::names::{annotation, key};
use shared_api::telemetry::{CaOwner, ISSUED_SUFFIX, TelemetryTLS};
use shared_api::{Component, MetadataExt, SecretData};
use tls_secrets::{Owner, migrations};

use crate::children::{Child, Stored, is_child_of, is_marked_as_orphan};
use crate::cluster::Cluster;
use crate::telemetry::asked_for::AskedFor;
use crate::telemetry::spec;

/// The metadata of a child of any kind.
pub type Metadata = PartialObjectMeta<Secret>;

pub struct Snapshot {
    pub owner: ObjectRef<TelemetryTLS>,
    /// The object, or what it was when we saw it deleted.
    pub object: Option<Arc<TelemetryTLS>>,
    pub is_deleted: bool,
    /// The owner's namespace, and those that have opted in.
    pub namespaces: BTreeSet<String>,
    /// Whether it has had a consumer, by its CA's Secret or its status, or another object has a copy of its CA.
    pub has_consumers: bool,
    /// The CAs in its Secret `<object>-ca`.
    pub cas: Bundle,
    /// Another object has taken those over, and answers for whoever trusts them.
    pub has_successor: bool,
    /// Those that it still asks for, and whose metadata may be out of date.
    pub asked_for: BTreeMap<Child, Metadata>,
    /// Those that another program has taken over, and that still have the annotations of an orphan.
    pub taken_over: BTreeMap<Child, Metadata>,
    pub orphans: BTreeMap<Child, Orphan>,
    /// Set if it may have orphans, or users of its CA, in a namespace that can't be read. It is a clause.
    pub unreadable: Option<String>,
}

#[derive(Clone, Default)]
pub struct Orphan {
    pub metadata: Metadata,
    /// Of the certificate in a Secret.
    pub dates: Option<Dates>,
    pub users: BTreeSet<String>,
    /// Set if it may have other users: why they are not known, as a clause.
    pub unknown: Option<String>,
    /// Its object is deleted, and another of the namespace asks for it and will take it over.
    pub is_asked_for: bool,
    /// When someone restored it from a backup, if its object has not been there since.
    pub restored_at: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub struct Dates {
    pub due: Timestamp,
    pub not_after: Timestamp,
}

/// What the objects of each namespace ask for. It is worked out once for all the owners of one clean-up.
#[derive(Default)]
pub struct Neighbours(BTreeMap<String, Vec<(ObjectRef<TelemetryTLS>, AskedFor)>>);

impl Neighbours {
    fn of(
        &mut self,
        namespace: &str,
        cluster: &impl Cluster,
    ) -> &[(ObjectRef<TelemetryTLS>, AskedFor)] {
        self.0.entry(namespace.into()).or_insert_with(|| {
            let objects = cluster.objects(|it| it.namespace_name() == namespace);
            let asked_for =
                |it: &Arc<TelemetryTLS>| (ObjectRef::from_obj(&**it), AskedFor::by(it, cluster));
            objects.iter().map(asked_for).collect()
        })
    }
}

/// `None` if there is nothing to do. `deleted` is what the object was when we saw it deleted. The users that are no
/// TelemetryTLS are left for the caller to add.
pub async fn observe(
    cluster: &impl Cluster,
    neighbours: &mut Neighbours,
    reference: &ObjectRef<TelemetryTLS>,
    deleted: Option<Arc<TelemetryTLS>>,
) -> Result<Option<Snapshot>, ApiError> {
    let namespace = reference.namespace.as_deref().unwrap_or_default();
    let owner = Owner::named::<TelemetryTLS>(namespace, &reference.name);
    let children = cluster.index().children(&owner.id);
    let living = cluster.object(reference);
    if children.is_empty()
        || !cluster.serves(namespace)
        || (living.is_none() && !cluster.is_deleted(reference).await?)
    {
        return Ok(None);
    }
    let asked_for = living.as_ref().map(|it| AskedFor::by(it, cluster));
    // An object that is unmanaged, or whose spec is refused, keeps all that it has.
    let is_paused = living
        .iter()
        .any(|it| spec::refusal(it, cluster.cluster_domain()).is_some());
    let is_orphan =
        |child: &Child| !is_paused && asked_for.as_ref().is_none_or(|it| !it.contains(child));
    let ca = Child::ca_of(reference);
    let was_used = cluster.index().get(&ca).is_some_and(|it| it.was_used);
    let is_shared = living.iter().any(|it| it.spec.shared_with.is_some());
    let mut snapshot = Snapshot {
        owner: reference.clone(),
        is_deleted: living.is_none(),
        namespaces: cluster.targets(namespace),
        has_consumers: was_used
            || living.iter().chain(&deleted).any(|it| it.has_consumers())
            || (is_shared
                && !cluster
                    .index()
                    .users_of_ca(&CaOwner::named(reference))
                    .is_empty()),
        object: living.or(deleted),
        cas: Bundle::default(),
        has_successor: false,
        asked_for: BTreeMap::new(),
        taken_over: BTreeMap::new(),
        orphans: BTreeMap::new(),
        unreadable: None,
    };

    let has_orphans = children.iter().any(is_orphan);
    for child in children {
        let indexed = cluster.index().get(&child).unwrap_or_default();
        let is_outdated = indexed.has_owner_reference
            || (indexed.is_marked_as_orphan && !is_paused)
            || (child == ca && (is_paused || has_orphans || (snapshot.has_consumers && !was_used)));
        if !is_orphan(&child) && !is_outdated {
            continue;
        }
        match cluster.get(&child).await {
            Ok(Some(stored)) => snapshot.add(&owner, child.clone(), &stored, is_orphan(&child)),
            Ok(None) => {}
            // Past the limit, those that were read are cleaned up first.
            Err(error)
                if error.is_over_limit()
                    || (error.is_forbidden() && child.namespace != namespace) =>
            {
                snapshot.unreadable = Some(format!("namespace {} can't be read", child.namespace));
            }
            Err(error) => return Err(error),
        }
        if is_orphan(&child) {
            snapshot.add_neighbours(cluster, neighbours, &child);
        }
    }
    if snapshot.is_deleted {
        snapshot.has_successor = cluster.index().has_successor(namespace, &owner.id);
        snapshot.add_users_of_ca(cluster).await?;
    }
    Ok(Some(snapshot))
}

impl Snapshot {
    fn add(&mut self, owner: &Owner, child: Child, stored: &Stored, is_orphan: bool) {
        let metadata = Metadata {
            metadata: stored.metadata().clone(),
            ..Metadata::default()
        };
        let cas = stored.cas();
        if child == Child::ca_of(&self.owner) {
            self.cas = cas.clone();
        }
        let uid = self.object.as_ref().and_then(|it| it.uid());
        let is_collected =
            uid.is_some_and(|uid| migrations::is_marked_by_reference_only(&metadata, &uid));
        if metadata.metadata.deletion_timestamp.is_some() {
            return;
        }
        if !is_child_of(owner, &metadata.metadata) && !is_collected {
            if owner.wrote(&metadata.metadata) && is_marked_as_orphan(&metadata) {
                self.taken_over.insert(child, metadata);
            }
        } else if is_orphan {
            let orphan = Orphan {
                metadata,
                dates: dates(stored, &cas),
                ..Orphan::default()
            };
            self.orphans.insert(child, orphan);
        } else {
            self.asked_for.insert(child, metadata);
        }
    }

    /// An object that waits for the child is triggered, since the child itself may not change.
    fn add_neighbours(
        &mut self,
        cluster: &impl Cluster,
        neighbours: &mut Neighbours,
        child: &Child,
    ) {
        let mut orphan = self.orphans.get_mut(child);
        for (other, asked_for) in neighbours.of(&child.namespace, cluster) {
            let is_asked_for = asked_for.children.contains(child);
            if is_asked_for {
                cluster.trigger(other);
            }
            let Some(orphan) = &mut orphan else { continue };
            // A Certificate and its Secret stay for as long as their leaf is an orphan, and then make way.
            orphan.is_asked_for |= is_asked_for
                && self.is_deleted
                && other.namespace == self.owner.namespace
                && !child.name.ends_with(ISSUED_SUFFIX);
            if asked_for.references.contains(child) {
                orphan
                    .users
                    .insert(format!("TelemetryTLS {}/{}", child.namespace, other.name));
            }
        }
    }

    /// A deleted user counts for as long as its own Secrets are in use.
    async fn add_users_of_ca(&mut self, cluster: &impl Cluster) -> Result<(), ApiError> {
        let Some(ca) = self.orphans.get_mut(&Child::ca_of(&self.owner)) else {
            return Ok(());
        };
        let may_have_users = ca.metadata.annotation(annotation::WAS_USED).is_some()
            || self
                .namespaces
                .iter()
                .any(|it| cluster.is_forbidden(Some(it)));
        if may_have_users && cluster.is_forbidden(None) {
            let cause = "a namespace can't be read. The metric gridtls_watch_forbidden says which";
            self.unreadable.get_or_insert(cause.into());
            return Ok(());
        }
        let users = cluster.index().users_of_ca(&CaOwner::named(&self.owner));
        for user in users {
            if let Some(copy) = cluster.get(&Child::ca_of(&user)).await?
                && copy.annotation(annotation::UNUSED_SINCE).is_none()
                && copy.cas().iter().any(|it| self.cas.contains(it))
            {
                let namespace = user.namespace.unwrap_or_default();
                ca.users
                    .insert(format!("TelemetryTLS {namespace}/{}", user.name));
            }
        }
        Ok(())
    }
}

fn dates(stored: &Stored, cas: &Bundle) -> Option<Dates> {
    let Stored::Secret(secret) = stored else {
        return None;
    };
    let chain = Chain::from_pem(secret.bytes(key::TLS_CRT)).ok()?;
    let first = chain.first_to_expire(cas, Timestamp::now());
    Some(Dates {
        due: schedule::fifth_left(&first),
        not_after: first.not_after(),
    })
}

/// When a child was created, if someone else did that and we have not written it since. A backup may bring our
/// entry back, with its old time. The API server takes the time of a create's entry just before the creation timestamp.
pub fn restored_at(child: &Metadata, managers: &[ManagedFieldsEntry]) -> Option<Timestamp> {
    let created = child.creation_timestamp()?.0;
    let is_ours =
        |it: &&ManagedFieldsEntry| it.manager.as_deref() == Some(Component::TelemetryTls.manager());
    let mut times = managers
        .iter()
        .filter(is_ours)
        .filter_map(|it| it.time.as_ref());
    let has_our_write =
        times.any(|time| created.duration_since(time.0) <= SignedDuration::from_secs(1));
    (!has_our_write).then_some(created)
}
