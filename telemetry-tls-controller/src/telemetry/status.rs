//! `status.caRotation`: the stage that the object's pods are in, and who may be failing handshakes.

use jiff::Timestamp;
use pki::rotation::Stage;
use pki::{Authorities, Bundle};
use shared_api::names;
use shared_api::telemetry::CaRotationStatus;
use tls_secrets::TlsSecret;
use trust::rotation::Step;
use trust::{Gate, deadline, group};

use super::ca::{self, Next, membership};
use super::snapshot::Snapshot;
use crate::children::{Child, ChildKind};

/// Builds `status.caRotation`. For a member of a group, `signers` include the owner's CAs, and `reported` is the gate
/// that the member reports to the owner.
pub fn ca_rotation(
    snapshot: &Snapshot,
    next: &Next,
    signers: &Authorities,
    reported: Option<Gate>,
    now: Timestamp,
) -> CaRotationStatus {
    let existing = snapshot.ca_rotation();
    let owner_cas = membership::owners_cas(snapshot, &next.ca_set);
    let owner = snapshot.issuer().ca_owner().map(|it| it.to_string());
    let is_stable = |ca_set: &Authorities| ca_set.state.stage == Stage::Stable;
    let mut status = match owner_cas.filter(|it| is_stable(&next.ca_set) && !is_stable(it)) {
        Some(owner_cas) => {
            let step = Step {
                gate: reported.unwrap_or_default(),
                deadline: deadline::of_group(owner_cas),
                ..Step::default()
            };
            trust::status::of_member(owner_cas, &step, owner.clone(), existing, now)
        }
        None => trust::status::ca_rotation(&next.ca_set, &next.step, existing, now),
    };

    let own_flag = next.ca_set.state.left_behind;
    let mut leaves = snapshot.secrets().filter_map(|it| it.pair().ok());
    let has_early_leaf = signers.next.is_some()
        && !ca::is_next_trusted(snapshot, next)
        && leaves.any(|it| trust::leaf::is_early(signers, it.chain(), now));
    let is_group_behind = owner_cas.is_some_and(|owner_cas| {
        let is_forced = |it: &group::Member| it.report.iter().any(|it| it.forced.is_some());
        owner_cas.state.left_behind
            || (!is_stable(&next.ca_set) && snapshot.group.members.iter().any(is_forced))
    });
    status.left_behind = if own_flag || has_early_leaf || is_group_behind {
        let others = owner.map(|owner| format!("other users of {owner}"));
        let late = next.step.gate.waiting_for().or(others);
        late.or(Some("pods that have yet to get a new leaf".into()))
    } else {
        mismatched_secrets(snapshot, now)
    };
    status
}

/// The provided Secrets whose `ca.crt` lacks the CA of another's leaf. gridtls can't put that right.
fn mismatched_secrets(snapshot: &Snapshot, now: Timestamp) -> Option<String> {
    if snapshot.issuer().writes_secrets() {
        return None;
    }
    let mut cas = Bundle::default();
    for secret in snapshot.secrets() {
        let given = secret.bundle();
        let ca = secret
            .pair()
            .ok()
            .and_then(|it| given.anchor_of(it.chain(), now).cloned());
        cas = cas.union(&ca.into_iter().collect());
    }
    let lacks_ca = |given: Bundle| !given.is_empty() && !given.includes(&cas);
    let mismatched = snapshot.secrets().filter(|it| lacks_ca(it.bundle()));
    let mismatched: Vec<_> = mismatched
        .map(|it| Child::of(ChildKind::Secret, &it.metadata).to_string())
        .collect();
    let cause = "whose ca.crt lacks the CA of another provided Secret";
    (!mismatched.is_empty()).then(|| format!("the pods of {}, {cause}", names::listed(&mismatched)))
}
