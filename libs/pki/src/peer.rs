//! Judges the certificate that the other end of a connection presents.

use jiff::Timestamp;

use crate::{Bundle, Chain, Expected, Fault, FaultKind, Site, Usages, check_leaf};

/// Why the other end is not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeerFault {
    #[error("its certificate is not trusted")]
    Untrusted,
    #[error("its certificate is outside its dates")]
    Expired,
    #[error("its certificate is for another name")]
    NameMismatch,
}

impl From<Fault> for PeerFault {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            FaultKind::Expired => Self::Expired,
            FaultKind::NameMismatch | FaultKind::DnsNameMissing | FaultKind::OrganizationMismatch => Self::NameMismatch,
            FaultKind::Unreadable | FaultKind::Untrusted | FaultKind::KeyMismatch | FaultKind::Unusable => {
                Self::Untrusted
            }
        }
    }
}

/// Accepts a server whose leaf is issued directly by a CA of `trust` and has the URI of `site`.
pub fn check_peer(chain: &Chain, trust: &Bundle, site: &Site, now: Timestamp) -> Result<(), PeerFault> {
    let ca = trust.issuer_of(chain.leaf()).ok_or(PeerFault::Untrusted)?;
    check_site(chain, site, now)?;
    ca.is_current(now).then_some(()).ok_or(PeerFault::Expired)
}

/// Accepts a server whose leaf has one of `fingerprints` and the URI of `site`. A fingerprint is SHA-256 in hex of
/// either case, with or without colons and a leading `sha256:`.
pub fn check_pinned_peer(chain: &Chain, fingerprints: &[String], site: &Site, now: Timestamp) -> Result<(), PeerFault> {
    let plain = |pin: &String| pin.trim().to_ascii_lowercase().trim_start_matches("sha256:").replace(':', "");
    if !fingerprints.iter().any(|pin| plain(pin) == chain.leaf().fingerprint()) {
        return Err(PeerFault::Untrusted);
    }
    check_site(chain, site, now)
}

/// Accepts a server whose chain leads to `trust` and covers `host`, a DNS name or an IP address.
pub fn check_server(chain: &Chain, trust: &Bundle, host: &str, now: Timestamp) -> Result<(), PeerFault> {
    let expected =
        Expected { trust: Some(trust), dns_names: &[host.to_owned()], ip_addresses: &[], usages: Usages::SERVER };
    Ok(check_leaf(chain, &expected, now)?)
}

fn check_site(chain: &Chain, site: &Site, now: Timestamp) -> Result<(), PeerFault> {
    if chain.leaf().uris() != [site.spiffe_id()] {
        return Err(PeerFault::NameMismatch);
    }
    Ok(check_leaf(chain, &Expected { usages: Usages::SERVER, ..Expected::default() }, now)?)
}
