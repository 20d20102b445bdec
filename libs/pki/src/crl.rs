//! One certificate revocation list.

use std::collections::BTreeMap;
use std::sync::Arc;

use der::{Decode, Sequence, asn1::BitString, oid::AssociatedOid};
use jiff::Timestamp;
use rustls_pki_types::CertificateRevocationListDer;
use x509_cert::builder::CrlBuilder;
use x509_cert::certificate::Rfc5280;
use x509_cert::crl::RevokedCert;
use x509_cert::ext::Extensions;
use x509_cert::ext::pkix::{BaseCrlNumber, CrlNumber};
use x509_cert::name::Name;
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::time::Time;

use crate::ca::time;
use crate::cache::{Cache, Interner};
use crate::certificate::timestamp;
use crate::serial::BACKDATE;
use crate::{Ca, Certificate, Error, pem, serial, signing};

/// One CA's CRL. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Crl(Arc<Parsed>);

#[derive(Debug, PartialEq)]
struct Parsed {
    der: Vec<u8>,
    issuer: Name,
    algorithm: AlgorithmIdentifierOwned,
    signature: Vec<u8>,
    number: u128,
    /// It lists only what has changed since another.
    is_delta: bool,
    this_update: Timestamp,
    next_update: Option<Timestamp>,
    revoked: BTreeMap<String, Timestamp>,
}

#[derive(Sequence)]
struct CertificateList {
    tbs_cert_list: TbsCertList,
    signature_algorithm: AlgorithmIdentifierOwned,
    signature: BitString,
}

/// That of `x509-cert` must have a version, and `openssl ca` leaves it out of a CRL that has no extensions.
#[derive(Sequence)]
struct TbsCertList {
    version: Option<u8>,
    signature: AlgorithmIdentifierOwned,
    issuer: Name,
    this_update: Time,
    next_update: Option<Time>,
    revoked_certificates: Option<Vec<RevokedCert>>,
    #[asn1(context_specific = "0", optional = "true")]
    crl_extensions: Option<Extensions>,
}

impl Crl {
    /// Signs a CRL that lasts as long as its CA. `revoked` has the time of each revocation, by serial number.
    ///
    /// Its number is the time, so that it also follows a CRL that was signed after the last backup.
    pub fn sign(
        ca: &Ca,
        revoked: &BTreeMap<String, Timestamp>,
        last: Option<&Self>,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let by_time = u128::try_from(now.as_microsecond()).unwrap_or_default();
        let number = by_time.max(last.map_or(0, |last| last.0.number.saturating_add(1)));
        let mut entries = Vec::new();
        for (text, at) in revoked {
            entries.push(RevokedCert::<Rfc5280> {
                serial_number: serial::parse(text)?,
                revocation_date: time(at.as_second())?,
                crl_entry_extensions: None,
            });
        }
        let issuer = ca.certificate();
        let this_update = time((now.as_second() - BACKDATE.as_secs()).max(0))?;
        let mut builder =
            CrlBuilder::new_with_this_update(issuer.x509(), number.try_into()?, this_update)?
                .with_next_update(Some(time(issuer.not_after().as_second())?));
        // RFC 5280 has an empty list left out.
        if !entries.is_empty() {
            builder = builder.with_certificates(entries.into_iter());
        }
        Self::from_der(&signing::sign(builder, ca.key())?)
    }

    /// When each serial number was revoked.
    pub fn revoked(&self) -> &BTreeMap<String, Timestamp> {
        &self.0.revoked
    }

    /// The entries of a CRL of ours, but for those whose certificates are known to have expired.
    pub fn unexpired(&self, now: Timestamp) -> impl Iterator<Item = (&String, &Timestamp)> {
        let entries = self.0.revoked.iter();
        entries.filter(move |(number, _)| serial::expiry(number).is_none_or(|end| now < end))
    }

    /// Whether it lists every certificate that `other` does and that may still be valid.
    pub fn includes(&self, other: &Self, now: Timestamp) -> bool {
        let mut entries = other.unexpired(now);
        self == other || entries.all(|(number, _)| self.0.revoked.contains_key(number))
    }

