//! The TelemetryTLS objects that use one shared CA, or the CA of the grid's hub cluster. Each is a member of that CA's
//! group. The owner rotates the CA: it is the hub, or the TelemetryTLS with `spec.sharedWith`. To offer the CA is to
//! let a member use it.
//!
//! A member stores the owner's whole bundle as if it were one CA, and keeps that copy up to date. It reports on its own
//! consumers in `status.sharedCa`, and the owner's stages wait for every report. So a member can delay the group's
//! stage, and has no way to end it.
//!
//! A member has stages of its own only while it moves to the group from an old CA. No other member is made to trust
//! that old CA. The members that trust it already are this member's peers. Their pods can talk to its pods, so each
//! waits for the others.

use jiff::Timestamp;
use kube::ResourceExt;
use pki::rotation::{Stage, State};
use pki::{Authorities, Authority, Bundle, Chain};
use shared_api::ConditionType::ResolvedRefs;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::{OfferStatus, StageReport, TelemetryTLS};
use shared_api::{Condition, names};

use crate::gate::{Cause, Gate};

/// How many late peers a member names. The rest are not counted, or each member's status would change with every
/// other's.
const MAX_PEERS_NAMED: usize = 5;

/// What the group needs to know of one object, from its status. A tenant can write its Secrets, but not its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    /// As `TelemetryTLS <namespace>/<name>`.
    pub name: String,
    /// Its `status.sharedCa`.
    pub report: Option<StageReport>,
    /// The fingerprints of the CAs in its bundle.
    pub trusted: Vec<String>,
    /// The owner's CAs, as it was last offered them.
    pub offer: Option<OfferStatus>,
    /// The member's namespace may no longer use the CA, so the member gets no new bundle and no new leaf.
    pub is_withdrawn: bool,
    /// When the last leaf that its pods may have expires. Absent if it has no pods.
    pub in_use_until: Option<Timestamp>,
}

impl Member {
    pub fn of(object: &TelemetryTLS) -> Self {
        let name = name_of(object);
        let Some(status) = &object.status else {
            return Self {
                name,
                ..Self::default()
            };
        };
        let resolved = Condition::find(&status.conditions, ResolvedRefs);
        let may_have_pods = object.has_consumers() || status.workloads.is_none();
        // Status doesn't list the leaves of orphans (Secrets that the spec no longer names), so their expiry is
        // unknown.
        let last_expiry = status.certificates.iter().map(|it| it.not_after).max();
        let last_expiry = last_expiry.filter(|_| status.orphans.is_empty());
        Self {
            name,
            report: status.shared_ca.as_deref().cloned(),
            trusted: object.trusted_sha256().to_vec(),
            offer: status.offer.as_deref().cloned(),
            is_withdrawn: resolved.is_some_and(|it| it.is_because(Input::NamespaceNotAllowed)),
            in_use_until: (may_have_pods || !status.orphans.is_empty())
                .then(|| last_expiry.unwrap_or(Timestamp::MAX)),
        }
    }

    /// Whether the member has caught up with the stage that has this digest. `since` picks the time from its report.
    fn gate(
        &self,
        digest: &str,
        since: fn(&StageReport) -> Option<Timestamp>,
        now: Timestamp,
    ) -> Gate {
        if self.is_withdrawn {
            return match self.offer.is_some() && self.in_use_until > Some(now) {
                true => Gate::closed_by(&self.name, Cause::Withdrawn),
                false => Gate::default(),
            };
        }
        let Some(report) = self.report.as_ref().filter(|it| it.digest == digest) else {
            return Gate::closed_by(&self.name, Cause::Outdated);
        };
        let cause = match (since(report), &report.waiting_for) {
            (Some(since), _) => return Gate::open_since(since),
            (None, None) => Cause::Outdated,
            (None, Some(waiting_for)) => Cause::Reported {
                waiting_for: waiting_for.clone(),
                is_planned: report.awaiting_window.is_some(),
            },
        };
        Gate::closed_by(&self.name, cause)
    }
}

/// Whether a stage must wait for a report from the object. One that has neither CAs nor consumers has no pods to harm.
pub fn is_awaited(object: &TelemetryTLS) -> bool {
    !object.trusted_sha256().is_empty() || object.has_consumers()
}

/// The object, as a message names it.
pub fn name_of(object: &TelemetryTLS) -> String {
    format!(
        "TelemetryTLS {}/{}",
        object.namespace_name(),
        object.name_any()
    )
}

/// A digest of the CAs and their stage. A report carries it, so that an old report opens no gate.
pub fn digest(ca_set: &Authorities) -> String {
    let State { stage, since, .. } = &ca_set.state;
    names::digest(&format!("{stage} {since} {}", ca_set.bundle().sha256()))
}

/// The owner's gate: whether the consumers of every member have caught up with the stage of the owner's CAs.
pub fn gate(members: &[Member], owner_cas: &Authorities, now: Timestamp) -> Gate {
    let digest = digest(owner_cas);
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_key(|it| &it.name);
    members
        .iter()
        .map(|it| it.gate(&digest, |it| it.since, now))
        .collect()
}

