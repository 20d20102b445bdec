//! When a leaf or a CA is due.

use jiff::{SignedDuration, Timestamp};

use super::{BuiltInIssuer, IssuerChoice, TelemetryTLS};
use crate::GoDuration;

/// How long after its due time a certificate of cert-manager's counts as late. Its issuers take their time.
pub const CERT_MANAGER_GRACE: SignedDuration = SignedDuration::from_mins(15);

/// The dates of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

/// When cert-manager renews a certificate whose Certificate has no `renewBefore`.
pub fn cert_manager_default_due(leaf: Lifetime) -> Timestamp {
    after(leaf.not_before, span(leaf) * 2 / 3)
}

impl TelemetryTLS {
    /// When a leaf is due to be replaced. `sha256` is its fingerprint in hex, and `ca_not_after` its CA's expiry.
    pub fn leaf_due(
        &self,
        leaf: Lifetime,
        sha256: &str,
        ca_not_after: Option<Timestamp>,
    ) -> Timestamp {
        let (validity, refresh) = (self.spec.cert_validity, self.spec.cert_refresh);
        match self.issuer() {
            IssuerChoice::BuiltIn(_) => {
                let issued = issued_at(leaf);
                let age = if ca_not_after.is_some_and(|end| end <= leaf.not_after) {
                    // It was cut short by its CA. A new one would end no later, so its own end is no reason to reissue.
                    refresh_age(validity.get(), validity, refresh)
                } else {
                    refresh_age(leaf.not_after.duration_since(issued), validity, refresh)
                };
                let seed = sha256
                    .get(..4)
                    .and_then(|digits| u16::from_str_radix(digits, 16).ok())
                    .unwrap_or(0);
                let jitter = SignedDuration::from_secs(
                    age.as_secs() / 20 * i64::from(seed) / i64::from(u16::MAX),
                );
                after(issued, age - jitter).min(leaf.not_after)
            }
            IssuerChoice::CertManager(_) if self.renew_before() < span(leaf) => {
                after(leaf.not_before, span(leaf) - self.renew_before())
            }
            IssuerChoice::CertManager(_) => cert_manager_default_due(leaf),
            IssuerChoice::Provided(_) => {
                let chosen = refresh.map(GoDuration::get).filter(|&age| age < span(leaf));
                after(leaf.not_before, chosen.unwrap_or(span(leaf) * 4 / 5))
            }
        }
    }

    /// When the rotation of a built-in CA is due to start. An outside CA is not ours to rotate.
    pub fn ca_due(&self, ca: Lifetime) -> Option<Timestamp> {
        let IssuerChoice::BuiltIn(BuiltInIssuer {
            ca_validity,
            ca_refresh,
        }) = self.issuer()
        else {
            return None;
        };
        let issued = issued_at(ca);
        Some(after(
            issued,
            refresh_age(ca.not_after.duration_since(issued), ca_validity, ca_refresh),
        ))
    }

    /// How long before its expiry cert-manager is to renew a certificate.
    pub fn renew_before(&self) -> SignedDuration {
        let validity = self.spec.cert_validity;
        validity.get() - refresh_age(validity.get(), validity, self.spec.cert_refresh)
    }
}

/// The age at which a certificate with that much `life` is due. One that is shorter than the spec now asks for is due
/// after the same share of its life.
fn refresh_age(
    life: SignedDuration,
    validity: GoDuration,
    refresh: Option<GoDuration>,
) -> SignedDuration {
    let validity = validity.get().as_millis().max(1);
    let refresh = refresh.map_or(validity * 4 / 5, |refresh| refresh.get().as_millis());
    let millis = life.as_millis().clamp(0, validity) * refresh / validity;
    SignedDuration::from_millis(i64::try_from(millis).unwrap_or(i64::MAX))
}

/// Undoes the backdating of our own certificates: 5 minutes or a tenth of their life, whichever is less.
fn issued_at(certificate: Lifetime) -> Timestamp {
    after(
        certificate.not_before,
        (span(certificate) / 11).min(SignedDuration::from_mins(5)),
    )
}

fn span(certificate: Lifetime) -> SignedDuration {
    certificate.not_after.duration_since(certificate.not_before)
}

/// In whole seconds, as certificates and status have them, and rounded up so that nothing is due as it is issued.
fn after(start: Timestamp, length: SignedDuration) -> Timestamp {
    let seconds = length.as_secs() + i64::from(length.subsec_nanos() > 0);
    start
        .checked_add(SignedDuration::from_secs(seconds))
        .unwrap_or(Timestamp::MAX)
}
