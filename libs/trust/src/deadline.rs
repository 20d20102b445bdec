//! How long a stage waits for late consumers before an expiry makes the rule give way.

use jiff::Timestamp;
use pki::{Authorities, Authority, Bundle, Certificate, Chain, schedule};
use shared_api::whole_second;

/// When `Trusting` ends, whoever is late, because the CA that signs is about to expire. `since` is when it began.
pub fn of_ca(ca: &Certificate, since: Timestamp) -> Timestamp {
    with_time_to_move(schedule::tenth_left(ca), ca.not_after(), since)
}

/// The same for a set of CAs.
///
/// Without the key of the CA that signs, each leaf is replaced by itself, at [`of_leaf`]. The stage then ends when the
/// old CAs have expired, or before the new one does.
pub fn of_stage(ca_set: &Authorities) -> Option<Timestamp> {
    let of_signer = |ca: &Authority| {
        Some(of_ca(
            ca.signing_ca()?.first_to_expire(),
            ca_set.state.since,
        ))
    };
    of_signer(&ca_set.signing).or_else(|| {
        let old = ca_set.previous.iter().chain([&ca_set.signing]);
        let old_end = old
            .flat_map(|it| it.certificates.iter())
            .map(Certificate::not_after)
            .max();
        old_end
            .into_iter()
            .chain(of_signer(ca_set.next.as_ref()?))
            .min()
    })
}

/// When the owner of these CAs ends `Trusting`, as a member can tell. It has no key of the hub's CAs, so it takes the
/// latest deadline of those that may sign.
pub fn of_group(owner_cas: &Authorities) -> Option<Timestamp> {
    let next = owner_cas.next.as_ref()?;
    if owner_cas.signing.signer.is_some() || next.signer.is_some() {
        return of_stage(owner_cas);
    }
    let cas = owner_cas.signing.certificates.iter();
    cas.map(|ca| of_ca(ca, owner_cas.state.since)).max()
}

/// When `Reissuing` ends, whoever is late: the old CAs have expired, or the new one has and must be replaced in turn.
pub fn of_reissuing(ca_set: &Authorities) -> Option<Timestamp> {
    let new_end = ca_set.signing.signing_ca().map(|ca| ca.not_after());
    ca_set.previous_expiry().into_iter().chain(new_end).min()
}

/// When a leaf that its CA can't renew is replaced, whoever is late. `since` is when `Trusting` began.
pub fn of_leaf(chain: &Chain, trust: &Bundle, since: Timestamp) -> Timestamp {
    let end = chain.first_to_expire(trust, since).not_after();
    with_time_to_move(urgent_at(chain, trust, since), end, since)
}

/// The first expiry in the leaf's chain, less a tenth of the leaf's lifetime.
pub fn urgent_at(chain: &Chain, trust: &Bundle, now: Timestamp) -> Timestamp {
    let end = chain.first_to_expire(trust, now).not_after();
    let tenth = chain.leaf().lifetime() / 10;
    whole_second(end.checked_sub(tenth).unwrap_or(end))
}

/// A stage that began late still gets a quarter of the time that was left, so that consumers can follow it.
fn with_time_to_move(urgent_at: Timestamp, end: Timestamp, since: Timestamp) -> Timestamp {
    let quarter = since.checked_add(end.duration_since(since) / 4);
    urgent_at.max(whole_second(quarter.unwrap_or(end))).min(end)
}
