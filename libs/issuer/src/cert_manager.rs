//! `certManager`: cert-manager issues into a Secret of its own, and gridtls copies each pair on.

mod certificate;

use jiff::{SignedDuration, Timestamp};
use pki::schedule::{CERT_MANAGER_GRACE, cert_manager_due};
use pki::{Authorities, Bundle};
use serde_json::{Value, json};
use shared_api::telemetry::{CaSecretRef, CertManagerIssuer, CertificateEntry, Leaf, TelemetryTLS};
use shared_api::{DesiredCondition, GoDuration};
use tls_secrets::TlsSecret;

pub use self::certificate::{
    Certificate, CertificateWrite, DesiredCertificate, is_fillable, issuing,
};
use crate::algorithm::key_algorithm;
use crate::entry::{self, Names, OwnNames};
use crate::issuer::{Found, Issuer, Wanted};
use crate::references::{CA_SECRET_REF, awaited_ca, cas_in_secret};

pub(crate) struct CertManager<'a>(pub &'a CertManagerIssuer);

impl Issuer for CertManager<'_> {
    fn name(&self) -> String {
        format!("{}/{}", self.0.issuer_ref.kind, self.0.issuer_ref.name)
    }

    fn wanted(&self, found: &Found<'_>) -> Result<Wanted, DesiredCondition> {
        match self.ca_bundle_ref() {
            Some(reference) => {
                cas_in_secret(found.ca_secret, reference, CA_SECRET_REF).map(Wanted::cas)
            }
            None => Ok(Wanted::cas(latest_cas(found))),
        }
    }

    fn ca_bundle_ref(&self) -> Option<&CaSecretRef> {
        self.0.ca_secret_ref.as_ref()
    }

    fn missing_ca(&self, _: &Found<'_>, trust: &Bundle) -> Option<String> {
        trust.is_empty().then(|| awaited_ca(self.ca_bundle_ref()))
    }

    /// A public issuer refuses in-cluster names.
    fn names(&self, entry: &CertificateEntry, own: OwnNames) -> Names {
        if self.0.internal_names {
            return own.of_service();
        }
        let host = entry.dns_names.iter().find(|name| !name.starts_with('*'));
        Names {
            host: host.cloned(),
            ..Names::default()
        }
    }

    fn signs(&self) -> bool {
        false
    }

    fn uses_cert_manager(&self) -> bool {
        true
    }

    fn certificate_spec(&self, object: &TelemetryTLS, leaf: &Leaf) -> Option<Value> {
        let mut usages = vec!["digital signature"];
        let is_rsa = key_algorithm(leaf.key_algorithm).is_rsa();
        usages.extend(is_rsa.then_some("key encipherment"));
        usages.extend(leaf.server.then_some("server auth"));
        usages.extend(leaf.client_if_possible.then_some("client auth"));
        let is_nameless = leaf.dns_names.is_empty() && leaf.ip_addresses.is_empty();
        // As Go prints it, so that a spec that cert-manager's webhook has rewritten still compares equal.
        let duration = |length| format!("{:#}", GoDuration::whole_seconds(length));
        let renewal = entry::renewal(object);
        let algorithm = if is_rsa { "RSA" } else { "ECDSA" };
        Some(json!({
            "issuerRef": self.0.issuer_ref,
            "commonName": leaf.common_name.as_ref().or(is_nameless.then_some(&leaf.name)),
            "subject": {"organizations": leaf.organizations},
            "uris": leaf.uris,
            "dnsNames": leaf.dns_names,
            "ipAddresses": leaf.ip_addresses,
            "usages": usages,
            "duration": duration(renewal.validity),
            "renewBefore": duration(renewal.renew_before()),
            "privateKey": {"algorithm": algorithm, "size": key_algorithm(leaf.key_algorithm).bits(), "encoding": "PKCS8", "rotationPolicy": "Always"},
        }))
    }

    fn leaf_due(
        &self,
        object: &TelemetryTLS,
        leaf: &pki::Certificate,
        _: Option<Timestamp>,
    ) -> Timestamp {
        cert_manager_due(leaf, Some(entry::renewal(object).renew_before()))
    }

    fn grace(&self) -> SignedDuration {
        CERT_MANAGER_GRACE
    }

    fn advice(&self) -> &'static str {
        "Describe its cert-manager Certificate, and see Issued."
    }
}

/// The `ca.crt` beside the valid leaf that cert-manager issued last.
fn latest_cas(found: &Found<'_>) -> Bundle {
    let issued: Vec<_> = found
        .issued
        .iter()
        .filter_map(|secret| Some((secret.pair_under_own_ca(found.now)?, secret.bundle())))
        .collect();
    // A SelfSigned issuer makes each leaf its own CA, so all of them are wanted.
    if issued.iter().any(|(pair, cas)| cas.contains(pair.leaf())) {
        let all = issued.iter().flat_map(|(_, cas)| cas.iter());
        return all.cloned().collect();
    }
    let latest = issued.into_iter().max_by_key(|(pair, cas)| {
        let rank = found.stored.map(|stored| newness(stored, cas));
        (pair.leaf().not_before(), rank)
    });
    latest.map(|(_, cas)| cas).unwrap_or_default()
}

/// Decides between leaves of the same second: CAs that were retired are the oldest, and unknown ones the newest.
fn newness(stored: &Authorities, cas: &Bundle) -> u8 {
    if *cas == stored.signing.certificates {
        1
    } else if stored
        .previous
        .iter()
        .any(|it| it.certificates.includes(cas))
    {
        0
    } else {
        2
    }
}
