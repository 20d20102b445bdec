//! What a site's record says of its revoked certificates.

use jiff::Timestamp;
use shared_api::ConditionType::{LockedOut, RevocationPublished};
use shared_api::hub::{Serials, SiteEnrollment, SiteState};
use shared_api::reasons::hub::Site as Reason;
use shared_api::{Condition, DesiredCondition};
use trust::retired::is_made_by_hub;

use super::published::{Listing, Published};
use super::revoked::{Kind, Revoked};
use crate::flags::Flags;

/// How far a site's revocation has come.
#[derive(Default)]
pub struct Status {
    /// The site is revoked, or has revoked certificates from before it enrolled again.
    is_revoked: bool,
    is_pending: bool,
    /// A sentence for each GridCA that can't list them all.
    unlisted: Vec<String>,
    /// `LockedOut`, if `spec.lockOut` is set.
    locked_out: Option<DesiredCondition>,
    /// Until when a server that reads no CRL accepts one of them.
    pub accepted_until: Option<Timestamp>,
    /// The times at which this may change.
    pub dates: Vec<Timestamp>,
}

impl Status {
    /// `published` has the CRLs of each GridCA that the signer has the CA of.
    pub fn of(
        site: &SiteEnrollment,
        published: [(Kind, Option<&Published>); 2],
        flags: &Flags,
        now: Timestamp,
    ) -> Self {
        let is_revoked = site.spec.state == SiteState::Revoked;
        let done = || {
            DesiredCondition::new_true(
                LockedOut,
                "No site trusts a CA that has issued this one a certificate.",
            )
        };
        let mut status = Self {
            is_revoked,
            locked_out: (is_revoked && site.spec.lock_out == Some(true)).then(done),
            ..Self::default()
        };
        for (kind, published) in published {
            let cas = published.map(|it| it.cas.clone()).unwrap_or_default();
            let revoked = Revoked::of(site, kind, &cas, flags, now);
            status.is_revoked |= !revoked.ranges.is_empty();
            status.dates.extend(
                revoked
                    .ranges
                    .iter()
                    .chain(&revoked.listed)
                    .map(|it| it.not_after),
            );
            match published {
                Some(published) => status.add(site, kind.grid_ca(), &revoked, published, now),
                None => status.add_without_ca(kind.grid_ca(), &revoked),
            }
        }
        status
    }

    fn add(
        &mut self,
        site: &SiteEnrollment,
        name: &str,
        revoked: &Revoked,
        published: &Published,
        now: Timestamp,
    ) {
        // A server that trusts a root accepts what any intermediate under it has issued, also one that is retired.
        let is_accepted = |it: &&Serials| {
            published.is_trusted(&it.issuer_sha256) || !published.parents.is_empty()
        };
        let end = revoked
            .ranges
            .iter()
            .chain(&revoked.listed)
            .filter(is_accepted)
            .map(|it| it.not_after)
            .max();
        self.accepted_until = self.accepted_until.max(end);

        let can_rotate = published.cas.iter().all(is_made_by_hub);
        let action = match can_rotate {
            true => format!("The signer rotates GridCA {name} to lock the site out."),
            false => format!(
                "To lock the site out, put a new CA in existingCaSecret. See GridCA {name}."
            ),
        };
        let mut cause = None;
        for ca in published.cas.iter() {
            match published.listing(revoked, ca, now) {
                Listing::Listed => {}
                Listing::Pending => self.is_pending = true,
                Listing::Impossible(clause) => cause = Some(clause),
            }
        }
        // Once a CA is retired, only status still says whether its CRL had listed them.
        let was_true = |type_| {
            let condition = site
                .status
                .as_ref()
                .and_then(|it| Condition::find(&it.conditions, type_));
            condition.is_some_and(|it| {
                it.is_true() && it.observed_generation == site.metadata.generation
            })
        };
        let is_being_dropped = |it: &Serials| {
            published.ca(&it.issuer_sha256).is_none() && published.is_trusted(&it.issuer_sha256)
        };
        if let Some((cause, end)) = cause.zip(end) {
            self.unlisted.push(format!(
                "A certificate that may be valid until {end} can't be listed: {cause}. {action}"
            ));
        } else if revoked.ranges.iter().any(is_being_dropped) && !was_true(RevocationPublished) {
            self.unlisted.push(format!("Some sites still trust the retired CA of its certificates. GridCA {name} names them."));
        }

        let is_dropping = published
            .retiring
            .iter()
            .any(|it| published.ca(it).is_none())
            && !was_true(LockedOut);
        let is_trusted = revoked.lock_out.iter().any(|it| published.ca(it).is_some());
        let Some(locked_out) = self
            .locked_out
            .as_mut()
            .filter(|_| is_trusted || is_dropping)
        else {
            return;
        };
        *locked_out = if is_trusted && !can_rotate && published.cas.len() == 1 {
            DesiredCondition::new_false(LockedOut, Reason::AwaitingNewCa, action)
        } else {
            let message =
                format!("GridCA {name} is being rotated. Its Progressing says what it waits for.");
            DesiredCondition::new_false(LockedOut, Reason::RotatingCa, message)
        };
    }

    fn add_without_ca(&mut self, name: &str, revoked: &Revoked) {
        let Some(end) = revoked.ranges.iter().map(|it| it.not_after).max() else {
            return;
        };
        self.accepted_until = self.accepted_until.max(Some(end));
        let message = format!(
            "A certificate that may be valid until {end} can't be listed: the signer lacks its CA. See GridCA {name}."
        );
        if let Some(condition) = &mut self.locked_out {
            *condition = DesiredCondition::new_false(LockedOut, Reason::NotListed, &message);
        }
        self.unlisted.push(message);
    }

    /// A sentence on the servers that read no CRL.
    pub fn acceptance(&self) -> String {
        match self.accepted_until {
            Some(end) => format!("Servers that read no CRL accept it until {end}."),
            None => "Servers that read no CRL refuse it too.".into(),
        }
    }

    /// `RevocationPublished` and `LockedOut`, where they apply.
    pub fn conditions(&self) -> impl Iterator<Item = DesiredCondition> + use<> {
        let published = if self.is_pending {
            DesiredCondition::new_false(
                RevocationPublished,
                Reason::Publishing,
                "The CRL is about to be signed.",
            )
        } else if !self.unlisted.is_empty() {
            DesiredCondition::new_false(
                RevocationPublished,
                Reason::NotListed,
                self.unlisted.join(" "),
            )
        } else {
            DesiredCondition::new_true(
                RevocationPublished,
                "Every revoked certificate that peers would accept is on a CRL.",
            )
        };
        self.is_revoked
            .then_some(published)
            .into_iter()
            .chain(self.locked_out.clone())
    }
}
