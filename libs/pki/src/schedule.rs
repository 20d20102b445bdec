//! When certificates are due. Each time depends only on its arguments, so every process and every restart finds the
//! same one. All are whole seconds, and none is after the certificate's expiry.

use jiff::{SignedDuration, Timestamp};

use crate::Certificate;

/// The most by which a due time is moved forward, as a share of the wait for it.
const JITTER: f64 = 0.05;

/// How long after its due time a certificate of cert-manager's counts as late. Its issuers take
/// their time.
pub const CERT_MANAGER_GRACE: SignedDuration = SignedDuration::from_mins(15);

/// How long a spec wants its certificates to be valid, and at what age it wants them replaced.
#[derive(Clone, Copy, Debug)]
pub struct Renewal {
    pub validity: SignedDuration,
    /// By default, four fifths of the validity.
    pub refresh: Option<SignedDuration>,
}

impl Renewal {
    /// When a leaf that we issued is due, less a jitter. `ca_not_after` is its CA's expiry.
    pub fn leaf_due(self, leaf: &Certificate, ca_not_after: Option<Timestamp>) -> Timestamp {
        let life = match ca_not_after {
            // Its CA cut it short. A new one would end no later, so its end is no reason to reissue.
            Some(end) if end <= leaf.not_after() => self.validity,
            _ => life_since_issue(leaf),
        };
        after(
            leaf,
            leaf.issued_at(),
            (self.age(life) * jitter(leaf)).max(1.0),
        )
    }

    /// When the rotation of a CA that we made is due to start, less a jitter.
    pub fn ca_due(self, ca: &Certificate) -> Timestamp {
        let jitter = if ca.has_jitter() { jitter(ca) } else { 1.0 };
        after(
            ca,
            ca.issued_at(),
            (self.age(life_since_issue(ca)) * jitter).max(1.0),
        )
    }

    /// When a leaf that someone else writes is due.
    pub fn provided_due(self, leaf: &Certificate) -> Timestamp {
        match self.refresh.filter(|age| *age < leaf.lifetime()) {
            Some(age) => after(leaf, leaf.not_before(), age.as_secs_f64()),
            None => fifth_left(leaf),
        }
    }

    /// The `renewBefore` of a cert-manager Certificate.
    pub fn renew_before(self) -> SignedDuration {
        let refresh = self.refresh.unwrap_or(self.validity * 4 / 5);
        self.validity - refresh
    }

    /// The seconds after which a certificate with that much `life` is due. One that is shorter than
    /// the spec now asks for is due after the same share of its life.
    fn age(self, life: SignedDuration) -> f64 {
        let share = self
            .refresh
            .map_or(0.8, |age| age.as_secs_f64() / self.validity.as_secs_f64());
        life.min(self.validity).as_secs_f64() * share
    }
}

/// When cert-manager renews a leaf: `renew_before` its expiry, or else with a third of its life left.
pub fn cert_manager_due(leaf: &Certificate, renew_before: Option<SignedDuration>) -> Timestamp {
    let life = leaf.lifetime();
    let before = renew_before
        .filter(|before| *before < life)
        .unwrap_or(life / 3);
    after(leaf, leaf.not_before(), (life - before).as_secs_f64())
}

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

/// Its lifetime without the backdating.
fn life_since_issue(certificate: &Certificate) -> SignedDuration {
    SignedDuration::from_secs(
        certificate.not_after().as_second() - certificate.issued_at().as_second(),
    )
}
