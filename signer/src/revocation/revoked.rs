//! The certificates that a site's peers must refuse.

use jiff::Timestamp;
use kube::ResourceExt;
use pki::{Bundle, Certificate};
use shared_api::hub::{GRID_CA, Serials, SiteEnrollment, SiteState, WORKLOADS_CA};
use trust::retired::is_made_by_hub;

use super::restored;
use crate::flags::Flags;
use crate::serials;

/// What a GridCA issues.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Identities,
    Workloads,
}

impl Kind {
    /// The name of that GridCA.
    pub fn grid_ca(self) -> &'static str {
        match self {
            Self::Identities => GRID_CA,
            Self::Workloads => WORKLOADS_CA,
        }
    }

    /// When every such certificate that was issued before `time` has expired.
    pub fn expired_at(self, flags: &Flags, time: Timestamp) -> Timestamp {
        let validity = match self {
            Self::Identities => flags.identity_validity,
            Self::Workloads => flags.workload_max_validity,
        };
        time.checked_add(validity.get()).unwrap_or(Timestamp::MAX)
    }
}

/// One site's revoked certificates from one GridCA.
pub struct Revoked {
    pub site: String,
    /// Those that may still be valid.
    pub ranges: Vec<Serials>,
    /// Those that a restored record lacks, and that were listed before the restore.
    pub listed: Vec<Serials>,
    /// The fingerprints of the CAs that `spec.lockOut` asks to retire.
    pub lock_out: Vec<String>,
}

impl Revoked {
    /// `cas` are the CAs that the GridCA has now.
    pub fn of(
        site: &SiteEnrollment,
        kind: Kind,
        cas: &Bundle,
        flags: &Flags,
        now: Timestamp,
    ) -> Self {
        let record = &site.spec;
        let is_revoked = record.state == SiteState::Revoked;
        let mut ranges = match kind {
            Kind::Identities => serials::of_identities(record),
            Kind::Workloads => record.workload_serials.clone(),
        };
        // The CAs that may have issued the site a certificate before that time. A user's CA may be of any age.
        let cas_before = |time| {
            let is_earlier = move |ca: &&Certificate| match is_made_by_hub(ca) {
                true => ca.issued_at() <= time,
                false => ca.fingerprint() == record.issuer_sha256,
            };
            cas.iter()
                .filter(is_earlier)
                .map(|ca| ca.fingerprint().to_owned())
        };
        let mut listed = Vec::new();
        if let Some(time) = restored::at(site).filter(|_| is_revoked) {
            let list = if restored::is_listed(site) {
                &mut listed
            } else {
                &mut ranges
            };
            list.extend(cas_before(time).map(|issuer_sha256| Serials {
                issuer_sha256,
                not_after: kind.expired_at(flags, time),
                ..Serials::default()
            }));
        }
        ranges.retain(|range| now < range.not_after && (is_revoked || range.revoked == Some(true)));
        listed.retain(|range| now < range.not_after);

        let mut lock_out = Vec::new();
        if is_revoked && record.lock_out == Some(true) {
            let last_contact = record.last_contact_at.unwrap_or_default();
            lock_out.extend(cas_before(last_contact.max(record.issued_at)));
            lock_out.extend(
                ranges
                    .iter()
                    .chain(&listed)
                    .map(|range| range.issuer_sha256.clone()),
            );
        }
        Self {
            site: site.name_any(),
            ranges,
            listed,
            lock_out,
        }
    }

    /// The same for each site that has any.
    pub fn of_all<'a>(
        sites: impl IntoIterator<Item = &'a SiteEnrollment>,
        kind: Kind,
        cas: &Bundle,
        flags: &Flags,
        now: Timestamp,
    ) -> Vec<Self> {
        let all = sites
            .into_iter()
            .map(|it| Self::of(it, kind, cas, flags, now));
        all.filter(|it| !it.ranges.is_empty() || !it.lock_out.is_empty())
            .collect()
    }

    /// The ranges that are from that CA.
    pub fn from<'a>(&'a self, ca: &'a Certificate) -> impl Iterator<Item = &'a Serials> {
        self.ranges
            .iter()
            .filter(|it| it.issuer_sha256 == ca.fingerprint())
    }
}
