//! Real CAs in a rotation, and the named parts that they are stored as.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::rotation::{CaSet, Stage, State};
use crate::{Bundle, Ca, Certificate, Chain, Error, SigningCa};

/// The names of one CA's parts.
struct Names {
    certificate: &'static str,
    key: &'static str,
    parents: &'static str,
}

const SIGNING: Names = Names {
    certificate: "tls.crt",
    key: "tls.key",
    parents: "tls.parents.crt",
};
const NEXT: Names = Names {
    certificate: "next.crt",
    key: "next.key",
    parents: "next.parents.crt",
};
/// The CA that signed before `Reissuing`. It is in [`PREVIOUS`] too.
const OLD: Names = Names {
    certificate: "previous.tls.crt",
    key: "previous.tls.key",
    parents: "previous.parents.crt",
};
const PREVIOUS: &str = "previous.crt";
const RECORD: &str = "rotation.json";

/// A source of leaves: a CA that we can sign with, or the certificates of one that we can't.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Authority {
    /// What clients are to trust for it.
    pub certificates: Bundle,
    pub signer: Option<Ca>,
    /// The certificates above `signer`, in order. The last of them is then the one in `certificates`.
    pub parents: Vec<Certificate>,
}

impl Authority {
    /// The CA that we can sign with, and its chain.
    pub fn signing_ca(&self) -> Option<SigningCa> {
        let ca = self.signer.clone()?;
        let chain = Chain::new(ca.certificate().clone(), self.parents.clone());
        Some(SigningCa { ca, chain })
    }

    /// The fingerprint of the first CA that clients are to trust for it.
    pub fn fingerprint(&self) -> Option<&str> {
        self.certificates
            .iter()
            .next()
            .map(Certificate::fingerprint)
    }

    /// Whether the chain's leaf comes from it. Two intermediates under one root are told apart.
    pub fn has_issued(&self, chain: &Chain, now: Timestamp) -> bool {
        let Some(signing) = self.signing_ca() else {
            return self.certificates.anchor_of(chain, now).is_some();
        };
        chain.leaf().issued_by(signing.ca.certificate())
            && (self.parents.is_empty() || chain.intermediates() == signing.intermediates())
    }

    fn from_parts<'a>(
        names: Names,
        part: impl Fn(&str) -> &'a [u8],
    ) -> Result<Option<Self>, Error> {
        let ca = match (part(names.certificate), part(names.key)) {
            ([], []) => return Ok(None),
            (pem, []) if part(names.parents).is_empty() => {
                return Ok(Some(Bundle::from_pem(pem)?.into()));
            }
            (pem, key) => Ca::from_pem(pem, key)?,
        };
        let parents = match part(names.parents) {
            [] => Vec::new(),
            pem => Chain::from_pem(pem)?.iter().cloned().collect(),
        };
        let chain = Chain::new(ca.certificate().clone(), parents);
        let is_linked = chain
            .iter()
            .zip(chain.intermediates())
            .all(|(child, parent)| child.issued_by(parent));
        if !is_linked {
            return Err(Error::BadRotation);
        }
        Ok(Some(SigningCa { ca, chain }.into()))
    }

    fn certificate_pem(&self) -> String {
        match &self.signer {
            Some(ca) => ca.certificate().to_pem(),
            None => self.certificates.to_pem(),
        }
    }

    fn key_pem(&self) -> Option<String> {
        self.signer.as_ref().map(|ca| ca.key().to_pem())
    }

    fn parents_pem(&self) -> Option<String> {
        (!self.parents.is_empty()).then(|| self.parents.iter().map(Certificate::to_pem).collect())
    }
}

impl From<Ca> for Authority {
    fn from(ca: Ca) -> Self {
        let chain = ca.certificate().clone().into();
        SigningCa { ca, chain }.into()
    }
}

impl From<SigningCa> for Authority {
    fn from(SigningCa { ca, chain }: SigningCa) -> Self {
        Self {
            certificates: chain.top().clone().into(),
            signer: Some(ca),
            parents: chain.intermediates().to_vec(),
        }
    }
}

