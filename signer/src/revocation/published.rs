//! The CRLs of a GridCA as sites get them, and whether they list a site's certificates.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Bundle, Certificate, Crls};
use shared_api::MetadataExt;
use shared_api::names::annotation::LOCK_OUT;
use tls_secrets::TlsSecret;

use super::crls;
use super::revoked::Revoked;

/// What a GridCA's Secret says of revocations.
#[derive(Default, PartialEq)]
pub struct Published {
    /// The CAs that issue leaves.
    pub cas: Bundle,
    /// The CAs above them.
    pub parents: Bundle,
    /// Those of `cas` that can sign a CRL.
    signers: Bundle,
    pub crls: Crls,
    pem: String,
    sha256: String,
    /// The fingerprints of the CAs that are being retired to lock a site out. One stays here until the sites have
    /// dropped it.
    pub retiring: Vec<String>,
}

/// Whether one site's certificates from one CA are on a CRL that sites use.
#[derive(Debug, PartialEq)]
pub enum Listing {
    Listed,
    Pending,
    /// With the cause, as a clause.
    Impossible(&'static str),
}

impl Published {
    pub fn read(secret: &Secret, ca_set: &Authorities, parents: Bundle) -> Self {
        let cas = ca_set.bundle();
        let crls = secret.crls(&cas.union(&parents));
        let pem = crls.to_pem();
        let signers = crls::signers(secret, ca_set);
        let retiring = secret.annotation(LOCK_OUT).unwrap_or_default();
        Self {
            signers: signers.iter().map(|it| it.certificate().clone()).collect(),
            retiring: retiring.split_whitespace().map(Into::into).collect(),
            sha256: pki::sha256_hex(&pem),
            cas,
            parents,
            crls,
            pem,
        }
    }

    /// The PEM, for a site that has asked and has another.
    pub fn unless_held(&self, sha256: Option<&String>) -> Option<String> {
        (*sha256? != self.sha256).then(|| self.pem.clone())
    }

    /// Whether a site that has CRLs with this SHA-256 has no entry that these lack.
    pub fn include(&self, sha256: Option<&String>) -> bool {
        sha256.is_none_or(|it| *it == self.sha256 || *it == pki::sha256_hex(""))
    }

    /// When the certificate with that serial number was revoked, if it was.
    pub fn revoked_at(&self, number: &str) -> Option<Timestamp> {
        let mut crls = self.cas.iter().filter_map(|ca| self.crls.of(ca));
        crls.find_map(|crl| crl.revoked().get(number).copied())
    }

    /// The CA with that fingerprint, unless it is retired.
    pub fn ca(&self, fingerprint: &str) -> Option<&Certificate> {
        self.cas.iter().find(|ca| ca.fingerprint() == fingerprint)
    }

    /// Whether some site may still trust the CA with that fingerprint.
    pub fn is_trusted(&self, fingerprint: &str) -> bool {
        self.ca(fingerprint).is_some() || self.retiring.iter().any(|it| it == fingerprint)
    }

    pub fn listing(&self, site: &Revoked, ca: &Certificate, now: Timestamp) -> Listing {
        if site.from(ca).next().is_none() {
            return Listing::Listed;
        }
        let can_have_none =
            |ca: &Certificate| self.crls.of(ca).is_none() && !self.signers.contains(ca);
        let entries = self.crls.of(ca).map(|it| crls::needed(it, now));
        match crls::missing(site, ca, &entries.unwrap_or_default()) {
            _ if site.from(ca).any(|range| range.first.is_none()) => {
                Listing::Impossible("its serial number is not on record")
            }
            _ if !ca.signs_crls() => Listing::Impossible("its CA may not sign CRLs"),
            _ if self.cas.iter().any(can_have_none) => {
                Listing::Impossible("a CA of the bundle can sign no CRL, so sites use none")
            }
            Ok(missing) if missing.is_empty() => Listing::Listed,
            _ if !self.signers.contains(ca) => Listing::Impossible("its CA's key is gone"),
            Ok(_) => Listing::Pending,
            Err(cause) => Listing::Impossible(cause),
        }
    }
}
