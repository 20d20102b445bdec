//! What a CRL adds to the records. A pod with a revoked leaf is as late as one with an expired leaf, and a pod that
//! lacks a revocation waits for no window.

use pki::{Crl, Crls};
use shared_api::workloads::Version;

use crate::source::{ContentState, Source};

/// Notes the leaf's serial number. If the leaf that it replaced is revoked, that one's time has run out.
pub fn update_leaf(leaf: &mut Version, before: Option<&Version>, source: &Source) {
    let (ContentState::Valid(content) | ContentState::Invalid(content)) = &source.leaf else {
        return;
    };
    if content.sha256 != leaf.sha256 || source.crls.iter().next().is_none() {
        return;
    }
    let mut known = before.iter().flat_map(|it| &it.serials);
    let replaced = known.find(|it| Some(*it) != content.serial.as_ref());
    let revoked_at = |crl: &Crl| crl.revoked().get(replaced?).copied();
    if let Some(time) = source.crls.iter().find_map(revoked_at) {
        leaf.replaced_urgent_at = Some(time);
        leaf.replaced_not_after = Some(time);
    }
    leaf.serials = content.serial.iter().chain(replaced).cloned().collect();
}

/// Notes whether a change of `ca.crl` has brought a revocation, and when its first CRL is about to expire.
pub fn update_crls(version: &mut Version, before: Option<&Version>, crls: &Crls) {
    version.revoked_at = crls.last_revocation();
    let expiring = crls.iter().map(Crl::tenth_left).min();
    version.urgent_at = version.urgent_at.into_iter().chain(expiring).min();
    let Some(before) = before else { return };
    let is_extended = version.sha256 != before.sha256 && version.revoked_at > before.revoked_at;
    version.extended_at = match is_extended {
        true => version.changed_at,
        false => before.extended_at,
    };
}
