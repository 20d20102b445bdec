//! The CRLs of a GridCA. They are kept in its Secret, and an entry stays for as long as its CA does.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Bundle, Ca, Certificate, Crl, Crls};
use shared_api::SecretData;
use shared_api::hub::Serials;
use shared_api::names::key;

use crate::serials;

/// A site keeps the CRLs of two CAs in one Secret. At this size they take half of it.
const MAX_ENTRIES: usize = 5000;

const KEY_PREFIX: &str = "previous-";

/// Brings the Secret's CRLs up to date. One is signed again only when its entries change.
///
/// A CA that no longer signs leaves keeps its key here until it is retired, since its leaves can still be revoked.
pub fn put_crls(
    secret: &mut Secret,
    ca_set: &Authorities,
    revoked: &[Serials],
    now: Timestamp,
) -> Result<(), pki::Error> {
    let cas = ca_set.bundle();
    let existing = Crls::newest(&cas, &[secret.bytes(key::CA_CRL)]);
    let signers = signers(secret, ca_set);
    let mut crls = Vec::new();
    for ca in cas.iter() {
        let mut crl = existing.of(ca).cloned();
        if let Some(signer) = signers.iter().find(|it| it.certificate() == ca) {
            let mut entries = crl
                .as_ref()
                .map(|it| it.revoked().clone())
                .unwrap_or_default();
            for range in revoked
                .iter()
                .filter(|it| it.issuer_sha256 == ca.fingerprint())
            {
                for number in serials::numbers(range) {
                    if entries.len() < MAX_ENTRIES {
                        entries.entry(number).or_insert(now);
                    }
                }
            }
            let is_current =
                |crl: &Crl| crl.revoked().len() == entries.len() && crl.lasts_as_long_as(ca);
            if !crl.as_ref().is_some_and(is_current) {
                crl = Some(Crl::sign(signer, &entries, crl.as_ref(), now)?);
            }
        }
        crls.extend(crl.map(|crl| (ca.clone(), crl)));
    }
    match Crls::from_iter(crls).to_pem() {
        pem if pem.is_empty() => secret.remove(key::CA_CRL),
        pem => secret.put(key::CA_CRL, pem),
    }

    let data = secret.data.get_or_insert_default();
    data.retain(|name, _| !(name.starts_with(KEY_PREFIX) && name.ends_with(".key")));
    for signer in signers {
        if ca_set
            .previous
            .iter()
            .any(|it| it.certificates.contains(signer.certificate()))
        {
            secret.put(&key_name(signer.certificate()), signer.key().to_pem());
        }
    }
    Ok(())
}

/// The CAs that can sign a CRL.
fn signers(secret: &Secret, ca_set: &Authorities) -> Vec<Ca> {
    let mut signers = Vec::new();
    for authority in ca_set.trusted() {
        match &authority.signer {
            Some(signer) => signers.push(signer.clone()),
            None => {
                let with_key =
                    |ca: &Certificate| Ca::from_pem(ca.to_pem(), secret.bytes(&key_name(ca))).ok();
                signers.extend(authority.certificates.iter().filter_map(with_key));
            }
        }
    }
    signers.retain(|signer| signer.certificate().signs_crls());
    signers
}

fn key_name(ca: &Certificate) -> String {
    format!("{KEY_PREFIX}{:.8}.key", ca.fingerprint())
}

/// The CRLs in a Secret, as sites get them.
#[derive(Default, PartialEq)]
pub struct Published {
    cas: Bundle,
    /// Those of `cas` that can sign one.
    signers: Bundle,
    crls: Crls,
    pem: String,
    sha256: String,
}

/// Whether revoked certificates are on a CRL that sites use.
#[derive(Debug, PartialEq)]
pub enum Listing {
    /// Or their CA is retired, which does as well.
    Listed,
    Pending,
    /// With the cause, as a clause.
    Impossible(&'static str),
}

impl Published {
    pub fn read(secret: &Secret, ca_set: &Authorities) -> Self {
        let cas = ca_set.bundle();
        let crls = Crls::newest(&cas, &[secret.bytes(key::CA_CRL)]);
        let pem = crls.to_pem();
        Self {
            signers: signers(secret, ca_set)
                .iter()
                .map(|it| it.certificate().clone())
                .collect(),
            sha256: pki::sha256_hex(&pem),
            cas,
            crls,
            pem,
        }
    }

