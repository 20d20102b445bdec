//! What a failed request means for the enrollment.

use protocol::wire::code;
use protocol::{CallError, ConnectError};
use shared_api::config::SignerUrl;
use shared_api::reasons::identity::Enrollment as Reason;

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub reason: Reason,
    pub message: String,
    /// Whether this request may have spent the token.
    pub maybe_spent: bool,
}

pub fn unconnected(error: &ConnectError, url: &SignerUrl) -> (Reason, String) {
    match error {
        ConnectError::Unreachable(_) => (
            Reason::SignerUnreachable,
            format!(
                "The signer at {url} can't be reached. Check the URL, the network and the signer."
            ),
        ),
        ConnectError::Proxy(_) => (
            Reason::SignerUnreachable,
            format!(
                "No token was sent to {url}: {error}. Check its address, its password and what it allows."
            ),
        ),
        ConnectError::Untrusted => (
            Reason::SignerUntrusted,
            format!("No token was sent to {url}: {error}. Check the URL and caBundleRef."),
        ),
        ConnectError::Lapsed => (
            Reason::SignerLapsed,
            format!("No token was sent to {url}: {error}. Check both clocks."),
        ),
    }
}

/// `lost_before` says whether an earlier request with this token went unanswered.
pub fn failed(error: &CallError, url: &SignerUrl, lost_before: bool) -> Outcome {
    let replace = "Apply a new invite made with replace: true.";
    let (status, code) = match error {
        CallError::Refused { status, code, .. } => (*status, code.as_str()),
        CallError::NoAnswer(_) => (500, ""),
        CallError::Invalid(why) => {
            let message = format!(
                "The answer of {url} was not stored: {why}. Check the URL, gridCaBundleRef and trustDomain."
            );
            return Outcome {
                reason: Reason::InvalidResponse,
                message,
                maybe_spent: true,
            };
        }
    };
    let (reason, message) = match (status, code) {
        (408 | 429 | 503, _) => (
            Reason::SignerUnreachable,
            format!("The signer at {url} is busy or not ready. This is retried."),
        ),
        (500.., _) => (
            Reason::InviteMaybeSpent,
            format!(
                "The request went to {url}, and no usable answer came. It is retried with the same key: keep the pending Secret."
            ),
        ),
        (401, _) | (409, code::NAME_TAKEN) if lost_before => (
            Reason::InviteRefusedAfterLostAnswer,
            format!("An answer of {url} was lost, and it now refuses the token. {replace}"),
        ),
        (401, _) => (
            Reason::InviteInvalid,
            format!(
                "The signer at {url} refuses the token: it is wrong, expired, revoked or used. Apply a new invite."
            ),
        ),
        (409, code::NAME_TAKEN) => (
            Reason::NameTaken,
            format!("The signer at {url} has a site of this name. {replace}"),
        ),
        (409, code::NAME_DELETED) => (
            Reason::NameDeleted,
            format!("The signer at {url} has revoked this name. {replace}"),
        ),
        _ => (
            Reason::Refused,
            format!("The signer at {url} refuses the request: {error}. Check the URL and its log."),
        ),
    };
    Outcome {
        reason,
        message,
        maybe_spent: reason == Reason::InviteMaybeSpent,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_status_has_its_reason() {
        let cases = [
            (401, "invalid_token", false, Reason::InviteInvalid),
            (
                401,
                "invalid_token",
                true,
                Reason::InviteRefusedAfterLostAnswer,
            ),
            (409, "name_taken", false, Reason::NameTaken),
            (
                409,
                "name_taken",
                true,
                Reason::InviteRefusedAfterLostAnswer,
            ),
            (409, "name_deleted", true, Reason::NameDeleted),
            (404, "", true, Reason::Refused),
            (429, "", false, Reason::SignerUnreachable),
            (502, "", false, Reason::InviteMaybeSpent),
        ];
        for (status, code, lost_before, expected) in cases {
            let error = CallError::Refused {
                status,
                code: code.into(),
                retry_after: None,
            };
            assert_eq!(
                failed(&error, &"https://hub".parse().unwrap(), lost_before).reason,
                expected,
                "{status} {code}"
            );
        }
    }
}
