use std::{net::IpAddr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use x509_cert::{
    TbsCertificate,
    attr::AttributeTypeAndValue,
    builder::{self, CertificateBuilder, profile::BuilderProfile},
    der::{
        Any, DateTime, Decode, Encode, Tag,
        asn1::{Ia5String, OctetString},
        oid::db::{rfc4519, rfc5280},
    },
    ext::{
        Extension, ToExtension,
        pkix::{
            AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
            SubjectAltName, SubjectKeyIdentifier, name::GeneralName,
        },
    },
    name::{Name, RdnSequence},
    serial_number::SerialNumber,
    spki::{SubjectPublicKeyInfoOwned, SubjectPublicKeyInfoRef},
    time::{Time, Validity},
};

use crate::algorithm::KeyKind;
use crate::{
    Certificate, Chain, Error, KeyAlgorithm, KeyPair, PrivateKey, PublicKey, Usages, is_dns_name,
    serial, sha256_hex, signing,
};

/// What goes into a leaf.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeafSpec {
    /// Cut by [`common_name`] if it is too long.
    pub common_name: Option<String>,
    pub organizations: Vec<String>,
    /// A name may start with `*.`.
    pub dns_names: Vec<String>,
    pub ip_addresses: Vec<IpAddr>,
    pub uris: Vec<String>,
    pub usages: Usages,
    /// Counted from the time of issue. The leaf ends sooner if its CA does.
    pub validity: SignedDuration,
}

impl LeafSpec {
    /// Whether the leaf has these names and usages, and no others.
    pub fn describes(&self, leaf: &Certificate) -> bool {
        *leaf.dns_names() == self.dns_names
            && *leaf.ip_addresses() == self.ip_addresses
            && leaf.usages() == self.usages
            && leaf.common_name() == self.common_name
            && leaf.organizations() == self.organizations
            && *leaf.uris() == self.uris
    }
}

/// A CA certificate with its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ca(KeyPair);

impl Ca {
    /// Makes a self-signed CA that may sign only leaves. A part of its key's digest is added to `name`, so that a
    /// CA and its successor never share a subject.
    pub fn generate(
        name: &str,
        algorithm: KeyAlgorithm,
        validity: SignedDuration,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let key = PrivateKey::generate(algorithm)?;
        let name = subject(Some(&name_with_key(name, key.public_key())), &[])?;
        let extensions = vec![
            (
                true,
                &BasicConstraints {
                    ca: true,
                    path_len_constraint: Some(0),
                },
            )
                .to_extension(&name, &[])?,
            (true, &KeyUsage(KeyUsages::KeyCertSign | KeyUsages::CRLSign))
                .to_extension(&name, &[])?,
        ];
        let profile = Profile {
            issuer: name.clone(),
            issuer_key_id: None,
            subject: name,
            extensions,
        };
        let end = now.checked_add(validity).map_err(|_| Error::BadLifetime)?;
        let certificate = profile.sign(serial::of_ca(now)?, key.public_key(), &key, now, end)?;
        Self::new(KeyPair::new(certificate, key)?)
    }

    /// Fails unless the pair's leaf is a CA.
    pub fn new(pair: KeyPair) -> Result<Self, Error> {
        if !pair.leaf().signs_certificates() {
            return Err(Error::NotCa);
        }
        // What follows it is not stored, and must not make it differ from itself when it is read back.
        KeyPair::new(pair.leaf().clone(), pair.key().clone()).map(Self)
    }