impl From<Bundle> for Authority {
    fn from(certificates: Bundle) -> Self {
        Self {
            certificates,
            ..Self::default()
        }
    }
}

/// The CAs of a grid, or of one object.
pub type Authorities = CaSet<Authority>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    #[serde(flatten)]
    state: State,
    /// Shows whether someone else has changed the CAs.
    bundle_sha256: String,
}

impl Authorities {
    /// Every CA to trust.
    pub fn bundle(&self) -> Bundle {
        self.trusted()
            .flat_map(|authority| authority.certificates.iter().cloned())
            .collect()
    }

    /// In `Reissuing`: the old CA, if an abort can have it sign again.
    pub fn old_signer(&self) -> Option<&Authority> {
        match self.previous.as_slice() {
            [old] if self.next.is_none() && old.signer.is_some() && !self.is_aborted() => Some(old),
            _ => None,
        }
    }

    /// Whether the rotation was aborted in `Reissuing`, and its new CA has yet to leave.
    pub fn is_aborted(&self) -> bool {
        let mut previous = self.previous.iter();
        self.state.aborted_ca.is_some()
            && self.next.is_none()
            && previous.any(|it| it.fingerprint() == self.state.aborted_ca.as_deref())
    }

    /// When the last of the CAs that no longer sign expires.
    pub fn previous_expiry(&self) -> Option<Timestamp> {
        self.previous
            .iter()
            .flat_map(|authority| authority.certificates.iter())
            .map(Certificate::not_after)
            .max()
    }

    /// Reads what [`Self::parts`] gave, and fails if anything in it was changed. A missing part is empty.
    pub fn from_parts<'a>(part: impl Fn(&str) -> &'a [u8]) -> Result<Self, Error> {
        let previous = match part(PREVIOUS) {
            [] => Vec::new(),
            pem => {
                let cas = Bundle::from_pem(pem)?;
                // Only an abort needs that key, so damage to it is no loss of the CAs.
                let old = Authority::from_parts(OLD, &part).ok().flatten();
                vec![
                    old.filter(|it| it.certificates == cas)
                        .unwrap_or(cas.into()),
                ]
            }
        };
        let record: Record =
            serde_json::from_slice(part(RECORD)).map_err(|_| Error::BadRotation)?;
        let read = Self {
            state: record.state,
            signing: Authority::from_parts(SIGNING, &part)?.unwrap_or_default(),
            next: Authority::from_parts(NEXT, &part)?,
            previous,
        };
        let is_whole = read.next.is_some() == (read.state.stage == Stage::Trusting);
        (is_whole && read.bundle().sha256() == record.bundle_sha256)
            .then_some(read)
            .ok_or(Error::BadRotation)
    }

    /// Each part by name, or `None` for one to remove. Of the CAs that no longer sign, only
    /// [`Self::old_signer`] keeps its key.
    pub fn parts(&self) -> [(&'static str, Option<String>); 11] {
        let next = self.next.as_ref();
        let old = self.old_signer();
        let previous: Bundle = self
            .previous
            .iter()
            .flat_map(|old| old.certificates.iter().cloned())
            .collect();
        let record = Record {
            state: self.state.clone(),
            bundle_sha256: self.bundle().sha256(),
        };
        [
            (SIGNING.certificate, Some(self.signing.certificate_pem())),
            (
                SIGNING.key,
                Some(self.signing.key_pem().unwrap_or_default()),
            ),
            (SIGNING.parents, self.signing.parents_pem()),
            (NEXT.certificate, next.map(Authority::certificate_pem)),
            (NEXT.key, next.and_then(Authority::key_pem)),
            (NEXT.parents, next.and_then(Authority::parents_pem)),
            (OLD.certificate, old.map(Authority::certificate_pem)),
            (OLD.key, old.and_then(Authority::key_pem)),
            (OLD.parents, old.and_then(Authority::parents_pem)),
            (PREVIOUS, (!previous.is_empty()).then(|| previous.to_pem())),
            (RECORD, serde_json::to_string(&record).ok()),
        ]
    }
}
