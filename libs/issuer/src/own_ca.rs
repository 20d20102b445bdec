//! `builtIn.caSecretRef`: gridtls signs with the user's own CA.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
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
        let signing = read_ca(self.0, found.ca_secret, found.now)?;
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
                return Err(refused(self.0, Input::CaUnusable, &cause));
            }
        }
        Ok(Wanted::Exactly(authority))
    }

    fn ca_secret(&self) -> Option<&str> {
        Some(self.0)
    }

    fn rotation_refusal(&self) -> Option<&'static str> {
        Some(
            "The CA is your own. Put a new one in the caSecretRef, or remove that field to have gridtls make one.",
        )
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

/// The CA in the Secret of that name, with its chain, which must be current and end in a root.
pub fn read_ca(
    name: &str,
    secret: Option<&Secret>,
    now: Timestamp,
) -> Result<SigningCa, DesiredCondition> {
    let value = |key| secret_value(secret, name, key, CA_SECRET_REF);
    let unreadable = |error: pki::Error| refused(name, Input::CaUnreadable, &error.to_string());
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
        return Err(refused(name, Input::CaExpired, &cause));
    }
    let top = chain.top();
    if !top.is_root() {
        let cause = format!(
            "{} is an intermediate, and its issuer {} is in neither tls.crt nor ca.crt",
            top.subject(),
            top.issuer()
        );
        return Err(refused(name, Input::CaUnusable, &cause));
    }
    Ok(SigningCa { ca, chain })
}

fn refused(name: &str, reason: Input, cause: &str) -> DesiredCondition {
    let message = format!("The CA in Secret {name} is not used: {cause}. Correct that Secret.");
    unresolved(reason, message)
}
