//! `builtIn.caSecretRef`: gridtls signs with the user's own CA.

use jiff::Timestamp;
use pki::{Authority, Bundle, Ca, Certificate, Chain, SigningCa, schedule};
use shared_api::DesiredCondition;
use shared_api::names::key;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::TelemetryTLS;

use crate::issuer::{Found, Issuer, Wanted};
use crate::references::{CA_SECRET_REF, secret_value, unresolved};

/// It has the name of the Secret.
pub struct OwnCa<'a>(pub &'a str);

impl Issuer for OwnCa<'_> {
    fn name(&self) -> String {
        "builtIn".into()
    }

    /// The CA, if clients will accept its leaves.
    fn wanted(&self, found: &Found<'_>) -> Result<Wanted, DesiredCondition> {
        let signing = self.read(found)?;
        let authority = Authority::from(signing.clone());
        let mut in_use = found.stored.iter().flat_map(|stored| stored.trusted());
        if in_use.any(|it| *it == authority) {
            return Ok(Wanted::Exactly(authority));
        }
        for leaf in &found.leaves {
            let spec = self.leaf_spec(found.object, leaf, found.offer);
            if let Err(error) = signing.try_issuing(&spec, found.now) {
                let name = &leaf.name;
                let cause = format!("clients would refuse certificate {name}, because {error}");
                return Err(self.refused(Input::CaUnusable, &cause));
            }
        }
        Ok(Wanted::Exactly(authority))
    }

    fn ca_secret(&self) -> Option<&str> {
        Some(self.0)
    }

    fn rotation_refusal(&self) -> Option<&'static str> {
        Some("The CA is your own. Put a new one in the caSecretRef.")
    }

    /// It is due once it cuts leaves short, but not before four fifths of its life.
    fn ca_due_by_hand(&self, object: &TelemetryTLS, ca: &Certificate) -> Option<Timestamp> {
        let cuts_short = ca.not_after().checked_sub(object.spec.cert_validity.get());
        Some(schedule::fifth_left(ca).max(cuts_short.unwrap_or_default()))
    }

    fn advice(&self) -> &'static str {
        "See that the caSecretRef holds a CA with time left, and see Issued."
    }
}

impl OwnCa<'_> {
    /// The CA with its chain, which must be current and end in a root.
    fn read(&self, found: &Found<'_>) -> Result<SigningCa, DesiredCondition> {
        let now = found.now;
        let value = |key| secret_value(found.ca_secret, self.0, key, CA_SECRET_REF);
        let unreadable = |error: pki::Error| self.refused(Input::CaUnreadable, &error.to_string());
        let pem = value(key::TLS_CRT)?;
        let ca = Ca::from_pem(pem, value(key::TLS_KEY)?).map_err(unreadable)?;
        let mut given = Bundle::from_pem(pem).map_err(unreadable)?;
        if let Ok(pem) = value(key::CA_CRT) {
            given = given.union(&Bundle::from_pem(pem).unwrap_or_default());
        }
        let chain = Chain::of_ca(ca.certificate(), &given, now);
        if let Some(ca) = chain.iter().find(|ca| !ca.is_current(now)) {
            let cause = match now < ca.not_before() {
                true => format!("{} is not valid before {}", ca.subject(), ca.not_before()),
                false => format!("{} expired at {}", ca.subject(), ca.not_after()),
            };
            return Err(self.refused(Input::CaExpired, &cause));
        }
        let top = chain.top();
        if !top.is_root() {
            let cause = format!(
                "{} is an intermediate, and its issuer {} is in neither tls.crt nor ca.crt",
                top.subject(),
                top.issuer()
            );
            return Err(self.refused(Input::CaUnusable, &cause));
        }
        Ok(SigningCa { ca, chain })
    }

    fn refused(&self, reason: Input, cause: &str) -> DesiredCondition {
        let name = self.0;
        let message = format!("The CA in Secret {name} is not used: {cause}. Correct that Secret.");
        unresolved(reason, message)
    }
}
