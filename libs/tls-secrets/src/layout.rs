//! Certificates and keys, into and out of Secrets.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use pki::{Authorities, Bundle, Certificate, Crls, Expected, KeyPair, Usages, ValidationError};
use shared_api::names::{annotation, key, label};
use shared_api::release::IdentityKind;
use shared_api::telemetry::Leaf;
use shared_api::{MetadataExt, SecretData};

/// A Secret, by what it holds.
pub trait TlsSecret {
    /// The first certificate of `tls.crt`.
    fn leaf(&self) -> Result<Certificate, pki::Error>;

    /// `tls.crt` and `tls.key`, if they belong together.
    fn pair(&self) -> Result<KeyPair, pki::Error>;

    /// That pair, if it is as expected, and is not on the `ca.crl` beside it.
    fn validate(&self, expected: &Expected<'_>, now: Timestamp)
    -> Result<KeyPair, ValidationError>;

    /// The CAs in `ca.crt`. Empty if there are none that can be read.
    fn bundle(&self) -> Bundle;

    /// The CRLs of those CAs in `ca.crl`.
    fn crls(&self, cas: &Bundle) -> Crls;

    /// What is wrong with a `ca.crt` that has something in it and can't be read, as a sentence.
    fn bundle_damage(&self) -> Option<String>;

    /// The pair, if it is current and the CAs in `ca.crt` vouch for it.
    fn pair_under_own_ca(&self, now: Timestamp) -> Option<KeyPair>;

    /// The CAs that the bundle ConfigMap has beside those of [`Self::authorities`].
    fn additional_cas(&self) -> Bundle;

    /// Whether its leaf is from an earlier issuer, and so need not be what the entry asks for.
    fn has_adopted_leaf(&self) -> bool;

    /// The CAs of a Secret that keeps a rotation.
    fn authorities(&self) -> Result<Authorities, pki::Error>;

    /// Whether it is the self-signed identity of a cluster that has joined no grid.
    fn is_placeholder(&self) -> bool;

    /// Whether it is labelled as a bundle that may vouch for the signer.
    fn is_signer_bundle(&self) -> bool;

    /// Sets `tls.crt` and `tls.key`.
    fn put_pair(&mut self, pair: &KeyPair, now: Timestamp);

    /// Stores an identity from the signer. It ends any renewal that was under way, and serves `request`.
    fn put_identity(
        &mut self,
        pair: &KeyPair,
        trust_check_seconds: Option<u32>,
        request: Option<&str>,
        now: Timestamp,
    );

    /// Sets `ca.crt`, or removes it for an empty bundle. The same CAs in another order or form are no new material.
    fn put_bundle(&mut self, bundle: &Bundle, now: Timestamp);

    /// The same, with the CAs of `first` before the others.
    fn put_bundle_with_first(&mut self, bundle: &Bundle, first: &Bundle, now: Timestamp);

    /// Updates `ca.crl` from `offered`, as [`Crls::updated`] says. If one of `cas` then has no CRL, the key is removed,
    /// since OpenSSL would refuse every leaf of that CA.
    ///
    /// Returns whether the Secret keeps a CRL that lists more than the one on offer, or is later.
    fn put_crls(&mut self, cas: &Bundle, offered: &str, now: Timestamp) -> bool;

    /// Stores the CAs with the stage of their rotation.
    fn put_authorities(&mut self, authorities: &Authorities);
}

impl TlsSecret for Secret {
    fn leaf(&self) -> Result<Certificate, pki::Error> {
        Certificate::from_pem(self.bytes(key::TLS_CRT))
    }

    fn pair(&self) -> Result<KeyPair, pki::Error> {
        KeyPair::from_pem(self.bytes(key::TLS_CRT), self.bytes(key::TLS_KEY))
    }

    fn validate(
        &self,
        expected: &Expected<'_>,
        now: Timestamp,
    ) -> Result<KeyPair, ValidationError> {
        let pair = pki::validate_leaf(
            self.bytes(key::TLS_CRT),
            self.bytes(key::TLS_KEY),
            expected,
            now,
        )?;
        let crls = expected.trust.map(|cas| self.crls(cas));
        pki::check_revocation(pair, &crls.unwrap_or_default())
    }

    fn crls(&self, cas: &Bundle) -> Crls {
        Crls::newest(cas, &[self.bytes(key::CA_CRL)])
    }

    fn bundle(&self) -> Bundle {
        Bundle::from_pem(self.bytes(key::CA_CRT)).unwrap_or_default()
    }

    fn bundle_damage(&self) -> Option<String> {
        let pem = self.bytes(key::CA_CRT);
        let error = Bundle::from_pem(pem).err();
        let error = error.filter(|_| !pem.trim_ascii().is_empty())?;
        let namespace = self.metadata.namespace.as_deref().unwrap_or_default();
        let name = self.metadata.name.as_deref().unwrap_or_default();
        Some(format!(
            "Key ca.crt of Secret {namespace}/{name} can't be read: {error}."
        ))
    }

    fn pair_under_own_ca(&self, now: Timestamp) -> Option<KeyPair> {
        self.validate(&expected_of_adopted(&self.bundle()), now)
            .ok()
    }

    fn additional_cas(&self) -> Bundle {
        Bundle::from_pem(self.bytes(key::ADDITIONAL_CRT)).unwrap_or_default()
    }

    fn has_adopted_leaf(&self) -> bool {
        self.annotation(annotation::ADOPTED_LEAF)
            .is_some_and(|mark| self.leaf().is_ok_and(|leaf| leaf.fingerprint() == mark))
    }

    fn authorities(&self) -> Result<Authorities, pki::Error> {
        Authorities::from_parts(|name| self.bytes(name))
    }

