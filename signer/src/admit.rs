//! Who gets an identity. Each function takes a site's record and says what it becomes.

use jiff::{SignedDuration, Timestamp};
use pki::Certificate;
use protocol::wire::{TrustReport, code};
use shared_api::hub::{
    AwaitingWindow, GRID_CA, Serials, SiteEnrollmentSpec as Record, SiteInvite, SiteReport,
    SiteState, WORKLOADS_CA, WorkloadReport,
};

use crate::{invite, serials, tokens};

/// A site's last contact is recorded once in this time, however often it calls.
pub const CONTACT_INTERVAL: SignedDuration = SignedDuration::from_hours(1);

/// A request that is not served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: u16,
    pub code: &'static str,
    pub message: &'static str,
}

impl Refusal {
    pub const INVALID_TOKEN: Self = Self::new(
        401,
        code::INVALID_TOKEN,
        "the token is unknown, expired or used",
    );
    pub const STALE_KEY: Self =
        Self::identity("a newer key of this site is in use; it needs an invite with replace");
    pub const NOT_ON_RECORD: Self =
        Self::identity("this site is not on record; it needs an invite");
    const KEY_REUSED: Self = Self::new(
        409,
        code::KEY_REUSED,
        "the site has had this key before; make a new one",
    );

    pub const fn new(status: u16, code: &'static str, message: &'static str) -> Self {
        Self {
            status,
            code,
            message,
        }
    }

    /// Whether the same request may be served in a moment.
    pub fn is_temporary(self) -> bool {
        [code::BUSY, code::RATE_LIMITED].contains(&self.code)
    }

    pub const fn identity(message: &'static str) -> Self {
        Self::new(403, code::IDENTITY_REFUSED, message)
    }
}

/// The identity that a client has proved, by the parts that matter here.
#[derive(Clone, Debug)]
pub struct Caller {
    pub key_sha256: String,
    pub issued_at: Timestamp,
    pub leaf_sha256: String,
    pub issuer_sha256: String,
    pub serial: String,
    pub not_after: Timestamp,
}

impl Caller {
    pub fn new(leaf: &Certificate, issuer: &Certificate) -> Self {
        Self {
            key_sha256: leaf.public_key().sha256(),
            issued_at: leaf.issued_at(),
            leaf_sha256: leaf.fingerprint().into(),
            issuer_sha256: issuer.fingerprint().into(),
            serial: leaf.serial(),
            not_after: leaf.not_after(),
        }
    }

    pub fn is_on_record(&self, record: &Record) -> bool {
        let mut firsts = record.serials.iter().filter_map(|it| it.first.as_ref());
        firsts.any(|it| *it == self.serial)
    }

    /// Puts its serial number on the record, which lacks it after an upgrade or a restore, and at its issuance.
    pub fn record_serial(&self, record: &mut Record, now: Timestamp) {
        if self.is_on_record(record) {
            return;
        }
        let is_only_identity =
            record.previous_key_sha256.is_none() && record.issued_at == self.issued_at;
        if !is_only_identity {
            record.serials = serials::of_identities(record);
        }
        let range = Serials {
            issuer_sha256: self.issuer_sha256.clone(),
            first: Some(self.serial.clone()),
            count: 1,
            not_after: self.not_after,
            revoked: None,
        };
        serials::add(&mut record.serials, range, now);
    }
}

/// Redeems a token for `key`. A token admits one key, which may ask again.
pub fn enroll(
    invite: Option<&SiteInvite>,
    record: Option<&Record>,
    token: &str,
    key: &str,
    now: Timestamp,
) -> Result<Record, Refusal> {
    if let Some(record) = record.filter(|record| record.token_sha256 == token) {
        let is_retry = record.key_sha256 == key && record.state == SiteState::Active;
        return is_retry
            .then(|| record.clone())
            .ok_or(Refusal::INVALID_TOKEN);
    }
    let invite =
        invite.filter(|invite| tokens::digest(invite).is_some_and(|existing| existing == token));
    let invite = invite
        .filter(|invite| invite::is_usable(invite, now))
        .ok_or(Refusal::INVALID_TOKEN)?;
    match record {
        Some(record) if !invite.spec.replace && record.state == SiteState::Revoked => {
            Err(Refusal::new(
                409,
                code::NAME_DELETED,
                "this name is revoked; it needs an invite with replace",
            ))
        }
        Some(_) if !invite.spec.replace => Err(Refusal::new(
            409,
            code::NAME_TAKEN,
            "this name is enrolled; it needs an invite with replace",
        )),
        Some(record) if has_had(record, key) => Err(Refusal::KEY_REUSED),
        _ => {
            let earlier = record.cloned().unwrap_or_default();
            let granted = Some(&invite.spec.allowed_names).filter(|names| !names.is_empty());
            Ok(Record {
                token_sha256: token.into(),
                key_sha256: key.into(),
                enrolled_at: now,
                allowed_names: granted.unwrap_or(&earlier.allowed_names).clone(),
                serials: serials::carried_over(&earlier, serials::of_identities(&earlier)),
                workload_serials: serials::carried_over(&earlier, earlier.workload_serials.clone()),
                restored_at: earlier.restored_at,
                ..Record::default()
            })
        }
    }
}

