//! Finds the certification path from a leaf to a trusted CA.
//!
//! rustls-webpki can build paths too, but refuses many that OpenSSL and Go accept, and doesn't say which certificate
//! was at fault. Signatures are still checked by it. The rules that a path must keep are in [`crate::rules`].

use std::cmp::Reverse;

use jiff::Timestamp;

use crate::bundle::MAX_SIGNATURES;
use crate::{Bundle, Certificate, Chain, Usages, ValidationError, ValidationErrorKind, rules};

/// A leaf, then each issuer in turn.
pub(crate) type Path<'a> = Vec<&'a Certificate>;

impl Chain {
    /// The best path that a verifier would build: the leaf, the intermediates that it uses, and the CA of `trust`.
    /// If it leads to none, the path goes as far as the chain's own certificates do.
    pub fn path(&self, trust: &Bundle, now: Timestamp) -> Vec<Certificate> {
        let path = to_trusted(self, trust, Usages::default(), now);
        path.unwrap_or_else(|_| presented(self, Usages::default(), now))
            .into_iter()
            .cloned()
            .collect()
    }

    /// When the first of the CAs on [`Self::path`] expires.
    pub fn cas_not_after(&self, trust: &Bundle, now: Timestamp) -> Option<Timestamp> {
        let path = self.path(trust, now);
        path.iter().skip(1).map(Certificate::not_after).min()
    }

    /// The certificate of [`Self::path`] that ends first. Of several that end together, the nearest to the leaf.
    pub fn first_to_expire(&self, trust: &Bundle, now: Timestamp) -> Certificate {
        self.path(trust, now)
            .into_iter()
            .min_by_key(Certificate::not_after)
            .unwrap_or_else(|| self.leaf().clone())
    }
}

impl Bundle {
    /// The CA that `chain` leads to, through its intermediates. Dates and usages are not looked at.
    pub fn anchor_of(&self, chain: &Chain, now: Timestamp) -> Option<&Certificate> {
        let path = to_trusted(chain, self, Usages::default(), now).ok()?;
        rules::check_issuers(&path).ok()?;
        let is_presented = |certificate: &Certificate| chain.iter().any(|it| it == certificate);
        let anchor = path
            .iter()
            .find(|certificate| !is_presented(certificate))
            .or(path.last())?;
        self.iter().find(|ca| ca == anchor)
    }
}

/// The best path to a root of `trust`. If there is none, the best to any of its CAs.
pub(crate) fn to_trusted<'a>(
    chain: &'a Chain,
    trust: &'a Bundle,
    usages: Usages,
    now: Timestamp,
) -> Result<Path<'a>, ValidationError> {
    let search = Search::run(chain, trust.iter().as_slice());
    let mut rooted = Vec::new();
    let mut partial = Vec::new();
    for path in search.paths {
        match path.last().filter(|last| trust.contains(last)) {
            Some(last) if last.is_root() => rooted.push(path),
            Some(_) if path.len() > 1 => partial.push(path),
            _ => {}
        }
    }
    best(rooted, usages, now)
        .or_else(|| best(partial, usages, now))
        .ok_or_else(|| {
            let cause = search
                .obstacle
                .map(|cause| format!(": {cause}"))
                .unwrap_or_default();
            ValidationError::new(
                ValidationErrorKind::Untrusted,
                format!("the certificate does not chain to a trusted CA{cause}"),
            )
        })
}

/// The best path through the chain's own certificates, for when the CAs that clients trust are not known.
pub(crate) fn presented(chain: &Chain, usages: Usages, now: Timestamp) -> Path<'_> {
    best(Search::run(chain, &[]).paths, usages, now).unwrap_or_else(|| vec![chain.leaf()])
}

/// The path that keeps the most rules, and of those the one that lasts longest.
fn best(paths: Vec<Path<'_>>, usages: Usages, now: Timestamp) -> Option<Path<'_>> {
    if paths.len() == 1 {
        return paths.into_iter().next();
    }
    paths.into_iter().min_by_key(|path| {
        let end = path.iter().map(|certificate| certificate.not_after()).min();
        let issuers = rules::check_issuers(path);
        let usages = rules::check_usages(path, usages);
        let dates = rules::check_dates(path, now);
        (
            issuers.is_err(),
            usages.is_err(),
            dates.is_err(),
            Reverse(end),
            path.len(),
        )
    })
}

struct Search<'a> {
    trusted: &'a [Certificate],
    presented: &'a [Certificate],
    signatures_left: usize,
    /// Every path that can't be made longer.
    paths: Vec<Path<'a>>,
    /// Why a certificate with an issuer's name could not be used.
    obstacle: Option<String>,
}

impl<'a> Search<'a> {
    fn run(chain: &'a Chain, trusted: &'a [Certificate]) -> Self {
        let presented = chain.intermediates();
        let mut search = Self {
            trusted,
            presented,
            signatures_left: MAX_SIGNATURES,
            paths: Vec::new(),
            obstacle: None,
        };
        search.extend(vec![chain.leaf()]);
        search
    }

    fn extend(&mut self, path: Path<'a>) {
        let issuers = self.issuers(&path);
        for issuer in &issuers {
            self.extend([path.as_slice(), &[issuer]].concat());
        }
        if issuers.is_empty() {
            self.paths.push(path);
        }
    }

    /// The certificates that may come next on `path`, the trusted ones first.
    fn issuers(&mut self, path: &[&'a Certificate]) -> Vec<&'a Certificate> {
        let Some(last) = path.last() else {
            return Vec::new();
        };
        if last.is_root() {
            if path.len() == 1 {
                self.obstacle = Some("it is self-signed, or has the same subject as its CA".into());
            }
            return Vec::new();
        }
        // As in OpenSSL, a path that has reached a trusted CA goes on only through trusted ones.
        let is_trusted = path.len() > 1 && self.trusted.contains(last);
        let presented = if is_trusted { &[] } else { self.presented };
        let mut issuers = Vec::new();
        for candidate in self.trusted.iter().chain(presented) {
            if !last.names_as_issuer(candidate)
                || path.contains(&candidate)
                || issuers.contains(&candidate)
            {
                continue;
            }
            if self.signatures_left == 0 {
                self.obstacle = Some("too many certificates have the name of an issuer".into());
                break;
            }
            self.signatures_left -= 1;
            match check_link(last, candidate) {
                Ok(()) => issuers.push(candidate),
                Err(cause) => self.obstacle = Some(cause),
            }
        }
        issuers
    }
}

fn check_link(certificate: &Certificate, issuer: &Certificate) -> Result<(), String> {
    if !certificate.is_signed_by(issuer) {
        let name = issuer.subject();
        if issuer.public_key().supports(certificate.tbs().signature()) {
            return Err(format!(
                "the key of CA {name} did not sign {}",
                certificate.subject()
            ));
        }
        return Err(format!(
            "CA {name} signs with a weak or unsupported key or algorithm, such as SHA-1, RSA under 2048 bits, or \
             RSA-PSS with a salt of another length than its digest"
        ));
    }
    if !certificate.authority_key_id_fits(issuer) {
        let (subject, name) = (certificate.subject(), issuer.subject());
        return Err(format!(
            "the authority key identifier of {subject} names another certificate of CA {name}"
        ));
    }
    Ok(())
}
