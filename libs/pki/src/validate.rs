//! Says whether stored material is fit for use, and if not, why.

use std::net::IpAddr;

use jiff::Timestamp;

use crate::{
    Bundle, Chain, Crls, KeyPair, PrivateKey, Site, Usages, ValidationError, ValidationErrorKind,
    path, rules,
};

/// What a leaf must be good for. The default asks only for a current leaf with its key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected<'a> {
    /// The CAs that it must chain to. With `None`, as for a public issuer, only the chain's own CAs are checked.
    pub trust: Option<&'a Bundle>,
    /// Names that it must cover. A wildcard is covered only by itself.
    pub dns_names: &'a [String],
    pub ip_addresses: &'a [IpAddr],
    pub usages: Usages,
}

/// Reads `tls.crt` and `tls.key`, and validates them as the identity of `site`.
pub fn validate_identity(
    crt: &[u8],
    key: &[u8],
    trust: &Bundle,
    site: &Site,
    now: Timestamp,
) -> Result<KeyPair, ValidationError> {
    let pair = read(crt, key)?;
    check_identity(pair.chain(), trust, site, now).map(|()| pair)
}

/// Reads `tls.crt` and `tls.key`, and validates them against `expected`.
pub fn validate_leaf(
    crt: &[u8],
    key: &[u8],
    expected: &Expected<'_>,
    now: Timestamp,
) -> Result<KeyPair, ValidationError> {
    let pair = read(crt, key)?;
    check_leaf(pair.chain(), expected, now).map(|()| pair)
}

/// Validates `chain` as the identity of `site`. Dates come last, so `Expired` means that nothing else is wrong.
pub fn check_identity(
    chain: &Chain,
    trust: &Bundle,
    site: &Site,
    now: Timestamp,
) -> Result<(), ValidationError> {
    let leaf = chain.leaf();
    if leaf.is_ca() {
        return invalid(
            ValidationErrorKind::Unusable,
            "the certificate is a CA, not a leaf",
        );
    }
    let path = valid_path(chain, Some(trust), Usages::BOTH, now)?;
    if leaf.uris() != [site.spiffe_id()] {
        return invalid(
            ValidationErrorKind::NameMismatch,
            format!("the certificate's only URI must be {}", site.spiffe_id()),
        );
    }
    if !leaf.dns_names().contains(&site.dns_name()) {
        return invalid(
            ValidationErrorKind::DnsNameMissing,
            format!("the certificate lacks the DNS name {}", site.dns_name()),
        );
    }
    if leaf.organizations() != [site.name.as_str()] {
        let message = format!(
            "the certificate's only organization must be O={}",
            site.name
        );
        return invalid(ValidationErrorKind::OrganizationMismatch, message);
    }
    rules::check_dates(&path, now)
}

/// Validates `chain` against `expected`. Dates come last, so `Expired` means that nothing else is wrong.
///
/// Any CA of `expected.trust` may end the path, as in Go. [`check_root`] tells whether OpenSSL agrees.
pub fn check_leaf(
    chain: &Chain,
    expected: &Expected<'_>,
    now: Timestamp,
) -> Result<(), ValidationError> {
    let path = valid_path(chain, expected.trust, expected.usages, now)?;
    let addresses = expected.ip_addresses.iter().map(IpAddr::to_string);
    if let Some(name) = expected
        .dns_names
        .iter()
        .cloned()
        .chain(addresses)
        .find(|name| !chain.leaf().covers(name))
    {
        return invalid(
            ValidationErrorKind::DnsNameMissing,
            format!("the certificate does not cover {name}"),
        );
    }
    rules::check_dates(&path, now)
}

/// Fails if `chain` leads to an intermediate CA of `trust` but to no root. Go accepts such a chain and OpenSSL
/// doesn't, so the error is one to report, but no reason to hold back a renewal.
pub fn check_root(chain: &Chain, trust: &Bundle, now: Timestamp) -> Result<(), ValidationError> {
    let path = path::to_trusted(chain, trust, Usages::default(), now).unwrap_or_default();
    let Some(last) = path.last().filter(|last| !last.is_root()) else {
        return Ok(());
    };
    let (name, issuer) = (last.subject(), last.issuer());
    let message = format!(
        "the trusted CA {name} is an intermediate, which OpenSSL refuses without its issuer {issuer}"
    );
    invalid(ValidationErrorKind::Untrusted, message)
}

/// Returns the pair, unless one of `crls` lists its leaf or a CA of its chain.
pub fn check_revocation(pair: KeyPair, crls: &Crls) -> Result<KeyPair, ValidationError> {
    match crls.revoke_any(pair.chain()) {
        true => invalid(ValidationErrorKind::Revoked, "the certificate is revoked"),
        false => Ok(pair),
    }
}

/// The best path, if it keeps every rule but those on dates.
fn valid_path<'a>(
    chain: &'a Chain,
    trust: Option<&'a Bundle>,
    usages: Usages,
    now: Timestamp,
) -> Result<path::Path<'a>, ValidationError> {
    rules::check_usages(&[chain.leaf()], usages)?;
    let path = match trust {
        Some(trust) => path::to_trusted(chain, trust, usages, now)?,
        None => path::presented(chain, usages, now),
    };
    rules::check_issuers(&path)?;
    rules::check_usages(&path, usages)?;
    Ok(path)
}

fn read(crt: &[u8], key: &[u8]) -> Result<KeyPair, ValidationError> {
    let unreadable = |what| {
        move |error| ValidationError {
            kind: ValidationErrorKind::Unreadable,
            message: format!("{what} can't be read: {error}"),
        }
    };
    let chain = Chain::from_pem(crt).map_err(unreadable("the certificate"))?;
    let key = PrivateKey::from_pem(key).map_err(unreadable("the key"))?;
    // Servers take the first certificate for their own, so another order can't be let pass.
    let mismatch = match chain.intermediates().iter().any(|it| it.matches_key(&key)) {
        true => "the key belongs to a later certificate of the chain, which must come first",
        false => "the key does not belong to the certificate",
    };
    KeyPair::new(chain, key).or_else(|_| invalid(ValidationErrorKind::KeyMismatch, mismatch))
}

fn invalid<T>(kind: ValidationErrorKind, message: impl Into<String>) -> Result<T, ValidationError> {
    Err(ValidationError::new(kind, message))
}
