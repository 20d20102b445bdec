//! Chooses the CA of a Secret's next leaf, so that every consumer trusts that leaf.

use jiff::Timestamp;
use pki::{Authorities, Authority, Bundle, Chain};

use crate::deadline;

/// Where a Secret's next leaf comes from. `S` is the caller's way to have a CA issue one.
pub enum Choice<'a, S> {
    /// Everyone who may meet the leaf trusts this CA. The leaf is replaced when it is due.
    From(&'a Authority, S),
    /// The leaf can't wait, so it is replaced now from a CA that some may not trust yet. That deserves a Warning.
    Early(&'a Authority, S),
    /// The leaf's CA can't renew it, and no other may take over yet. The leaf stays in use, at most until this time.
    KeepUntil(Timestamp),
    /// No CA can issue.
    Nobody,
}

/// What is known of one Secret, and of the stage.
pub struct Facts<'a> {
    /// The Secret's leaf, unless that is missing, expired or from no CA of the bundle.
    pub current: Option<&'a Chain>,
    /// All the consumers that gridtls can see trust the new CA, so `Trusting` waits only for `minOverlap`.
    pub is_next_trusted: bool,
    pub now: Timestamp,
}

/// In `Trusting` a leaf stays with the CA that it came from. In any other stage it comes from the CA that signs.
/// `signer_of` returns `None` for a CA that can't issue now.
pub fn choose<'a, S>(
    ca_set: &'a Authorities,
    facts: &Facts<'_>,
    signer_of: impl Fn(&Authority) -> Option<S>,
) -> Choice<'a, S> {
    let signing = &ca_set.signing;
    let with_signer = |ca: &'a Authority| Some((ca, signer_of(ca)?));
    let Some(next) = &ca_set.next else {
        return signer_of(signing).map_or(Choice::Nobody, |it| Choice::From(signing, it));
    };
    let now = facts.now;
    if let Some(chain) = facts.current {
        let own_ca = [next, signing]
            .into_iter()
            .find(|ca| ca.has_issued(chain, now));
        if let Some(ca) = own_ca
            && let Some(signer) = signer_of(&issuer_within(ca, chain, now))
        {
            return Choice::From(ca, signer);
        }
        let trust = ca_set.bundle();
        let until = match facts.is_next_trusted {
            true => deadline::urgent_at(chain, &trust, now),
            false => deadline::of_leaf(chain, &trust, ca_set.state.since),
        };
        if now < until {
            return Choice::KeepUntil(until);
        }
    }
    // Some pods may not trust `signing` if an adopted Secret has brought another CA, or if `signing` was recovered
    // together with `next`.
    let is_signing_trusted =
        ca_set.previous.is_empty() && !signing.certificates.includes(&next.certificates);
    match ca_set.trusted().find_map(with_signer) {
        Some((ca, signer)) if ca == signing && is_signing_trusted => Choice::From(ca, signer),
        Some((ca, signer)) => Choice::Early(ca, signer),
        None => Choice::Nobody,
    }
}

/// Narrows `cas` to the CA that issued the leaf. CAs that were recovered from Secrets share one `Authority`, and only
/// that CA is known to be trusted.
fn issuer_within(cas: &Authority, chain: &Chain, now: Timestamp) -> Authority {
    match cas.certificates.anchor_of(chain, now) {
        Some(anchor) if cas.signer.is_none() => Bundle::from(anchor.clone()).into(),
        _ => cas.clone(),
    }
}

/// Whether the leaf is from the CA that `Trusting` is bringing in, so that a late consumer refuses it.
pub fn is_early(ca_set: &Authorities, chain: &Chain, now: Timestamp) -> bool {
    let is_new = |ca: &Authority| !ca.certificates.includes(&ca_set.signing.certificates);
    // A member that is moving in has the owner's next CA among those that it only trusts.
    let owners_next = ca_set.previous.iter().filter(|ca| ca.signer.is_some());
    let mut incoming = ca_set.next.iter().chain(owners_next);
    incoming.any(|ca| is_new(ca) && ca.has_issued(chain, now))
}
