use std::sync::{Arc, OnceLock};
use std::{fmt, net::IpAddr};

use jiff::{SignedDuration, Timestamp};
use rustls_pki_types::CertificateDer;
use x509_cert::der::oid::db::rfc5912;
use x509_cert::{
    TbsCertificate, Version,
    der::{
        Decode, Encode,
        oid::{
            ObjectIdentifier,
            db::{rfc4519, rfc5280, rfc8410},
        },
    },
    ext::pkix::{
        AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAltName,
        SubjectKeyIdentifier,
        name::{DirectoryString, GeneralName},
    },
    time::Time,
};

use crate::algorithm::KeyKind;
use crate::cache::Interner;
use crate::name::{CanonicalName, dns_matches};
use crate::{Error, KeyAlgorithm, PrivateKey, PublicKey, pem, serial, sha256_hex, signing};

/// The arc of every ECDSA signature algorithm.
const ANSI_X9_62: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045");

/// What a leaf may be used for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usages {
    pub server: bool,
    pub client: bool,
}

impl Usages {
    pub const BOTH: Self = Self {
        server: true,
        client: true,
    };
    pub const SERVER: Self = Self {
        server: true,
        client: false,
    };
    pub const CLIENT: Self = Self {
        server: false,
        client: true,
    };

    /// Whether these usages include all of `wanted`.
    pub fn allow(self, wanted: Self) -> bool {
        (self.server || !wanted.server) && (self.client || !wanted.client)
    }
}

/// A parsed X.509 certificate. Cloning is cheap.
#[derive(Clone)]
pub struct Certificate(Arc<Parsed>);

struct Parsed {
    der: CertificateDer<'static>,
    x509: x509_cert::Certificate,
    fingerprint: String,
    subject: CanonicalName,
    issuer: CanonicalName,
    key: PublicKey,
    not_before: Timestamp,
    not_after: Timestamp,
    dns_names: Vec<String>,
    ip_addresses: Vec<IpAddr>,
    uris: Vec<String>,
    usages: Usages,
    is_ca: bool,
    signs_certificates: bool,
    /// The key that its signature has been verified with. One reconcile builds its path several times.
    signed_by: OnceLock<PublicKey>,
}

impl Certificate {
    /// Reads the first certificate in `input`, and fails if any other can't be read.
    pub fn from_pem(input: impl AsRef<[u8]>) -> Result<Self, Error> {
        let ders = pem::certificates(input.as_ref())?;
        let all: Result<Vec<_>, _> = ders.iter().map(Self::from_der).collect();
        all?.into_iter().next().ok_or(Error::NoCertificate)
    }

    /// Reads one DER certificate.
    pub fn from_der(der: impl AsRef<[u8]>) -> Result<Self, Error> {
        static PARSED: Interner<Parsed> = Interner::new();
        let der = der.as_ref();
        PARSED
            .get(der, || parse(der))
            .map(Self)
            .map_err(|_| Error::BadCertificate)
    }

    /// The certificate as PEM, with nothing around it.
    pub fn to_pem(&self) -> String {
        pem::write("CERTIFICATE", &self.0.der)
    }

