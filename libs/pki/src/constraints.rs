//! Name constraints (RFC 5280, section 4.2.1.10), applied as OpenSSL applies them.

use std::{mem::discriminant, net::Ipv4Addr};

use x509_cert::{
    der::{
        asn1::Ia5String,
        oid::{
            ObjectIdentifier,
            db::{rfc3280, rfc4519},
        },
    },
    ext::pkix::{
        NameConstraints, SubjectAltName, constraints::name::GeneralSubtree, name::GeneralName,
    },
};

use crate::certificate::ip_address;
use crate::name::{CanonicalName, attribute_text};
use crate::{Certificate, is_dns_name};

/// OpenSSL's limit on names times constraints.
const MAX_COMPARISONS: usize = 1 << 20;

/// Fails, with a clause that says why, if the name constraints of `ca` rule out a name of `certificate`.
pub(crate) fn check(
    ca: &Certificate,
    certificate: &Certificate,
    is_leaf: bool,
) -> Result<(), String> {
    let refusal = |what: &str| format!("the name constraints of CA {} {what}", ca.subject());
    let constraints = match ca.tbs().get_extension::<NameConstraints>() {
        Ok(Some((_, constraints))) => constraints,
        Ok(None) => return Ok(()),
        Err(_) => return Err(refusal("can't be read")),
    };
    let permitted = constraints.permitted_subtrees.unwrap_or_default();
    let excluded = constraints.excluded_subtrees.unwrap_or_default();
    let names = names(certificate, is_leaf);
    if names.len().saturating_mul(permitted.len() + excluded.len()) > MAX_COMPARISONS {
        return Err(refusal("are too many to check"));
    }
    for name in &names {
        let (Some(permits), Some(excludes)) = (matches(name, &permitted), matches(name, &excluded))
        else {
            return Err(refusal(&format!("can't be applied to {}", describe(name))));
        };
        if !permits.is_empty() && !permits.contains(&true) {
            return Err(refusal(&format!("do not permit {}", describe(name))));
        }
        if excludes.contains(&true) {
            return Err(refusal(&format!("exclude {}", describe(name))));
        }
    }
    Ok(())
}

/// The names that constraints apply to.
fn names(certificate: &Certificate, is_leaf: bool) -> Vec<GeneralName> {
    let alternatives = certificate
        .tbs()
        .get_extension::<SubjectAltName>()
        .ok()
        .flatten();
    let mut names = alternatives.map(|(_, names)| names.0).unwrap_or_default();
    let subject = certificate.tbs().subject();
    if !subject.is_empty() {
        names.push(GeneralName::DirectoryName(subject.clone()));
    }
    let values = |oid: ObjectIdentifier| {
        subject
            .iter()
            .filter(move |it| it.oid == oid)
            .filter_map(attribute_text)
    };
    for address in values(rfc3280::EMAIL_ADDRESS) {
        names.extend(Ia5String::new(&address).map(GeneralName::Rfc822Name));
    }
    // OpenSSL takes a leaf's common name for its host name when it has no other.
    if is_leaf && certificate.dns_names().is_empty() {
        for host in values(rfc4519::COMMON_NAME) {
            let is_host = is_dns_name(&host) || host.parse::<Ipv4Addr>().is_ok();
            if is_host && host.contains('.') && !host.starts_with('*') {
                names.extend(Ia5String::new(&host).map(GeneralName::DnsName));
            }
        }
    }
    names
}

/// For each subtree of the same type as `name`, whether it holds that name. `None` if one can't be applied.
fn matches(name: &GeneralName, subtrees: &[GeneralSubtree]) -> Option<Vec<bool>> {
    let same_type = |subtree: &&GeneralSubtree| match (name, &subtree.base) {
        (GeneralName::OtherName(name), GeneralName::OtherName(base)) => {
            name.type_id == base.type_id
        }
        (name, base) => discriminant(name) == discriminant(base),
    };
    subtrees
        .iter()
        .filter(same_type)
        .map(|subtree| is_within(name, subtree))
        .collect()
}

fn is_within(name: &GeneralName, subtree: &GeneralSubtree) -> Option<bool> {
    use GeneralName::{
        DirectoryName, DnsName, IpAddress, Rfc822Name, UniformResourceIdentifier as Uri,
    };
    if subtree.minimum != 0 || subtree.maximum.is_some() {
        return None;
    }
    match (name, &subtree.base) {
        (DnsName(name), DnsName(base)) => Some(is_in_domain(name.as_str(), base.as_str())),
        (Uri(uri), Uri(base)) => Some(is_host(uri_host(uri.as_str())?, base.as_str())),
        (Rfc822Name(address), Rfc822Name(base)) => is_mailbox(address.as_str(), base.as_str()),
        (IpAddress(address), IpAddress(range)) => {
            Some(is_in_range(address.as_bytes(), range.as_bytes()))
        }
        (DirectoryName(name), DirectoryName(base)) => {
            Some(CanonicalName::new(name).starts_with(&CanonicalName::new(base)))
        }
        _ => None,
    }
}

/// `example.com` holds itself and the names below it, and `.example.com` only those below.
fn is_in_domain(name: &str, base: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let Some(rest) = name.strip_suffix(&base.to_ascii_lowercase()) else {
        return false;
    };
    base.is_empty() || rest.is_empty() || rest.ends_with('.') || base.starts_with('.')
}

/// In a URI or a mail address, `example.com` holds only that host.
fn is_host(host: &str, base: &str) -> bool {
    if base.starts_with('.') {
        return host.len() > base.len() && is_in_domain(host, base);
    }
    host.eq_ignore_ascii_case(base)
}

fn uri_host(uri: &str) -> Option<&str> {
    let (_, rest) = uri.split_once("://")?;
    rest.split([':', '/'])
        .next()
        .filter(|host| !host.is_empty())
}

fn is_mailbox(address: &str, base: &str) -> Option<bool> {
    let (user, host) = address.rsplit_once('@')?;
    let (base_user, base_host) = base.rsplit_once('@').unwrap_or(("", base));
    Some((base_user.is_empty() || base_user == user) && is_host(host, base_host))
}

/// A range is an address followed by its mask.
fn is_in_range(address: &[u8], range: &[u8]) -> bool {
    let Some((network, mask)) = range.split_at_checked(address.len()) else {
        return false;
    };
    mask.len() == address.len()
        && address
            .iter()
            .zip(network)
            .zip(mask)
            .all(|((a, n), m)| a & m == n & m)
}

fn describe(name: &GeneralName) -> String {
    match name {
        GeneralName::DnsName(name) => format!("the DNS name {:.253}", name.as_str()),
        GeneralName::UniformResourceIdentifier(uri) => format!("the URI {:.253}", uri.as_str()),
        GeneralName::Rfc822Name(address) => format!("the mail address {:.253}", address.as_str()),
        GeneralName::DirectoryName(name) => format!("the subject {:.253}", name.to_string()),
        GeneralName::IpAddress(octets) => match ip_address(octets.as_bytes()) {
            Some(address) => format!("the IP address {address}"),
            None => "a malformed IP address".into(),
        },
        _ => "a name of an unusual type".into(),
    }
}