    /// The PEM, for a site that has asked and has another.
    pub fn unless_held(&self, sha256: Option<&String>) -> Option<String> {
        (*sha256? != self.sha256).then(|| self.pem.clone())
    }

    pub fn lists(&self, ca: &Certificate, number: &str) -> bool {
        self.crls
            .of(ca)
            .is_some_and(|crl| crl.revoked().contains_key(number))
    }

    pub fn listing(&self, range: &Serials) -> Listing {
        let Some(ca) = self
            .cas
            .iter()
            .find(|ca| ca.fingerprint() == range.issuer_sha256)
        else {
            return Listing::Listed;
        };
        let can_have_none =
            |ca: &Certificate| self.crls.of(ca).is_none() && !self.signers.contains(ca);
        if range.first.is_none() {
            Listing::Impossible("its serial number was never recorded")
        } else if !ca.signs_crls() {
            Listing::Impossible("its CA may not sign CRLs")
        } else if self.cas.iter().any(can_have_none) {
            Listing::Impossible("a CA of the bundle can sign no CRL, so sites use none")
        } else if serials::numbers(range).all(|number| self.lists(ca, &number)) {
            Listing::Listed
        } else if !self.signers.contains(ca) {
            Listing::Impossible("its CA's key is gone")
        } else if self
            .crls
            .of(ca)
            .is_some_and(|crl| crl.revoked().len() >= MAX_ENTRIES)
        {
            Listing::Impossible("the CRL is full")
        } else {
            Listing::Pending
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use pki::KeyAlgorithm;
    use pki::rotation::Stage;
    use tls_secrets::TlsSecret;

    use super::*;

    #[test]
    fn a_crl_changes_only_with_its_entries_and_says_what_it_cannot_list() {
        let now = Timestamp::now();
        let hour = SignedDuration::from_hours(1);
        let [old, new] = ["old", "new"]
            .map(|name| Ca::generate(name, KeyAlgorithm::P256, hour * 9, now).unwrap());
        let range = |ca: &Ca, count| Serials {
            issuer_sha256: ca.certificate().fingerprint().into(),
            first: pki::serial::new_range().ok(),
            count,
            not_after: now + hour,
            revoked: None,
        };
        let mut ca_set = Authorities::first(new.clone().into(), now, None, None);
        ca_set.state.stage = Stage::Reissuing;
        ca_set.previous.push(old.clone().into());
        let mut secret = Secret::default();
        secret.put_authorities(&ca_set);
        put_crls(&mut secret, &ca_set, &[], now).unwrap();
        let ca_set = secret.authorities().unwrap();
        let listing =
            |secret: &Secret, range: &Serials| Published::read(secret, &ca_set).listing(range);

        let revoked = [range(&old, 3), range(&new, 1)];
        assert_eq!(listing(&secret, &revoked[0]), Listing::Pending);
        put_crls(&mut secret, &ca_set, &revoked, now).unwrap();
        let before = secret.clone();
        // The site's record is deleted.
        put_crls(&mut secret, &ca_set, &[], now + hour).unwrap();
        assert!(
            secret == before
                && revoked
                    .iter()
                    .all(|it| listing(&secret, it) == Listing::Listed)
        );

        secret.remove(&key_name(old.certificate()));
        let unlisted = [
            (range(&old, 1), "its CA's key is gone"),
            (range(&new, 6000), "the CRL is full"),
            (
                Serials {
                    first: None,
                    ..range(&new, 0)
                },
                "its serial number was never recorded",
            ),
        ];
        for (range, cause) in unlisted {
            put_crls(&mut secret, &ca_set, std::slice::from_ref(&range), now).unwrap();
            assert_eq!(listing(&secret, &range), Listing::Impossible(cause));
        }
        assert!(secret.bytes(key::CA_CRL).len() < 300_000);
    }
}
