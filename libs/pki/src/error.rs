/// Why input can't be used, or something can't be made. The text never quotes the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("a PEM block is cut short or damaged")]
    BrokenPem,
    #[error("a PEM block is cut short")]
    PemCutShort,
    #[error("the BEGIN line of a PEM block is missing or damaged")]
    PemWithoutBegin,
    #[error(
        "a PEM block has lost its line breaks: BEGIN and END must each be on a line of their own"
    )]
    PemLineBreaks,
    #[error("it holds PEM that was encoded as base64 once too often")]
    PemEncodedTwice,
    #[error("a certificate is in a PEM block that is not labelled CERTIFICATE")]
    PemLabel,
    #[error("it holds a PKCS#7 block, which `openssl pkcs7 -print_certs` turns into certificates")]
    Pkcs7,
    #[error("a TRUSTED CERTIFICATE block is marked as not trusted for TLS")]
    Distrusted,
    #[error("there is no PEM certificate in it")]
    NoCertificate,
    #[error("it has no CRL as PEM, and is not one CRL as DER")]
    NoCrl,
    #[error("a PEM block is not an X.509 certificate")]
    BadCertificate,
    #[error("there is no PEM private key in it")]
    NoKey,
    #[error("the private key is encrypted")]
    EncryptedKey,
    #[error(
        "the private key is damaged, or is not P-256, P-384, P-521, Ed25519 or RSA of 2048 to 8192 bits"
    )]
    BadKey,
    #[error("the private key is not the one that belongs to the public key")]
    KeyMismatch,
    #[error("the key pair is not Ed25519")]
    NotEd25519,
    #[error("it is not exactly one PEM certificate request")]
    BadCsr,
    #[error("the request's key is neither P-256 nor P-384")]
    CsrKeyUnsupported,
    #[error("the request's signature is wrong")]
    CsrSignature,
    #[error("the certificate is not a CA that may sign certificates")]
    NotCa,
    #[error("the record of its rotation is damaged")]
    BadRotation,
    #[error("the CA has expired")]
    CaExpired,
    #[error("{0:?} can't be a name in a certificate")]
    BadName(String),
    #[error("the lifetime is under a second, or ends after the year 9999")]
    BadLifetime,
    #[error("the cryptography library failed")]
    Crypto,
    #[error("encoding failed: {0}")]
    Encoding(String),
    #[error("TLS can't be set up: {0}")]
    Tls(String),
}

impl From<x509_cert::der::Error> for Error {
    fn from(error: x509_cert::der::Error) -> Self {
        Self::Encoding(error.to_string())
    }
}

impl From<x509_cert::builder::Error> for Error {
    fn from(error: x509_cert::builder::Error) -> Self {
        Self::Encoding(error.to_string())
    }
}

impl From<p12_keystore::error::Error> for Error {
    fn from(error: p12_keystore::error::Error) -> Self {
        Self::Encoding(error.to_string())
    }
}

impl From<aws_lc_rs::error::Unspecified> for Error {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self::Crypto
    }
}

impl From<rustls::Error> for Error {
    fn from(error: rustls::Error) -> Self {
        Self::Tls(error.to_string())
    }
}
