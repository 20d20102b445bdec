//! How long `Trusting` waits for late consumers before an expiry makes the rule give way.

use jiff::Timestamp;
use pki::{Authorities, Bundle, Certificate, Chain, schedule};
use shared_api::whole_second;

/// When `Trusting` ends, whoever is late, because the CA that signs is about to expire. `since` is when it began.
pub fn of_ca(ca: &Certificate, since: Timestamp) -> Timestamp {
    with_time_to_move(schedule::tenth_left(ca), ca.not_after(), since)
}

/// The same for a set of CAs, if gridtls holds the key of the one that signs. Otherwise only [`of_leaf`] counts.
pub fn of_stage(ca_set: &Authorities) -> Option<Timestamp> {
    let signing = ca_set.signing.signing_ca()?;
    Some(of_ca(signing.first_to_expire(), ca_set.state.since))
}

/// When the owner of these CAs ends `Trusting`. A member has no key of the hub's CAs, so it can't tell which of them
/// signs, and takes the latest deadline.
pub fn of_group(owners: &Authorities) -> Option<Timestamp> {
    owners.next.as_ref()?;
    let cas = owners.signing.certificates.iter();
    of_stage(owners).or_else(|| cas.map(|ca| of_ca(ca, owners.state.since)).max())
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
