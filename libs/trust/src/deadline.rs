//! How long a stage waits for late consumers before an expiry makes the rule give way.

use jiff::{SignedDuration, Timestamp};
use pki::{Authorities, Authority, Bundle, Certificate, Chain, schedule};
use shared_api::whole_second;

/// When `Trusting` ends, whoever is late, because the CA that signs is about to expire. `since` is when it began. One that
/// began late gets half of the time that was left, as one that began when it was due does.
pub fn of_ca(ca: &Certificate, since: Timestamp) -> Timestamp {
    with_time_to_move(schedule::tenth_left(ca), ca.not_after(), since, 2)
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
/// After an abort the old CA signs, and there must be time left to replace it.
pub fn of_reissuing(ca_set: &Authorities) -> Option<Timestamp> {
    let new_end = match ca_set.is_aborted() {
        true => of_stage(ca_set),
        false => ca_set.signing.signing_ca().map(|ca| ca.not_after()),
    };
    ca_set.previous_expiry().into_iter().chain(new_end).min()
}

/// When a leaf that its CA can't renew is replaced, whoever is late. `since` is when `Trusting` began, and
/// the consumers get at least a quarter of the time that was left then.
pub fn of_leaf(chain: &Chain, trust: &Bundle, since: Timestamp) -> Timestamp {
    let end = chain.first_to_expire(trust, since).not_after();
    with_time_to_move(urgent_at(chain, trust, since), end, since, 4)
}

/// The first expiry in the leaf's chain, less a tenth of the leaf's lifetime.
pub fn urgent_at(chain: &Chain, trust: &Bundle, now: Timestamp) -> Timestamp {
    let end = chain.first_to_expire(trust, now).not_after();
    let tenth = chain.leaf().lifetime() / 10;
    whole_second(end.checked_sub(tenth).unwrap_or(end))
}

/// Until when a `Trusting` that begins now, and that nobody asked for, waits for routine renewals. `due` is when the CA
/// was due.
///
/// The whole stage must end by its deadline, and within a fifth of the age at which the CA was due. Of what `minOverlap`
/// leaves of that, a quarter is kept for restarting those that no renewal has reached.
pub fn of_renewals(
    ca: &Certificate,
    due: Timestamp,
    min_overlap: SignedDuration,
    now: Timestamp,
) -> Timestamp {
    let fifth = due.duration_since(ca.issued_at()) / 5;
    let stage = fifth.min(of_ca(ca, now).duration_since(now));
    let wait = stage.saturating_sub(min_overlap).max(SignedDuration::ZERO) / 4 * 3;
    whole_second(now.checked_add(wait).unwrap_or(now))
}

/// `urgent_at`, unless that leaves the consumers less than one in `parts` of the time from `since` to `end`.
fn with_time_to_move(
    urgent_at: Timestamp,
    end: Timestamp,
    since: Timestamp,
    parts: i32,
) -> Timestamp {
    let earliest = since.checked_add(end.duration_since(since) / parts);
    urgent_at
        .max(whole_second(earliest.unwrap_or(end)))
        .min(end)
}
