//! A CA whose key we hold.

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use pki::{Authority, Ca, KeyAlgorithm, KeyPair};

use crate::{Issuer, Request};

/// Signs in this process.
pub struct BuiltIn(Ca);

impl BuiltIn {
    /// The issuer of that CA, if we have its key and it has time left.
    pub fn of(authority: &Authority, now: Timestamp) -> Option<Self> {
        let ca = authority.signer.as_ref()?;
        let left = ca.certificate().not_after().duration_since(now);
        (left > SignedDuration::from_secs(1)).then(|| Self(ca.clone()))
    }
}

impl Issuer for BuiltIn {
    fn issue<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, anyhow::Result<KeyPair>> {
        async {
            Ok(self
                .0
                .issue_pair(&request.spec, request.key_algorithm, request.now)?)
        }
        .boxed()
    }
}

/// Makes a new CA for [`BuiltIn`].
pub fn generate_ca(
    name: &str,
    key_algorithm: KeyAlgorithm,
    validity: SignedDuration,
    now: Timestamp,
) -> Result<Authority, pki::Error> {
    Ca::generate(name, key_algorithm, validity, now).map(Authority::from)
}
