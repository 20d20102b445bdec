//! The serial numbers on a site's record. There are only so many, however much the site asks for.

use jiff::Timestamp;
use shared_api::hub::{Serials, SiteEnrollmentSpec as Record, SiteState};

/// The most ranges in one list.
const MAX_RANGES: usize = 200;

/// Those of its identities. A record from before they were kept has one whose number is not known.
pub fn of_identities(record: &Record) -> Vec<Serials> {
    if !record.serials.is_empty() || record.issuer_sha256.is_empty() {
        return record.serials.clone();
    }
    vec![Serials {
        issuer_sha256: record.issuer_sha256.clone(),
        not_after: record.not_after,
        ..Serials::default()
    }]
}

/// Adds a range, in place of a shorter one with the same start, and drops those that have expired. If there are then
/// too many, the numbers of the first to expire are forgotten, and only that such certificates exist is kept.
pub fn add(list: &mut Vec<Serials>, new: Serials, now: Timestamp) {
    list.retain(|range| now < range.not_after && range.first != new.first);
    list.push(new);
    let known = || list.iter().filter(|range| range.first.is_some());
    let Some(first) = known()
        .min_by_key(|range| range.not_after)
        .filter(|_| known().count() > MAX_RANGES)
        .cloned()
    else {
        return;
    };
    let mut unknown = Serials {
        first: None,
        count: 0,
        ..first.clone()
    };
    list.retain(|range| {
        let is_alike = range.first.is_none()
            && (&range.issuer_sha256, range.revoked) == (&first.issuer_sha256, first.revoked);
        if is_alike {
            unknown.not_after = unknown.not_after.max(range.not_after);
        }
        !is_alike && *range != first
    });
    list.insert(0, unknown);
}

/// `list`, for the record of a site that enrolls again.
pub fn carried_over(record: &Record, mut list: Vec<Serials>) -> Vec<Serials> {
    if record.state == SiteState::Revoked {
        for range in &mut list {
            range.revoked = Some(true);
        }
    }
    list
}

/// Each number of the range. There are none if they are not on record.
pub fn numbers(range: &Serials) -> impl Iterator<Item = String> {
    (0..range.count).filter_map(|offset| pki::serial::nth(range.first.as_ref()?, offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_stays_bounded_and_says_until_when_it_is_incomplete() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let range = |end| Serials {
            first: pki::serial::new_range(at(end)).ok(),
            count: 2,
            not_after: at(end),
            ..Serials::default()
        };
        let mut list = Vec::new();
        for end in 1..=1000 {
            add(&mut list, range(end), at(0));
        }
        assert_eq!(list.len(), MAX_RANGES + 1);
        assert_eq!((&list[0].first, list[0].not_after), (&None, at(800)));
        assert_eq!(list.iter().flat_map(numbers).count(), MAX_RANGES * 2);
        add(&mut list, range(2000), at(999));
        assert!(list.len() == 2 && list.iter().all(|it| it.first.is_some()));
    }
}
