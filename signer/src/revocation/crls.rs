//! The CRLs of a GridCA, which are kept in its Secret. An entry stays for as long as its certificate may be valid.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::{Authorities, Bundle, Ca, Certificate, Crl, Crls, serial};
use shared_api::SecretData;
use shared_api::names::key;

use super::revoked::Revoked;
use crate::serials;

/// The most entries that one site may add to a CRL. Every Secret of every other site gets a copy of each.
const MAX_PER_SITE: usize = 1000;
/// A site keeps the CRLs of two CAs in one Secret. At this size they take half of it.
const MAX_ENTRIES: usize = 5000;
/// The last thousand entries are kept for sites that add no more than this.
const SMALL_SITE: usize = 100;
/// A new CRL restarts the pods that mount it, so none is signed just to drop fewer expired entries than this.
const MIN_DROPPED: usize = 100;

const KEY_PREFIX: &str = "previous-";

/// When each serial number was revoked.
pub type Entries = BTreeMap<String, Timestamp>;

/// Brings the Secret's CRLs up to date. `parents` are the CRLs of the CAs above those of `ca_set`.
///
/// A CA that no longer signs leaves keeps its key here until it is retired, since its leaves can still be revoked.
pub fn put(
    secret: &mut Secret,
    ca_set: &Authorities,
    revoked: &[Revoked],
    parents: &Crls,
    now: Timestamp,
) -> Result<(), pki::Error> {
    let signers = signers(secret, ca_set);
    let files = [secret.bytes(key::CA_CRL)];
    let mut pem = own(&files, &ca_set.bundle(), &signers, revoked, now)?.to_pem();
    pem += &parents.to_pem();
    match pem.is_empty() {
        true => secret.remove(key::CA_CRL),
        false => secret.put(key::CA_CRL, pem),
    }

    let data = secret.data.get_or_insert_default();
    data.retain(|name, _| !(name.starts_with(KEY_PREFIX) && name.ends_with(".key")));
    for signer in signers {
        let mut previous = ca_set.previous.iter();
        if previous.any(|it| it.certificates.contains(signer.certificate())) {
            secret.put(&key_name(signer.certificate()), signer.key().to_pem());
        }
    }
    Ok(())
}

/// Takes up the CRLs that a site holds. Returns the serial numbers that the Secret's own lacked.
pub fn learn(
    secret: &mut Secret,
    ca_set: &Authorities,
    parents: &Bundle,
    held: &str,
    now: Timestamp,
) -> Result<BTreeSet<String>, pki::Error> {
    let cas = ca_set.bundle();
    let stored = secret.bytes(key::CA_CRL);
    let before = Crls::newest(&cas, &[stored]);
    let after = own(
        &[stored, held.as_bytes()],
        &cas,
        &signers(secret, ca_set),
        &[],
        now,
    )?;
    if after == before {
        return Ok(BTreeSet::new());
    }
    let pem = after.to_pem() + &Crls::newest(parents, &[stored]).to_pem();
    secret.put(key::CA_CRL, pem);
    let is_new = |number: &&String| before.iter().all(|it| !it.revoked().contains_key(*number));
    let all = after.iter().flat_map(|crl| crl.revoked().keys());
    Ok(all.filter(is_new).cloned().collect())
}

/// The CRL of each CA, with the entries of all that `files` have of it, and those of `revoked` that fit.
fn own(
    files: &[&[u8]],
    cas: &Bundle,
    signers: &[Ca],
    revoked: &[Revoked],
    now: Timestamp,
) -> Result<Crls, pki::Error> {
    // A site tells by the dates that a CRL has a new entry, so each new one is dated after all the others.
    let last = Crls::newest(cas, files).last_revocation();
    let after_last = last.and_then(|it| it.checked_add(SignedDuration::from_secs(1)).ok());
    let date = now.max(after_last.unwrap_or(now));
    let mut crls = Vec::new();
    for ca in cas.iter() {
        let known = Crls::all_of(ca, files);
        let mut crl = known.last().cloned();
        if let Some(signer) = signers.iter().find(|it| it.certificate() == ca) {
            let mut entries = crl.as_ref().map(|it| needed(it, now)).unwrap_or_default();
            for number in known.iter().flat_map(|it| needed(it, now).into_keys()) {
                entries.entry(number).or_insert(date);
            }
            for site in revoked {
                let numbers = missing(site, ca, &entries).unwrap_or_default();
                entries.extend(numbers.into_iter().map(|number| (number, date)));
            }
            if !crl.as_ref().is_some_and(|crl| will_do(crl, ca, &entries)) {
                crl = Some(Crl::sign(signer, &entries, crl.as_ref(), now)?);
            }
        }
        crls.extend(crl.map(|crl| (ca.clone(), crl)));
    }
    Ok(crls.into_iter().collect())
}

/// The entries that a site may still need, even if its clock is a little behind.
pub fn needed(crl: &Crl, now: Timestamp) -> Entries {
    let entries = crl.unexpired(now.checked_sub(serial::BACKDATE).unwrap_or(now));
    entries.map(|(number, at)| (number.clone(), *at)).collect()
}

/// When the CRL may next be signed again only to make it shorter.
pub fn shrinks_at(crl: &Crl) -> Option<Timestamp> {
    let mut ends = Vec::from_iter(crl.revoked().keys().filter_map(|it| serial::expiry(it)));
    ends.sort();
    let end = ends.get(worth_dropping(crl) - 1)?;
    end.checked_add(serial::BACKDATE).ok()
}

fn worth_dropping(crl: &Crl) -> usize {
    MIN_DROPPED.max(crl.revoked().len() / 2)
}

/// Whether a CRL that is to have these entries can stay as it is.
fn will_do(crl: &Crl, ca: &Certificate, entries: &Entries) -> bool {
    entries.keys().all(|it| crl.revoked().contains_key(it))
        && crl.revoked().len() - entries.len() < worth_dropping(crl)
        && crl.lasts_as_long_as(ca)
}

/// The site's serial numbers that the entries of that CA lack. An error is the clause that says why they don't fit.
pub fn missing(
    site: &Revoked,
    ca: &Certificate,
    entries: &Entries,
) -> Result<Vec<String>, &'static str> {
    let numbers = site.from(ca).flat_map(serials::numbers);
    let missing = numbers.filter(|it| !entries.contains_key(it));
    let missing = Vec::from_iter(missing.take(MAX_PER_SITE + 1));
    let room = match missing.len() {
        0 => return Ok(missing),
        1..=SMALL_SITE => MAX_ENTRIES,
        count if count <= MAX_PER_SITE => MAX_ENTRIES - MAX_PER_SITE,
        _ => return Err("the site has more than 1,000 serial numbers"),
    };
    match entries.len() + missing.len() <= room {
        true => Ok(missing),
        false => Err("the CRL is full"),
    }
}

/// The CAs that can sign a CRL.
pub fn signers(secret: &Secret, ca_set: &Authorities) -> Vec<Ca> {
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

pub fn key_name(ca: &Certificate) -> String {
    format!("{KEY_PREFIX}{:.8}.key", ca.fingerprint())
}
