//! The reasons to reissue a leaf that is still valid.

use jiff::Timestamp;
use pki::Certificate;

use crate::request::Request;

/// What the reasons are decided from.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub leaf: &'a Certificate,
    pub request: &'a Request,
    /// Whether its CA signs now, or is about to.
    pub has_current_ca: bool,
    pub is_revoked: bool,
    /// The object's `gridtls.dev/certRotationRequiredAt`, and the value that the leaf was issued for.
    pub required_at: Option<&'a str>,
    pub served: Option<&'a str>,
    /// When it is reissued even if cert-rotation-controller has not asked.
    pub overdue_at: Timestamp,
}

/// The first reason that holds, as a clause for an Event.
pub fn reason_to_reissue(input: &Input<'_>) -> Option<&'static str> {
    let policies = [
        revoked,
        ca_changed,
        spec_changed,
        rotation_requested,
        overdue,
    ];
    policies.into_iter().find_map(|policy| policy(input))
}

fn revoked(input: &Input<'_>) -> Option<&'static str> {
    input.is_revoked.then_some("the last was revoked")
}

fn ca_changed(input: &Input<'_>) -> Option<&'static str> {
    (!input.has_current_ca).then_some("another CA signs now")
}

fn spec_changed(input: &Input<'_>) -> Option<&'static str> {
    let Input { leaf, request, .. } = input;
    let is_as_asked =
        request.spec.describes(leaf) && leaf.key_algorithm() == request.key_algorithm.into();
    (!is_as_asked).then_some("the spec asks for another")
}

fn rotation_requested(input: &Input<'_>) -> Option<&'static str> {
    shared_api::names::is_requested(input.required_at, input.served)
        .then_some("a rotation was requested")
}

fn overdue(input: &Input<'_>) -> Option<&'static str> {
    (input.request.now >= input.overdue_at).then_some("the last was overdue")
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use pki::{Ca, KeyAlgorithm, LeafSpec, Usages};

    use super::*;

    #[test]
    fn each_policy_gives_its_reason() {
        let now = Timestamp::now();
        let validity = SignedDuration::from_hours(1);
        let spec = LeafSpec {
            dns_names: vec!["a".into()],
            usages: Usages::SERVER,
            validity,
            ..LeafSpec::default()
        };
        let ca = Ca::generate("test", KeyAlgorithm::P256, validity, now).unwrap();
        let pair = ca.issue_pair(&spec, KeyAlgorithm::P256, now).unwrap();
        let request = Request {
            spec,
            key_algorithm: KeyAlgorithm::P256,
            now,
            ..Request::default()
        };
        let other_curve = Request {
            key_algorithm: KeyAlgorithm::P384,
            ..request.clone()
        };
        let mut other_name = request.clone();
        other_name.spec.dns_names.push("b".into());
        let good = Input {
            leaf: pair.leaf(),
            request: &request,
            has_current_ca: true,
            is_revoked: false,
            required_at: Some("1"),
            served: Some("1"),
            overdue_at: now + validity,
        };
        let cases = [
            (good, None),
            (
                Input {
                    is_revoked: true,
                    ..good
                },
                Some("the last was revoked"),
            ),
            (
                Input {
                    required_at: None,
                    ..good
                },
                None,
            ),
            (
                Input {
                    has_current_ca: false,
                    ..good
                },
                Some("another CA signs now"),
            ),
            (
                Input {
                    request: &other_curve,
                    ..good
                },
                Some("the spec asks for another"),
            ),
            (
                Input {
                    request: &other_name,
                    ..good
                },
                Some("the spec asks for another"),
            ),
            (
                Input {
                    required_at: Some("2"),
                    ..good
                },
                Some("a rotation was requested"),
            ),
            (
                Input {
                    overdue_at: now,
                    ..good
                },
                Some("the last was overdue"),
            ),
        ];
        for (input, expected) in cases {
            assert_eq!(reason_to_reissue(&input), expected);
        }
    }
}
