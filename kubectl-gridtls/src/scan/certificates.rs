//! The certificates in a Secret, under whichever key and in whichever encoding.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::api::ObjectMeta;
use pki::{Bundle, Certificate, Chain};
use serde::{Deserialize, Serialize};
use shared_api::names::{annotation, key};

use crate::inspect;

/// How a PEM certificate begins in base64, as a kubeconfig has it.
const ENCODED_PEM: &str = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t";
const KEYSTORE_ENDINGS: [&str; 3] = [".p12", ".pfx", ".jks"];

/// A Secret. It has no `Debug`, so that its keys can't be printed.
#[derive(Deserialize)]
pub struct Secret {
    pub metadata: ObjectMeta,
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
}

/// What one key holds: a chain, by its leaf, or else the certificate that is the first to expire.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Found {
    pub key: String,
    /// `None` if it can't be read.
    pub not_after: Option<Timestamp>,
    pub subject: Option<String>,
    pub issuer: Option<String>,
    pub key_algorithm: Option<String>,
    pub names: Vec<String>,
    /// Whether it has no value yet.
    pub is_empty: bool,
}

impl Secret {
    /// Its `tls.crt` and `ca.crt`.
    pub fn chain(&self) -> Option<(Chain, Bundle)> {
        let chain = Chain::from_pem(&self.data.get(key::TLS_CRT)?.0).ok()?;
        let cas = self
            .data
            .get(key::CA_CRT)
            .and_then(|pem| Bundle::from_pem(&pem.0).ok());
        Some((chain, cas.unwrap_or_default()))
    }

    /// One for each key with a certificate, and `tls.crt` first. `chain` is [`Self::chain`].
    pub fn certificates(&self, chain: Option<&(Chain, Bundle)>) -> Vec<Found> {
        let mut all = Vec::new();
        let end = chain.map(|(chain, cas)| inspect::expiry(chain, cas));
        if let Some(value) = self.data.get(key::TLS_CRT) {
            let leaf = chain.map(|(chain, _)| chain.leaf());
            all.push(Found {
                not_after: end,
                ..Found::new(key::TLS_CRT, &value.0, leaf)
            });
        }
        let has = |key| {
            self.metadata
                .annotations
                .iter()
                .any(|it| it.contains_key::<str>(key))
        };
        let is_ours = has(annotation::OWNER);
        for (name, ByteString(value)) in &self.data {
            // An identity that has been replaced is kept on purpose.
            if name == key::TLS_CRT || (is_ours && name == key::PREVIOUS_CRT) {
                continue;
            }
            let held = match (name.as_str(), chain) {
                (key::CA_CRT, Some((_, cas))) => cas.iter().cloned().collect(),
                _ => read(value),
            };
            let first = held.iter().min_by_key(|it| it.not_after());
            let is_listed = match first {
                Some(it) if name == key::CA_CRT => end.is_none_or(|end| it.not_after() < end),
                Some(it) => chain.is_none_or(|(chain, _)| chain.iter().all(|other| other != it)),
                // These two programs make them from the PEM beside them.
                None if name.starts_with("keystore.") || name.starts_with("truststore.") => {
                    is_keystore(name)
                        && !(chain.is_some()
                            && (is_ours || has(annotation::CERT_MANAGER_CERTIFICATE)))
                }
                None => is_keystore(name) || (name.ends_with(".crt") && !value.is_empty()),
            };
            all.extend(is_listed.then(|| Found::new(name, value, first)));
        }
        all
    }
}

impl Found {
    fn new(key: &str, value: &[u8], certificate: Option<&Certificate>) -> Self {
        Self {
            key: key.into(),
            not_after: certificate.map(Certificate::not_after),
            subject: certificate.map(Certificate::subject_name),
            issuer: certificate.map(Certificate::issuer_name),
            key_algorithm: certificate.map(Certificate::key_type),
            names: certificate.map(inspect::names).unwrap_or_default(),
            is_empty: value.is_empty(),
        }
    }
}

fn is_keystore(name: &str) -> bool {
    KEYSTORE_ENDINGS.iter().any(|it| name.ends_with(it))
}

/// As PEM, as DER, or as PEM in base64 within a text.
fn read(value: &[u8]) -> Vec<Certificate> {
    let mut all = Vec::from_iter(Certificate::from_der(value));
    let mut add =
        |pem: &[u8]| all.extend(Bundle::from_pem(pem).unwrap_or_default().iter().cloned());
    add(value);
    if let Some(text) = str::from_utf8(value)
        .ok()
        .filter(|it| it.contains(ENCODED_PEM))
    {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
        let encoded = words.filter_map(|word| word.get(word.find(ENCODED_PEM)?..));
        encoded
            .filter_map(|it| STANDARD.decode(it).ok())
            .for_each(|pem| add(&pem));
    }
    all
}