    /// The certificate as DER.
    pub fn der(&self) -> &CertificateDer<'static> {
        &self.0.der
    }

    /// The SHA-256 of the DER, as lower-case hex.
    pub fn fingerprint(&self) -> &str {
        &self.0.fingerprint
    }

    /// Its serial number, as `openssl x509 -serial` prints it.
    pub fn serial(&self) -> String {
        serial::text(self.tbs().serial_number())
    }

    /// When it starts to be valid.
    pub fn not_before(&self) -> Timestamp {
        self.0.not_before
    }

    /// When it expires.
    pub fn not_after(&self) -> Timestamp {
        self.0.not_after
    }

    /// When it was made: known if a [`Ca`](crate::Ca) made it, else taken to be its start.
    pub fn issued_at(&self) -> Timestamp {
        serial::issue_time(
            self.tbs().serial_number().as_bytes(),
            self.not_before(),
            self.not_after(),
        )
        .unwrap_or(self.not_before())
    }

    /// Whether it is a CA of ours whose due time has a jitter.
    pub(crate) fn has_jitter(&self) -> bool {
        serial::has_jitter(self.tbs().serial_number().as_bytes())
    }

    /// The time from its start to its expiry, backdating included.
    pub fn lifetime(&self) -> SignedDuration {
        self.not_after().duration_since(self.not_before())
    }

    /// Whether `now` is within its dates.
    pub fn is_current(&self, now: Timestamp) -> bool {
        self.not_before() <= now && now < self.not_after()
    }

    /// Its DNS names, in lower case.
    pub fn dns_names(&self) -> &[String] {
        &self.0.dns_names
    }

    /// Its IP addresses.
    pub fn ip_addresses(&self) -> &[IpAddr] {
        &self.0.ip_addresses
    }

    /// Its URIs.
    pub fn uris(&self) -> &[String] {
        &self.0.uris
    }

    /// Its type of key, such as `P256`, `RSA2048` or `Ed25519`. It also names those that gridtls doesn't make.
    pub fn key_type(&self) -> String {
        if let Some(algorithm) = self.key_algorithm() {
            return format!("{algorithm:?}");
        }
        let info = self.tbs().subject_public_key_info();
        let curve = info
            .algorithm
            .parameters
            .as_ref()
            .and_then(|it| it.decode_as().ok());
        let modulus =
            Vec::<x509_cert::der::asn1::UintRef<'_>>::from_der(info.subject_public_key.raw_bytes());
        match (
            curve.unwrap_or(info.algorithm.oid),
            modulus.ok().and_then(|it| it.first().copied()),
        ) {
            (rfc5912::RSA_ENCRYPTION, Some(modulus)) => {
                format!("RSA{}", modulus.as_bytes().len() * 8)
            }
            (rfc5912::SECP_521_R_1, _) => "P521".into(),
            (rfc8410::ID_ED_25519, _) => "Ed25519".into(),
            (other, _) => other.to_string(),
        }
    }

    /// Its whole subject, as in RFC 4514.
    pub fn subject_name(&self) -> String {
        self.tbs().subject().to_string()
    }

    /// Its issuer's name, in the same form.
    pub fn issuer_name(&self) -> String {
        self.tbs().issuer().to_string()
    }

    /// Its subject, for a message: in quotes, and cut if it is long.
    pub fn subject(&self) -> String {
        crate::name::quoted(self.tbs().subject())
    }

    /// Its issuer's name, in the same form.
    pub fn issuer(&self) -> String {
        crate::name::quoted(self.tbs().issuer())
    }

    /// The subject's first common name.
    pub fn common_name(&self) -> Option<String> {
        self.subject_values(rfc4519::COMMON_NAME).next()
    }

    /// The subject's organizations.
    pub fn organizations(&self) -> Vec<String> {
        self.subject_values(rfc4519::ORGANIZATION_NAME).collect()
    }

    /// What it may be used for. A certificate that lists no extended key usage allows both.
    pub fn usages(&self) -> Usages {
        self.0.usages
    }

    /// Whether it is a CA.
    pub fn is_ca(&self) -> bool {
        self.0.is_ca
    }

    /// The key that it certifies.
    pub fn public_key(&self) -> &PublicKey {
        &self.0.key
    }

    /// The algorithm of its key, if that is a kind of key that we make.
    pub fn key_algorithm(&self) -> Option<KeyAlgorithm> {
        self.0.key.key_algorithm()
    }

    /// Whether `key` is the private half of its key.
    pub fn matches_key(&self, key: &PrivateKey) -> bool {
        self.public_key() == key.public_key()
    }

    /// Whether `ca` is a CA and signed it directly. Dates are not looked at.
    pub fn issued_by(&self, ca: &Certificate) -> bool {
        ca.signs_certificates() && self.names_as_issuer(ca) && self.is_signed_by(ca)
    }

    /// Whether it names itself as its issuer, so that a path ends with it. As in OpenSSL and Go, its signature on
    /// itself is not checked.
    pub fn is_root(&self) -> bool {
        let signature = self.tbs().signature().oid;
        let is_ecdsa = signature.starts_with(ANSI_X9_62);
        let is_ed25519 = signature == rfc8410::ID_ED_25519;
        let key_fits = match self.0.key.kind() {
            KeyKind::P256 | KeyKind::P384 | KeyKind::P521 => is_ecdsa,
            KeyKind::Ed25519 => is_ed25519,
            KeyKind::Rsa => !is_ecdsa && !is_ed25519,
            KeyKind::Unknown => true,
        };
        self.is_self_issued() && self.authority_key_id_fits(self) && key_fits
    }

    /// Whether a client that asks for `name` accepts it. `name` is a DNS name, an IP address, or a wildcard, which
    /// only the same wildcard covers.
    pub fn covers(&self, name: &str) -> bool {
        match name.parse::<IpAddr>() {
            Ok(address) => self.ip_addresses().contains(&address),
            Err(_) => self
                .dns_names()
                .iter()
                .any(|pattern| dns_matches(pattern, name)),
        }
    }

    pub(crate) fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    pub(crate) fn names_as_issuer(&self, ca: &Certificate) -> bool {
        self.0.issuer == ca.0.subject
    }

    pub(crate) fn is_signed_by(&self, ca: &Certificate) -> bool {
        if self.0.signed_by.get() == Some(&ca.0.key) {
            return true;
        }
        let x509 = &self.0.x509;
        let Ok(signed) = signing::signed_part(&self.0.der) else {
            return false;
        };
        let is_signed = x509.signature_algorithm() == self.tbs().signature()
            && ca.0.key.verifies(
                x509.signature_algorithm(),
                signed,
                x509.signature().raw_bytes(),
            );
        if is_signed {
            self.0.signed_by.get_or_init(|| ca.0.key.clone());
        }
        is_signed
    }

    /// Whether the key identifier and the serial number that it gives for its issuer, if any, are those of `ca`.
    pub(crate) fn authority_key_id_fits(&self, ca: &Certificate) -> bool {
        let Ok(Some((_, authority))) = self.tbs().get_extension::<AuthorityKeyIdentifier>() else {
            return true;
        };
        let actual = ca
            .tbs()
            .get_extension::<SubjectKeyIdentifier>()
            .ok()
            .flatten();
        let key_fits = authority
            .key_identifier
            .zip(actual)
            .is_none_or(|(named, (_, actual))| named == actual.0);
        key_fits
            && authority
                .authority_cert_serial_number
                .is_none_or(|serial| serial == *ca.tbs().serial_number())
    }

    pub(crate) fn signs_certificates(&self) -> bool {
        self.0.signs_certificates
    }

    /// Whether it is a CA whose CRLs clients accept.
    pub fn signs_crls(&self) -> bool {
        let usage = self.tbs().get_extension::<KeyUsage>();
        self.is_ca() && usage.is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.crl_sign()))
    }

    pub(crate) fn x509(&self) -> &x509_cert::Certificate {
        &self.0.x509
    }

    pub(crate) fn tbs(&self) -> &TbsCertificate {
        self.0.x509.tbs_certificate()
    }

    fn subject_values(&self, oid: ObjectIdentifier) -> impl Iterator<Item = String> {
        let values = self
            .tbs()
            .subject()
            .iter()
            .filter(move |attribute| attribute.oid == oid);
        values
            .filter_map(|attribute| DirectoryString::try_from(&attribute.value).ok())
            .map(String::from)
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.0.der == other.0.der
    }
}

