//! `provided`: someone else writes the Secrets, and gridtls only reads them.

use jiff::{SignedDuration, Timestamp};
use pki::{Bundle, Certificate};
use shared_api::DesiredCondition;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::{CaSecretRef, ProvidedIssuer, TelemetryTLS};
use tls_secrets::TlsSecret;

use crate::entry;
use crate::issuer::{Found, Issuer, Wanted};
use crate::references::{CA_SECRET_REF, awaited_ca, cas_in_secret, unresolved};

pub struct Provided<'a>(pub &'a ProvidedIssuer);

impl Issuer for Provided<'_> {
    fn name(&self) -> String {
        "provided".into()
    }

    /// Only a Secret in the object's own namespace may add a CA.
    fn wanted(&self, found: &Found<'_>) -> Result<Wanted, DesiredCondition> {
        if let Some(reference) = self.ca_bundle_ref() {
            return cas_in_secret(found.ca_secret, reference, CA_SECRET_REF).map(Wanted::InUse);
        }
        let mut cas = Bundle::default();
        for secret in &found.secrets {
            if secret.metadata.namespace == found.object.metadata.namespace
                && secret.pair_under_own_ca(found.now).is_some()
            {
                cas = cas.union(&secret.bundle());
            }
        }
        Ok(match cas.is_empty() {
            true => Wanted::Unknown,
            false => Wanted::InUse(cas),
        })
    }

    fn ca_bundle_ref(&self) -> Option<&CaSecretRef> {
        self.0.ca_secret_ref.as_ref()
    }

    fn fault(&self, found: &Found<'_>) -> Option<DesiredCondition> {
        let damage = found.secrets.iter().find_map(|it| it.bundle_damage())?;
        let message = format!("{damage} Write the whole CA there, as PEM.");
        Some(unresolved(Input::CaUnreadable, message))
    }

    fn missing_ca(&self, found: &Found<'_>, trust: &Bundle) -> Option<String> {
        if let Some(damage) = found.secrets.iter().find_map(|it| it.bundle_damage()) {
            return Some(format!("{damage} Its CA is not in the bundle."));
        }
        if trust.is_empty() {
            return Some(awaited_ca(self.ca_bundle_ref()));
        }
        let names_no_ca =
            self.ca_bundle_ref().is_none() && found.secrets.iter().all(|it| it.bundle().is_empty());
        let mut pairs = found.secrets.iter().filter_map(|it| it.pair().ok());
        let message = "The provided Secrets have no ca.crt, and the bundle still holds only an earlier CA. Add ca.crt, or set caSecretRef.";
        (names_no_ca && pairs.any(|pair| trust.anchor_of(pair.chain(), found.now).is_none()))
            .then(|| message.into())
    }

    fn writes_secrets(&self) -> bool {
        false
    }

    fn signs(&self) -> bool {
        false
    }

    fn leaf_due(
        &self,
        object: &TelemetryTLS,
        leaf: &Certificate,
        _: Option<Timestamp>,
    ) -> Timestamp {
        entry::renewal(object).provided_due(leaf)
    }

    fn grace(&self) -> SignedDuration {
        SignedDuration::ZERO
    }

    fn advice(&self) -> &'static str {
        "Write a good certificate and key there."
    }
}
