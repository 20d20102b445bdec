//! `builtIn`: a CA that gridtls makes for the object.

use jiff::{SignedDuration, Timestamp};
use pki::schedule::Renewal;
use pki::{Authority, Ca, Certificate, KeyAlgorithm};
use shared_api::telemetry::BuiltInIssuer;
use shared_api::{DesiredCondition, GoDuration};

use crate::issuer::{Found, Issuer, Wanted};

pub struct BuiltIn(pub BuiltInIssuer);

impl Issuer for BuiltIn {
    fn name(&self) -> String {
        "builtIn".into()
    }

    fn wanted(&self, _: &Found<'_>) -> Result<Wanted, DesiredCondition> {
        Ok(Wanted::Generated(self.0.ca_validity.get()))
    }

    fn rotation_refusal(&self) -> Option<&'static str> {
        None
    }

    fn ca_due(&self, ca: &Certificate) -> Option<Timestamp> {
        let renewal = Renewal {
            validity: self.0.ca_validity.get(),
            refresh: self.0.ca_refresh.map(GoDuration::get),
        };
        Some(renewal.ca_due(ca))
    }
}

/// Makes a new CA. It is always on a curve.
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