/// The other members that trust the CA which this member is leaving. After a forced stage this member may have dropped
/// that CA, so every member with a CA from outside the group counts.
pub fn peers<'a>(
    members: &'a [Member],
    own: &Authorities,
    owner_cas: &Authorities,
) -> Vec<&'a Member> {
    let (own_cas, group_cas) = (own.bundle(), owner_cas.bundle());
    let has =
        |cas: &Bundle, fingerprint: &str| cas.iter().any(|ca| ca.fingerprint() == fingerprint);
    let is_old = |ca: &String| !has(&group_cas, ca) && (own.state.left_behind || has(&own_cas, ca));
    members
        .iter()
        // One that has just come back has yet to list its CAs.
        .filter(|it| it.trusted.is_empty() || it.trusted.iter().any(is_old))
        .collect()
}

/// For a member that is moving in: whether its peers have caught up with its own stage.
pub fn peers_gate(
    peers: &[&Member],
    stage: Stage,
    owner_cas: &Authorities,
    now: Timestamp,
) -> Gate {
    let since: fn(&StageReport) -> _ = match stage {
        Stage::Trusting => |it| it.trusted_since,
        Stage::Reissuing | Stage::Stable => |it| it.reissued_since,
    };
    let digest = digest(owner_cas);
    let gates = peers.iter().map(|it| it.gate(&digest, since, now));
    let (open, mut closed): (Vec<_>, Vec<_>) = gates.partition(Gate::is_open);
    // A peer that is stuck must not be cut off behind those that only wait for a window or a renewal.
    closed.sort_by_key(Gate::is_planned);
    open.into_iter()
        .chain(closed.into_iter().take(MAX_PEERS_NAMED))
        .collect()
}

/// Brings a member's copy of the owner's bundle up to date, with the time for which the owner waits for renewals.
///
/// The member has missed a rotation if the two have no CA in common, or if the owner has dropped the CA of one of its
/// `leaves` without forcing a stage. Its pods can still talk to each other, so it moves to the new CAs in stages,
/// unless `is_at_once`. Meanwhile it is cut off from the rest of the group.
pub fn follow(
    own: &mut Authorities,
    owner_cas: &Authorities,
    mut leaves: impl Iterator<Item = Chain>,
    is_at_once: bool,
    now: Timestamp,
) {
    let offered = owner_cas.bundle();
    let copy = own.next.as_mut().unwrap_or(&mut own.signing);
    if copy.signer.is_some() {
        return;
    }
    let has_common_ca = offered.iter().any(|ca| copy.certificates.contains(ca));
    let is_dropped = |leaf: Chain| {
        copy.certificates.anchor_of(&leaf, now).is_some() && offered.anchor_of(&leaf, now).is_none()
    };
    let was_passed_over = !owner_cas.state.left_behind
        && !offered.includes(&copy.certificates)
        && leaves.any(is_dropped);
    if is_at_once || (has_common_ca && !was_passed_over) {
        *copy = offered.into();
    } else {
        own.state.left_behind = true;
    }
    if own.state.stage == Stage::Stable {
        own.state.unhurried_until = owner_cas
            .state
            .unhurried_until
            .filter(|_| !own.state.left_behind);
    }
}

/// Whether the newest of a member's CAs is its copy of the owner's bundle.
pub fn is_following(own: &Authorities, owner_cas: &Authorities) -> bool {
    *own.newest() == Authority::from(owner_cas.bundle())
}

/// A member's CAs, with its copy replaced by the owner's CAs in their own roles and with their keys. The result says
/// which CA may sign for the member, and is never stored.
pub fn with_owners_cas(own: &Authorities, owner_cas: &Authorities) -> Authorities {
    let mut all = own.clone();
    let owner_cas = owner_cas.clone();
    if all.next.is_some() {
        all.next = Some(owner_cas.signing);
        all.previous.extend(owner_cas.next);
    } else {
        all.signing = owner_cas.signing;
        all.next = owner_cas.next;
        all.state.since = owner_cas.state.since;
        all.state.aborted_ca = owner_cas.state.aborted_ca;
    }
    // The owner keeps the old key only for an abort.
    let retiring = owner_cas.previous.into_iter();
    all.previous
        .extend(retiring.map(|it| it.certificates.into()));
    all
}

/// The fingerprints of the CAs that an object had before it lost them. If it has lost its status too, they are those
/// that its members were last offered.
pub fn last_trusted<'a>(owner: &'a TelemetryTLS, members: &'a [Member]) -> &'a [String] {
    let current = members.iter().filter(|it| !it.is_withdrawn);
    let offers = current.filter_map(|it| it.offer.as_ref());
    match (owner.trusted_sha256(), offers.max_by_key(|it| it.since)) {
        ([], Some(latest)) => &latest.sha256,
        (listed, _) => listed,
    }
}