/// Fails unless the caller is the site of that record.
pub fn check(record: &Record, caller: &Caller) -> Result<(), Refusal> {
    match standing(record, caller)? {
        Standing::Stale => Err(Refusal::STALE_KEY),
        Standing::Current | Standing::Previous => Ok(()),
    }
}

/// Lets the caller have workload certificates.
pub fn workloads(record: &Record, caller: &Caller, now: Timestamp) -> Result<(), Refusal> {
    check(record, caller)?;
    match now > caller.not_after {
        true => Err(Refusal::identity("the identity has expired")),
        false => Ok(()),
    }
}

/// Renews the caller's identity for `key`. A record that comes back `Frozen` is to be stored, and the caller refused.
pub fn renew(record: &Record, caller: &Caller, key: &str) -> Result<Record, Refusal> {
    match standing(record, caller)? {
        Standing::Current if key == caller.key_sha256 || has_had(record, key) => {
            Err(Refusal::KEY_REUSED)
        }
        Standing::Current => Ok(Record {
            key_sha256: key.into(),
            previous_key_sha256: Some(caller.key_sha256.clone()),
            ..record.clone()
        }),
        Standing::Previous if key == record.key_sha256 => Ok(record.clone()),
        Standing::Previous | Standing::Stale => Ok(Record {
            state: SiteState::Frozen,
            ..record.clone()
        }),
    }
}

/// Notes what the caller's workloads run. A leaf other than the one that calls is an earlier one, which says nothing new.
pub fn report(
    record: &Record,
    caller: &Caller,
    reported: &TrustReport,
    now: Timestamp,
) -> Result<Record, Refusal> {
    let mut record = record.clone();
    match standing(&record, caller)? {
        Standing::Stale => return Err(Refusal::STALE_KEY),
        Standing::Current => {
            caller.record_serial(&mut record, now);
            record.issuer_sha256.clone_from(&caller.issuer_sha256);
        }
        Standing::Previous => {}
    }
    let stage_since = record.workload_report.as_ref().map(|it| it.stage_since);
    if stage_since != reported.workload_stage_since {
        record.workload_report = reported
            .workload_stage_since
            .map(|stage_since| WorkloadReport {
                stage_since,
                at: now,
            });
    }
    record.awaiting_window = reported.awaiting_window.clone().map(|it| AwaitingWindow {
        bundle_sha256: it.bundle_sha256,
        workload_stage_since: it.workload_stage_since,
    });
    let is_named = |name: &&str| reported.hub_behind.iter().any(|it| it == name);
    let behind = [GRID_CA, WORKLOADS_CA].into_iter().filter(is_named);
    record.hub_behind = behind.map(Into::into).collect();
    if record
        .last_contact_at
        .is_none_or(|last| now.duration_since(last) >= CONTACT_INTERVAL)
    {
        record.last_contact_at = Some(shared_api::whole_second(now));
    }
    let before = record.report.clone().unwrap_or_default();
    // While the workloads move from one CA's leaf to another's, they may have either.
    let has_one_issuer =
        reported.leaf_sha256 == caller.leaf_sha256 || caller.issuer_sha256 == before.issuer_sha256;
    let issuer = match has_one_issuer {
        true => caller.issuer_sha256.clone(),
        false => String::new(),
    };
    if (&reported.held_sha256, &issuer) != (&before.held_sha256, &before.issuer_sha256) {
        record.report = Some(SiteReport {
            held_sha256: reported.held_sha256.clone(),
            issuer_sha256: issuer,
            at: now,
        });
    }
    Ok(record)
}

enum Standing {
    Current,
    Previous,
    Stale,
}

fn standing(record: &Record, caller: &Caller) -> Result<Standing, Refusal> {
    match record.state {
        SiteState::Frozen => Err(Refusal::identity(
            "this site is frozen; it needs an invite with replace",
        )),
        SiteState::Revoked => Err(Refusal::identity("this site is revoked")),
        // A leaf that is newer than the record means that the hub was restored from a backup.
        _ if caller.key_sha256 == record.key_sha256 || caller.issued_at > record.issued_at => {
            Ok(Standing::Current)
        }
        _ if caller.issued_at < record.enrolled_at => {
            Err(Refusal::identity("the site has enrolled again since"))
        }
        _ if record.previous_key_sha256.as_ref() == Some(&caller.key_sha256) => {
            Ok(Standing::Previous)
        }
        _ => Ok(Standing::Stale),
    }
}

