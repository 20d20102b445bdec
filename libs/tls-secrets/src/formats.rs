//! The same material in other formats: `tls-combined.pem`, `keystore.p12` and `truststore.p12`.
//!
//! A PKCS#12 file differs each time that it is made. So an annotation has a digest of each file together with its
//! inputs, and a file is made again only when that no longer fits. The annotation also tells our keys from others'.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Resource;
use pki::{Bundle, keystore, sha256_hex};
use shared_api::names::{self, annotation, key};
use shared_api::telemetry::Formats;
use shared_api::{MetadataExt, SecretData};

use crate::TlsSecret;

type Data = BTreeMap<String, ByteString>;

/// What becomes of a Secret's PKCS#12 files.
#[derive(Clone, PartialEq)]
pub enum Keystores {
    Absent,
    /// Their password is not known, so they stay as they are.
    Unchanged,
    Kept {
        password: String,
        alias: String,
    },
}

/// Brings the Secret's other formats in line with its PEM.
pub fn put_in_secret(
    secret: &mut Secret,
    combined_pem: bool,
    keystores: &Keystores,
) -> Result<(), pki::Error> {
    let mut files = Files::of(secret);
    if !combined_pem && *keystores == Keystores::Absent && files.recorded.is_empty() {
        return Ok(());
    }
    // A damaged pair is healed, and its other formats with it.
    let Ok(pair) = secret.pair() else {
        return Ok(());
    };
    let bundle = secret.bundle();
    let pem = format!("{}{}", pair.key().to_pem(), pair.chain().to_pem());
    let data = secret.data.get_or_insert_default();
    if combined_pem {
        files.keep(data, key::COMBINED_PEM, &pem, || {
            Ok(pem.clone().into_bytes())
        })?;
    }
    match keystores {
        Keystores::Absent => {}
        Keystores::Unchanged => {
            for name in [key::KEYSTORE, key::TRUSTSTORE] {
                files.kept.extend(files.recorded.remove_entry(name));
            }
        }
        Keystores::Kept { password, alias } => {
            let mut inputs = format!("{pem} {password}");
            // The digests that are stored for the default alias don't cover it.
            if alias != keystore::DEFAULT_ALIAS {
                inputs += &format!("\n{alias}");
            }
            files.keep(data, key::KEYSTORE, &inputs, || {
                keystore::keystore(&pair, alias, password)
            })?;
            Truststore::new(&bundle, Some(password)).keep(&mut files, data)?;
        }
    }
    files.remove_rest(data);
    files.store(secret);
    Ok(())
}

/// A data key that cert-manager derives from the leaf and its private key, and that we would not keep up to date.
pub fn unkept(asked: &Formats, secret: &Secret) -> Option<&'static str> {
    let has_keystores = asked.pkcs12.is_some();
    let formats = [
        (key::COMBINED_PEM, asked.combined_pem),
        (key::KEYSTORE, has_keystores),
        (key::TRUSTSTORE, has_keystores),
        ("keystore.jks", false),
        ("truststore.jks", false),
        ("key.der", false),
    ];
    let unkept = formats
        .into_iter()
        .find(|(key, is_kept)| !is_kept && !secret.bytes(key).is_empty());
    unkept.map(|(key, _)| key)
}

/// Brings the ConfigMap's `truststore.p12` in line, or removes ours.
pub fn put_in_config_map(
    config_map: &mut ConfigMap,
    truststore: Option<&mut Truststore<'_>>,
) -> Result<(), pki::Error> {
    let mut files = Files::of(config_map);
    let mut data = config_map.binary_data.take().unwrap_or_default();
    if let Some(truststore) = truststore {
        truststore.keep(&mut files, &mut data)?;
    }
    files.remove_rest(&mut data);
    files.store(config_map);
    config_map.binary_data = (!data.is_empty()).then_some(data);
    Ok(())
}

/// A `truststore.p12` that is made at most once, however many namespaces take it.
pub struct Truststore<'a> {
    bundle: &'a Bundle,
    password: Option<&'a str>,
    inputs: String,
    file: Option<Vec<u8>>,
}

impl<'a> Truststore<'a> {
    /// Of those CAs, under that password.
    pub fn new(bundle: &'a Bundle, password: Option<&'a str>) -> Self {
        Self {
            bundle,
            password,
            inputs: format!("{} {}", bundle.sha256(), password.unwrap_or_default()),
            file: None,
        }
    }

