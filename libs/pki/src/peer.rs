//! Validates the certificate that the other end of a connection presents.

use jiff::Timestamp;

use crate::{
    Bundle, Certificate, Chain, Expected, Site, Usages, ValidationError, ValidationErrorKind,
    check_leaf,
};

/// Why the other end is not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeerError {
    #[error("its certificate is not trusted")]
    Untrusted,
    #[error("its certificate is outside its dates")]
    Expired,
    #[error("its certificate is for another name")]
    NameMismatch,
    #[error("its certificate is revoked")]
    Revoked,
}

impl From<ValidationError> for PeerError {
    fn from(error: ValidationError) -> Self {
        match error.kind {
            ValidationErrorKind::Revoked => Self::Revoked,
            ValidationErrorKind::Expired => Self::Expired,
            ValidationErrorKind::NameMismatch
            | ValidationErrorKind::DnsNameMissing
            | ValidationErrorKind::OrganizationMismatch => Self::NameMismatch,
            ValidationErrorKind::Unreadable
            | ValidationErrorKind::Untrusted
            | ValidationErrorKind::KeyMismatch
            | ValidationErrorKind::Unusable => Self::Untrusted,
        }
    }
}

/// Accepts a server whose chain is of the grid that trusts `trust`, and whose leaf has the URI of `site`.
pub fn check_peer(
    chain: &Chain,
    trust: &Bundle,
    site: &Site,
    now: Timestamp,
) -> Result<(), PeerError> {
    if !is_of_grid(chain, trust, now) {
        return Err(PeerError::Untrusted);
    }
    check_site(chain, Some(trust), site, now)
}

/// Whether `chain` leads to `trust` through none but the grid's own CAs.
///
/// Where `trust` holds an intermediate CA, its root is there only for OpenSSL's sake. The root's other intermediates,
/// such as one that the grid has retired, are then not the grid's.
pub fn is_of_grid(chain: &Chain, trust: &Bundle, now: Timestamp) -> bool {
    if trust.issuer_of(chain.leaf()).is_some() {
        return true;
    }
    let path = chain.path(trust, now);
    let is_on_path = |ca: &Certificate| path.iter().any(|it| it.public_key() == ca.public_key());
    let branches_off =
        |ca: &Certificate| !is_on_path(ca) && path.iter().any(|parent| ca.issued_by(parent));
    trust.anchor_of(chain, now).is_some() && !trust.iter().any(branches_off)
}

/// Accepts a server whose leaf has one of `fingerprints` and the URI of `site`. A fingerprint is SHA-256 in hex of
/// either case, with or without colons and a leading `sha256:`.
pub fn check_pinned_peer(
    chain: &Chain,
    fingerprints: &[String],
    site: &Site,
    now: Timestamp,
) -> Result<(), PeerError> {
    let plain = |pin: &String| {
        pin.trim()
            .to_ascii_lowercase()
            .trim_start_matches("sha256:")
            .replace(':', "")
    };
    if !fingerprints
        .iter()
        .any(|pin| plain(pin) == chain.leaf().fingerprint())
    {
        return Err(PeerError::Untrusted);
    }
    check_site(&chain.leaf().clone().into(), None, site, now)
}

/// Accepts a server whose chain leads to `trust` and covers `host`, a DNS name or an IP address. As in Go, `trust`
/// may pin the server's own certificate, whoever issued that.
pub fn check_server(
    chain: &Chain,
    trust: &Bundle,
    host: &str,
    now: Timestamp,
) -> Result<(), PeerError> {
    let is_pinned = trust.contains(chain.leaf());
    let chain = match is_pinned {
        true => &chain.leaf().clone().into(),
        false => chain,
    };
    let expected = Expected {
        trust: (!is_pinned).then_some(trust),
        dns_names: &[host.to_owned()],
        ip_addresses: &[],
        usages: Usages::SERVER,
    };
    Ok(check_leaf(chain, &expected, now)?)
}

fn check_site(
    chain: &Chain,
    trust: Option<&Bundle>,
    site: &Site,
    now: Timestamp,
) -> Result<(), PeerError> {
    if chain.leaf().uris() != [site.spiffe_id()] {
        return Err(PeerError::NameMismatch);
    }
    if chain.leaf().is_ca() {
        return Err(PeerError::Untrusted);
    }
    Ok(check_leaf(
        chain,
        &Expected {
            trust,
            usages: Usages::SERVER,
            ..Expected::default()
        },
        now,
    )?)
}
