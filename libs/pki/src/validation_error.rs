//! Why a certificate fails validation.

/// What is wrong with a certificate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ValidationError {
    pub kind: ValidationErrorKind,
    /// A clause such as "the certificate expired at …", which stays the same as long as the material does.
    pub message: String,
}

impl ValidationError {
    pub(crate) fn new(kind: ValidationErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }
}

/// One for each `Certificate…` reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValidationErrorKind {
    /// The certificate or the key can't be parsed.
    Unreadable,
    /// It, or a CA that it depends on, is outside its dates.
    Expired,
    /// It, or a CA that it depends on, is on a CRL.
    Revoked,
    /// No trusted CA issued it, or a CA was not allowed to.
    Untrusted,
    /// An identity's URI is not the site's.
    NameMismatch,
    /// A DNS name or IP address is not covered.
    DnsNameMissing,
    /// An identity's organization is not the site.
    OrganizationMismatch,
    /// The key is another certificate's.
    KeyMismatch,
    /// It or a CA lacks a usage, it has an unknown critical extension, or an identity is a CA.
    Unusable,
}
