//! What a Secret needs: its writes, and what `Issued` is to say of it.

use std::fmt::Display;

use jiff::Timestamp;
use shared_api::ConditionType::Issued;
use shared_api::DesiredCondition;
use shared_api::reasons::issuing::Issuing;

use super::rsa_keys::KeyRequest;
use crate::write::Write;

/// What one Secret needs, or several.
#[derive(Default)]
pub struct Needs {
    pub writes: Vec<Write>,
    /// `Issued`, if it is false.
    pub failure: Option<DesiredCondition>,
    /// That failure is of a Secret that is yet to be handed over.
    pub awaits_hand_over: bool,
    /// A sentence for a true `Issued`.
    pub note: Option<String>,
    pub requeue_times: Vec<Timestamp>,
    /// When each leaf that waits for `Trusting` to end can wait no longer.
    pub deadlines: Vec<Timestamp>,
    /// The RSA keys that its writes use, and those that it waits for.
    pub rsa_keys: Vec<KeyRequest>,
}

impl Needs {
    pub fn failing(issued: DesiredCondition) -> Self {
        Self {
            failure: Some(issued),
            ..Self::default()
        }
    }

    /// The first failure and the first note count.
    pub fn add(&mut self, other: Self) {
        self.writes.extend(other.writes);
        if self.failure.is_none() {
            self.failure = other.failure;
            self.awaits_hand_over = other.awaits_hand_over;
        }
        self.note = self.note.take().or(other.note);
        self.requeue_times.extend(other.requeue_times);
        self.deadlines.extend(other.deadlines);
        self.rsa_keys.extend(other.rsa_keys);
    }

    /// Makes `Issued` false, unless it is already.
    pub fn fail(&mut self, reason: Issuing, message: String) {
        self.failure
            .get_or_insert(DesiredCondition::new_false(Issued, reason, message));
    }
}

/// A false `Issued` condition, for a Secret that gridtls didn't write.
pub fn foreign(name: impl Display, fix: &str) -> DesiredCondition {
    let message = format!("{name} is someone else's, and is left as it is. {fix}");
    DesiredCondition::new_false(Issued, Issuing::SecretForeign, message)
}

/// A false `Issued` condition, for a Secret of ours into which someone has put a private key.
pub fn foreign_key(name: impl Display, key: &str) -> DesiredCondition {
    let message = format!(
        "{name} holds a private key in {key} that gridtls didn't make, and is left as it is. Keep that key elsewhere, then delete the Secret."
    );
    DesiredCondition::new_false(Issued, Issuing::SecretForeign, message)
}