    fn keep(&mut self, files: &mut Files, data: &mut Data) -> Result<(), pki::Error> {
        if self.bundle.is_empty() {
            return Ok(());
        }
        files.keep(data, key::TRUSTSTORE, &self.inputs, || match &self.file {
            Some(file) => Ok(file.clone()),
            None => Ok(self
                .file
                .insert(keystore::truststore(self.bundle, self.password)?)
                .clone()),
        })
    }
}

/// The digests of an object's files: as its annotation has them, and as they are to be.
struct Files {
    recorded: BTreeMap<String, String>,
    kept: BTreeMap<String, String>,
}

impl Files {
    fn of(object: &impl Resource) -> Self {
        let text = object.annotation(annotation::FORMATS).unwrap_or_default();
        Self {
            recorded: serde_json::from_str(text).unwrap_or_default(),
            kept: BTreeMap::new(),
        }
    }

    fn keep(
        &mut self,
        data: &mut Data,
        name: &str,
        inputs: &str,
        make: impl FnOnce() -> Result<Vec<u8>, pki::Error>,
    ) -> Result<(), pki::Error> {
        let digest =
            |file: &ByteString| names::digest(&format!("{inputs} {}", sha256_hex(&file.0)));
        let file = data.entry(name.into()).or_default();
        if self.recorded.get(name) != Some(&digest(file)) {
            file.0 = make()?;
        }
        self.kept.insert(name.into(), digest(file));
        Ok(())
    }

    fn remove_rest(&self, data: &mut Data) {
        for name in [key::COMBINED_PEM, key::KEYSTORE, key::TRUSTSTORE] {
            if self.recorded.contains_key(name) && !self.kept.contains_key(name) {
                data.remove(name);
            }
        }
    }

    fn store(self, object: &mut impl Resource) {
        let text = (!self.kept.is_empty()).then(|| serde_json::json!(self.kept).to_string());
        object.set_annotation(annotation::FORMATS, text.as_deref());
    }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use pki::{Ca, KeyAlgorithm, Site};

    use super::*;

    #[test]
    fn a_file_is_made_again_only_if_it_or_its_inputs_have_changed() {
        let (now, life) = (Timestamp::now(), SignedDuration::from_hours(1));
        let new_ca = || Ca::generate("ca", KeyAlgorithm::P256, life, now).unwrap();
        let ca = new_ca();
        let spec = Site::new("a", "b").leaf_spec(life);
        let renew = |secret: &mut Secret| {
            secret.put_pair(&ca.issue_pair(&spec, KeyAlgorithm::P256, now).unwrap(), now)
        };
        let mut secret = Secret::default();
        renew(&mut secret);
        secret.put_bundle(&ca.certificate().clone().into(), now);
        secret.put("theirs", "x");
        let rewritten_as = |secret: &mut Secret, password: &str, alias: &str| {
            let before = secret.clone();
            let keystores = Keystores::Kept {
                password: password.into(),
                alias: alias.into(),
            };
            put_in_secret(secret, true, &keystores).unwrap();
            [key::COMBINED_PEM, key::KEYSTORE, key::TRUSTSTORE]
                .map(|it| before.bytes(it) != secret.bytes(it))
        };
        let rewritten =
            |secret: &mut Secret, password| rewritten_as(secret, password, keystore::DEFAULT_ALIAS);

        assert_eq!(rewritten(&mut secret, "one"), [true, true, true]);
        assert_eq!(rewritten(&mut secret, "one"), [false, false, false]);
        assert_eq!(rewritten(&mut secret, "two"), [false, true, true]);
        renew(&mut secret);
        assert_eq!(rewritten(&mut secret, "two"), [true, true, false]);
        secret.put_bundle(
            &secret
                .bundle()
                .union(&new_ca().certificate().clone().into()),
            now,
        );
        assert_eq!(rewritten(&mut secret, "two"), [false, false, true]);
        secret.put(key::KEYSTORE, "damaged");
        assert_eq!(rewritten(&mut secret, "two"), [false, true, false]);
        assert_eq!(rewritten_as(&mut secret, "two", "1"), [false, true, false]);

        put_in_secret(&mut secret, false, &Keystores::Absent).unwrap();
        assert_eq!(secret.annotation(annotation::FORMATS), None);
        assert!(
            secret
                .data
                .unwrap()
                .keys()
                .eq(["ca.crt", "theirs", "tls.crt", "tls.key"])
        );
    }
}
