//! The `Controller`s that validate certificates, one for each kind.

pub mod identity;
pub mod ingress;
pub mod telemetry;

use operator::ApiError;
use shared_api::reasons::validation::Validity;
use shared_api::{ConditionType, DesiredCondition};

/// How many objects of one kind are reconciled at once.
const CONCURRENCY: u16 = 8;

/// The condition of an object whose Secrets could not be read, if that is worth a write.
fn read_failure(type_: ConditionType, error: &ApiError) -> Option<DesiredCondition> {
    let condition = DesiredCondition::new_unknown(type_, Validity::ReadFailed, error.summary());
    (!error.is_transient()).then_some(condition)
}
