//! The grid's CA, as one replica signs with it.

use pki::{Bundle, SigningCa};
use protocol::wire::Rotation;

use crate::revocation::Published;

/// The CA that signs, and all that are trusted.
pub struct ActiveCa {
    pub signing: SigningCa,
    /// The CAs that issue the grid's identities. What their parents issue to others is no identity.
    pub issuing_cas: Bundle,
    /// What sites are to trust: those CAs and their parents.
    pub bundle: Bundle,
    pub bundle_sha256: String,
    pub crls: Published,
    pub rotation: Rotation,
}

impl ActiveCa {
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.bundle, &self.signing.ca, &self.crls, &self.rotation)
            == (
                &other.bundle,
                &other.signing.ca,
                &other.crls,
                &other.rotation,
            )
    }
}
