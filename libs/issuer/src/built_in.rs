//! A CA whose key we hold.

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use pki::{Authority, Ca, KeyAlgorithm, KeyPair, SigningCa};

use crate::{Issuer, Request};

/// Signs in this process.
pub struct BuiltIn(SigningCa);

impl BuiltIn {
    /// The issuer of that CA, if we have its key and it has time left.
    pub fn of(authority: &Authority, now: Timestamp) -> Option<Self> {
        let ca = authority.signing_ca()?;
        let left = ca.not_after().duration_since(now);
        (left > SignedDuration::from_secs(1)).then_some(Self(ca))
    }
}

impl Issuer for BuiltIn {
    fn issue<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, anyhow::Result<KeyPair>> {
        async {
            let key = request.key()?;
            let chain = self.0.issue(&request.spec, key.public_key(), request.now)?;
            // A user's CA may have constraints. A leaf that breaks them must not replace one that works.
            self.0.check(chain.leaf(), request.now)?;
            Ok(KeyPair::new(chain, key)?)
        }
        .boxed()
    }
}

/// Makes a new CA for [`BuiltIn`]. It is always on a curve.
pub fn generate_ca(
    name: &str,
    key_algorithm: KeyAlgorithm,
    validity: SignedDuration,
    now: Timestamp,
) -> Result<Authority, pki::Error> {
    let curve = Some(key_algorithm)
        .filter(|it| !it.is_rsa())
        .unwrap_or_default();
    Ca::generate(name, curve, validity, now).map(Authority::from)
}
