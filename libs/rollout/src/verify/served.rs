//! What a server shows in a handshake.

use jiff::Timestamp;
use pki::{Chain, KeyAlgorithm, schedule};

/// A server's chain, and the CAs that it asks for client certificates from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Served {
    /// These are of the leaf.
    pub sha256: String,
    pub serial: String,
    /// Its common name, DNS names and URIs.
    pub names: Vec<String>,
    pub key_algorithm: Option<KeyAlgorithm>,
    pub issuer: String,
    pub issued_at: Timestamp,
    pub urgent_at: Timestamp,
    pub not_after: Timestamp,
    /// The fingerprints of the certificates after it.
    pub intermediates: Vec<String>,
    /// Absent if it asks for no client certificate.
    pub ca_names: Option<Vec<String>>,
}

impl Served {
    pub fn new(chain: &Chain, ca_names: Option<Vec<String>>) -> Self {
        let leaf = chain.leaf();
        let intermediates = chain.intermediates().iter();
        let mut names = [leaf.dns_names(), leaf.uris()].concat();
        names.extend(leaf.common_name());
        Self {
            sha256: leaf.fingerprint().into(),
            serial: leaf.serial(),
            names,
            key_algorithm: leaf.key_algorithm(),
            issuer: leaf.issuer(),
            issued_at: leaf.issued_at(),
            urgent_at: schedule::tenth_left(leaf),
            not_after: leaf.not_after(),
            intermediates: intermediates.map(|it| it.fingerprint().into()).collect(),
            ca_names,
        }
    }
}
