//! When certificates are due. Each time depends only on its arguments, so every process and every restart finds the
//! same one. All are whole seconds, and none is after the certificate's expiry.

use jiff::Timestamp;

use crate::Certificate;

/// The most by which a due time is moved forward, as a share of the wait for it.
const JITTER: f64 = 0.05;

/// When a site identity is due: with a third of its life left, less a jitter.
pub fn identity_due(leaf: &Certificate) -> Timestamp {
    after(
        leaf,
        leaf.not_before(),
        leaf.lifetime().as_secs_f64() * 2.0 / 3.0 * jitter(leaf),
    )
}

/// When four fifths of a certificate's life have passed.
pub fn fifth_left(certificate: &Certificate) -> Timestamp {
    after(
        certificate,
        certificate.not_before(),
        certificate.lifetime().as_secs_f64() * 0.8,
    )
}

/// When a tenth of a certificate's life is left.
pub fn tenth_left(certificate: &Certificate) -> Timestamp {
    after(
        certificate,
        certificate.not_before(),
        certificate.lifetime().as_secs_f64() * 0.9,
    )
}

/// Whether to keep `current` and pass over a successor that is `due` at that time. One that is due already would be
/// replaced at once, and so would the next, each with a restart of every consumer.
pub fn is_no_better(due: Timestamp, current: &Certificate, now: Timestamp) -> bool {
    due <= now && now < tenth_left(current)
}

/// Halfway between `due` and the certificate's expiry.
pub fn halfway_to_expiry(certificate: &Certificate, due: Timestamp) -> Timestamp {
    after(
        certificate,
        due,
        certificate.not_after().duration_since(due).as_secs_f64() / 2.0,
    )
}

/// A factor just under 1 that spreads out the renewals of certificates that were issued together.
fn jitter(certificate: &Certificate) -> f64 {
    let bits = certificate
        .fingerprint()
        .get(..8)
        .and_then(|hex| u32::from_str_radix(hex, 16).ok())
        .unwrap_or(0);
    1.0 - JITTER * f64::from(bits) / f64::from(u32::MAX)
}

fn after(certificate: &Certificate, start: Timestamp, seconds: f64) -> Timestamp {
    let second = start
        .as_second()
        .saturating_add(seconds.max(0.0).round() as i64);
    Timestamp::from_second(second)
        .unwrap_or(Timestamp::MAX)
        .min(certificate.not_after())
}