    /// Reads a CA of ours, or one that a user brings: EC, RSA or Ed25519. It is the first of `certificates` that has
    /// the key, so its chain may be in any order.
    pub fn from_pem(certificates: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, Error> {
        let chain = Chain::from_pem(certificates)?;
        let key = PrivateKey::from_pem(key)?;
        let own = chain.iter().find(|it| it.matches_key(&key));
        Self::new(KeyPair::new(own.ok_or(Error::KeyMismatch)?.clone(), key)?)
    }

    /// The CA's certificate.
    pub fn certificate(&self) -> &Certificate {
        self.0.leaf()
    }

    /// The CA's key.
    pub fn key(&self) -> &PrivateKey {
        self.0.key()
    }

    /// Issues a leaf for `key`. It is backdated by five minutes or a tenth of its life, whichever is less, and
    /// never outlives this CA.
    pub fn issue(
        &self,
        spec: &LeafSpec,
        key: &PublicKey,
        now: Timestamp,
    ) -> Result<Certificate, Error> {
        let number = serial::of_leaf(now, self.leaf_end(spec, now))?;
        self.issue_with(number, spec, key, now)
    }

    /// The same, with a serial number from a range of [`serial::new_range`].
    pub fn issue_numbered(
        &self,
        number: &str,
        spec: &LeafSpec,
        key: &PublicKey,
        now: Timestamp,
    ) -> Result<Certificate, Error> {
        self.issue_with(serial::parse(number)?, spec, key, now)
    }

    fn issue_with(
        &self,
        number: SerialNumber,
        spec: &LeafSpec,
        key: &PublicKey,
        now: Timestamp,
    ) -> Result<Certificate, Error> {
        let ca = self.certificate();
        if now >= ca.not_after() {
            return Err(Error::CaExpired);
        }
        let subject = subject(spec.common_name.as_deref(), &spec.organizations)?;
        let profile = Profile {
            issuer: ca.tbs().subject().clone(),
            issuer_key_id: ca
                .tbs()
                .get_extension::<SubjectKeyIdentifier>()?
                .map(|(_, id)| id),
            extensions: leaf_extensions(spec, &subject, key)?,
            subject,
        };
        profile.sign(number, key, self.key(), now, self.leaf_end(spec, now))
    }

    /// When a leaf that is issued now expires.
    pub fn leaf_end(&self, spec: &LeafSpec, now: Timestamp) -> Timestamp {
        let end = now.checked_add(spec.validity).unwrap_or(Timestamp::MAX);
        end.min(self.certificate().not_after())
    }

    /// Makes a key, and issues a leaf for it.
    pub fn issue_pair(
        &self,
        spec: &LeafSpec,
        algorithm: KeyAlgorithm,
        now: Timestamp,
    ) -> Result<KeyPair, Error> {
        let key = PrivateKey::generate(algorithm)?;
        KeyPair::new(self.issue(spec, key.public_key(), now)?, key)
    }
}

/// Whether [`Ca::generate`] gave the CA its name from that one.
pub fn is_generated_as(ca: &Certificate, name: &str) -> bool {
    ca.common_name() == Some(common_name(&name_with_key(name, ca.public_key())))
}

fn name_with_key(name: &str, key: &PublicKey) -> String {
    format!("{name} {:.8}", key.sha256())
}

/// `name` if it fits the 64 characters of a common name. Else its start and a digest of all of it, so that
/// different names stay different.
pub fn common_name(name: &str) -> String {
    if name.chars().count() <= 64 {
        return name.to_owned();
    }
    format!("{name:.55}-{:.8}", sha256_hex(name))
}

/// Builds the name from parts and not from a string, so that a comma or `=` in a value stays text.
pub(crate) fn subject(name: Option<&str>, organizations: &[String]) -> Result<Name, Error> {
    let mut parts = RdnSequence::default();
    let organizations = organizations
        .iter()
        .map(|it| (rfc4519::ORGANIZATION_NAME, it.as_str()));
    let name = name.map(|name| (rfc4519::COMMON_NAME, name));
    for (oid, value) in organizations
        .chain(name)
        .filter(|(_, value)| !value.is_empty())
    {
        let value = Any::new(Tag::Utf8String, common_name(value).into_bytes())?;
        parts.push(vec![AttributeTypeAndValue { oid, value }].try_into()?);
    }
    Ok(Name::from_der(&parts.to_der()?)?)
}

fn leaf_extensions(
    spec: &LeafSpec,
    subject: &Name,
    key: &PublicKey,
) -> Result<Vec<Extension>, Error> {
    let text = |name: &String| Ia5String::new(name).map_err(|_| Error::BadName(name.clone()));
    let mut names = Vec::new();
    for name in &spec.dns_names {
        if !is_dns_name(name) {
            return Err(Error::BadName(name.clone()));
        }
        names.push(GeneralName::DnsName(text(name)?));
    }
    for address in &spec.ip_addresses {
        names.push(GeneralName::IpAddress(match address {
            IpAddr::V4(address) => OctetString::new(address.octets())?,
            IpAddr::V6(address) => OctetString::new(address.octets())?,
        }));
    }
    for uri in &spec.uris {
        names.push(GeneralName::UniformResourceIdentifier(text(uri)?));
    }
    if names.is_empty() && subject.is_empty() {
        return Err(Error::BadName(String::new()));
    }

    let mut key_usage = KeyUsage(KeyUsages::DigitalSignature.into());
    if key.kind() == KeyKind::Rsa {
        key_usage.0 |= KeyUsages::KeyEncipherment;
    }
    let mut extensions = vec![
        (
            true,
            &BasicConstraints {
                ca: false,
                path_len_constraint: None,
            },
        )
            .to_extension(subject, &[])?,
        (true, &key_usage).to_extension(subject, &[])?,
    ];
    let usages = [
        (spec.usages.server, rfc5280::ID_KP_SERVER_AUTH),
        (spec.usages.client, rfc5280::ID_KP_CLIENT_AUTH),
    ];
    let usages: Vec<_> = usages
        .into_iter()
        .filter_map(|(wanted, oid)| wanted.then_some(oid))
        .collect();
    if !usages.is_empty() {
        extensions.push((false, &ExtendedKeyUsage(usages)).to_extension(subject, &[])?);
    }
    if !names.is_empty() {
        extensions.push((subject.is_empty(), &SubjectAltName(names)).to_extension(subject, &[])?);
    }
    Ok(extensions)
}

struct Profile {
    issuer: Name,
    /// A CA that a user brings may have derived its identifier in another way than we would.
    issuer_key_id: Option<SubjectKeyIdentifier>,
    subject: Name,
    extensions: Vec<Extension>,
}

impl Profile {
    fn sign(
        self,
        number: SerialNumber,
        key: &PublicKey,
        signer: &PrivateKey,
        now: Timestamp,
        end: Timestamp,
    ) -> Result<Certificate, Error> {
        let life = end.as_second() - now.as_second();
        if life < 1 {
            return Err(Error::BadLifetime);
        }
        let start = now.as_second() - serial::BACKDATE.as_secs().min(life / 10);
        let validity = Validity::new(time(start)?, time(end.as_second())?);
        let key = SubjectPublicKeyInfoOwned::from_der(key.der())?;
        Certificate::from_der(signing::sign(
            CertificateBuilder::new(self, number, validity, key)?,
            signer,
        )?)
    }
}

impl BuilderProfile for Profile {
    fn get_issuer(&self, _subject: &Name) -> Name {
        self.issuer.clone()
    }

    fn get_subject(&self) -> Name {
        self.subject.clone()
    }

    fn build_extensions(
        &self,
        key: SubjectPublicKeyInfoRef<'_>,
        issuer_key: SubjectPublicKeyInfoRef<'_>,
        _tbs: &TbsCertificate,
    ) -> builder::Result<Vec<Extension>> {
        let issuer_id = self
            .issuer_key_id
            .clone()
            .map_or_else(|| issuer_key.try_into(), Ok)?;
        let authority = AuthorityKeyIdentifier {
            key_identifier: Some(issuer_id.0),
            ..Default::default()
        };
        let mut extensions = self.extensions.clone();
        extensions
            .push((false, &SubjectKeyIdentifier::try_from(key)?).to_extension(&self.subject, &[])?);
        extensions.push((false, &authority).to_extension(&self.subject, &[])?);
        Ok(extensions)
    }
}

pub(crate) fn time(second: i64) -> Result<Time, Error> {
    let since_epoch = Duration::from_secs(second.try_into().map_err(|_| Error::BadLifetime)?);
    DateTime::from_unix_duration(since_epoch)
        .map(Time::from)
        .map_err(|_| Error::BadLifetime)
}
