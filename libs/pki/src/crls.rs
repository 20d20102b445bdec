//! The CRLs of a bundle, as in `ca.crl`.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{Bundle, Certificate, Chain, Crl, Error};

/// How many CAs with its issuer's name a CRL is tried with. Each try hashes all of it.
const MAX_NAMESAKES: usize = 16;

/// CRLs whose signatures have been checked, each with its CA.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crls(Vec<(Certificate, Crl)>);

impl Crls {
    /// The newest CRL of each of `cas` that is in any of the files. Whatever else they hold is skipped.
    pub fn newest(cas: &Bundle, files: &[&[u8]]) -> Self {
        let all = read(files);
        let mut newest = BTreeMap::new();
        for crl in all.iter().rev() {
            let named = cas.iter().filter(|ca| crl.names_as_issuer(ca));
            for ca in named.take(MAX_NAMESAKES) {
                if !newest.contains_key(ca.fingerprint()) && crl.is_from(ca) {
                    newest.insert(ca.fingerprint(), (ca.clone(), crl.clone()));
                }
            }
        }
        newest.into_values().collect()
    }

    /// Every CRL of that CA that is in any of the files, the oldest first.
    pub fn all_of(ca: &Certificate, files: &[&[u8]]) -> Vec<Crl> {
        let mut own = read(files);
        own.retain(|crl| crl.is_from(ca));
        own
    }

    /// Why the file can't be read, if it can't.
    pub fn damage(file: &[u8]) -> Option<Error> {
        Crl::read(file).err().filter(|_| !file.is_empty())
    }

    /// The CRLs that follow these when `offered` arrives. What has been refused stays refused: a CRL is replaced only
    /// by a later one, which lists every certificate of the first that may still be valid.
    pub fn updated(&self, offered: &Self, cas: &Bundle, now: Timestamp) -> Self {
        let next = |ca: &Certificate| {
            let crl = match (self.of(ca), offered.of(ca)) {
                (held, new) if is_parent(ca, cas) => Crl::of_parent(held, new, now)?,
                (Some(held), Some(new))
                    if new.order() > held.order() && new.includes(held, now) =>
                {
                    new
                }
                (held, new) => held.or(new)?,
            };
            Some((ca.clone(), crl.clone()))
        };
        cas.iter().filter_map(next).collect()
    }

    /// Whether a CA that issues leaves has another CRL here than in `other`.
    pub fn differ_from(&self, other: &Self, cas: &Bundle) -> bool {
        let mut theirs = other.0.iter();
        theirs.any(|(ca, crl)| self.of(ca).is_some_and(|own| own != crl) && !is_parent(ca, cas))
    }

    /// That CA's.
    pub fn of(&self, ca: &Certificate) -> Option<&Crl> {
        self.0.iter().find(|(it, _)| it == ca).map(|(_, crl)| crl)
    }

    /// Each of them.
    pub fn iter(&self) -> impl Iterator<Item = &Crl> {
        self.0.iter().map(|(_, crl)| crl)
    }

    /// Whether each CA of the bundle has one, but for those that are there only as another's parent.
    pub fn cover(&self, bundle: &Bundle) -> bool {
        let mut cas = bundle.iter();
        cas.all(|ca| self.of(ca).is_some() || is_parent(ca, bundle))
    }

    /// Whether its issuer has revoked it.
    pub fn revoke(&self, certificate: &Certificate) -> bool {
        let serial = certificate.serial();
        let mut crls = self.0.iter();
        crls.any(|(ca, crl)| crl.revoked().contains_key(&serial) && certificate.issued_by(ca))
    }

    /// Whether the leaf is revoked, or a CA that it was sent with.
    pub fn revoke_any(&self, chain: &Chain) -> bool {
        chain.iter().any(|it| self.revoke(it))
    }

    /// The latest time at which any certificate was revoked.
    pub fn last_revocation(&self) -> Option<Timestamp> {
        self.iter()
            .flat_map(|crl| crl.revoked().values())
            .max()
            .copied()
    }

    /// All of them, as PEM.
    pub fn to_pem(&self) -> String {
        self.iter().map(Crl::to_pem).collect()
    }
}

impl FromIterator<(Certificate, Crl)> for Crls {
    fn from_iter<I: IntoIterator<Item = (Certificate, Crl)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

/// Every CRL in any of the files, the oldest first.
fn read(files: &[&[u8]]) -> Vec<Crl> {
    let files = files.iter().filter(|file| !file.is_empty());
    let mut all: Vec<_> = files
        .flat_map(|file| Crl::read(file).unwrap_or_default())
        .collect();
    all.sort_by_key(Crl::order);
    all
}

fn is_parent(ca: &Certificate, bundle: &Bundle) -> bool {
    bundle
        .iter()
        .any(|child| child != ca && child.issued_by(ca))
}
