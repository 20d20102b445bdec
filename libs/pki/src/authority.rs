//! Real CAs in a rotation, and the named parts that they are stored as.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::rotation::{CaSet, Stage, State};
use crate::{Bundle, Ca, Certificate, Error};

const SIGNING: (&str, &str) = ("tls.crt", "tls.key");
const NEXT: (&str, &str) = ("next.crt", "next.key");
const PREVIOUS: &str = "previous.crt";
const RECORD: &str = "rotation.json";

/// A source of leaves: a CA that we can sign with, or the certificates of one that we can't.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Authority {
    pub certificates: Bundle,
    pub signer: Option<Ca>,
}

impl From<Ca> for Authority {
    fn from(ca: Ca) -> Self {
        Self {
            certificates: ca.certificate().clone().into(),
            signer: Some(ca),
        }
    }
}

impl From<Bundle> for Authority {
    fn from(certificates: Bundle) -> Self {
        Self {
            certificates,
            signer: None,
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
        let read = |(crt, key): (&str, &str)| match (part(crt), part(key)) {
            ([], []) => Ok(None),
            (crt, []) => Bundle::from_pem(crt).map(|bundle| Some(bundle.into())),
            (crt, key) => Ca::from_pem(crt, key).map(|ca| Some(Authority::from(ca))),
        };
        let record: Record =
            serde_json::from_slice(part(RECORD)).map_err(|_| Error::BadRotation)?;
        let read = Self {
            state: record.state,
            signing: read(SIGNING)?.unwrap_or_default(),
            next: read(NEXT)?,
            previous: read((PREVIOUS, ""))?.into_iter().collect(),
        };
        let is_whole = read.next.is_some() == (read.state.stage == Stage::Trusting);
        (is_whole && read.bundle().sha256() == record.bundle_sha256)
            .then_some(read)
            .ok_or(Error::BadRotation)
    }

    /// Each part by name, or `None` for one to remove. The key of a CA that no longer signs is in none.
    pub fn parts(&self) -> [(&'static str, Option<String>); 6] {
        let key = |authority: &Authority| authority.signer.as_ref().map(|ca| ca.key().to_pem());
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
            (SIGNING.0, Some(self.signing.certificates.to_pem())),
            (SIGNING.1, Some(key(&self.signing).unwrap_or_default())),
            (
                NEXT.0,
                self.next.as_ref().map(|next| next.certificates.to_pem()),
            ),
            (NEXT.1, self.next.as_ref().and_then(key)),
            (PREVIOUS, (!previous.is_empty()).then(|| previous.to_pem())),
            (RECORD, serde_json::to_string(&record).ok()),
        ]
    }
}
