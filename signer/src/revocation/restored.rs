//! A site's record that was restored from a backup. It lacks what happened after the backup: the site's later
//! certificates, and perhaps its revocation.

use jiff::{SignedDuration, Timestamp};
use shared_api::MetadataExt;
use shared_api::hub::{SiteEnrollment, SiteEnrollmentSpec as Record, SiteState};
use shared_api::names::annotation::RECORD_UID;

/// How much longer than its interval a trust check may take to come.
const CHECK_MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// How far the API server's clock may be ahead of the signer's.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_mins(5);

/// Marks the record with its own UID, which a restored copy won't have.
pub fn mark(site: &mut SiteEnrollment) {
    let uid = site.metadata.uid.clone();
    site.set_annotation(RECORD_UID, uid.as_deref());
}

/// Whether the record was made from a backup, and has yet to be marked.
pub fn is_copy(site: &SiteEnrollment) -> bool {
    match site.annotation(RECORD_UID) {
        Some(uid) => Some(uid) != site.metadata.uid.as_deref(),
        // The signer makes a record when its site enrolls.
        None => {
            let mut created = site.metadata.creation_timestamp.iter();
            created.any(|it| it.0.duration_since(site.spec.enrolled_at) > CLOCK_MARGIN)
        }
    }
}

/// When the record was restored. A site that was revoked before the backup has got nothing since.
pub fn at(site: &SiteEnrollment) -> Option<Timestamp> {
    let was_revoked = site.spec.state == SiteState::Revoked && site.metadata.generation <= Some(1);
    match &site.metadata.creation_timestamp {
        Some(created) if is_copy(site) && !was_revoked => Some(created.0),
        _ => site.spec.restored_at,
    }
}

/// Whether the certificates that the record has lost are on the CRLs.
pub fn is_listed(site: &SiteEnrollment) -> bool {
    site.spec.revoked_before_restore.is_some() && at(site) == site.spec.restored_at
}

/// Whether the record was restored so lately that some site may not have made a trust check since.
pub fn is_recent(site: &SiteEnrollment, interval: SignedDuration, now: Timestamp) -> bool {
    at(site).is_some_and(|time| now.duration_since(time) < interval + CHECK_MARGIN)
}

/// Whether the site can show its CRLs, and has yet to since its record was restored.
pub fn is_unheard(site: &SiteEnrollment) -> bool {
    let compared_at = site.spec.crls_compared_at;
    site.spec.state == SiteState::Active && compared_at.is_some() && compared_at < at(site)
}

/// Notes that the hub has every entry of the site's CRLs.
pub fn note_compared(record: &mut Record, now: Timestamp) {
    if record.crls_compared_at.is_none() || record.crls_compared_at < record.restored_at {
        record.crls_compared_at = Some(now).max(record.restored_at);
    }
}