fn has_had(record: &Record, key: &str) -> bool {
    record.key_sha256 == key || record.previous_key_sha256.as_deref() == Some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn record(state: SiteState) -> Record {
        let (key_sha256, previous_key_sha256) = ("k3".into(), Some("k2".into()));
        let base = Record {
            token_sha256: "t".into(),
            enrolled_at: at(100),
            issued_at: at(300),
            ..Record::default()
        };
        Record {
            state,
            key_sha256,
            previous_key_sha256,
            ..base
        }
    }

    fn caller(key: &str, issued: i64) -> Caller {
        Caller {
            key_sha256: key.into(),
            issued_at: at(issued),
            leaf_sha256: "leaf".into(),
            issuer_sha256: "ca".into(),
            serial: format!("{issued:04}"),
            not_after: at(99_999),
        }
    }

    #[test]
    fn renewal_goes_by_the_key_that_asks() {
        use SiteState::*;
        let cases = [
            (Active, "k3", 300, "k4", Ok((Active, "k4"))),
            (Active, "k3", 300, "k3", Err(409)),
            (Active, "k3", 300, "k2", Err(409)),
            (Active, "k2", 200, "k3", Ok((Active, "k3"))),
            (Active, "k2", 200, "k9", Ok((Frozen, "k3"))),
            (Active, "k1", 100, "k9", Ok((Frozen, "k3"))),
            (Active, "k0", 99, "k9", Err(403)),
            (Active, "k7", 700, "k8", Ok((Active, "k8"))),
            (Frozen, "k3", 300, "k4", Err(403)),
            (Revoked, "k7", 700, "k8", Err(403)),
        ];
        for (state, asks, issued, wanted, expected) in cases {
            let outcome = renew(&record(state), &caller(asks, issued), wanted);
            let found = outcome
                .as_ref()
                .map(|new| (new.state, new.key_sha256.as_str()))
                .map_err(|no| no.status);
            assert_eq!(found, expected, "{state}: {asks} asks for {wanted}");
        }
    }

    #[test]
    fn a_used_token_serves_only_the_current_key_of_an_active_site() {
        let ask = |state, key| enroll(None, Some(&record(state)), "t", key, at(999)).is_ok();
        assert!(ask(SiteState::Active, "k3"));
        assert!(
            !ask(SiteState::Active, "k2")
                && !ask(SiteState::Active, "k9")
                && !ask(SiteState::Revoked, "k3")
        );
    }

    #[test]
    fn a_report_changes_the_record_only_when_it_is_news() {
        let reported = |leaf: &str| TrustReport {
            held_sha256: "bundle".into(),
            leaf_sha256: leaf.into(),
            ..TrustReport::default()
        };
        let lagging = report(
            &record(SiteState::Active),
            &caller("k3", 300),
            &reported("older"),
            at(1),
        )
        .unwrap();
        assert_eq!(lagging.report.as_ref().unwrap().issuer_sha256, "");
        let current = report(&lagging, &caller("k3", 300), &reported("leaf"), at(2)).unwrap();
        assert_eq!(current.report.as_ref().unwrap().issuer_sha256, "ca");
        assert_eq!(
            report(&current, &caller("k3", 300), &reported("leaf"), at(3)).unwrap(),
            current
        );
        let later = report(&current, &caller("k3", 300), &reported("leaf"), at(3601)).unwrap();
        assert_eq!(later.last_contact_at, Some(at(3601)));

        // Some workloads may have a leaf of the new CA, so after an abort the old report must not count.
        let moved = Caller {
            issuer_sha256: "new".into(),
            ..caller("k3", 300)
        };
        for (caller, expected) in [(caller("k3", 300), "ca"), (moved, "")] {
            let record = report(&current, &caller, &reported("older"), at(4)).unwrap();
            assert_eq!(record.report.unwrap().issuer_sha256, expected);
        }
    }

    #[test]
    fn an_older_record_learns_the_serial_in_use_and_knows_if_another_is_missing() {
        for (previous, expected) in [
            (None, &[Some("0300")][..]),
            (Some("k2"), &[None, Some("0300")]),
        ] {
            let mut record = Record {
                previous_key_sha256: previous.map(Into::into),
                issuer_sha256: "ca".into(),
                not_after: at(99_999),
                ..record(SiteState::Active)
            };
            caller("k3", 300).record_serial(&mut record, at(400));
            assert!(
                record
                    .serials
                    .iter()
                    .map(|it| it.first.as_deref())
                    .eq(expected.iter().copied())
            );
        }
    }
}
