//! The `Controller`s that validate certificates, one for each kind.

pub mod identity;
pub mod ingress;
pub mod telemetry;

use operator::ApiError;
use shared_api::reasons::validation::Validity;
use shared_api::{ConditionType, DesiredCondition};

/// The condition of an object whose Secrets could not be read, if that is worth a write.
fn read_failure(type_: ConditionType, error: &ApiError) -> Option<DesiredCondition> {
    if error.is_over_limit() {
        return Some(DesiredCondition::new_false(
            type_,
            Validity::OverLimit,
            error.summary(),
        ));
    }
    let condition = DesiredCondition::new_unknown(type_, Validity::ReadFailed, error.summary());
    (!error.is_transient()).then_some(condition)
}
