//! PKCS#12 files, as Java reads them: AES-256 with PBKDF2, and an HMAC with SHA-256.
//!
//! Each file has a new salt, so two that hold the same are never equal.

use p12_keystore::{KeyStore, KeyStoreEntry, PrivateKeyChain};
use pkcs12::CertBag;
use pkcs12::cms::content_info::ContentInfo;
use pkcs12::pfx::{Pfx, Version};
use pkcs12::safe_bag::{SafeBag, SafeContents};
use pkcs12::{
    PKCS_12_CERT_BAG_OID, PKCS_12_KEY_BAG_OID, PKCS_12_PKCS8_KEY_BAG_OID, PKCS_12_X509_CERT_OID,
};
use x509_cert::attr::Attribute;
use x509_cert::der::asn1::{BmpString, OctetString};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc2985, rfc5280, rfc5911, rfc5912};
use x509_cert::der::{self, Any, Decode, Encode};

use crate::{Bundle, Certificate, Error, KeyPair};

/// The alias of the pair, unless another is asked for.
pub const DEFAULT_ALIAS: &str = "certificate";

/// What Java calls the first key of a file that gives it no name, as cert-manager's files don't.
pub const UNNAMED_ALIAS: &str = "1";

/// The oldest Java that reads these files. An older one reports a wrong password.
pub const OLDEST_JAVA: &str = "OpenJDK 8u342 or 11.0.12";

/// As in OpenSSL and cert-manager. More would protect nothing, since the same key is beside the file as PEM.
const ITERATIONS: u32 = 2048;

/// Java trusts only a certificate that has this attribute.
const TRUSTED_KEY_USAGE: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("2.16.840.1.113894.746875.1.1");

/// Whether Java takes it as the password of a PKCS#12 file.
pub fn is_password(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// A file with the key and its chain.
pub fn keystore(pair: &KeyPair, alias: &str, password: &str) -> Result<Vec<u8>, Error> {
    let key = p12_keystore::PrivateKey::from_der(&pair.key().to_pkcs8()?)?;
    let chain: Vec<_> = pair.chain().iter().map(convert).collect::<Result<_, _>>()?;
    let entry = PrivateKeyChain::new(pair.leaf().fingerprint(), key, chain);
    let mut store = KeyStore::new();
    store.add_entry(alias, KeyStoreEntry::PrivateKeyChain(entry));
    write(&store, password)
}

/// A file with each CA as a trusted entry. With no password it is neither encrypted nor has a MAC, as the JDK's own
/// `cacerts`. Java opens that file with no password, and would skip whatever is encrypted.
pub fn truststore(bundle: &Bundle, password: Option<&str>) -> Result<Vec<u8>, Error> {
    let Some(password) = password else {
        return Ok(plain_truststore(bundle)?);
    };
    let mut store = KeyStore::new();
    for ca in bundle.iter() {
        store.add_entry(&alias_of(ca), KeyStoreEntry::Certificate(convert(ca)?));
    }
    write(&store, password)
}

fn alias_of(ca: &Certificate) -> String {
    format!("ca-{}", ca.fingerprint())
}

fn plain_truststore(bundle: &Bundle) -> der::Result<Vec<u8>> {
    let data = |content: Vec<u8>| {
        der::Result::Ok(ContentInfo {
            content_type: rfc5911::ID_DATA,
            content: Any::encode_from(&OctetString::new(content)?)?,
        })
    };
    let attribute = |oid, value: Any| {
        let values = [value].try_into()?;
        der::Result::Ok(Attribute { oid, values })
    };
    let mut bags = SafeContents::new();
    for ca in bundle.iter() {
        let alias = Any::encode_from(&BmpString::from_utf8(&alias_of(ca))?)?;
        let usage = Any::encode_from(&rfc5280::ANY_EXTENDED_KEY_USAGE)?;
        let attributes = [
            attribute(rfc2985::PKCS_9_AT_FRIENDLY_NAME, alias)?,
            attribute(TRUSTED_KEY_USAGE, usage)?,
        ];
        let certificate = CertBag {
            cert_id: PKCS_12_X509_CERT_OID,
            cert_value: OctetString::new(ca.der().to_vec())?,
        };
        bags.push(SafeBag {
            bag_id: PKCS_12_CERT_BAG_OID,
            bag_value: certificate.to_der()?,
            bag_attributes: Some(attributes.try_into()?),
        });
    }
    let pfx = Pfx {
        version: Version::V3,
        auth_safe: data(vec![data(bags.to_der()?)?].to_der()?)?,
        mac_data: None,
    };
    pfx.to_der()
}

/// What a keystore shows without its password.
#[derive(Debug, PartialEq)]
pub struct Outline {
    /// The alias of its first key, as Java has it.
    pub alias: String,
    /// Its MAC has SHA-1, as in the formats that any Java reads.
    pub is_legacy: bool,
}

/// `None` if the file is no PKCS#12 in DER, or shows no key.
pub fn outline(file: &[u8]) -> Option<Outline> {
    let octets = |content: &Any| content.decode_as::<OctetString>().ok();
    let pfx = Pfx::from_der(file).ok()?;
    let safes = octets(&pfx.auth_safe.content)?;
    let safes = pkcs12::AuthenticatedSafe::from_der(safes.as_bytes()).ok()?;
    let key = safes
        .iter()
        .filter(|safe| safe.content_type == rfc5911::ID_DATA)
        .filter_map(|safe| SafeContents::from_der(octets(&safe.content)?.as_bytes()).ok())
        .flatten()
        .find(|bag| [PKCS_12_PKCS8_KEY_BAG_OID, PKCS_12_KEY_BAG_OID].contains(&bag.bag_id))?;
    let mut attributes = key.bag_attributes.iter().flat_map(|it| it.iter());
    let name = attributes
        .find(|it| it.oid == rfc2985::PKCS_9_AT_FRIENDLY_NAME)
        .and_then(|it| it.values.get(0)?.decode_as::<BmpString>().ok());
    Some(Outline {
        alias: name.map_or(UNNAMED_ALIAS.into(), |it| it.to_string()),
        is_legacy: (pfx.mac_data).is_none_or(|it| it.mac.algorithm.oid == rfc5912::ID_SHA_1),
    })
}

fn convert(certificate: &Certificate) -> Result<p12_keystore::Certificate, Error> {
    Ok(p12_keystore::Certificate::from_der(certificate.der())?)
}

fn write(store: &KeyStore, password: &str) -> Result<Vec<u8>, Error> {
    let writer = store.writer(password);
    Ok(writer
        .encryption_iterations(ITERATIONS)
        .mac_iterations(ITERATIONS)
        .write()?)
}
