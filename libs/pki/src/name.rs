//! How DNS names and distinguished names are compared.

use std::net::IpAddr;

use x509_cert::{
    attr::AttributeTypeAndValue,
    der::{Tag, Tagged, oid::ObjectIdentifier},
    name::Name,
};

/// Whether a certificate can have that DNS name, which may start with `*.`. Any label may be a number, as the name of
/// a namespace may, but an IP address is no DNS name.
pub fn is_dns_name(name: &str) -> bool {
    let host = name.strip_prefix("*.").unwrap_or(name);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    let labels = host.strip_suffix('.').unwrap_or(host);
    host.len() <= 253 && labels.split('.').all(is_label) && labels.parse::<IpAddr>().is_err()
}

/// Whether `pattern`, a DNS name in a certificate, covers `name`. A wildcard stands for one whole label, and as in
/// OpenSSL at least two labels must follow it.
pub(crate) fn dns_matches(pattern: &str, name: &str) -> bool {
    let host = name.strip_suffix('.').unwrap_or(name);
    if pattern.eq_ignore_ascii_case(name) || pattern.eq_ignore_ascii_case(host) {
        return true;
    }
    let Some(suffix) = pattern.strip_prefix("*.") else {
        return false;
    };
    let Some((_, parent)) = host.split_once('.') else {
        return false;
    };
    suffix.contains('.') && parent.eq_ignore_ascii_case(suffix) && is_dns_name(name)
}

/// A distinguished name from its DER, written as [`Certificate::subject`](crate::Certificate::subject) writes it.
pub fn distinguished_name(der: &[u8]) -> Option<String> {
    let name: Name = x509_cert::der::Decode::from_der(der).ok()?;
    Some(quoted(&name))
}

/// For a message: in quotes, and cut to 120 characters.
pub(crate) fn quoted(name: &Name) -> String {
    format!("\"{:.120}\"", name.to_string())
}

/// A distinguished name as OpenSSL compares it: without regard to string type, ASCII case or repeated spaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CanonicalName(Vec<Vec<(ObjectIdentifier, Vec<u8>)>>);

impl CanonicalName {
    pub(crate) fn new(name: &Name) -> Self {
        let mut parts = Vec::new();
        for part in name.iter_rdn() {
            let mut attributes: Vec<_> = part
                .iter()
                .map(|it| (it.oid, canonical_value(it)))
                .collect();
            attributes.sort();
            parts.push(attributes);
        }
        Self(parts)
    }

    pub(crate) fn starts_with(&self, base: &Self) -> bool {
        self.0.starts_with(&base.0)
    }
}

fn canonical_value(attribute: &AttributeTypeAndValue) -> Vec<u8> {
    let Some(text) = attribute_text(attribute) else {
        return attribute.value.value().to_vec();
    };
    text.split_ascii_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_ascii_lowercase()
        .into_bytes()
}

/// The value of a part of a distinguished name, if it is a string.
pub(crate) fn attribute_text(attribute: &AttributeTypeAndValue) -> Option<String> {
    let bytes = attribute.value.value();
    match attribute.value.tag() {
        Tag::Utf8String => String::from_utf8(bytes.to_vec()).ok(),
        Tag::PrintableString | Tag::Ia5String | Tag::TeletexString | Tag::VisibleString => {
            Some(bytes.iter().copied().map(char::from).collect())
        }
        Tag::BmpString => {
            let units = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).collect::<Result<_, _>>().ok()
        }
        _ => None,
    }
}
