//! The CAs that the signer makes, and the leaves that any other must allow.

use jiff::{SignedDuration, Timestamp};
use pki::{Certificate, LeafSpec, SigningCa, Site, Usages, ValidationError};
use shared_api::hub::GRID_CA_NAME;

const TRIAL_LIFE: SignedDuration = SignedDuration::from_hours(1);

/// Whether the signer made `ca`.
pub fn is_own(ca: &Certificate) -> bool {
    ca.is_root()
        && ca
            .common_name()
            .is_some_and(|name| name.starts_with(GRID_CA_NAME))
}

/// Whether the CA's chain allows an identity for each of `sites`.
pub fn check_identities(
    ca: &SigningCa,
    sites: &[Site],
    now: Timestamp,
) -> Result<(), ValidationError> {
    let Some(first) = sites.first() else {
        return Ok(());
    };
    // One leaf has every site's DNS name, so that a large grid costs one signature.
    let spec = LeafSpec {
        dns_names: sites.iter().map(Site::dns_name).collect(),
        ..first.leaf_spec(TRIAL_LIFE)
    };
    ca.try_issuing(&spec, now)
}

/// Whether the CA's chain allows `name` in the signer's serving certificate.
pub fn check_server_name(
    ca: &SigningCa,
    name: &str,
    now: Timestamp,
) -> Result<(), ValidationError> {
    ca.try_issuing(&serving_spec([name], TRIAL_LIFE), now)
}

/// A serving certificate of the signer. Each name is a DNS name or an IP address.
pub fn serving_spec<'a>(
    names: impl IntoIterator<Item = &'a str>,
    validity: SignedDuration,
) -> LeafSpec {
    let mut spec = LeafSpec {
        common_name: Some("gridtls signer".into()),
        usages: Usages::SERVER,
        validity,
        ..LeafSpec::default()
    };
    for name in names {
        match name.parse() {
            Ok(address) => spec.ip_addresses.push(address),
            Err(_) if spec.dns_names.iter().any(|known| known == name) => {}
            Err(_) => spec.dns_names.push(name.into()),
        }
    }
    spec
}
