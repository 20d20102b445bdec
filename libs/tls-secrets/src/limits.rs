//! How much PEM one object may have. Parsed, it takes about eight times the memory.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::core::v1::Secret;
use shared_api::SecretData;
use shared_api::names::key;

/// 100 leaves with the most names that a spec allows take 1.6 MB, and Debian's CAs 0.2 MB.
const MAX_PEM_BYTES: usize = 8_000_000;
/// What a shorter block counts as.
const SHORTEST_BLOCK: usize = 64;

/// What can't be done past the limit, and why.
pub const ACTION: &str = "use the object's Secrets";
pub const DETAIL: &str = "their different certificates and CRLs are over the limit of 8 MB. Remove those that are not needed, or split the object";

/// The namespaces where these Secrets hold too many different certificates and CRLs. None is parsed.
pub fn namespaces_over_limit<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Vec<String> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for secret in secrets {
        let namespace = secret.metadata.namespace.as_deref().unwrap_or_default();
        let own = [key::TLS_CRT, key::CA_CRT, key::CA_CRL].map(|key| secret.bytes(key));
        files.entry(namespace).or_default().extend(own);
    }
    files.retain(|_, files| is_over_limit(files));
    files.into_keys().map(Into::into).collect()
}

fn is_over_limit(files: &[&[u8]]) -> bool {
    if files.iter().map(|file| file.len()).sum::<usize>() <= MAX_PEM_BYTES {
        return false;
    }
    let mut seen = HashSet::new();
    let mut size = 0;
    for file in HashSet::<_>::from_iter(files) {
        // Base64 has no dash, so the body of a block is one piece. So is a file that is no text, such as a CRL as DER.
        let is_text = str::from_utf8(file).is_ok();
        for block in file.split(|byte| is_text && *byte == b'-') {
            if !block.is_empty() && seen.insert(block) {
                size += block.len().max(SHORTEST_BLOCK);
            }
        }
        if size > MAX_PEM_BYTES {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use shared_api::new_secret;

    use super::*;

    #[test]
    fn a_ca_that_every_secret_has_counts_once() {
        let block = |name: String| format!("-----BEGIN X-----\n{name:.<1400}\n-----END X-----\n");
        let secrets = |own_cas: usize| {
            let secret = |entry| {
                let public = (0..150).map(|ca| format!("public {ca}"));
                let own = (0..own_cas).map(|ca| format!("{entry} {ca}"));
                let mut secret = new_secret("n", "s", "");
                secret.put(key::CA_CRT, String::from_iter(public.chain(own).map(block)));
                secret
            };
            Vec::from_iter((0..100).map(secret))
        };
        assert!(namespaces_over_limit(secrets(1).iter()).is_empty());
        let mut too_many = secrets(60);
        assert_eq!(namespaces_over_limit(too_many.iter()), ["n"]);
        for secret in &mut too_many[..50] {
            secret.metadata.namespace = Some("another".into());
        }
        assert!(namespaces_over_limit(too_many.iter()).is_empty());
    }
}
