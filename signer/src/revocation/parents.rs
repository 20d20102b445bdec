//! The CRLs of the CAs above an intermediate, which its owner gives in `ca.crl` of the `existingCaSecret`.
//!
//! OpenSSL, as nginx, PostgreSQL and Envoy use it, wants a CRL of every CA of a chain once it has been given any.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Bundle, Certificate, Chain, Crl, Crls};
use shared_api::SecretData;
use shared_api::names::key;
use tls_secrets::TlsSecret;

/// Each site keeps them in a Secret, beside the CRLs of the hub's own CAs.
const MAX_BYTES: usize = 256 * 1024;

const REFUSED: &str =
    "nginx with ssl_crl, PostgreSQL with ssl_crl_file and Envoy with crl refuse every site";

/// The parents' CRLs, and the file that they came in.
pub struct ParentCrls<'a> {
    pub crls: Crls,
    given: &'a [u8],
}

impl<'a> ParentCrls<'a> {
    /// Those in `existing`, and those that `stored` still has from before.
    pub fn read(
        parents: &Bundle,
        existing: Option<&'a Secret>,
        stored: Option<&Secret>,
        now: Timestamp,
    ) -> Self {
        let given = existing.map_or(&[][..], |it| it.bytes(key::CA_CRL));
        let mut offered = Crls::newest(parents, &[given]);
        if offered.to_pem().len() > MAX_BYTES {
            offered = Crls::default();
        }
        let held = stored.map(|it| it.crls(parents)).unwrap_or_default();
        let newest = |ca: &Certificate| {
            let crl = Crl::of_parent(held.of(ca), offered.of(ca), now)?;
            Some((ca.clone(), crl.clone()))
        };
        Self {
            crls: parents.iter().filter_map(newest).collect(),
            given,
        }
    }

    /// Whether anyone has given a CRL of a parent, and so may depend on them.
    pub fn are_in_use(&self) -> bool {
        !self.given.is_empty() || self.crls.iter().next().is_some()
    }

    /// Whether each CA above the first of `chain` has one.
    pub fn cover(&self, chain: &Chain) -> bool {
        chain
            .intermediates()
            .iter()
            .all(|ca| self.crls.of(ca).is_some())
    }

    /// What servers will refuse of the leaves under `chain`, and what to do, as sentences.
    pub fn fault(&self, chain: &Chain, now: Timestamp) -> Option<String> {
        let fix = "Put its present CRL in ca.crl of the existingCaSecret.";
        for (child, parent) in chain.iter().zip(chain.intermediates()) {
            let name = parent.subject();
            let Some(crl) = self.crls.of(parent) else {
                return Some(format!(
                    "There is no CRL of CA {name}, so {REFUSED}. {fix}{}",
                    self.damage()
                ));
            };
            let end = crl.next_update();
            if self.crls.revoke(child) {
                let child = child.subject();
                return Some(format!(
                    "CA {name} has revoked CA {child}, so servers that read CRLs refuse every site. Put another CA in the existingCaSecret."
                ));
            } else if now >= crl.tenth_left() {
                return Some(format!(
                    "The CRL of CA {name} is good until {end}, and from then on servers that read CRLs refuse every site. {fix}{}",
                    self.damage()
                ));
            }
        }
        None
    }

    /// The times at which [`Self::fault`] may change.
    pub fn dates(&self) -> impl Iterator<Item = Timestamp> {
        self.crls
            .iter()
            .flat_map(|it| [it.tenth_left(), it.next_update()])
    }

    /// A sentence on a file that can't be used, or nothing.
    fn damage(&self) -> String {
        match Crls::damage(self.given) {
            Some(error) => format!(" That key can't be read: {error}."),
            None if self.given.len() > MAX_BYTES * 2 / 3 => {
                " CRLs of more than 256 KiB, as PEM, are not used.".into()
            }
            None => String::new(),
        }
    }
}