impl Eq for Certificate {}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Certificate({}, until {}, {})",
            self.tbs().subject(),
            self.not_after(),
            self.fingerprint()
        )
    }
}

fn parse(der: &[u8]) -> Result<Parsed, Error> {
    let x509 = x509_cert::Certificate::from_der(der)?;
    let tbs = x509.tbs_certificate();

    let (mut dns_names, mut ip_addresses, mut uris) = (Vec::new(), Vec::new(), Vec::new());
    for name in tbs
        .get_extension::<SubjectAltName>()?
        .into_iter()
        .flat_map(|(_, names)| names.0)
    {
        match name {
            GeneralName::DnsName(name) => dns_names.push(name.as_str().to_ascii_lowercase()),
            GeneralName::UniformResourceIdentifier(uri) => uris.push(uri.as_str().to_owned()),
            GeneralName::IpAddress(octets) => ip_addresses.extend(ip_address(octets.as_bytes())),
            _ => {}
        }
    }
    let usages = tbs
        .get_extension::<ExtendedKeyUsage>()?
        .map_or(Usages::BOTH, |(_, listed)| Usages {
            server: listed.0.contains(&rfc5280::ID_KP_SERVER_AUTH),
            client: listed.0.contains(&rfc5280::ID_KP_CLIENT_AUTH),
        });
    let is_ca = match tbs.get_extension::<BasicConstraints>()? {
        Some((_, constraints)) => constraints.ca,
        // Roots from before extensions existed have no other way to say so.
        None => tbs.version() == Version::V1 && tbs.issuer() == tbs.subject(),
    };

    Ok(Parsed {
        der: der.to_vec().into(),
        fingerprint: sha256_hex(der),
        subject: CanonicalName::new(tbs.subject()),
        issuer: CanonicalName::new(tbs.issuer()),
        key: PublicKey::from_der(&tbs.subject_public_key_info().to_der()?)?,
        not_before: timestamp(tbs.validity().not_before),
        not_after: timestamp(tbs.validity().not_after),
        signs_certificates: is_ca
            && tbs
                .get_extension::<KeyUsage>()?
                .is_none_or(|(_, usage)| usage.key_cert_sign()),
        dns_names,
        ip_addresses,
        uris,
        usages,
        is_ca,
        x509,
        signed_by: OnceLock::new(),
    })
}

pub(crate) fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from))
        .ok()
}

/// X.509's "no expiry", the last second of 9999, is a day beyond what a `Timestamp` holds.
pub(crate) fn timestamp(time: Time) -> Timestamp {
    Timestamp::UNIX_EPOCH
        .checked_add(time.to_unix_duration())
        .unwrap_or(Timestamp::MAX)
}
