//! The issuers outside the cluster's controllers: cert-manager, and the hub.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use issuer::cert_manager::Certificate;
use issuer::{HubError, HubSigner, Request};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pki::{Authorities, Authority, Bundle, Ca, Chain, KeyAlgorithm, LeafSpec, PrivateKey, Usages};
use serde_json::json;
use shared_api::hub::WORKLOADS_CA_NAME;
use shared_api::hub_offer::HubOffer;
use shared_api::names::{TLS_SECRET_TYPE, annotation};
use shared_api::telemetry::CaOwner;
use shared_api::{Event, MetadataExt, new_secret};
use tls_secrets::TlsSecret;
use trust::group::{self, Member};
use trust::rotation;

use crate::store::{HUB, Reader, Store};
use telemetry_tls_controller::cluster::Cluster;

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

/// The signer's GridCA `workloads`, and renewal-controller, which carries reports to it and its CAs back.
#[derive(Clone)]
pub struct Hub {
    /// Only its annotations count.
    pub object: Secret,
    pub ca_set: Authorities,
    /// When the site reported that its workloads had reached the stage.
    reported_at: Option<Timestamp>,
}

struct Signer(Ca);

impl HubSigner for Signer {
    fn sign<'a>(
        &'a self,
        request: &'a Request,
        key: &'a PrivateKey,
        _: &'a Bundle,
    ) -> BoxFuture<'a, Result<Chain, HubError>> {
        let leaf = self.0.issue(&request.spec, key.public_key(), request.now);
        ready(Ok(leaf.unwrap().into())).boxed()
    }
}

impl Hub {
    pub fn new(now: Timestamp) -> Self {
        let object = Secret::default();
        Self {
            ca_set: rotation::first(&object, new_ca(WORKLOADS_CA_NAME, now).into(), now),
            object,
            reported_at: None,
        }
    }

    /// Returns its Events, and when to look again.
    pub fn reconcile(
        &mut self,
        reader: &Reader<'_>,
        now: Timestamp,
        is_blind: bool,
    ) -> (Vec<Event>, Option<Timestamp>) {
        let objects =
            reader.objects(|it| !is_blind && issuer::of(it).ca_owner() == Some(CaOwner::Hub));
        let members = objects.iter().filter(|it| group::is_awaited(it));
        let members: Vec<_> = members.map(|it| Member::of(it)).collect();
        let mut gate = group::gate(&members, &self.ca_set, now);
        let reported_at = self
            .reported_at
            .filter(|time| *time >= self.ca_set.state.since);
        self.reported_at = gate.is_open().then(|| reported_at.unwrap_or(now));
        gate.add(trust::Gate::open_since(self.reported_at.unwrap_or(now)));
        let inputs = rotation::Inputs {
            now,
            min_overlap: DAY,
            due: None,
            trusting_deadline: None,
            gate,
            request_refusal: None,
            abort_refusal: None,
            is_paused: false,
            is_wanted: &|_| true,
            successor: &|| Ok(new_ca(WORKLOADS_CA_NAME, now).into()),
        };
        let step = rotation::advance(&self.object, &mut self.ca_set, inputs).unwrap();
        reader.note(HUB);
        // A site checks in again and again, and so notices a member whose leaves have expired.
        let trust_check = (!self.ca_set.state.is_settled()).then(|| now + DAY * 10);
        (
            step.events,
            step.progress.wake_at.into_iter().chain(trust_check).min(),
        )
    }

    /// Stores what a trust check tells the site, which has no key.
    pub fn publish(&self, store: &mut Store) {
        let without_key = |ca: &Authority| Authority::from(ca.certificates.clone());
        let ca_set = Authorities {
            state: self.ca_set.state.clone(),
            signing: without_key(&self.ca_set.signing),
            next: self.ca_set.next.as_ref().map(without_key),
            previous: self.ca_set.previous.iter().map(without_key).collect(),
        };
        if store.hub.as_ref().is_some_and(|it| it.ca_set == ca_set) {
            return;
        }
        let offer = HubOffer {
            url: String::new(),
            site: "east".into(),
            trust_domain: "grid.internal".into(),
            identity_secret: String::new(),
            ca_secret: String::new(),
            allowed_names: vec!["*.a.svc".into(), "*.b.svc".into()],
            replaces_spiffe_id: true,
            refusal: None,
        };
        let signer = Arc::new(Signer(self.ca_set.signing.signer.clone().unwrap()));
        store.hub = Some(issuer::Hub::new(offer, ca_set, &[], Some(signer)).into());
        store.changed |= HUB;
    }
}
