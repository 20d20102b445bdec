//! Certificate revocation lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use rustls_pki_types::CertificateRevocationListDer;
use x509_cert::builder::CrlBuilder;
use x509_cert::certificate::Rfc5280;
use x509_cert::crl::{CertificateList, RevokedCert};
use x509_cert::der::{Decode, Encode, oid::AssociatedOid};
use x509_cert::ext::pkix::CrlNumber;
use x509_cert::name::Name;
use x509_cert::spki::AlgorithmIdentifierOwned;

use crate::ca::time;
use crate::certificate::timestamp;
use crate::serial::BACKDATE;
use crate::{Bundle, Ca, Certificate, Error, pem, serial, signing};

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
    next_update: Option<Timestamp>,
    revoked: BTreeMap<String, Timestamp>,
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

    /// Whether it is good until that CA expires.
    pub fn lasts_as_long_as(&self, ca: &Certificate) -> bool {
        self.0.next_update.is_none_or(|end| end >= ca.not_after())
    }

    fn is_from(&self, ca: &Certificate) -> bool {
        let is_signed = |signed| {
            ca.public_key()
                .verifies(&self.0.algorithm, signed, &self.0.signature)
        };
        ca.signs_crls()
            && self.0.issuer == *ca.tbs().subject()
            && signing::signed_part(&self.0.der).is_ok_and(is_signed)
    }

    fn from_der(der: &[u8]) -> Result<Self, Error> {
        let list = CertificateList::<Rfc5280>::from_der(der)?;
        let tbs = list.tbs_cert_list;
        let mut extensions = tbs.crl_extensions.iter().flatten();
        let number = match extensions.find(|it| it.extn_id == CrlNumber::OID) {
            Some(it) => u128::from_der(&CrlNumber::from_der(it.extn_value.as_bytes())?.to_der()?)?,
            None => 0,
        };
        let entries = tbs.revoked_certificates.iter().flatten();
        let revoked = entries.map(|it| {
            (
                serial::text(&it.serial_number),
                timestamp(it.revocation_date),
            )
        });
        Ok(Self(Arc::new(Parsed {
            der: der.into(),
            algorithm: list.signature_algorithm,
            signature: list.signature.raw_bytes().into(),
            number,
            next_update: tbs.next_update.map(timestamp),
            revoked: revoked.collect(),
            issuer: tbs.issuer,
        })))
    }
}

/// CRLs whose signatures have been checked, each with its CA.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crls(Vec<(Certificate, Crl)>);

impl Crls {
    /// The newest CRL of each of `cas` that is in any of the PEM files. Whatever else they hold is skipped.
    pub fn newest(cas: &Bundle, files: &[&[u8]]) -> Self {
        let blocks = files
            .iter()
            .flat_map(|file| pem::read::<CertificateRevocationListDer>(file).unwrap_or_default());
        let all: Vec<_> = blocks.filter_map(|der| Crl::from_der(&der).ok()).collect();
        let newest = |ca: &Certificate| {
            let own = all.iter().filter(|crl| crl.is_from(ca));
            Some((ca.clone(), own.max_by_key(|crl| crl.0.number)?.clone()))
        };
        Self(cas.iter().filter_map(newest).collect())
    }

    /// That CA's.
    pub fn of(&self, ca: &Certificate) -> Option<&Crl> {
        self.0.iter().find(|(it, _)| it == ca).map(|(_, crl)| crl)
    }

    /// Whether each CA of the bundle has one, but for those that are there only as another's parent.
    pub fn cover(&self, bundle: &Bundle) -> bool {
        let is_parent = |ca| {
            bundle
                .iter()
                .any(|child| child != ca && child.issued_by(ca))
        };
        bundle
            .iter()
            .all(|ca| self.of(ca).is_some() || is_parent(ca))
    }

    /// Whether its issuer has revoked it.
    pub fn revoke(&self, leaf: &Certificate) -> bool {
        let serial = leaf.serial();
        self.0
            .iter()
            .any(|(ca, crl)| crl.revoked().contains_key(&serial) && leaf.issued_by(ca))
    }

    /// All of them, as PEM.
    pub fn to_pem(&self) -> String {
        self.0
            .iter()
            .map(|(_, crl)| pem::write("X509 CRL", &crl.0.der))
            .collect()
    }
}

impl FromIterator<(Certificate, Crl)> for Crls {
    fn from_iter<I: IntoIterator<Item = (Certificate, Crl)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}