    /// When OpenSSL begins to refuse it, and with it every certificate of its CA.
    pub fn next_update(&self) -> Timestamp {
        self.0.next_update.unwrap_or(Timestamp::MAX)
    }

    /// When a tenth of its life is left.
    pub fn tenth_left(&self) -> Timestamp {
        let end = self.next_update();
        let life = end.duration_since(self.0.this_update);
        end.checked_sub(life / 10).unwrap_or(end)
    }

    /// Which CRL of a parent CA to keep: the later one. Its issuer alone knows which entries are still needed. One that
    /// has expired goes unless it is still on offer, since no server can use it.
    pub fn of_parent<'a>(
        held: Option<&'a Self>,
        offered: Option<&'a Self>,
        now: Timestamp,
    ) -> Option<&'a Self> {
        let held = held.filter(|it| now < it.next_update());
        offered.into_iter().chain(held).max_by_key(|it| it.order())
    }

    /// Of two CRLs of one CA, the later has the greater value.
    pub(crate) fn order(&self) -> (u128, Timestamp) {
        (self.0.number, self.0.this_update)
    }

    /// The CRL as PEM.
    pub fn to_pem(&self) -> String {
        pem::write("X509 CRL", &self.0.der)
    }

    /// The CRLs in a file, which is PEM or one CRL as DER. Their signatures are not checked.
    pub(crate) fn read(file: &[u8]) -> Result<Vec<Self>, Error> {
        static CACHE: Cache<Vec<Crl>> = Cache::new();
        let parse = || {
            if let Ok(crl) = Self::from_der(file) {
                return Ok(vec![crl]);
            }
            let blocks = pem::read::<CertificateRevocationListDer>(file)?;
            let crls = blocks.iter().filter_map(|der| Self::from_der(der).ok());
            Some(Vec::from_iter(crls))
                .filter(|it| !it.is_empty())
                .ok_or(Error::NoCrl)
        };
        CACHE.get(file, parse)
    }

    /// Whether it is good until that CA expires.
    pub fn lasts_as_long_as(&self, ca: &Certificate) -> bool {
        self.next_update() >= ca.not_after()
    }

    pub(crate) fn names_as_issuer(&self, ca: &Certificate) -> bool {
        self.0.issuer == *ca.tbs().subject()
    }

    /// Whether it is a complete CRL that `ca` has signed.
    pub(crate) fn is_from(&self, ca: &Certificate) -> bool {
        let is_signed = |signed| {
            ca.public_key()
                .verifies(&self.0.algorithm, signed, &self.0.signature)
        };
        self.names_as_issuer(ca)
            && ca.signs_crls()
            && !self.0.is_delta
            && signing::signed_part(&self.0.der).is_ok_and(is_signed)
    }

    fn from_der(der: &[u8]) -> Result<Self, Error> {
        static PARSED: Interner<Parsed> = Interner::new();
        PARSED.get(der, || Self::parse(der)).map(Self)
    }

    fn parse(der: &[u8]) -> Result<Parsed, Error> {
        let list = CertificateList::from_der(der)?;
        let tbs = list.tbs_cert_list;
        let extension = |oid| {
            tbs.crl_extensions
                .iter()
                .flatten()
                .find(|it| it.extn_id == oid)
        };
        // A number may have 20 bytes. CRLs with such numbers are told apart by their dates.
        let number = extension(CrlNumber::OID).map_or(0, |it| {
            u128::from_der(it.extn_value.as_bytes()).unwrap_or(u128::MAX)
        });
        let is_delta = extension(BaseCrlNumber::OID).is_some();
        let entries = tbs.revoked_certificates.iter().flatten();
        let revoked = entries.map(|it| {
            (
                serial::text(&it.serial_number),
                timestamp(it.revocation_date),
            )
        });
        Ok(Parsed {
            der: der.into(),
            algorithm: list.signature_algorithm,
            signature: list.signature.raw_bytes().into(),
            number,
            is_delta,
            this_update: timestamp(tbs.this_update),
            next_update: tbs.next_update.map(timestamp),
            revoked: revoked.collect(),
            issuer: tbs.issuer,
        })
    }
}
