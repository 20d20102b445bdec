//! The value of `gridtls.dev/predecessors`: the deleted objects whose Secrets an object has taken over.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use serde_json::json;
use shared_api::MetadataExt;
use shared_api::names::{self, annotation};
use tls_secrets::TlsSecret;

/// The key is an owner ID, the value of an owner annotation. If that object's CAs were copied, the value is their
/// digest.
#[derive(Default)]
pub struct Predecessors(BTreeMap<String, Option<String>>);

impl Predecessors {
    pub fn of(ca_secret: Option<&impl Resource>) -> Self {
        let json = ca_secret.and_then(|it| it.annotation(annotation::PREDECESSORS));
        Self(
            json.and_then(|it| serde_json::from_str(it).ok())
                .unwrap_or_default(),
        )
    }

    pub fn put_in(&self, ca_secret: &mut Secret) {
        let json = (!self.0.is_empty()).then(|| json!(self.0).to_string());
        ca_secret.set_annotation(annotation::PREDECESSORS, json.as_deref());
    }

    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// The owner IDs of those whose CAs were copied.
    pub fn with_ca(&self) -> impl Iterator<Item = &String> {
        let copied = self.0.iter().filter(|(_, digest)| digest.is_some());
        copied.map(|(id, _)| id)
    }

    /// Whether these very CAs were copied. An object of that name may have come and gone since, with others.
    pub fn has_ca_of(&self, id: &str, ca_secret: &Secret) -> bool {
        let copied = self.0.get(id);
        copied.is_some_and(|copied| copied.is_some() && *copied == digest(ca_secret))
    }

    /// Adds one whose Secret is handed over in stages.
    pub fn add(&mut self, id: &str) {
        self.0.entry(id.into()).or_default();
    }

    /// Adds one whose CAs are copied from that Secret.
    pub fn add_with_ca(&mut self, id: &str, ca_secret: &Secret) {
        self.0.insert(id.into(), digest(ca_secret));
    }

    pub fn remove(&mut self, id: &str) {
        self.0.remove(id);
    }
}

fn digest(ca_secret: &Secret) -> Option<String> {
    let bundle = ca_secret.authorities().ok()?.bundle();
    Some(names::digest(&bundle.sha256()))
}
