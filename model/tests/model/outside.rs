//! The issuers outside the cluster's controllers: cert-manager, and people.

use std::sync::Arc;

use issuer::cert_manager::Certificate;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pki::{Ca, KeyAlgorithm, LeafSpec, Usages};
use serde_json::json;
use shared_api::names::{TLS_SECRET_TYPE, annotation};
use shared_api::{MetadataExt, new_secret};
use tls_secrets::TlsSecret;

use crate::store::Store;

pub const DAY: SignedDuration = SignedDuration::from_hours(24);

pub fn new_ca(name: &str, now: Timestamp) -> Ca {
    Ca::generate(name, KeyAlgorithm::P256, DAY * 3650, now - DAY * 100).unwrap()
}

/// Puts a leaf of 90 days for these names in the Secret, with its CA.
pub fn fill(secret: &mut Secret, ca: &Ca, dns_names: Vec<String>, issued_at: Timestamp) {
    let spec = LeafSpec {
        common_name: secret.metadata.name.clone(),
        dns_names,
        usages: Usages::BOTH,
        validity: DAY * 90,
        ..LeafSpec::default()
    };
    let pair = ca.issue_pair(&spec, KeyAlgorithm::P256, issued_at).unwrap();
    let mut data = Secret::default();
    data.put_pair(&pair, issued_at);
    data.put_bundle(&ca.certificate().clone().into(), issued_at);
    secret.data = data.data;
}

/// A Secret with the annotations that cert-manager gives it.
pub fn cert_managers_secret(namespace: &str, name: &str) -> Secret {
    let mut secret = new_secret(namespace, name, TLS_SECRET_TYPE);
    secret.set_annotation(annotation::CERT_MANAGER_CERTIFICATE, Some(name));
    secret.set_annotation("cert-manager.io/issuer-kind", Some("ClusterIssuer"));
    secret.set_annotation("cert-manager.io/issuer-name", Some("corporate"));
    secret
}

/// cert-manager, with one CA issuer.
#[derive(Clone)]
pub struct CertManager {
    pub ca: Ca,
    /// The Certificates that have changed, and whether each was asked to renew.
    pub queue: Vec<(Arc<Certificate>, bool)>,
}

impl CertManager {
    /// Serves the queue, and then whatever is due or has no valid Secret. Returns when to look again.
    pub fn reconcile(&mut self, store: &mut Store) -> Option<Timestamp> {
        let now = store.now;
        let queue = std::mem::take(&mut self.queue);
        let mut due_times = Vec::new();
        for certificate in Vec::from_iter(store.certificates.all().cloned()) {
            let (namespace, name) = (certificate.namespace()?, certificate.name_any());
            let existing = store.secrets.get(&namespace, &name);
            let leaf = existing.and_then(|it| it.pair_under_own_ca(now));
            let due = leaf.as_ref().map(|it| it.leaf().not_after() - DAY * 18);
            let mut queued = queue.iter().filter(|(it, _)| {
                it.metadata.name == certificate.metadata.name
                    && it.namespace().as_ref() == Some(&namespace)
            });
            let is_current = due.is_some_and(|due| now < due);
            if is_current && queued.clone().next().is_none() {
                due_times.extend(due);
                continue;
            }
            let spec = json!(*certificate)["spec"].take();
            let names: Vec<String> =
                serde_json::from_value(spec["dnsNames"].clone()).unwrap_or_default();
            let mut secret = match existing {
                Some(existing) => Secret::clone(existing),
                None => cert_managers_secret(&namespace, &name),
            };
            let owner = &spec["secretTemplate"]["annotations"][annotation::OWNER];
            secret.set_annotation(annotation::OWNER, owner.as_str());
            let has_names = leaf.is_some_and(|it| it.leaf().dns_names() == names);
            if !is_current || !has_names || queued.any(|(_, is_renewal)| *is_renewal) {
                fill(&mut secret, &self.ca, names, now);
            }
            due_times.push(secret.leaf().ok()?.not_after() - DAY * 18);
            if existing.is_none_or(|it| **it != secret) {
                store.save_secret(secret);
            }
        }
        due_times.into_iter().min()
    }
}
