//! How a Secret that is handed over differs from what its entry will put there.

use k8s_openapi::api::core::v1::Secret;
use pki::{Certificate, KeyPair, LeafSpec, keystore};
use shared_api::SecretData;
use shared_api::names::{self, key};
use shared_api::telemetry::Leaf;
use tls_secrets::TlsSecret;

use crate::telemetry::snapshot::Snapshot;

/// The differences, as sentences. `None` if there are none.
pub fn of(snapshot: &Snapshot, leaf: &Leaf, secret: &Secret) -> Option<String> {
    let mut sentences = Vec::new();
    if let Ok(pair) = secret.pair() {
        let issuer = snapshot.issuer();
        let spec = issuer.leaf_spec(&snapshot.object, leaf, &snapshot.offer);
        sentences.extend(of_certificate(pair.leaf(), &spec, &leaf.name));
        sentences.extend(of_key(&pair, leaf));
    }
    sentences.extend(of_keystore(leaf, secret));
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// The alias of the Secret's keystore, if that is not the default and the entry names none.
pub fn kept_alias(leaf: &Leaf, secret: &Secret) -> Option<String> {
    let alias = keystore::outline(secret.bytes(key::KEYSTORE))?.alias;
    (leaf.alias().is_none() && alias != keystore::DEFAULT_ALIAS).then_some(alias)
}

fn of_certificate(old: &Certificate, spec: &LeafSpec, entry: &str) -> Vec<String> {
    fn lost<T: PartialEq + ToString>(old: &[T], new: &[T]) -> impl Iterator<Item = String> {
        old.iter().filter(|it| !new.contains(it)).map(T::to_string)
    }
    let mut lacking = Vec::new();
    if old.usages().server && !spec.usages.server {
        lacking.push("the usage Server".into());
    }
    if old.usages().client && !spec.usages.client {
        lacking.push("the usage Client".into());
    }
    lacking.extend(lost(old.dns_names(), &spec.dns_names));
    lacking.extend(lost(old.uris(), &spec.uris));
    lacking.extend(lost(old.ip_addresses(), &spec.ip_addresses));
    lacking.extend(lost(&old.organizations(), &spec.organizations));
    let common_name = old
        .common_name()
        .filter(|it| spec.common_name.as_ref() != Some(it));
    lacking.extend(common_name.map(|it| format!("the common name {it:?}")));

    let mut sentences = Vec::new();
    if !lacking.is_empty() {
        sentences.push(format!(
            "Its next certificate will lack {}. Add to entry {entry} whatever is still needed.",
            names::listed(&lacking)
        ));
    }
    let others = old.other_contents();
    if !others.is_empty() {
        sentences.push(format!(
            "It will lose {}, which no entry can ask for.",
            names::listed(&others)
        ));
    }
    sentences
}

fn of_key(old: &KeyPair, leaf: &Leaf) -> Vec<String> {
    let mut sentences = Vec::new();
    let next = issuer::key_algorithm(leaf.key_algorithm);
    match old.leaf().key_algorithm() {
        Some(same) if same == next => {}
        Some(other) => sentences.push(format!(
            "Its key is {other:?}, and the next will be {next:?}. To keep that, set keyAlgorithm."
        )),
        None => sentences.push(format!(
            "Its key is of a type that gridtls doesn't make, and the next will be {next:?}."
        )),
    }
    if let Some(encoding) = old.key().encoding_unless_pkcs8() {
        sentences.push(format!(
            "Its tls.key is {encoding}, and the next will be PKCS#8."
        ));
    }
    sentences
}

fn of_keystore(leaf: &Leaf, secret: &Secret) -> Vec<String> {
    let file = secret.bytes(key::KEYSTORE);
    if file.is_empty() {
        return Vec::new();
    }
    let outline = keystore::outline(file);
    let mut sentences = Vec::new();
    match (outline.as_ref().map(|it| it.alias.as_str()), leaf.alias()) {
        (Some(old), Some(new)) if old.eq_ignore_ascii_case(new) => {}
        (Some(keystore::DEFAULT_ALIAS), None) => {}
        (Some(old), Some(new)) => sentences.push(format!(
            "Its keystore's alias is {old:?}, and will be {new:?}."
        )),
        (Some(old), None) => sentences.push(format!(
            "Its keystore's alias {old:?} is kept until the Secret is deleted. To keep it for good, set formats.pkcs12.alias."
        )),
        (None, new) => sentences.push(format!(
            "Its keystore's alias can't be read, and will be {:?}. For another, set formats.pkcs12.alias.",
            new.unwrap_or(keystore::DEFAULT_ALIAS)
        )),
    }
    if outline.is_none_or(|it| it.is_legacy) {
        sentences.push(format!(
            "Its keystores will have AES-256 in place of legacy ciphers, which takes {}, or later.",
            keystore::OLDEST_JAVA
        ));
    }
    sentences
}
