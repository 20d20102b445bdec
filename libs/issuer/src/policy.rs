//! The reasons to reissue a leaf that is still valid.

use jiff::Timestamp;
use kube::Resource;
use pki::Certificate;
use shared_api::MetadataExt;
use shared_api::names::{self, annotation};
use shared_api::telemetry::TelemetryTLS;

use crate::request::Request;

/// What the reasons are decided from.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub leaf: &'a Certificate,
    pub request: &'a Request,
    /// Whether its CA signs now, is about to, or is in no hurry to go.
    pub has_current_ca: bool,
    /// Whether one of [`requests`] has a value that the leaf was not issued for.
    pub is_requested: bool,
    /// When it is reissued even if cert-rotation-controller has not asked.
    pub overdue_at: Timestamp,
}

/// A request for a new leaf.
#[derive(Clone, Copy)]
pub struct RenewalRequest<'a> {
    pub value: Option<&'a str>,
    /// The annotation that has the value which was last served.
    pub served_as: &'static str,
}

impl RenewalRequest<'_> {
    /// Whether that Secret or Certificate has yet to serve it.
    pub fn is_open(&self, server: &impl Resource) -> bool {
        names::is_requested(self.value, server.annotation(self.served_as))
    }

    /// Marks it as served there.
    pub fn mark(&self, server: &mut impl Resource) {
        server.set_annotation(self.served_as, self.value);
    }

    /// The request for all the leaves of an object.
    pub fn of(object: &impl Resource) -> RenewalRequest<'_> {
        RenewalRequest {
            value: object.annotation(annotation::CERT_ROTATION_REQUIRED_AT),
            served_as: annotation::CERT_ROTATION_SERVED,
        }
    }
}

/// The requests that an entry serves: the object's, and its own.
pub fn requests<'a>(object: &'a TelemetryTLS, entry: &str) -> [RenewalRequest<'a>; 2] {
    let own = RenewalRequest {
        value: object.annotation(&format!("{}{entry}", annotation::RENEW_ENTRY_PREFIX)),
        served_as: annotation::ENTRY_RENEWAL_SERVED,
    };
    [RenewalRequest::of(object), own]
}

/// The first reason that holds, as a clause for an Event.
pub fn reason_to_reissue(input: &Input<'_>) -> Option<&'static str> {
    let policies = [ca_changed, spec_changed, rotation_requested, overdue];
    policies.into_iter().find_map(|policy| policy(input))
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
    input.is_requested.then_some("a rotation was requested")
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
            is_requested: false,
            overdue_at: now + validity,
        };
        let cases = [
            (good, None),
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
                    is_requested: true,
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
