//! What a TelemetryTLS asks for. Any other child that has its owner annotation is an orphan.

use std::collections::BTreeSet;

use shared_api::telemetry::{Leaf, TelemetryTLS};

use super::references;
use crate::children::{Child, ChildKind};
use crate::cluster::Cluster;

pub struct AskedFor {
    /// The object's namespace, and those that have opted in.
    pub namespaces: BTreeSet<String>,
    pub leaves: Vec<Leaf>,
    /// The entries that are meant for a namespace that has not opted in.
    pub not_opted_in: Vec<Leaf>,
    /// What is written for it.
    pub children: BTreeSet<Child>,
    /// Those of `children` that hold its bundle.
    pub bundles: Vec<Child>,
    /// What its spec names, and it only reads.
    pub references: Vec<Child>,
}

impl AskedFor {
    pub fn by(object: &TelemetryTLS, cluster: &impl Cluster) -> Self {
        let namespace = object.namespace_name();
        let namespaces = cluster.targets(namespace);
        let (leaves, not_opted_in): (Vec<_>, _) = issuer::leaves(object, cluster.cluster_domain())
            .into_iter()
            .partition(|leaf| namespaces.contains(&leaf.namespace));

        let secret = |name: &str| Child::new(ChildKind::Secret, namespace, name);
        let mut children = BTreeSet::from([secret(&object.ca_secret_name())]);
        children.extend(object.auth_secret_name().map(|name| secret(&name)));
        let mut bundles = Vec::new();
        for target in &namespaces {
            let config_map = |name: &str| Child::new(ChildKind::ConfigMap, target, name);
            let secret = |name: &str| Child::new(ChildKind::Secret, target, name);
            bundles.push(config_map(&object.bundle_name(target)));
            for it in object.bundle_targets() {
                bundles.extend(it.config_map.iter().map(|it| config_map(&it.name)));
                bundles.extend(it.secret.iter().map(|it| secret(&it.name)));
            }
        }
        children.extend(bundles.iter().cloned());
        let has_cert_manager = issuer::of(object).uses_cert_manager();
        for leaf in &leaves {
            children.insert(Child::of_leaf(leaf));
            // After a change of issuer, cert-manager goes on renewing until its Certificate is deleted.
            let certificate = Child::new(ChildKind::Certificate, namespace, &leaf.issued_name());
            if has_cert_manager || cluster.index().get(&certificate).is_some() {
                children.insert(secret(&certificate.name));
                children.insert(certificate);
            }
        }
        Self {
            references: references::named_by(object),
            namespaces,
            leaves,
            not_opted_in,
            children,
            bundles,
        }
    }

    pub fn contains(&self, child: &Child) -> bool {
        self.children.contains(child) || self.references.contains(child)
    }
}