    fn is_placeholder(&self) -> bool {
        self.annotation(annotation::PLACEHOLDER)
            .is_some_and(|mark| self.leaf().is_ok_and(|l| l.fingerprint() == mark))
    }

    fn is_signer_bundle(&self) -> bool {
        self.label(label::SIGNER_BUNDLE) == Some("true")
    }

    fn put_pair(&mut self, pair: &KeyPair, now: Timestamp) {
        self.put_material(key::TLS_CRT, &pair.chain().to_pem(), now);
        self.put(key::TLS_KEY, pair.key().to_pem());
    }

    fn put_identity(
        &mut self,
        pair: &KeyPair,
        trust_check_seconds: Option<u32>,
        request: Option<&str>,
        now: Timestamp,
    ) {
        self.put_pair(pair, now);
        self.remove(key::ROTATE_KEY);
        self.remove(key::ROTATE_CSR);
        self.set_annotation(
            annotation::TRUST_CHECK_SECONDS,
            trust_check_seconds.map(|it| it.to_string()).as_deref(),
        );
        self.set_annotation(annotation::CERT_ROTATION_SERVED, request);
    }

    fn put_bundle(&mut self, bundle: &Bundle, now: Timestamp) {
        self.put_bundle_with_first(bundle, &Bundle::default(), now);
    }

    fn put_bundle_with_first(&mut self, bundle: &Bundle, first: &Bundle, now: Timestamp) {
        if bundle.is_empty() {
            self.remove(key::CA_CRT);
        } else if self.bundle() == *bundle {
            self.put(key::CA_CRT, bundle.to_pem_with_first(first));
        } else {
            self.put_material(key::CA_CRT, &bundle.to_pem_with_first(first), now);
        }
    }

    fn put_crls(&mut self, cas: &Bundle, offered: &str, now: Timestamp) -> bool {
        let offered = Crls::newest(cas, &[offered.as_bytes()]);
        let crls = self.crls(cas).updated(&offered, cas, now);
        if crls.cover(cas) && !cas.is_empty() {
            self.put(key::CA_CRL, crls.to_pem());
            self.set_annotation(annotation::CRL, Some("true"));
        } else if self.annotation(annotation::CRL).is_some() {
            self.remove(key::CA_CRL);
            self.set_annotation(annotation::CRL, None);
        }
        crls.differ_from(&offered, cas)
    }

    fn put_authorities(&mut self, authorities: &Authorities) {
        for (name, part) in authorities.parts() {
            match part {
                Some(part) => self.put(name, part),
                None => self.remove(name),
            }
        }
    }
}

/// The CAs in the `ca.crt` of a bundle ConfigMap. Empty if there are none that can be read.
pub fn cas_in(bundle: &ConfigMap) -> Bundle {
    let pem = bundle.data.as_ref().and_then(|data| data.get(key::CA_CRT));
    pem.and_then(|pem| Bundle::from_pem(pem).ok())
        .unwrap_or_default()
}

/// What an entry of a TelemetryTLS asks of its leaf. With no CA known, as under a public issuer, any chain will do.
pub fn expected<'a>(leaf: &'a Leaf, trust: &'a Bundle) -> Expected<'a> {
    Expected {
        trust: Some(trust).filter(|trust| !trust.is_empty()),
        dns_names: &leaf.dns_names,
        ip_addresses: &leaf.ip_addresses,
        usages: usages(leaf),
    }
}

/// What is asked of a leaf from an earlier issuer.
pub fn expected_of_adopted(trust: &Bundle) -> Expected<'_> {
    Expected {
        trust: Some(trust),
        ..Expected::default()
    }
}

/// What an IngressTLS asks of the leaf for its wildcard. Its issuer may be a public one, so any chain will do.
pub fn expected_of_ingress(wildcard: &String) -> Expected<'_> {
    Expected {
        dns_names: std::slice::from_ref(wildcard),
        usages: Usages::SERVER,
        ..Expected::default()
    }
}

/// What an entry's leaf is for.
pub fn usages(leaf: &Leaf) -> Usages {
    Usages {
        server: leaf.server,
        client: leaf.client,
    }
}

/// What a site's identity Secret holds.
pub fn identity_kind(secret: Option<&Secret>) -> IdentityKind {
    match secret {
        Some(secret) if secret.is_placeholder() => IdentityKind::Placeholder,
        Some(secret) if !secret.bytes(key::TLS_CRT).is_empty() => IdentityKind::Real,
        _ => IdentityKind::Missing,
    }
}

#[cfg(test)]
mod tests {
    use pki::{Ca, KeyAlgorithm};

    use super::*;

    #[test]
    fn only_another_set_of_cas_is_new_material() {
        let now = Timestamp::now();
        let [a, b] = ["a", "b"].map(|name| {
            let ca = Ca::generate(
                name,
                KeyAlgorithm::P256,
                jiff::SignedDuration::from_hours(1),
                now,
            )
            .unwrap();
            Bundle::from(ca.certificate().clone())
        });
        let mut secret = Secret::default();
        secret.put(key::CA_CRT, format!("# ours\n{}{}", a.to_pem(), b.to_pem()));
        for first in [&a, &b] {
            secret.put_bundle_with_first(&a.union(&b), first, now);
            assert!(
                secret
                    .bytes(key::CA_CRT)
                    .starts_with(first.to_pem().as_bytes())
            );
        }
        secret.put_bundle(&a.union(&b), now);
        assert_eq!(secret.annotation(annotation::MATERIAL_CHANGED_AT), None);
        secret.put_bundle(&a, now);
        assert!(secret.annotation(annotation::MATERIAL_CHANGED_AT).is_some());
    }
}
