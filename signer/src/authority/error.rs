//! A fault of a GridCA's CA, as its `Ready` condition gives it.

use shared_api::ConditionType::Ready;
use shared_api::DesiredCondition;
use shared_api::reasons::hub::Authority as Reason;

/// Why the signer can't sign, or can't use a CA.
#[derive(Clone, Debug, PartialEq)]
pub struct CaError(pub Reason, pub String);

impl From<CaError> for DesiredCondition {
    fn from(CaError(reason, message): CaError) -> Self {
        Self::new_false(Ready, reason, message)
    }
}
