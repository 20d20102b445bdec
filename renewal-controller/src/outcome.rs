//! What a failed call means for the identity.

use jiff::SignedDuration;
use operator::ApiError;
use protocol::wire::code;
use protocol::{CallError, ConnectError};
use shared_api::ConditionType::RotationOnSchedule;
use shared_api::config::SignerUrl;
use shared_api::reasons::identity::Renewal as Reason;
use shared_api::{DesiredCondition, Reason as _};

/// What the site has kept, because the hub offers less.
#[derive(Clone, Default)]
pub struct HubBehind {
    /// The names of the GridCAs that offer a CA which the site has moved past.
    pub cas: Vec<String>,
    /// The hub's CRL lacks a certificate that the site refuses, and the hub has not taken it up.
    pub crls: bool,
}

impl HubBehind {
    pub fn condition(&self) -> Option<DesiredCondition> {
        let message = if !self.cas.is_empty() {
            format!(
                "The hub is behind: GridCA {} offers CAs that this site has moved past, as after the restore of an old backup. The site keeps its own, and may get no certificate from that GridCA. Restore a newer backup on the hub, or do as that GridCA says.",
                self.cas.join(" and ")
            )
        } else if self.crls {
            "The hub is behind: its CRL is older than this site's, as after the restore of an old backup. The site keeps its own, and learns of no new revocation. Upgrade the hub, which then takes up this site's CRL.".into()
        } else {
            return None;
        };
        Some(DesiredCondition::new_false(
            RotationOnSchedule,
            Reason::HubBehind,
            message,
        ))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the signer: {0}")]
    Connect(#[from] ConnectError),
    #[error("the signer: {0}")]
    Call(#[from] CallError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("Secret {0} is someone else's")]
    Foreign(String),
    #[error(transparent)]
    Key(#[from] pki::Error),
}

impl Failure {
    pub fn due_already() -> Self {
        CallError::Invalid("its certificate is due already".into()).into()
    }

    pub fn retry_after(&self) -> Option<SignedDuration> {
        if let Self::Call(error) = self {
            error.retry_after()
        } else {
            None
        }
    }

    /// Whether the signer has turned this identity away.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Call(CallError::Refused { status: 401 | 403 | 409, code, .. })
            if code != code::IDENTITY_REQUIRED && code != code::KEY_REUSED)
    }

    /// The condition for trust checks that keep failing.
    pub fn trust_check_condition(&self, url: &SignerUrl) -> DesiredCondition {
        let mut condition = self.condition(url);
        if condition.reason == Reason::RenewalFailing.as_str() {
            condition.reason = Reason::TrustCheckFailing.as_str().into();
        }
        condition.message = format!(
            "Trust checks fail, so this site learns of no new CA and no revocation. {}",
            condition.message
        );
        condition
    }

    pub fn condition(&self, url: &SignerUrl) -> DesiredCondition {
        let (reason, message) = match self {
            Self::Connect(error @ ConnectError::Untrusted) => (
                Reason::SignerUntrusted,
                format!(
                    "The server at {url} is not the signer: {error}. Check the URL. If the hub was restored from before a CA rotation, restore a newer backup. If the grid's CA was replaced while this site was away, apply a new invite made with replace: true."
                ),
            ),
            Self::Connect(error @ ConnectError::Lapsed) => (
                Reason::SignerLapsed,
                format!("The signer at {url} can't be used: {error}. Check both clocks."),
            ),
            Self::Connect(error @ ConnectError::Proxy(_)) => (
                Reason::RenewalFailing,
                format!(
                    "The signer at {url} was not reached: {error}. Check its address, its password and what it allows."
                ),
            ),
            Self::Connect(_) | Self::Call(CallError::NoAnswer(_)) => (
                Reason::RenewalFailing,
                format!(
                    "The signer at {url} doesn't answer. Check the URL, the network and the signer."
                ),
            ),
            Self::Call(CallError::Refused { code, .. }) if code == code::IDENTITY_REQUIRED => (
                Reason::RenewalNeedsPassthrough,
                format!(
                    "The signer at {url} saw no client certificate. Let TLS pass through to it unopened."
                ),
            ),
            Self::Call(error) if self.is_refusal() => (
                Reason::RenewalRefused,
                format!(
                    "The signer at {url} refuses this identity: {error}. Apply a new invite made with replace: true."
                ),
            ),
            Self::Call(error @ CallError::Invalid(_)) => (
                Reason::RenewalFailing,
                format!("The answer of {url} can't be used: {error}. Check the signer."),
            ),
            Self::Call(error) => (
                Reason::RenewalFailing,
                format!(
                    "The signer at {url} did not serve the request: {error}. Check the signer."
                ),
            ),
            Self::Foreign(name) => (
                Reason::SecretForeign,
                format!(
                    "Secret {name} is someone else's, so the grid's CAs can't be stored. Remove its owner, or name another in spec.tls."
                ),
            ),
            Self::Api(error) => (Reason::RenewalFailing, error.summary()),
            Self::Key(error) => (
                Reason::RenewalFailing,
                format!("No key can be made: {error}. Check the controller's log."),
            ),
        };
        DesiredCondition::new_false(RotationOnSchedule, reason, message)
    }
}
