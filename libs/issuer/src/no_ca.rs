//! An object that is a bundle alone has no issuer, and makes no CA.

use pki::Bundle;
use shared_api::DesiredCondition;

use crate::issuer::{Found, Issuer, Wanted};

pub struct NoCa;

impl Issuer for NoCa {
    fn name(&self) -> String {
        "none".into()
    }

    /// An object that had certificates keeps their CA, since pods may still have them.
    fn wanted(&self, _: &Found<'_>) -> Result<Wanted, DesiredCondition> {
        Ok(Wanted::Unknown)
    }

    fn missing_ca(&self, _: &Found<'_>, _: &Bundle) -> Option<String> {
        None
    }

    fn rotation_refusal(&self) -> Option<&'static str> {
        Some("The object is a bundle alone. Replace each CA where it comes from.")
    }
}
