//! The rules that a certification path must keep. A path starts with its leaf. As in OpenSSL and Go, the rules hold
//! for the trusted CA at its end too.

use jiff::Timestamp;
use x509_cert::{
    der::{
        Decode,
        asn1::BitStringRef,
        oid::{ObjectIdentifier, db::rfc5280},
    },
    ext::pkix::{BasicConstraints, KeyUsage},
};

use crate::{Certificate, Usages, ValidationError, ValidationErrorKind, constraints};

const NETSCAPE_CERT_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");
const OCSP_NO_CHECK: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.48.1.5");

/// The extensions that OpenSSL allows to be critical. Like it, we don't evaluate policies or fetch CRLs.
const KNOWN_EXTENSIONS: [ObjectIdentifier; 12] = [
    rfc5280::ID_CE_BASIC_CONSTRAINTS,
    rfc5280::ID_CE_KEY_USAGE,
    rfc5280::ID_CE_EXT_KEY_USAGE,
    rfc5280::ID_CE_SUBJECT_ALT_NAME,
    rfc5280::ID_CE_NAME_CONSTRAINTS,
    rfc5280::ID_CE_CERTIFICATE_POLICIES,
    rfc5280::ID_CE_POLICY_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_MAPPINGS,
    rfc5280::ID_CE_INHIBIT_ANY_POLICY,
    rfc5280::ID_CE_CRL_DISTRIBUTION_POINTS,
    NETSCAPE_CERT_TYPE,
    OCSP_NO_CHECK,
];

/// Each issuer is a CA, and was allowed to issue what is below it.
pub(crate) fn check_issuers(path: &[&Certificate]) -> Result<(), ValidationError> {
    for (depth, certificate) in path.iter().enumerate() {
        check_critical_extensions(certificate, depth)?;
        if let Some(below) = path.get(..depth).filter(|below| !below.is_empty()) {
            check_issuer(certificate, below)
                .map_err(|cause| ValidationError::new(ValidationErrorKind::Untrusted, cause))?;
        }
    }
    Ok(())
}

/// Every certificate allows the `wanted` usages.
pub(crate) fn check_usages(path: &[&Certificate], wanted: Usages) -> Result<(), ValidationError> {
    let lacking = |allowed: Usages| {
        let name = if wanted.server && !allowed.server {
            "server"
        } else {
            "client"
        };
        (!allowed.allow(wanted)).then_some(name)
    };
    let unusable = |message| Err(ValidationError::new(ValidationErrorKind::Unusable, message));
    let Some((leaf, issuers)) = path.split_first() else {
        return Ok(());
    };
    if let Some(usage) = lacking(leaf.usages()) {
        return unusable(format!("the certificate does not allow {usage} use"));
    }
    if let Some(usage) = lacking(by_key_usage(leaf)) {
        return unusable(format!(
            "the certificate's key usage lacks digitalSignature, which {usage} use needs"
        ));
    }
    if let Some(usage) = lacking(by_netscape_type(leaf)) {
        return unusable(format!(
            "the certificate's nsCertType does not allow {usage} use"
        ));
    }
    for ca in issuers {
        if let Some(usage) = lacking(ca.usages()) {
            return unusable(format!(
                "the extended key usage of CA {} does not allow {usage} use",
                ca.subject()
            ));
        }
    }
    Ok(())
}

/// Every certificate is within its dates.
pub(crate) fn check_dates(path: &[&Certificate], now: Timestamp) -> Result<(), ValidationError> {
    let Some((depth, certificate)) = path.iter().enumerate().find(|(_, it)| !it.is_current(now))
    else {
        return Ok(());
    };
    let what = describe(certificate, depth);
    let message = match now < certificate.not_before() {
        true => format!("{what} is not valid before {}", certificate.not_before()),
        false => format!("{what} expired at {}", certificate.not_after()),
    };
    Err(ValidationError::new(ValidationErrorKind::Expired, message))
}

fn check_critical_extensions(
    certificate: &Certificate,
    depth: usize,
) -> Result<(), ValidationError> {
    let mut extensions = certificate.tbs().extensions().into_iter().flatten();
    let Some(unknown) =
        extensions.find(|it| it.critical && !KNOWN_EXTENSIONS.contains(&it.extn_id))
    else {
        return Ok(());
    };
    let kind = if depth == 0 {
        ValidationErrorKind::Unusable
    } else {
        ValidationErrorKind::Untrusted
    };
    let what = describe(certificate, depth);
    Err(ValidationError::new(
        kind,
        format!(
            "{what} has the critical extension {}, which clients don't know",
            unknown.extn_id
        ),
    ))
}

fn check_issuer(ca: &Certificate, below: &[&Certificate]) -> Result<(), String> {
    if !ca.is_ca() {
        return Err(format!(
            "the issuer {} is not a CA: it lacks basicConstraints CA:TRUE",
            ca.subject()
        ));
    }
    if !ca.signs_certificates() {
        return Err(format!(
            "the key usage of CA {} lacks keyCertSign",
            ca.subject()
        ));
    }
    // A certificate that a CA issued to itself, for a new key, is exempt from both kinds of constraint.
    let intermediates: Vec<_> = below
        .iter()
        .skip(1)
        .filter(|it| !it.is_self_issued())
        .collect();
    let basic = ca.tbs().get_extension::<BasicConstraints>().ok().flatten();
    let limit = basic.and_then(|(_, basic)| basic.path_len_constraint);
    if let Some(limit) = limit.filter(|limit| intermediates.len() > usize::from(*limit)) {
        let (name, count) = (ca.subject(), intermediates.len());
        return Err(format!(
            "the path length of CA {name} allows {limit} CAs below it, and the chain has {count}"
        ));
    }
    if let Some(leaf) = below.first() {
        constraints::check(ca, leaf, true)?;
    }
    intermediates
        .into_iter()
        .try_for_each(|intermediate| constraints::check(ca, intermediate, false))
}

fn by_key_usage(leaf: &Certificate) -> Usages {
    let Ok(Some((_, usage))) = leaf.tbs().get_extension::<KeyUsage>() else {
        return Usages::BOTH;
    };
    let client = usage.digital_signature() || usage.key_agreement();
    Usages {
        server: client || usage.key_encipherment(),
        client,
    }
}

fn by_netscape_type(leaf: &Certificate) -> Usages {
    let mut extensions = leaf.tbs().extensions().into_iter().flatten();
    let Some(extension) = extensions.find(|it| it.extn_id == NETSCAPE_CERT_TYPE) else {
        return Usages::BOTH;
    };
    let bits = BitStringRef::from_der(extension.extn_value.as_bytes()).ok();
    let flags = bits
        .and_then(|bits| bits.raw_bytes().first().copied())
        .unwrap_or_default();
    Usages {
        client: flags & 0x80 != 0,
        server: flags & 0x40 != 0,
    }
}

fn describe(certificate: &Certificate, depth: usize) -> String {
    match depth {
        0 => "the certificate".into(),
        _ => format!("the certificate's CA {}", certificate.subject()),
    }
}
