//! Says whether stored material is fit for use, and if not, why.

use std::{net::IpAddr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use rustls_pki_types::UnixTime;

use crate::{Bundle, Certificate, Chain, KeyPair, PrivateKey, Site, Usages};

/// What is wrong with a certificate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// A clause such as "the certificate expired at …", which stays the same as long as the material does.
    pub message: String,
}

/// One for each `Certificate…` reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The certificate or the key can't be parsed.
    Unreadable,
    /// It, or a CA that it depends on, is outside its dates.
    Expired,
    /// No trusted CA issued it.
    Untrusted,
    /// An identity's URI is not the site's.
    NameMismatch,
    /// A DNS name or IP address is not covered.
    DnsNameMissing,
    /// An identity's organization is not the site.
    OrganizationMismatch,
    /// The key is another certificate's.
    KeyMismatch,
    /// It is a CA, or lacks a usage.
    Unusable,
}

/// What a leaf must be good for. The default asks only for a current leaf with its key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected<'a> {
    /// The CAs that it must chain to. `None` skips that check, as for a public issuer.
    pub trust: Option<&'a Bundle>,
    /// Names that it must cover. A wildcard is covered only by itself.
    pub dns_names: &'a [String],
    pub ip_addresses: &'a [IpAddr],
    pub usages: Usages,
}

/// Reads `tls.crt` and `tls.key`, and judges them as the identity of `site`.
pub fn judge_identity(crt: &[u8], key: &[u8], trust: &Bundle, site: &Site, now: Timestamp) -> Result<KeyPair, Fault> {
    let pair = read(crt, key)?;
    check_identity(pair.leaf(), trust, site, now).map(|()| pair)
}

/// Reads `tls.crt` and `tls.key`, and judges them against `expected`.
pub fn judge_leaf(crt: &[u8], key: &[u8], expected: &Expected<'_>, now: Timestamp) -> Result<KeyPair, Fault> {
    let pair = read(crt, key)?;
    check_leaf(pair.chain(), expected, now).map(|()| pair)
}

/// Judges `leaf` as the identity of `site`. Dates come last, so `Expired` means that nothing else is wrong.
pub fn check_identity(leaf: &Certificate, trust: &Bundle, site: &Site, now: Timestamp) -> Result<(), Fault> {
    usable(leaf, Usages::BOTH)?;
    let Some(ca) = trust.issuer_of(leaf) else {
        return fault(FaultKind::Untrusted, "the certificate is not issued directly by a trusted CA");
    };
    if leaf.uris() != [site.spiffe_id()] {
        return fault(FaultKind::NameMismatch, format!("the certificate's only URI must be {}", site.spiffe_id()));
    }
    if !leaf.dns_names().contains(&site.dns_name()) {
        return fault(FaultKind::DnsNameMissing, format!("the certificate lacks the DNS name {}", site.dns_name()));
    }
    if leaf.organizations() != [site.name.as_str()] {
        let message = format!("the certificate's only organization must be O={}", site.name);
        return fault(FaultKind::OrganizationMismatch, message);
    }
    current("the certificate", leaf, now)?;
    current("the certificate's CA", ca, now)
}

/// Judges `chain` against `expected`.
pub fn check_leaf(chain: &Chain, expected: &Expected<'_>, now: Timestamp) -> Result<(), Fault> {
    let leaf = chain.leaf();
    usable(leaf, expected.usages)?;
    let ca = expected.trust.map(|trust| anchor(chain, trust, now)).transpose()?;
    let addresses = expected.ip_addresses.iter().map(IpAddr::to_string);
    if let Some(name) = expected.dns_names.iter().cloned().chain(addresses).find(|name| !leaf.covers(name)) {
        return fault(FaultKind::DnsNameMissing, format!("the certificate does not cover {name}"));
    }
    current("the certificate", leaf, now)?;
    ca.map_or(Ok(()), |ca| current("the certificate's CA", ca, now))
}

impl Bundle {
    /// The CA that `chain` leads to, through its intermediates. The dates of the leaf and of that CA are not looked at.
    pub fn anchor_of(&self, chain: &Chain, now: Timestamp) -> Option<&Certificate> {
        anchor(chain, self, now).ok()
    }
}

fn read(crt: &[u8], key: &[u8]) -> Result<KeyPair, Fault> {
    let unreadable =
        |what| move |error| Fault { kind: FaultKind::Unreadable, message: format!("{what} can't be read: {error}") };
    let chain = Chain::from_pem(crt).map_err(unreadable("the certificate"))?;
    let key = PrivateKey::from_pem(key).map_err(unreadable("the key"))?;
    KeyPair::new(chain, key).or_else(|_| fault(FaultKind::KeyMismatch, "the key does not belong to the certificate"))
}

fn usable(leaf: &Certificate, wanted: Usages) -> Result<(), Fault> {
    if leaf.is_ca() {
        return fault(FaultKind::Unusable, "the certificate is a CA, not a leaf");
    }
    if !leaf.usages().allow(wanted) {
        let lacking = if wanted.server && !leaf.usages().server { "server" } else { "client" };
        return fault(FaultKind::Unusable, format!("the certificate does not allow {lacking} use"));
    }
    Ok(())
}

pub(crate) fn current(what: &str, certificate: &Certificate, now: Timestamp) -> Result<(), Fault> {
    if now < certificate.not_before() {
        return fault(FaultKind::Expired, format!("{what} is not valid before {}", certificate.not_before()));
    }
    if now >= certificate.not_after() {
        return fault(FaultKind::Expired, format!("{what} expired at {}", certificate.not_after()));
    }
    Ok(())
}

fn anchor<'a>(chain: &Chain, trust: &'a Bundle, now: Timestamp) -> Result<&'a Certificate, Fault> {
    let leaf = chain.leaf();
    // The path is built at a time when the leaf is valid, so that "expired" and "untrusted" can be told apart.
    let at =
        now.min(leaf.not_after().saturating_sub(SignedDuration::from_secs(1)).unwrap_or(now)).max(leaf.not_before());
    let at = UnixTime::since_unix_epoch(Duration::from_secs(at.as_second().unsigned_abs()));
    let intermediates: Vec<_> = chain.intermediates().iter().map(|ca| ca.der().clone()).collect();
    let verify = |ca: &Certificate| {
        let anchors = [webpki::anchor_from_trusted_cert(ca.der())?];
        let leaf = webpki::EndEntityCert::try_from(leaf.der())?;
        leaf.verify_for_usage(webpki::ALL_VERIFICATION_ALGS, &anchors, &intermediates, at, AnyUsage, None, None)
            .map(drop)
    };

    let mut candidates: Vec<_> = trust.iter().filter(|ca| ca.signs_certificates() || *ca == leaf).collect();
    candidates.sort_by_key(|ca| !ca.is_current(now));
    let mut lapsed = false;
    for ca in candidates {
        match verify(ca) {
            Ok(()) => return Ok(ca),
            Err(webpki::Error::CertExpired { .. } | webpki::Error::CertNotValidYet { .. }) => lapsed = true,
            Err(_) => {}
        }
    }
    if lapsed {
        return fault(FaultKind::Expired, "an intermediate CA of the certificate is outside its dates");
    }
    fault(FaultKind::Untrusted, "the certificate does not chain to a trusted CA")
}

/// Usages are checked on the leaf, with a message of their own.
struct AnyUsage;

impl webpki::ExtendedKeyUsageValidator for AnyUsage {
    fn validate(&self, _: webpki::KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        Ok(())
    }
}

fn fault<T>(kind: FaultKind, message: impl Into<String>) -> Result<T, Fault> {
    Err(Fault { kind, message: message.into() })
}
