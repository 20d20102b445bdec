//! How much PEM one object may have. Parsed, it takes about eight times the memory.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::Secret;
use shared_api::SecretData;
use shared_api::names::key;

/// 100 leaves with the most names that a spec allows take 1.6 MB, and Debian's CAs 0.2 MB.
const MAX_PEM_MB: usize = 8;
const MAX_PEM_BYTES: usize = MAX_PEM_MB * 1_000_000;
/// What a shorter block counts as.
const SHORTEST_BLOCK: usize = 64;

/// Fails if those of the Secrets that are in `namespace` hold too many different certificates and CRLs. It parses none.
/// The error is a clause that names the limit, and says what to do.
pub fn check<'a>(secrets: impl Iterator<Item = &'a Secret>, namespace: &str) -> Result<(), String> {
    let here = secrets.filter(|it| it.metadata.namespace.as_deref() == Some(namespace));
    let keys = [key::TLS_CRT, key::CA_CRT, key::CA_CRL];
    let files: Vec<_> = here.flat_map(|it| keys.map(|key| it.bytes(key))).collect();
    if files.iter().map(|file| file.len()).sum::<usize>() <= MAX_PEM_BYTES {
        return Ok(());
    }
    let files: HashSet<_> = files.into_iter().collect();
    let mut seen = HashSet::new();
    let mut size = 0;
    // Base64 has no dash, so the body of a block is one piece. A file that is no text, such as a CRL as DER, is one too.
    let blocks = files.iter().flat_map(|file| {
        let is_text = str::from_utf8(file).is_ok();
        file.split(move |byte| is_text && *byte == b'-')
    });
    for block in blocks.filter(|block| !block.is_empty() && seen.insert(*block)) {
        size += block.len().max(SHORTEST_BLOCK);
        if size > MAX_PEM_BYTES {
            return Err(format!(
                "their different certificates and CRLs are over the limit of {MAX_PEM_MB} MB. Remove those that are not needed, or split the object"
            ));
        }
    }
    Ok(())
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
        assert_eq!(check(secrets(1).iter(), "n"), Ok(()));
        let too_many = secrets(60);
        assert!(check(too_many.iter(), "n").unwrap_err().contains("8 MB"));
        assert_eq!(check(too_many.iter(), "another"), Ok(()));
    }
}
